"""Confidence intervals and verdicts for a handful of seeds.

Student's interval goes by the spread that the seeds show. In RL a config may fail now and then, and a few seeds
may show none of that. So each interval here has a second margin, for the seeds that were not drawn.

Say that five seeds all score 500, where random play gets 0. If 47% of all seeds failed, five would miss that in one
test out of 25. So the interval reaches down to 263.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

Verdict = Literal["better", "worse", "unclear"]
Bounds = tuple[float, float]
# Scores by env.
Strata = Sequence[Sequence[float]]
UNBOUNDED: Bounds = (-math.inf, math.inf)
# The significance level, which makes these 95% intervals.
ALPHA = 0.05
# Two seeds of equal configs may both succeed on one side and both fail on the other in one test out of 16. That is
# more than ALPHA, so their difference's interval always holds 0.
LEAST_SEEDS_FOR_VERDICT = 3
# How far from the mean an unseen seed may lie, in standard deviations, where the run has seen nothing further out.
# It is chosen so that skewed and heavy-tailed scores pass benchmarks/interval_coverage.py.
TAIL = 6
# A seed is at the level of random play if it has come no more than this share as far from there as the furthest.
_AT_CHANCE = 0.1
# Adding two margins in quadrature is approximate, so the margin for unseen seeds spends only this part of the level.
_LEVEL_FOR_UNSEEN = 0.8


@dataclass(frozen=True)
class Interval:
    """A mean with its confidence interval."""

    mean: float
    low: float
    high: float

    def with_unseen(self, below: float, above: float) -> "Interval":
        """A copy widened by a margin on each side. The margins add in quadrature, as independent errors do."""
        low = math.hypot(self.mean - self.low, below)
        high = math.hypot(self.high - self.mean, above)
        return Interval(self.mean, self.mean - low, self.mean + high)

    def within(self, limits: Bounds) -> "Interval":
        return Interval(self.mean, max(self.low, limits[0]), min(self.high, limits[1]))


def variance(scores: Sequence[float]) -> float:
    """The sample variance. That of `statistics` works in exact fractions, which is many times slower."""
    mean = fmean(scores)
    return math.fsum((score - mean) ** 2 for score in scores) / (len(scores) - 1)


def _t_interval(mean: float, squared_error: float, degrees_of_freedom: float, alpha: float) -> Interval:
    from scipy.special import stdtrit  # slow to import, and most commands need no interval

    margin = float(stdtrit(degrees_of_freedom, 1 - alpha / 2)) * math.sqrt(squared_error)
    return Interval(mean, mean - margin, mean + margin)


def student(scores: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Student's t interval, mean +- t(1 - alpha / 2, n - 1) * s / sqrt(n), for two or more scores."""
    return _t_interval(fmean(scores), variance(scores) / len(scores), len(scores) - 1, alpha)


def welch(a: Sequence[float], b: Sequence[float], alpha: float = ALPHA) -> Interval:
    """Welch's interval for mean(a) - mean(b), where the two may differ in variance.

    With e = s^2 / n for each side, the degrees of freedom are (sum of e)^2 / sum of (e^2 / (n - 1)).
    """
    return _of_independent_parts(fmean(a) - fmean(b), [a, b], alpha)


def stratified_interval(strata: Strata, less: Strata = (), alpha: float = ALPHA) -> Interval:
    """The interval for the mean of the strata's means, minus the same for `less`, which has as many strata or none.

    Only the variance within a stratum counts.
    """
    mean = (sum(map(fmean, strata)) - sum(map(fmean, less))) / len(strata)
    parts = []
    for stratum in (*strata, *less):
        parts.append([score / len(strata) for score in stratum])
    return _of_independent_parts(mean, parts, alpha)


def _of_independent_parts(mean: float, samples: Strata, alpha: float) -> Interval:
    """The interval for a sum or difference of the samples' means, with Welch-Satterthwaite degrees of freedom."""
    squared_errors = [variance(sample) / len(sample) for sample in samples]
    if (total := sum(squared_errors)) == 0:
        return Interval(mean, mean, mean)
    shares = [squared_error / total for squared_error in squared_errors]
    terms = [share**2 / (len(sample) - 1) for share, sample in zip(shares, samples, strict=True)]
    degrees_of_freedom = 1 / sum(terms)
    return _t_interval(mean, total, degrees_of_freedom, alpha)


