import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from tunerl.fast import FastVecEnv

from .toys import CHOICES, VECTOR, Toy


@pytest.mark.parametrize(
    "space",
    [
        VECTOR,
        CHOICES,
        spaces.Box(0, 255, (4, 4, 3), np.uint8),
        spaces.Dict(position=VECTOR, gear=CHOICES),
        spaces.Tuple([VECTOR, CHOICES]),
    ],
)
def test_steps_equal_those_of_dummy_vec_env(space):
    def run(kind):
        envs = kind([lambda: Toy(space, CHOICES)] * 3)
        envs.seed(0)
        return [envs.reset(), *(envs.step(np.array([0, 1, 2])) for _ in range(20))]

    fast, plain = run(FastVecEnv), run(DummyVecEnv)

    np.testing.assert_equal(fast, plain)
    assert repr(fast) == repr(plain), "types differ"
    endings = {info["TimeLimit.truncated"] for step in fast[1:] for info in step[3] if len(info) > 1}
    assert endings == {True, False}


class Thrifty(gymnasium.Env):
    """Reuses one observation and one info."""

    observation_space, action_space = spaces.Box(0, 9, (1,)), CHOICES

    def __init__(self):
        self.count = np.zeros(1, np.float32)
        self.info = {"count": self.count, "nested": {"counts": []}}

    def reset(self, *, seed=None, options=None):
        self.count[0] = 0
        return self.count, {}

    def step(self, action):
        self.count += 1
        self.info["nested"]["counts"].append(self.count[0])
        return self.count, 0.0, self.count[0] == 2, False, self.info


def test_results_outlast_an_env_that_reuses_its_objects():
    envs = FastVecEnv([Thrifty])
    envs.reset()

    first, second, third = (envs.step(np.array([0])) for _ in range(3))

    assert (first[0], first[3][0]["count"], first[3][0]["nested"]) == (1, 1, {"counts": [1]})
    assert (second[0], second[3][0]["terminal_observation"]) == (0, 2)
    assert "terminal_observation" not in third[3][0]
