"""Confidence intervals for a handful of seeds.

Student's interval goes by the spread that the seeds show. In RL a config may fail now and then, and a few seeds
may show none of that. So `with_unseen` adds a margin for the seeds that were not drawn.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

Verdict = Literal["better", "worse", "unclear"]
Bounds = tuple[float, float]
UNBOUNDED: Bounds = (-math.inf, math.inf)
# Five seeds can't rule out that 45% fail, and an interval that allowed for so many would say nothing.
MOST_UNSEEN = 0.15


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def with_unseen(self, below: float, above: float) -> "Interval":
        """Wider by two further margins. They add to its own as independent errors do."""
        low, high = math.hypot(self.mean - self.low, below), math.hypot(self.high - self.mean, above)
        return Interval(self.mean, self.mean - low, self.mean + high)

    def within(self, limits: Bounds) -> "Interval":
        return Interval(self.mean, max(self.low, limits[0]), min(self.high, limits[1]))


def _around(mean: float, squared_error: float, degrees_of_freedom: float) -> Interval:
    from scipy.special import stdtrit  # slow to import, and most commands need no interval

    margin = float(stdtrit(degrees_of_freedom, 0.975)) * math.sqrt(squared_error)
    return Interval(mean, mean - margin, mean + margin)


def student(scores: Sequence[float]) -> Interval:
    """mean +- t(0.975, n - 1) * s / sqrt(n), for two or more scores."""
    return _around(fmean(scores), variance(scores) / len(scores), len(scores) - 1)


def welch(a: Sequence[float], b: Sequence[float]) -> Interval:
    """For mean(a) - mean(b), where the two may differ in spread.

    With e = s^2 / n for each side, the degrees of freedom are (sum of e)^2 / sum of (e^2 / (n - 1)).
    """
    difference = fmean(a) - fmean(b)
    error_a, error_b = variance(a) / len(a), variance(b) / len(b)
    if error_a + error_b == 0:
        return Interval(difference, difference, difference)
    share = error_a / (error_a + error_b)
    freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    return _around(difference, error_a + error_b, freedom)


def paired(a: Sequence[float], b: Sequence[float]) -> Interval:
    """For mean(a) - mean(b), where the two share their seeds in this order."""
    return student([first - second for first, second in zip(a, b, strict=True)])


def least_share(successes: int, seeds: int) -> float:
    """The exact (Clopper-Pearson) lower bound of a share, one-sided at 95%."""
    from scipy.special import betaincinv

    return float(betaincinv(successes, seeds - successes + 1, 0.05)) if successes else 0.0


def unseen_share(seeds: int) -> float:
    """The largest share of seeds of which so many may well have drawn none: `1 - least_share(seeds, seeds)`."""
    return 1 - 0.05 ** (1 / seeds)


def mean_interval(scores: Sequence[float], extremes: Bounds) -> Interval:
    """Student's, allowing for unseen seeds that end at either of the `extremes`."""
    interval, share = student(scores), min(unseen_share(len(scores)), MOST_UNSEEN)
    return interval.with_unseen(share * (interval.mean - extremes[0]), share * (extremes[1] - interval.mean))


def difference_interval(
    a: Sequence[float], b: Sequence[float], extremes: Bounds, is_paired: bool
) -> Interval:
    """For mean(a) - mean(b), allowing for unseen seeds on one side or the other."""
    (lowest, highest), share = extremes, min(unseen_share(min(len(a), len(b))), MOST_UNSEEN)
    below, above = max(fmean(a) - lowest, highest - fmean(b)), max(highest - fmean(a), fmean(b) - lowest)
    return (paired if is_paired else welch)(a, b).with_unseen(share * below, share * above)


def pairing_helps(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether the scores of shared seeds move together enough to make up for the lost degrees of freedom."""
    return paired(a, b).high < welch(a, b).high


def verdict(difference: Interval, mode: str) -> Verdict:
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if (difference.low > 0) == (mode == "max") else "worse"
