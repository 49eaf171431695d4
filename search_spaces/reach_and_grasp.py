"""A gripper on a table must glide to a part and close on it, without knocking it away."""

from typing import ClassVar

import gymnasium as gym
import numpy as np

REACH = 0.08
SAFE_SPEED = 0.04


class ReachAndGrasp(gym.Env):
    """Actions: the push in x and in y, and the jaws, which close above 0.

    Closing the jaws within reach of the part, at a safe speed, is a success. Arriving too fast knocks the part
    away. Jaws that close on nothing must open before they can grasp.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 20}

    def __init__(self, knock_penalty=0.5, render_mode=None):
        self.knock_penalty, self.render_mode = knock_penalty, render_mode
        self.observation_space = gym.spaces.Box(-2, 2, (5,), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (3,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # A point on the table is a complex number, x + iy.
        self.gripper, self.part = (complex(*self.np_random.uniform(-0.8, 0.8, 2)) for _ in range(2))
        self.velocity, self.closed = 0j, False
        return self._observation(), {}

    def step(self, action):
        push_x, push_y, jaws = action.tolist()
        distance_before = abs(self.part - self.gripper)
        self.velocity = 0.8 * self.velocity + 0.03 * complex(push_x, push_y)
        self.gripper = _on_table(self.gripper + self.velocity)
        touching = abs(self.part - self.gripper) < REACH
        knocked = touching and abs(self.velocity) > SAFE_SPEED
        if knocked:
            self.part = _on_table(self.part + 3 * self.velocity)
        grasped = touching and not knocked and jaws > 0 and not self.closed
        self.closed = jaws > 0
        distance = abs(self.part - self.gripper)
        reward = distance_before - distance + 2.0 * grasped - self.knock_penalty * knocked - 0.01
        info = {"is_success": grasped, "knocks": knocked, "distance": distance}
        return self._observation(), reward, grasped, False, info

    def _observation(self):
        offset, velocity = self.part - self.gripper, 5 * self.velocity
        return np.array([offset.real, offset.imag, velocity.real, velocity.imag, self.closed], np.float32)

    def render(self):
        axis = np.linspace(-1.1, 1.1, 256)
        table = axis[None, :] - 1j * axis[:, None]
        frame = np.full((256, 256, 3), 245, np.uint8)
        frame[abs(table - self.part) < 0.04] = (220, 120, 30)
        frame[abs(abs(table - self.gripper) - (0.045 if self.closed else REACH)) < 0.012] = (40, 80, 160)
        return frame


def _on_table(point):
    return complex(min(max(point.real, -1), 1), min(max(point.imag, -1), 1))


gym.register("ReachAndGrasp-v0", ReachAndGrasp, max_episode_steps=50)
