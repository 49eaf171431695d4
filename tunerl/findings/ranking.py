"""A run's standings. The journal says who the finalists and the winner are, and the other trials follow by score."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any

from tunerl.findings import outcomes
from tunerl.findings.race_results import best_agent, standing_of
from tunerl.findings.seed_scores import fresh_trials, seed_scores
from tunerl.findings.test_result import Comparison, compare
from tunerl.runs.events import AgentScore
from tunerl.runs.records import FAILED_STATES, Candidate, Trial
from tunerl.runs.rounds import Round
from tunerl.runs.state import RunState
from tunerl.space.space import Params
from tunerl.spec.criteria import Standing

LEADERS = 3
# Worst first. A crash or a timeout may have nothing to do with the settings, so neither is evidence.
_INFORMATIVE_STATES = ("diverged", "pruned", "completed")
_STATE_ORDER = ("completed", "running", "pending", "pruned", "stopped", "timed_out", "diverged", "crashed")


@dataclass(frozen=True)
class ExportedConfig:
    """The config that `best/` holds."""

    trial: str
    params: Params
    is_baseline: bool


@dataclass(frozen=True)
class Best(Comparison):
    """The winning config, and how it did in the test."""

    trial: str
    params: Params
    search_score: float
    objective: str = "final"
    """Which of the search trial's evaluations make `search_score`."""
    is_baseline: bool = False
    timesteps: int = 0
    """The steps that its search trial really trained. A last rollout or the time budget can change them."""
    by_env: dict[str, Comparison] = field(default_factory=dict)
    """With several envs, the test on each, in its own units."""
    tests: int = 0
    """How many tests have given a winner its score, this one included."""
    exported: ExportedConfig | None = None
    """What `best/` holds, once there is one: the baseline, if the winner tested worse."""
    agent: AgentScore | None = None
    """The exported model's score on fresh episodes. None before the export, and with several envs."""
    meets_requirements: bool | None = None
    """Whether the exported model meets `search.require` on fresh episodes. None without limits, or an export."""

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "by_env": {name: result.to_json() for name, result in self.by_env.items()}
        }


def merit(state: RunState, trial: Trial, level_of_tie: float) -> tuple[float, ...]:
    """The key by which search trials are ordered everywhere. Larger is better.

    A trial that came further beats one that was stopped sooner, and one that meets the limits beats one that does not.
    Then the score counts, up to the level from which `search.then` decides, and last the area under the curve.
    """
    if not trial.curve:
        return ()
    last = trial.curve[-1]
    score = last.value if trial.score is None else trial.score
    gain = state.metric.gain(score)
    violation = max(last.score_excess, 0)
    capped_gain = min(gain, level_of_tie)
    return trial.reach, -violation, capped_gain, last.tiebreak, gain, state.metric.gain(trial.area)


def _level_of_tie(state: RunState, trials: list[Trial]) -> float:
    return outcomes.level_of_tie(state, [trial for trial in trials if trial.state == "completed"])


def leaderboard(state: RunState) -> list[Trial]:
    """The search phase's trials by their search results, best first. Of equals, the earlier comes first."""
    trials = state.in_phase("search")
    if state.is_race:
        return sorted(trials, key=lambda t: standing_of(state, t) if t.curve else (), reverse=True)
    tie = _level_of_tie(state, trials)

    def state_then_merit(trial: Trial) -> tuple[float, ...]:
        return -_STATE_ORDER.index(trial.state), *merit(state, trial, tie)

    return sorted(trials, key=state_then_merit, reverse=True)


def leaders(state: RunState, among: list[Trial] | None = None, count: int = LEADERS) -> list[Trial]:
    """The few best of the completed search trials."""
    if among is None and state.criteria.then is None:
        return list(state.completed_trials[:count])
    trials = state.in_phase("search") if among is None else among
    completed = [trial for trial in trials if trial.state == "completed"]
    if not completed:
        return []
    if not state.criteria.has_more_than_metric:
        # The scores alone rule out most trials, and are much quicker to compare.
        sign = state.metric.sign
        gains = [sign * trial.curve[-1].score for trial in completed]
        least = heapq.nlargest(count, gains)[-1]
        completed = [trial for trial, gain in zip(completed, gains, strict=True) if gain >= least]
    tie = _level_of_tie(state, completed)
    return heapq.nlargest(count, completed, key=lambda trial: merit(state, trial, tie))


def with_best(recent: Iterable[Trial], best_first: Iterable[Trial], count: int = LEADERS) -> list[Trial]:
    """The recent trials, after those of the `count` best that are not among them. The `auto` methods go by these."""
    recent = list(recent)
    ids = {trial.id for trial in recent}
    return [trial for trial in islice(best_first, count) if trial.id not in ids] + recent


