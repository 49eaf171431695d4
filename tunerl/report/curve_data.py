"""The page's learning curves, as plain data. Each env has its own, in its own units and by its own steps."""

from collections import defaultdict
from statistics import fmean
from typing import Any

from tunerl.findings import ranking
from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import fresh_trials
from tunerl.report.wording import count, round_number, winner_role
from tunerl.runs.records import Evaluation, Point, Trial
from tunerl.runs.state import BASELINE_ID, RunState
from tunerl.spec.metric import Metric, info_metric

Data = dict[str, Any]
# A point of a curve, with the evaluation of each of the trial's seeds.
Mark = tuple[Point, list[Evaluation]]

# Long curves are thinned, so that a page stays small enough to send.
_POINTS_IN_ALL = 300_000
_POINTS_IN_A_CURVE = 200
# Beside its seeds and its infos, a trial has this many lists: steps, score, return and episode length.
_USUAL_CURVES = 4


def describe_envs(state: RunState, best: Best | None) -> list[Data]:
    """For each env: its name, its steps, the scheduler's rungs, and the bands of the winner and the baseline."""
    sides = _choose_band_trials(state, best)
    return [
        {
            "name": task.name if task.is_listed else None,
            "steps": _longest_training(state, index),
            "rungs": _rung_steps(state, index),
            "bands": [
                {"role": role, "label": _band_label(state, role, trials)} | band
                for role, trials in sides.items()
                if (band := _band(state, trials, index))
            ],
        }
        for index, task in enumerate(state.tasks)
    ]


def count_points_per_curve(trials: list[Trial]) -> int:
    """The most points that one curve may have, so that the page's curves together stay near `_POINTS_IN_ALL`."""
    evaluated = [trial for trial in trials if trial.evaluations]
    curves = 0
    for trial in evaluated:
        curves_per_task = _USUAL_CURVES + trial.width + len(trial.evaluations[-1].info)
        curves += trial.tasks_reached * curves_per_task
    points = _POINTS_IN_ALL // max(curves, 1)
    return min(max(points, 2), _POINTS_IN_A_CURVE)


def describe_curves(state: RunState, trial: Trial, most_points: int) -> list[Data]:
    """A trial's curves on each env that it has a result on."""
    tasks = range(trial.tasks_reached if trial.curve else 0)
    return [_curves_on_env(state, trial, _thin_out(_marks(trial, task), most_points)) for task in tasks]


def _marks(trial: Trial, task: int) -> list[Mark]:
    by_index = defaultdict(list)
    for evaluation in trial.evaluations:
        by_index[evaluation.index].append(evaluation)
    return [(point, by_index[point.index]) for point in trial.curve if point.task == task]


def _thin_out(marks: list[Mark], most: int) -> list[Mark]:
    """Evenly spaced marks, with the first and the last among them."""
    if len(marks) <= most:
        return marks
    return [marks[round(place * (len(marks) - 1) / (most - 1))] for place in range(most)]


def _steps(marks: list[Mark]) -> list[int]:
    """The steps on this env alone. Those of a `Point` run on from env to env."""
    return [round(fmean(evaluation.timesteps for evaluation in evaluations)) for _, evaluations in marks]


def _seed_values(state: RunState, evaluations: list[Evaluation]) -> list[float]:
    return [evaluation.value(state.metric) or 0.0 for evaluation in evaluations]