def paired_interval(a: Sequence[float], b: Sequence[float], alpha: float = ALPHA) -> Interval:
    """The paired t interval for mean(a) - mean(b), where `a` and `b` have the same seeds in the same order."""
    return student([first - second for first, second in zip(a, b, strict=True)], alpha)


def pairing_helps(a: Sequence[float], b: Sequence[float]) -> bool:
    """Whether the scores of shared seeds move together enough to make up for the lost degrees of freedom."""
    return paired_interval(a, b).high < welch(a, b).high


def least_share(successes: int, seeds: int) -> float:
    """The exact (Clopper-Pearson) lower bound of a share, one-sided at 95%. For 5 successes of 5 it is 0.55."""
    from scipy.special import betaincinv

    return float(betaincinv(successes, seeds - successes + 1, ALPHA)) if successes else 0.0


def unseen_share(seeds: int, alpha: float = ALPHA) -> float:
    """The share of outcomes that `seeds` seeds all miss with a chance of `alpha`: 1 - alpha^(1 / seeds).

    At 5%, that is 45% for five seeds and 14% for twenty.
    """
    return 1 - alpha ** (1 / seeds)


def reach(
    scores: Sequence[float], seen: Bounds, limits: Bounds = UNBOUNDED, chance: float | None = None
) -> Bounds:
    """The lowest and the highest score that an unseen seed of this config may get.

    That is as far as any score of the run has gone, or `TAIL` standard deviations from the mean if that is further.

    :param seen: The extremes that the run has seen, such as random play and its best score.
    :param limits: The bounds that the metric itself has, such as 0 and 1 for a success rate.
    :param chance: The score of random play. Seeds that end there have failed to learn, which is no sign of a long
        tail.
    """
    lowest = min(seen[0], *scores)
    highest = max(seen[1], *scores)
    if chance is not None:
        furthest = max(abs(score - chance) for score in scores)
        scores = [score for score in scores if abs(score - chance) > _AT_CHANCE * furthest]
    if len(scores) < 2:
        return lowest, highest
    mean = fmean(scores)
    tail = TAIL * math.sqrt(variance(scores))
    lower_tail = max(mean - tail, limits[0])
    upper_tail = min(mean + tail, limits[1])
    return min(lowest, lower_tail), max(highest, upper_tail)


def mean_interval(scores: Sequence[float], extremes: Bounds, strata: Strata = ()) -> Interval:
    """Student's or the stratified interval for the mean, widened for unseen seeds that score at the `extremes`."""
    interval = stratified_interval(strata) if strata else student(scores)
    share = unseen_share(len(scores), _LEVEL_FOR_UNSEEN * ALPHA)
    lowest, highest = extremes
    below = share * (interval.mean - lowest)
    above = share * (highest - interval.mean)
    return interval.with_unseen(below, above)


def unseen_shift(fall: float, rise: float, seeds: int, alpha: float = ALPHA) -> float:
    """How much of a lead unseen seeds could undo, if the leader's may `fall` and its rival's may `rise` so far.

    It is the largest p * fall + q * rise over the shares p and q that the seeds of both sides miss with a chance just
    below `alpha`, which means (1 - p) * (1 - q) = c for c = chance^(1 / seeds).
    """
    c = 1 - unseen_share(seeds, _LEVEL_FOR_UNSEEN * alpha)
    smaller, larger = sorted((fall, rise))
    if smaller <= c * larger:
        return (1 - c) * larger  # the worst case has all unseen seeds on one side
    return fall + rise - 2 * math.sqrt(c * fall * rise)


def holm(judges: Sequence[Callable[[float], Verdict]]) -> list[Verdict]:
    """Verdicts on several differences with Holm's correction, so that all of them together keep the level ALPHA.

    Each judge gives one difference's verdict at a significance level. The level is shared among the differences
    that are still unclear, until no more become clear. Three differences are first judged at 0.05 / 3. If one is
    clear, the other two are judged at 0.05 / 2.
    """
    verdicts: list[Verdict] = ["unclear"] * len(judges)
    while unclear := [index for index, judgement in enumerate(verdicts) if judgement == "unclear"]:
        for index in unclear:
            verdicts[index] = judges[index](ALPHA / len(unclear))
        if verdicts.count("unclear") == len(unclear):
            break
    return verdicts


def verdict(difference: Interval, mode: str) -> Verdict:
    """Whether a difference is better or worse under `mode`, or unclear as its interval contains 0."""
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if (difference.low > 0) == (mode == "max") else "worse"
