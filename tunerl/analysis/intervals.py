"""Intervals that are right for a handful of seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Interval:
    """A mean with its 95% confidence interval."""

    mean: float
    low: float
    high: float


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


def verdict(difference: Interval, mode: str) -> Verdict:
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if (difference.low > 0) == (mode == "max") else "worse"
