"""Three tasks as people write them: in dollars, kelvin and watts, with nothing scaled.

Each has the rule that its field would use, with a grid of the rule's parameters. `score_rule` tunes and scores it.
"""

import itertools
import math
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]
_TUNING_SEEDS = range(30)


class Task(gym.Env[np.ndarray, Any]):
    """An env whose episodes have a fixed length."""

    length: int
    grid: tuple[list[float], ...]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.time = 0
        self.begin()
        return np.array(self.observe(), np.float32), {}

    def step(self, action: Any) -> Step:
        reward = self.advance(action)
        self.time += 1
        return np.array(self.observe(), np.float32), reward, False, self.time == self.length, {}

    def begin(self) -> None:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: Any) -> float:
        raise NotImplementedError

    def rule(self, *parameters: float) -> Any:
        raise NotImplementedError


class Inventory(Task):
    """A shop orders goods that take three days to come. The reward is minus the day's costs of stock and lost sales."""

    length = 120
    grid = (list(range(700, 1200, 20)), [250, 275, 300, 350, 1000])
    _DEMAND_BY_WEEKDAY = (150, 150, 170, 190, 260, 330, 150)

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(0, np.inf, (4,), np.float32)
        self.action_space = gym.spaces.Box(0, 1000, (1,), np.float32)

    def begin(self) -> None:
        self.stock = 400.0
        self.on_order = [200.0, 200.0]

    def observe(self) -> list[float]:
        return [self.stock, *self.on_order, self.time % 7]

    def advance(self, action: Any) -> float:
        demand = self.np_random.gamma(16, self._DEMAND_BY_WEEKDAY[self.time % 7] / 16)
        sold = min(demand, self.stock)
        left = self.stock - sold
        self.on_order.append(float(action[0]))
        self.stock = left + self.on_order.pop(0)
        return -0.5 * left - 6 * (demand - sold)

    def rule(self, level: float, largest_order: float) -> Any:  # type: ignore[override]
        """A capped base-stock policy."""
        return [min(max(level - self.stock - sum(self.on_order), 0), largest_order)]


class Trading(Task):
    """A price reverts to $100. The agent is short, flat or long by 1,000 shares, and pays 10 cents a share to trade."""

    length = 250
    grid = ([0.2, 0.4, 0.6, 0.8, 1.0, 1.4, 1.8], [-1.0, -0.6, -0.3, 0.0, 0.3])

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
        self.action_space = gym.spaces.Discrete(3)

    def begin(self) -> None:
        self.price = 100.0
        self.shares = 0
        self.wealth = 1e6

    def observe(self) -> list[float]:
        volume = self.np_random.lognormal(13, 0.5)  # says nothing about the price
        return [self.price, self.shares, self.wealth, volume]

    def advance(self, action: Any) -> float:
        shares = 1000 * (int(action) - 1)
        change = 0.05 * (100 - self.price) + self.np_random.normal(0, 0.6)
        profit = shares * change - 0.1 * abs(shares - self.shares)
        self.price += change
        self.shares = shares
        self.wealth += profit
        return profit

    def rule(self, enter_at: float, leave_at: float) -> Any:  # type: ignore[override]
        """Bets on a return to the mean from `enter_at` dollars away, until the price is within `leave_at`."""
        gap = 100 - self.price
        if abs(gap) > enter_at:
            return 1 + int(np.sign(gap))
        held = int(np.sign(self.shares))
        return 1 + held if held * gap > leave_at else 1


class Heating(Task):
    """A radiator heats a room to a set point, in steps of five minutes. The reward is minus discomfort and energy."""

    length = 288
    grid = ([1000, 2000, 4000, 8000, 16000], [0, 50, 100, 200, 400, 800], [60, 80, 100])

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(200, 500, (4,), np.float32)
        self.action_space = gym.spaces.Box(0, 6000, (1,), np.float32)

    def begin(self) -> None:
        self.room = self.np_random.uniform(290, 294)
        self.radiator = self.room + 10
        self.set_point = self.np_random.uniform(292, 296)
        self.mean_outside = self.np_random.uniform(268, 285)

    @property
    def outside(self) -> float:
        return self.mean_outside - 4 * math.cos(2 * math.pi * self.time / self.length)

    def observe(self) -> list[float]:
        return [self.room, self.radiator, self.outside, self.set_point]

    def advance(self, action: Any) -> float:
        watts = float(action[0])
        to_room = 120 * (self.radiator - self.room)
        to_outside = 90 * (self.room - self.outside)
        self.radiator += 300 * (watts - to_room) / 200_000
        self.room += 300 * (to_room - to_outside) / 1_000_000 + self.np_random.normal(0, 0.03)
        if self.time % 72 == 71:
            self.set_point = self.np_random.uniform(292, 296)
        return -((self.room - self.set_point) ** 2) - watts / 20_000

    def rule(self, gain: float, damping: float, loss: float) -> Any:  # type: ignore[override]
        """State feedback around the power that would hold the set point."""
        steady = loss * (self.set_point - self.outside)
        too_hot = self.radiator - self.set_point - steady / 120
        return [min(max(steady + gain * (self.set_point - self.room) - damping * too_hot, 0), 6000)]


def _play_rule(task: Task, parameters: tuple[float, ...], seeds: range) -> float:
    returns = []
    for seed in seeds:
        task.reset(seed=seed)
        returns.append(sum(task.step(task.rule(*parameters))[1] for _ in range(task.length)))
    return fmean(returns)


def score_rule(task: Task, seeds: range) -> float:
    """The rule's mean return on these episodes, with the parameters that are best on others."""
    best = max(itertools.product(*task.grid), key=lambda values: _play_rule(task, values, _TUNING_SEEDS))
    return _play_rule(task, best, seeds)
