"""Which config a run delivers in `best/`: its winner, unless that fell behind the baseline in its test.

This takes less evidence than the verdict `worse`. A verdict is a claim that must seldom be false, so it allows for
seeds that were not drawn. Here one of two configs must be chosen, and keeping the baseline by mistake costs little.
"""

import math
from dataclasses import dataclass
from itertools import product
from statistics import fmean
from typing import Literal

from tunerl.analysis import intervals
from tunerl.findings import outcomes, ranking
from tunerl.findings.seed_scores import SeedScores, fresh_trials, seed_scores
from tunerl.findings.test_result import ROUNDING, compare_scores, plain_difference
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState

Reason = Literal["verdict", "every_seed", "mean"]


@dataclass(frozen=True)
class Setback:
    """A test in which a winner fell behind the baseline."""

    test: int
    reason: Reason
    """The strongest evidence: the verdict `worse`, a loss on every seed, or the plain interval of the means."""


def worse_winner(state: RunState) -> Trial | None:
    """The winner, if it fell behind the baseline in a test, and no later one has found it better."""
    winner = ranking.winner(state)
    # A race delivers a model that has shown its own worth, whatever its settings do on other seeds.
    if winner is None or not state.is_search or state.is_race or ranking.is_baseline(state, winner):
        return None
    return winner if find_setback(state, winner) and not _baseline_misses_by_more(state, winner) else None


def _baseline_misses_by_more(state: RunState, winner: Trial) -> bool:
    """Whether the baseline is further from `search.require` than the winner, so that its score is no reason for it."""
    if not state.criteria.requirements:
        return False
    of_winner, of_baseline = (
        outcomes.excess_of(state, outcomes.config_measures(state, trials))
        for trials in (ranking.winner_tests(state, winner), ranking.baseline_tests(state))
    )
    return of_baseline > max(of_winner, 0)


def find_setback(state: RunState, trial: Trial) -> Setback | None:
    """The latest test in which this trial's config fell behind, unless a later one has found it better."""
    quoted = ranking.quoted_test(state)
    tests = {test for config, test in ranking.finished_tests(state) if config == trial.candidate}
    for test in sorted(tests | {quoted}, reverse=True):
        trials = fresh_trials(state, "test", trial.candidate, test)
        if test == quoted:
            trials = ranking.winner_tests(state, trial)
        scores = seed_scores(state, trials)
        baseline = seed_scores(state, fresh_trials(state, "test", state.baseline, test))
        verdict = compare_scores(state, scores, baseline).verdict
        if verdict == "better":
            return None
        if verdict == "worse":
            return Setback(test, "verdict")
        if reason := _how_behind(state, scores, baseline):
            return Setback(test, reason)
    return None


def _how_behind(state: RunState, scores: SeedScores, baseline: SeedScores) -> Reason | None:
    if len(scores.counted) < 2 or not baseline.has_mean:
        return None
    if math.isclose(fmean(scores.counted), fmean(baseline.counted), rel_tol=ROUNDING):
        return None
    pairs = list(product(scores.counted, baseline.counted))
    # Seed by seed, one of two equal configs loses twice in one test out of four. So two seeds must lose to both.
    if scores.counted_seeds == baseline.counted_seeds and len(scores.counted) > 2:
        pairs = list(zip(scores.counted, baseline.counted, strict=True))
    gain = state.metric.gain
    if all(gain(score) < gain(rival) for score, rival in pairs):
        return "every_seed"
    difference, _ = plain_difference(scores, baseline)
    return "mean" if intervals.verdict(difference, state.metric.mode) == "worse" else None


def baseline_trainings(state: RunState) -> list[Trial]:
    """The completed trainings of the baseline whose models compete for `best/`.

    Those that were scored on a held-out split count only if there is no other.
    """
    trainings = [trial for trial in state.trials.values() if trial.state == "completed"]
    trainings = [trial for trial in trainings if trial.candidate == state.baseline and not trial.exploits]
    return [trial for trial in trainings if not state.is_held_out(trial)] or trainings


def choose_trial_to_deliver(state: RunState) -> Trial | None:
    """A trial with the config that belongs in `best/`. None while no trial can win."""
    if worse_winner(state) is not None:
        return baseline_trainings(state)[0]
    return next(iter(ranking.rank_trials(state)), None)


def is_delivered(state: RunState) -> bool:
    """Whether the journal's last export has set the winner aside if, and only if, its tests now call for that."""
    has_set_aside = state.exported is not None and state.exported.set_aside is not None
    return has_set_aside == (worse_winner(state) is not None)
