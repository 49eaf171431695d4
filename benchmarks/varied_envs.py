"""Familiar tasks with the kinds of spaces that people's own envs have. Importing this registers them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv, PendulumEnv
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3.common.envs import BitFlippingEnv


def _in_two_parts(env: gymnasium.Env) -> gymnasium.Env:
    low, high = env.observation_space.low, env.observation_space.high
    space = spaces.Dict(first=spaces.Box(low[:2], high[:2]), rest=spaces.Box(low[2:], high[2:]))
    return TransformObservation(env, lambda whole: {"first": whole[:2], "rest": whole[2:]}, space)


def _with_two_dials() -> gymnasium.Env:
    """A coarse torque and a fine one."""
    torques = np.float32([[[coarse + fine] for fine in (-0.5, 0, 0.5)] for coarse in (-1.5, 0, 1.5)])
    return TransformAction(PendulumEnv(), lambda dials: torques[*dials], spaces.MultiDiscrete([3, 3]))


def _with_two_switches() -> gymnasium.Env:
    """One motor for each direction."""
    return TransformAction(PendulumEnv(), lambda on: 2.0 * (on[:1] - on[1:]), spaces.MultiBinary(2))


class _TwoPairsOfButtons(gymnasium.ActionWrapper):
    """Which pair works depends on the side to which the pole leans."""

    def __init__(self) -> None:
        super().__init__(CartPoleEnv())
        self.action_space = spaces.Discrete(4)

    def action(self, action: Any) -> int:
        return int(action) % 2

    def action_masks(self) -> list[bool]:
        leans_right = bool(self.unwrapped.state[2] > 0)
        return [leans_right, leans_right, not leans_right, not leans_right]


for name, make, steps in (
    ("CartPole/Dict", lambda: _in_two_parts(CartPoleEnv()), 500),
    ("CartPole/Masks", _TwoPairsOfButtons, 500),
    ("Pendulum/Dict", lambda: _in_two_parts(PendulumEnv()), 200),
    ("Pendulum/MultiDiscrete", _with_two_dials, 200),
    ("Pendulum/MultiBinary", _with_two_switches, 200),
    ("BitFlipping/Discrete", lambda: BitFlippingEnv(8), None),
    ("BitFlipping/Box", lambda: BitFlippingEnv(8, continuous=True), None),
):
    gymnasium.register(name, lambda make=make, **_: make(), max_episode_steps=steps)
