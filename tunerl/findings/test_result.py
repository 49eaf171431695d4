"""The test's result: the winner's scores beside the baseline's."""

import math
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from tunerl.analysis import intervals
from tunerl.analysis.intervals import ALPHA, Bounds, Interval, Verdict
from tunerl.findings.seed_scores import Reliability, SeedScores, seed_scores
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.score_range import score_range

# Envs that add up float32 rewards give equal results only to about this share. That is no difference.
ROUNDING = 1e-6


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The test scores of the winner and the baseline, their difference, and the verdict.

    All are None until both sides have two seeds. A side that failures have left without a mean is None, and so is the
    verdict.
    """

    test: SeedScores | None = None
    baseline: SeedScores | None = None
    difference: Interval | None = None
    verdict: Verdict | None = None
    is_paired: bool = False
    """Whether the difference is taken seed by seed."""
    failed_seeds: dict[str, list[int]] = field(default_factory=dict)
    """The seeds that failed, under the keys "winner" and "baseline". A side with none is left out."""

    def to_json(self) -> dict[str, Any]:
        sides = {"test": self.test, "baseline": self.baseline}
        return asdict(self) | {name: side and side.to_json() for name, side in sides.items()}


@dataclass(frozen=True)
class _ReferenceScores:
    """Reference scores and limits for a test's env, which come from outside the test."""

    chance: float | None
    limits: Bounds
    reward_threshold: float | None
    target: float | None
    search_scores: list[float]
    """The completed search trials' scores. Empty with a held-out split, which may have another scale."""


def compare(
    state: RunState, winner: list[Trial] | None, baseline: list[Trial], task: int | None = None
) -> Comparison:
    """Compares the winner with the baseline, given their test trials. `winner` is None if the baseline won.

    The result is on the run's scale, or with `task` in that task's own units.
    """
    winner_scores = None if winner is None else seed_scores(state, winner, task)
    return compare_scores(state, winner_scores, seed_scores(state, baseline, task), task)


def compare_scores(
    state: RunState, winner: SeedScores | None, baseline: SeedScores, task: int | None = None
) -> Comparison:
    """Like `compare`, but given each side's scores."""
    reference = _reference_of_run(state) if task is None else _reference_of_task(state, task)
    return _compare(state, reference, winner, baseline)


def _reference_of_run(state: RunState) -> _ReferenceScores:
    ranges = [
        [task.scale.apply(end) for end in score_range(spec)]
        for task, spec in zip(state.tasks, state.experiment.on_each_env, strict=True)
    ]
    limits = fmean(low for low, _ in ranges), fmean(high for _, high in ranges)
    searched = [] if state.has_held_out_split else state.completed_scores
    target = state.settings.search.target
    return _ReferenceScores(state.chance_in_test, limits, state.reward_threshold, target, searched)


def _reference_of_task(state: RunState, index: int) -> _ReferenceScores:
    task = state.tasks[index]
    spec = state.experiment.on_each_env[index]
    completed = [trial for trial in state.in_phase("search") if trial.state == "completed"]
    searched = [] if spec.env.test_kwargs else seed_scores(state, completed, index).counted
    return _ReferenceScores(task.chance_in_test, score_range(spec), task.reward_threshold, None, searched)


def _compare(
    state: RunState, reference: _ReferenceScores, winner: SeedScores | None, baseline: SeedScores
) -> Comparison:
    sides = {"winner": winner, "baseline": baseline} if winner else {"baseline": baseline}
    failed = {name: side.failed_seeds for name, side in sides.items() if side.failed_seeds}
    if any(len(side.scores) < 2 for side in sides.values()):
        return Comparison(failed_seeds=failed)
    sides = {name: side for name, side in sides.items() if side.has_mean}
    if not sides:
        return Comparison(failed_seeds=failed)
    extremes = _extremes(state, reference, list(sides.values()))
    limits = _limits(reference, extremes)
    level = _level(state, reference, sides)
    goal = _goal(state, reference, limits)
    for name, side in sides.items():
        reliability = _reliability(state, side, level)
        sides[name] = replace(
            side,
            extremes=extremes,
            limits=limits,
            chance=reference.chance,
            goal=goal,
            reliability=reliability,
        )
    winner_side = sides.get("winner" if winner else "baseline")
    baseline_side = sides.get("baseline")
    result = Comparison(test=winner_side, baseline=baseline_side, failed_seeds=failed)
    if winner_side is None or baseline_side is None:
        return result
    if winner is None:
        return replace(result, difference=Interval(0, 0, 0), verdict="unclear")
    difference, is_paired = difference_of(winner_side, baseline_side)
    verdict = intervals.verdict(difference, state.metric.mode)
    return replace(result, difference=difference, verdict=verdict, is_paired=is_paired)