def evidence(state: RunState, among: list[Trial] | None = None) -> dict[str, tuple[float, ...]]:
    """A sort key, by id, for each search trial that says something about its config. Larger is better."""
    trials = state.in_phase("search") if among is None else among
    tie = _level_of_tie(state, trials)
    keys = {}
    for trial in trials:
        # Once the target is met, trials that never ran are ended as pruned.
        has_shown_something = bool(trial.curve) or trial.state == "diverged" or trial.is_too_large
        if trial.state not in _INFORMATIVE_STATES or not has_shown_something:
            continue
        result: tuple[float, ...] = ()
        if trial.score is not None:
            gain = state.metric.gain(outcomes.promise_of_trial(state, trial))
            result = (
                trial.reach,
                min(gain, tie),
                trial.curve[-1].tiebreak,
                gain,
                state.metric.gain(trial.area),
            )
        keys[trial.id] = (float(_INFORMATIVE_STATES.index(trial.state)), *result)
    return keys


def best_unfinished(state: RunState) -> Trial | None:
    """The trial with the best model so far, for a run whose time ended before any trial completed."""

    def key(trial: Trial) -> tuple[float, Standing]:
        gain = state.metric.gain
        best_standing = max(Standing.of(gain(point.value), point.excess, 0) for point in trial.curve)
        return trial.tasks_reached, best_standing

    begun = [trial for trial in state.in_phase("search") if trial.curve and trial.state not in FAILED_STATES]
    begun = [trial for trial in begun if trial.state != "stopped"] or begun
    return max(begun, key=key, default=None)


def is_baseline(state: RunState, trial: Trial) -> bool:
    return trial.candidate == state.baseline


def winner(state: RunState) -> Trial | None:
    """The winner that the journal names, unless its results have been discarded or overtaken by a whole training."""
    if not state.winners:
        return None
    trial = state.trials[state.winners[-1].trial]
    if state.is_race:
        return trial if trial.curve else None
    # An unfinished trial may stay the winner only while no trial has completed.
    is_provisional = bool(trial.curve) and trial.state not in FAILED_STATES and not state.has_completed_trial
    return trial if trial.state == "completed" or is_provisional else None


def deciding_round(state: RunState) -> Round:
    """The round whose confirmation counts: the last that ranked finalists on fresh seeds, or else the last of all."""
    return next((past for past in reversed(state.rounds) if past.seeds_ranked), state.round)


def confirm_trials(state: RunState, finalist: Trial, confirmed_in: Round) -> list[Trial]:
    """The trials on which a finalist was ranked in this round."""
    seeds = confirmed_in.seeds_counted[finalist.id]
    return [trial for trial in fresh_trials(state, "confirm", finalist.candidate) if trial.repeat < seeds]


def confirmed_scores(state: RunState) -> dict[str, float]:
    """By id, the finalists' means on the seeds that rank them."""
    confirmed_in = deciding_round(state)
    scores = {}
    for trial_id in confirmed_in.seeds_counted:
        trials = confirm_trials(state, state.trials[trial_id], confirmed_in)
        if counted := seed_scores(state, trials).counted:
            scores[trial_id] = fmean(counted)
    return scores


def rank_trials(state: RunState) -> list[Trial]:
    """The trials that can win, best first: the winner, the other finalists, and the other completed trials."""
    first = winner(state)
    if state.is_race and (first is None or state.round.search_ended_by is None):
        first = best_agent(state)
    finalists = [state.trials[trial_id] for trial_id in deciding_round(state).finalists]
    completed = [trial for trial in finalists + leaderboard(state) if trial.state == "completed"]
    in_order = [first, *completed] if first else completed
    by_id = {trial.id: trial for trial in in_order}
    return list(by_id.values())


def quoted_test(state: RunState) -> int:
    """The number of the test whose scores are the run's result."""
    return state.winners[-1].test if state.winners else 0


def baseline_tests(state: RunState) -> list[Trial]:
    """The baseline's trials in the quoted test. Where one config is trained, those are all the trials."""
    if not state.is_search:
        return state.in_phase("search")
    return fresh_trials(state, "test", state.baseline, quoted_test(state))


def winner_tests(state: RunState, trial: Trial) -> list[Trial]:
    if is_baseline(state, trial):
        return baseline_tests(state)
    tests = fresh_trials(state, "test", trial.candidate, quoted_test(state))
    # Runs of formats 1 and 2 tested a population's winner with its final values held constant.
    if not tests and trial.candidate.constant not in (trial.candidate, state.baseline):
        return fresh_trials(state, "test", trial.candidate.constant, quoted_test(state))
    return tests


