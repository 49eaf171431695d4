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
# Scores by env.
Strata = Sequence[Sequence[float]]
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
    return _of_independent_parts(fmean(a) - fmean(b), [a, b])


def stratified(strata: Strata, less: Strata = ()) -> Interval:
    """For the mean of the strata's means, less that of as many others. Only the spread within a stratum counts."""
    mean = (sum(map(fmean, strata)) - sum(map(fmean, less))) / len(strata)
    return _of_independent_parts(mean, [[score / len(strata) for score in each] for each in (*strata, *less)])


def _of_independent_parts(mean: float, samples: Strata) -> Interval:
    """For a sum or a difference of the samples' means, with Welch and Satterthwaite's degrees of freedom."""
    errors = [variance(each) / len(each) for each in samples]
    if (total := sum(errors)) == 0:
        return Interval(mean, mean, mean)
    freedom = 1 / sum(
        (error / total) ** 2 / (len(each) - 1) for error, each in zip(errors, samples, strict=True)
    )
    return _around(mean, total, freedom)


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


def mean_interval(scores: Sequence[float], extremes: Bounds, strata: Strata = ()) -> Interval:
    """Student's, or the stratified one, allowing for unseen seeds that end at either of the `extremes`."""
    interval = stratified(strata) if strata else student(scores)
    share = min(unseen_share(len(scores)), MOST_UNSEEN)
    return interval.with_unseen(share * (interval.mean - extremes[0]), share * (extremes[1] - interval.mean))


def difference_interval(
    a: Sequence[float], b: Sequence[float], extremes: Bounds, usual: Interval
) -> Interval:
    """The `usual` one for mean(a) - mean(b), allowing for unseen seeds on one side or the other."""
    (lowest, highest), share = extremes, min(unseen_share(min(len(a), len(b))), MOST_UNSEEN)
    below, above = max(fmean(a) - lowest, highest - fmean(b)), max(highest - fmean(a), fmean(b) - lowest)
    return usual.with_unseen(share * below, share * above)


def pairing_helps(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether the scores of shared seeds move together enough to make up for the lost degrees of freedom."""
    return paired(a, b).high < welch(a, b).high


def verdict(difference: Interval, mode: str) -> Verdict:
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if (difference.low > 0) == (mode == "max") else "worse"