def plain_difference(a: SeedScores, b: SeedScores, alpha: float = ALPHA) -> tuple[Interval, bool]:
    """Like `difference_of`, but by the spread of the seeds alone, with no margin for unseen ones."""
    if a.strata:
        return intervals.stratified_interval(a.strata, b.strata, alpha), False
    if a.counted_seeds == b.counted_seeds and intervals.pairing_helps(a.counted, b.counted):
        return intervals.paired_interval(a.counted, b.counted, alpha), True
    return intervals.welch(a.counted, b.counted, alpha), False


def difference_of(a: SeedScores, b: SeedScores, alpha: float = ALPHA) -> tuple[Interval, bool]:
    """The interval for the mean of `a` minus that of `b`, and whether it is paired by seed."""
    usual, is_paired = plain_difference(a, b, alpha)
    seen = [score for side in (a, b) for score in side.extremes or side.counted]
    seen_range = min(seen), max(seen)
    a_falls, a_rises = _max_deviations(a, seen_range)
    b_falls, b_rises = _max_deviations(b, seen_range)
    seeds = min(len(a.counted), len(b.counted))
    difference = usual.with_unseen(
        below=intervals.unseen_shift(a_falls, b_rises, seeds, alpha),
        above=intervals.unseen_shift(b_falls, a_rises, seeds, alpha),
    )
    if math.isclose(fmean(a.counted), fmean(b.counted), rel_tol=ROUNDING):
        difference = replace(difference, low=min(difference.low, 0), high=max(difference.high, 0))
    lowest_possible = a.limits[0] - b.limits[1]
    highest_possible = a.limits[1] - b.limits[0]
    return difference.within((lowest_possible, highest_possible)), is_paired


def _max_deviations(side: SeedScores, seen: Bounds) -> tuple[float, float]:
    """How far below and how far above this side's mean an unseen seed may lie."""
    lowest, highest = intervals.reach(side.counted, seen, side.limits, side.chance)
    mean = fmean(side.counted)
    return max(mean - lowest, 0), max(highest - mean, 0)


def _extremes(state: RunState, reference: _ReferenceScores, sides: list[SeedScores]) -> Bounds:
    """The range of the test's scores, random play and the search's best score.

    Where the score of random play is not known, the search's worst stands in for it.
    """
    scores = [score for side in sides for score in side.counted]
    if reference.chance is None:
        scores += reference.search_scores
    else:
        scores.append(reference.chance)
    if reference.search_scores:
        scores.append(state.metric.best(reference.search_scores))
    return min(scores), max(scores)


def _goal(state: RunState, reference: _ReferenceScores, limits: Bounds) -> float | None:
    """The env's best possible score or its reward threshold, if no search on this env shows what can be reached."""
    if state.is_search and reference.search_scores:
        return None
    best_possible = state.metric.best(limits)
    if math.isfinite(best_possible):
        return best_possible
    return reference.reward_threshold if state.metric.name == "mean_reward" else None


def _limits(reference: _ReferenceScores, extremes: Bounds) -> Bounds:
    """The env's score limits, without any that an observed score has exceeded."""
    low, high = reference.limits
    lowest_seen, highest_seen = extremes
    low = low if low <= lowest_seen else -math.inf
    high = high if high >= highest_seen else math.inf
    return low, high


def _level(state: RunState, reference: _ReferenceScores, sides: dict[str, SeedScores]) -> float | None:
    """The score that a seed must reach to count as a success in `Reliability`.

    That is the target, or the env's reward threshold if a seed reaches it, or else half way from the random policy's
    score to the better side's mean.
    """
    if reference.target is not None:
        return reference.target
    metric = state.metric
    scores = [score for side in sides.values() for score in side.counted]
    threshold = reference.reward_threshold if metric.name == "mean_reward" else None
    if threshold is not None and metric.reaches(metric.best(scores), threshold):
        return threshold
    chance = reference.chance
    best = metric.best(fmean(side.counted) for side in sides.values())
    if chance is None or metric.reaches(chance, best):
        return None
    half_way = (chance + best) / 2
    return float(f"{half_way:.3g}")


def _reliability(state: RunState, side: SeedScores, level: float | None) -> Reliability | None:
    if level is None:
        return None
    reached = sum(score is not None and state.metric.reaches(score, level) for score in side.scores)
    seeds = len(side.counted)
    return Reliability(level, reached, reached / seeds, intervals.least_share(reached, seeds))