def tests_schedule(state: RunState, trial: Trial) -> bool:
    """Whether the test of this search trial trained its very config, with any schedule that a population gave it."""
    return all(test.candidate == trial.candidate for test in winner_tests(state, trial))


def surest_trials(state: RunState, trial: Trial) -> list[Trial]:
    """The most reliable trainings of a search trial's config: its test, else its confirmation, else itself."""
    for repeats in (winner_tests(state, trial), fresh_trials(state, "confirm", trial.candidate)):
        if completed := [repeat for repeat in repeats if repeat.state == "completed"]:
            return completed
    return [trial]


def is_tested(state: RunState, trial: Trial, test: int) -> bool:
    """Whether this test has given the trial's config a score with an interval, beside the baseline's seeds."""
    trials = fresh_trials(state, "test", trial.candidate, test)
    baseline = fresh_trials(state, "test", state.baseline, test)
    # This is asked at each decision, and `seed_scores` walks through all curves if a seed has diverged.
    has_baseline = sum(repeat.ended or repeat.is_lost for repeat in baseline) >= 2
    has_seeds = sum(repeat.ended and not repeat.is_lost for repeat in trials) >= 2
    return has_baseline and has_seeds and any(repeat.score is not None for repeat in trials)


def finished_tests(state: RunState) -> set[tuple[Candidate, int]]:
    """The config and the number of each test that has given a winner its score."""
    tests = set()
    for choice in state.winners:
        trial = state.trials[choice.trial]
        if is_tested(state, trial, choice.test):
            tests.add((trial.candidate, choice.test))
    return tests


def incumbent(state: RunState) -> Trial | None:
    """The winner, if it has results on fresh seeds. It can then lose its place only on fresh seeds."""
    trial = winner(state)
    if trial is None or trial.state != "completed":
        return None
    is_confirmed = any(past.seeds_counted[trial.id] for past in state.rounds)
    return trial if is_confirmed or has_tested_winner(state) else None


def has_tested_winner(state: RunState) -> bool:
    trial = winner(state)
    return trial is not None and is_tested(state, trial, quoted_test(state))


def best(state: RunState) -> Best | None:
    """The winner, or the leader so far, with its test results. None if no trial can win yet."""
    trial = next(iter(rank_trials(state)), None)
    if trial is None:
        return None
    has_baseline_won = is_baseline(state, trial)
    tests = None if has_baseline_won else winner_tests(state, trial)

    def compared(task: int | None) -> Comparison:
        if trial.state != "completed":
            return Comparison()
        return compare(state, tests, baseline_tests(state), task)

    return Best(
        trial=trial.id,
        params=trial.params,
        search_score=trial.curve[-1].score,
        objective=state.scoring(state.is_held_out(trial)).objective,
        is_baseline=has_baseline_won,
        timesteps=trial.timesteps,
        by_env={task.name: compared(index) for index, task in state.listed_tasks.items()},
        tests=len(finished_tests(state)),
        exported=_exported_config(state),
        agent=state.exported.agent if state.exported else None,
        meets_requirements=_meets_requirements(state),
        **vars(compared(None)),
    )


def _meets_requirements(state: RunState) -> bool | None:
    if state.exported is None or not state.criteria.requirements:
        return None
    return outcomes.excess_of(state, state.exported.measures) <= 0


def _exported_config(state: RunState) -> ExportedConfig | None:
    if state.exported is None:
        return None
    trial = state.trials[state.exported.winner]
    config = trial.candidate if state.exported.set_aside is None else state.baseline
    return ExportedConfig(trial.id, config.params, config == state.baseline)


def best_of_each_algo(state: RunState) -> dict[str, Trial | None]:
    """Each algorithm's best trial, best first. None for an algorithm with no completed trial."""
    by_algo: dict[str, Trial | None] = {}
    if state.completed_scores:
        for trial in rank_trials(state):
            by_algo.setdefault(state.algo_of(trial), trial)
    return by_algo | {algo: None for algo in state.experiment.specs if algo not in by_algo}


def steps_saved(state: RunState) -> tuple[int, int]:
    """The steps that early stopping saved, and those that the ended search trials would have taken."""
    trials = [trial for trial in state.in_phase("search") if trial.state in ("completed", "pruned")]
    stopped = [trial for trial in trials if trial.stopped_early]
    saved = sum(max(trial.planned_steps - trial.timesteps, 0) * trial.width for trial in stopped)
    return saved, sum(trial.planned_steps * trial.width for trial in trials)
