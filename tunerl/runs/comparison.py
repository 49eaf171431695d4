"""The test's result: the winner's scores beside the baseline's."""

import math
from dataclasses import dataclass, field, replace
from statistics import fmean

from tunerl.analysis import intervals
from tunerl.analysis.intervals import Bounds, Interval, Verdict
from tunerl.runs.seed_scores import Reliability, SeedScores
from tunerl.runs.state import RunState
from tunerl.spec.score_range import score_range


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """All is None until both sides have two seeds. So is a side whose seeds all failed, and with it the verdict."""

    test: SeedScores | None = None
    baseline: SeedScores | None = None
    difference: Interval | None = None
    verdict: Verdict | None = None
    is_paired: bool = False
    """Whether the difference is taken seed by seed."""
    failed_seeds: dict[str, list[int]] = field(default_factory=dict)
    """Under "winner" and "baseline", where there are any."""


def compare(state: RunState, winner: SeedScores | None, baseline: SeedScores) -> Comparison:
    """`winner` is None where the baseline has won."""
    sides = ({"winner": winner} if winner else {}) | {"baseline": baseline}
    failed = {name: side.failed_seeds for name, side in sides.items() if side.failed_seeds}
    if any(len(side.scores) < 2 for side in sides.values()):
        return Comparison(failed_seeds=failed)
    sides = {name: side for name, side in sides.items() if side.failed_seeds != side.seeds}
    extremes = _extremes(state, list(sides.values()))
    limits, level = _limits(state, extremes), _level(state, sides)
    sides = {
        name: replace(side, extremes=extremes, limits=limits, reliability=_reliability(state, side, level))
        for name, side in sides.items()
    }
    a, b = sides.get("winner" if winner else "baseline"), sides.get("baseline")
    result = Comparison(test=a, baseline=b, failed_seeds=failed)
    if a is None or b is None:
        return result
    if winner is None:
        return replace(result, difference=Interval(0, 0, 0), verdict="unclear")
    difference, is_paired = difference_of(a, b)
    verdict = intervals.verdict(difference, state.metric.mode)
    return replace(result, difference=difference, verdict=verdict, is_paired=is_paired)


def difference_of(a: SeedScores, b: SeedScores) -> tuple[Interval, bool]:
    """Of their means, and whether it is taken seed by seed."""
    ends = [end for side in (a, b) for end in side.extremes or side.counted]
    is_paired = a.seeds == b.seeds and intervals.pairing_helps(a.counted, b.counted)
    difference = intervals.difference_interval(a.counted, b.counted, (min(ends), max(ends)), is_paired)
    return difference.within((a.limits[0] - b.limits[1], a.limits[1] - b.limits[0])), is_paired


def _extremes(state: RunState, sides: list[SeedScores]) -> Bounds:
    """A seed may fall to the level of random play or of the worst test seed, and rise to the run's best score."""
    scores = [score for side in sides for score in side.counted]
    # A held-out split may have another scale than the search's.
    if not (state.spec.env.test_kwargs and scores):
        scores.append(state.metric.best(state.completed_scores))
    scores += [] if state.chance_in_test is None else [state.chance_in_test]
    return min(scores), max(scores)


def _limits(state: RunState, extremes: Bounds) -> Bounds:
    """A limit that a score has passed is none."""
    low, high = score_range(state.spec)
    return low if low <= extremes[0] else -math.inf, high if high >= extremes[1] else math.inf


def _level(state: RunState, sides: dict[str, SeedScores]) -> float | None:
    """The target, or the env's reward threshold if a seed reaches it, or else half way up from random play."""
    metric, scores = state.metric, [score for side in sides.values() for score in side.counted]
    if state.spec.search.target is not None or not scores:
        return state.spec.search.target
    threshold = state.reward_threshold if metric.name == "mean_reward" else None
    if threshold is not None and metric.reaches(metric.best(scores), threshold):
        return threshold
    chance, best = state.chance_in_test, metric.best(fmean(s.counted) for s in sides.values())
    return None if chance is None or metric.reaches(chance, best) else float(f"{(chance + best) / 2:.3g}")


def _reliability(state: RunState, side: SeedScores, level: float | None) -> Reliability | None:
    if level is None:
        return None
    reached = sum(score is not None and state.metric.reaches(score, level) for score in side.scores)
    return Reliability(
        level, reached, reached / len(side.scores), intervals.least_share(reached, len(side.scores))
    )