def _curves_on_env(state: RunState, trial: Trial, marks: list[Mark]) -> Data:
    values = [round_number(point.task_value) for point, _ in marks]
    all_evaluations = [evaluation for _, evaluations in marks for evaluation in evaluations]
    info = {info_metric(key) for evaluation in all_evaluations for key in evaluation.info}
    metrics = []
    for name in ("mean_reward", "success_rate", "mean_length", *sorted(info)):
        means = [_mean_over_seeds(evaluations, Metric(name)) for _, evaluations in marks]
        is_main_curve = name == state.metric.name and means == values
        if not is_main_curve and set(means) - {None}:
            metrics.append((name, means))
    seed_curves = []
    if trial.width > 1:
        by_point = [_seed_values(state, evaluations) for _, evaluations in marks]
        seed_curves = [list(map(round_number, curve)) for curve in zip(*by_point, strict=False)]
    return {
        "x": _steps(marks),
        "minutes": [round_number(point.elapsed / 60) for point, _ in marks] if state.is_race else [],
        "y": values,
        "seedCurves": seed_curves,
        "metrics": metrics,
    }


def _mean_over_seeds(evaluations: list[Evaluation], metric: Metric) -> float | None:
    values = [value for evaluation in evaluations if (value := evaluation.value(metric)) is not None]
    return round_number(sum(values) / len(values)) if values else None


def _longest_training(state: RunState, task: int) -> int:
    if state.has_timed_trainings or state.is_race:
        ends = (_steps(_marks(trial, task)[-1:]) for trial in state.trials.values())
        return max((steps for end in ends for steps in end), default=1)
    return max(specs[task].total_timesteps for specs in state.experiment.specs.values())


def _rung_steps(state: RunState, task: int) -> list[int]:
    """The steps at which the scheduler judges a trial. Where algorithms differ in length, a rung has no one place."""
    experiment = state.experiment
    lengths = {specs[task].total_timesteps for specs in experiment.specs.values()}
    if not state.is_search or state.is_race or len(lengths) > 1:
        return []
    spec = experiment.on_each_env[task]
    steps = []
    for rung in spec.search.scheduler.rungs(experiment.n_evaluations):
        task_of_rung, earlier_evaluations = divmod(rung - 1, spec.n_evaluations)
        if task_of_rung == task:
            steps.append(spec.mark(earlier_evaluations + 1))
    return steps


def _choose_band_trials(state: RunState, best: Best | None) -> dict[str, list[Trial]]:
    """For the baseline and the winner, the most trustworthy trainings that there are."""
    if best is None or (state.is_race and best.test is None):
        return {}
    winner = state.trials[best.trial]
    first = state.trials[BASELINE_ID]
    baseline_in_search = [first] if ranking.is_baseline(state, first) else []
    choices = {"baseline": [ranking.baseline_tests(state), baseline_in_search]}
    choices["baseline" if best.is_baseline else "winner"] = [
        ranking.winner_tests(state, winner),
        fresh_trials(state, "confirm", winner.candidate),
        [winner],
    ]
    sides = {}
    for role, groups in choices.items():
        for group in groups:
            if usable := [trial for trial in group if trial.state in ("completed", "pruned") and trial.curve]:
                sides[role] = usable
                break
    return sides


def _band_label(state: RunState, role: str, trials: list[Trial]) -> str:
    if not state.is_search:
        return count(len(trials), "seed")
    name = winner_role(state) if role == "winner" else role
    n_seeds = sum(trial.width for trial in trials)
    seeds = count(n_seeds, f"{trials[0].phase} seed")
    return f"{name}, {seeds}"


def _band(state: RunState, trials: list[Trial], task: int) -> Data | None:
    """The mean and the range of these trials' seeds on one env. None if they never came to it."""
    marks = _thin_out(_marks(trials[0], task), _POINTS_IN_A_CURVE)
    if not marks:
        return None
    by_index: dict[int, list[float]] = defaultdict(list)
    for trial in trials:
        for point, evaluations in _marks(trial, task):
            by_index[point.index] += _seed_values(state, evaluations)
    values = [by_index[point.index] for point, _ in marks]
    return {
        "seeds": sum(trial.width for trial in trials),
        "x": _steps(marks),
        "mean": [round_number(fmean(seeds)) for seeds in values],
        "low": [round_number(min(seeds)) for seeds in values],
        "high": [round_number(max(seeds)) for seeds in values],
    }
