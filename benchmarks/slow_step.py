"""A wrapper that stands for a slow simulator."""

import time

import gymnasium as gym


class SlowStep(gym.Wrapper):
    """Keeps its core busy for a millisecond in each step."""

    def step(self, action):
        until = time.perf_counter() + 0.001
        result = super().step(action)
        while time.perf_counter() < until:
            pass
        return result
