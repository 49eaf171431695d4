"""What trials have measured beside their score, and what their limits make of it."""

import math
from collections.abc import Iterable
from statistics import fmean

from tunerl.findings.chance import TIE, size_of_result
from tunerl.runs.progress import scores_best_model
from tunerl.runs.records import Evaluation, Point, Trial, mean_measures
from tunerl.runs.state import RunState
from tunerl.spec.criteria import Measures, combine

# The gap within which two scores can't be told apart, in standard errors of their difference. Of two equal configs, one
# is so far behind once in ten times.
CLEAR_GAP = 1.3


def scored_measures(state: RunState, trial: Trial, task: int | None = None) -> dict[str, float]:
    """The metrics that go with the trial's score: its best model's where that is scored, and else its last ones.

    :param task: By default, the last task that it reached.
    """
    if not trial.evaluations:
        return trial.last_measures
    seeds = trial.seeds_on(trial.curve[-1].task if task is None else task)
    scores_best = scores_best_model(trial, state.scoring(state.is_held_out(trial)))
    return mean_measures(_scored_evaluation(trial, seed, scores_best) for seed in seeds)


def measures_by_name(state: RunState, trial: Trial) -> dict[str, float]:
    """`scored_measures` of all tasks. With several, each name says which it is of, as in "mean_length on Hopper-v5"."""
    if not (state.listed_tasks and trial.curve):
        return scored_measures(state, trial)
    return {
        f"{name} on {task.name}": value
        for index, task in enumerate(state.tasks[: trial.tasks_reached])
        for name, value in scored_measures(state, trial, index).items()
    }


def _scored_evaluation(trial: Trial, seed: int, scores_best: bool) -> Evaluation:
    of_seed = [evaluation for evaluation in trial.evaluations if evaluation.seed == seed]
    at_best = [evaluation for evaluation in of_seed if evaluation.timesteps == of_seed[-1].best_timesteps]
    return at_best[-1] if scores_best and at_best else of_seed[-1]


def config_measures(state: RunState, trials: list[Trial]) -> list[Measures]:
    """For each task, the metrics' means over these trainings of one config. Empty if none has completed."""
    completed = [
        trial for trial in trials if trial.state == "completed" and trial.tasks_reached == trial.n_tasks
    ]
    means: list[Measures] = []
    for task in range(len(state.tasks) if completed else 0):
        results = [scored_measures(state, trial, task) for trial in completed]
        names = [name for name in results[0] if all(name in result for result in results)]
        means.append({name: fmean(result[name] for result in results) for name in names})
    return means


def excess_of(state: RunState, by_task: Iterable[Measures]) -> float:
    """Above 0 if a limit is missed on any task."""
    return combine(map(state.criteria.excess, by_task))


def promise(state: RunState, value: float, excess: float) -> float:
    """A result as a guide to where the best config that meets the limits lies, in the metric's units.

    One that misses a limit keeps under half of its gain over random play, and less the further it misses. So it comes
    after the good results that meet the limits, but before those that meet them by doing nothing.
    """
    if excess <= 0:
        return value
    gain = state.metric.gain
    zero = gain(state.chance) if state.chance is not None else gain(value) - abs(value)
    lead = gain(value) - zero
    return gain(zero + min(lead, lead / (2 * (1 + excess) ** 2)))


def promise_of_point(state: RunState, point: Point) -> float:
    return promise(state, point.value, point.excess)


def promise_of_trial(state: RunState, trial: Trial) -> float:
    """The promise of the score that the trial has, or would have if it ended now."""
    last = trial.curve[-1]
    return promise(state, last.score, last.score_excess)


def leads_within_limits(state: RunState, trial: Trial) -> bool:
    """Whether the trial meets the limits, and all that were ahead of it at this evaluation miss them.

    Such a trial must not be pruned. A scheduler of Tune's might, as it sees only the metric.
    """
    last = trial.curve[-1]
    if not state.criteria.requirements or last.excess > 0:
        return False
    gain = state.metric.gain
    others = (other for other in state.recent_trials if other.id != trial.id)
    ahead = [
        other
        for other in others
        for point in other.curve[last.index - 1 : last.index]
        if gain(point.value) > gain(last.value)
    ]
    return bool(ahead) and all(other.curve[-1].excess > 0 for other in ahead)


def level_of_tie(state: RunState, trials: list[Trial]) -> float:
    """With `search.then`, the gain from which a score can't be told from the best of these trials. Else infinite."""
    feasible = [trial for trial in trials if trial.curve and trial.curve[-1].score_excess <= 0]
    if state.criteria.then is None or not feasible:
        return math.inf
    gain = state.metric.gain
    best = max(feasible, key=lambda trial: gain(trial.curve[-1].score))
    best_gain = gain(best.curve[-1].score)
    noise = CLEAR_GAP * math.sqrt(2) * _error_of_score(state, best)
    return best_gain - max(TIE * size_of_result(state, best_gain), noise)


def _error_of_score(state: RunState, trial: Trial) -> float:
    """The standard error that its episodes give a trial's score, or 0 where that is not recorded."""
    last = trial.evaluations[-1]
    if state.listed_tasks:
        return 0.0
    deviation = 0.0
    if state.metric.name == "mean_reward":
        deviation = last.std_reward
    elif state.metric.name == "success_rate":
        share = trial.curve[-1].score
        deviation = math.sqrt(max(share * (1 - share), 0))
    return deviation / math.sqrt(state.settings.eval.episodes * trial.width)
