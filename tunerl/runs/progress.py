"""Adds a worker's checkpoints and results to a trial's record."""

from dataclasses import replace
from statistics import fmean

from tunerl.runs import events
from tunerl.runs.records import Point, Trial, mean_measures
from tunerl.runs.tasks import Task
from tunerl.spec.criteria import combine
from tunerl.spec.metric import Metric
from tunerl.spec.search_keys import Search, make_criteria


def take_checkpoint(trial: Trial, name: str | None, seconds: float, steps_since_evaluation: int) -> None:
    trial.checkpoint = name
    trial.seconds += seconds
    trial.steps_since_evaluation = steps_since_evaluation
    trial.deaths = 0


def add_result(trial: Trial, event: events.Evaluated, tasks: list[Task], search: Search) -> None:
    take_checkpoint(trial, event.checkpoint, event.seconds, 0)
    trial.curve.append(_make_point(trial, event, tasks, search))
    trial.evaluations += event.evaluations
    trial.weights = event.evaluations[0].weights
    trial.engine = event.engine
    trial.engine_reason = event.engine_reason
    trial.gpu = event.gpu


def _make_point(trial: Trial, event: events.Evaluated, tasks: list[Task], search: Search) -> Point:
    """Puts a result on one task together with the trial's scores on the tasks before it."""
    index = event.evaluations[0].index
    task = trial.task_at(index)
    scale = tasks[task].scale
    earlier_scores = [tasks[i].scale.apply(search.score_of(trial.values_on(i))) for i in range(task)]
    earlier_steps = next((p.timesteps for p in reversed(trial.curve) if p.task < task), 0) if task else 0
    # The usual objective needs no walk through a curve that may have thousands of points.
    values = [] if search.objective == "final" else trial.values_on(task)
    score = search.score_of([*values, event.value])
    # A race delivers a trial's best model, whatever came of its training after that.
    # With limits, a training's best result is the best that meets them.
    if event.evaluations[0].best_value is not None and (
        trial.horizon.may_grow or (search.require and scores_best_model(trial, search))
    ):
        score = fmean(evaluation.best_value or 0 for evaluation in event.evaluations)
    point = Point(
        index=index,
        timesteps=earlier_steps + round(fmean([result.timesteps for result in event.evaluations])),
        value=fmean([*earlier_scores, scale.apply(event.value)]),
        elapsed=event.elapsed,
        seconds=trial.seconds,
        candidate=trial.candidate.at(index),
        task=task,
        task_value=event.value,
        score=fmean([*earlier_scores, scale.apply(score)]),
    )
    return _with_criteria(point, trial, event, search) if search.require or search.then else point


def scores_best_model(trial: Trial, search: Search) -> bool:
    """Whether a trial's score is that of its best model, and not of its last one or of its whole curve."""
    return trial.horizon.may_grow or search.objective == "best"


def _with_criteria(point: Point, trial: Trial, event: events.Evaluated, search: Search) -> Point:
    criteria = make_criteria(Metric(search.metric, search.mode), search.require, search.then)
    measures = mean_measures(event.evaluations)
    excess = criteria.excess(measures)
    score_excess = excess
    tiebreak = criteria.tiebreak(measures)
    if scores_best_model(trial, search):
        score_excess = fmean(evaluation.best_excess for evaluation in event.evaluations)
        tiebreak = fmean(evaluation.best_tiebreak for evaluation in event.evaluations)
    if point.task:
        before = next(earlier for earlier in reversed(trial.curve) if earlier.task < point.task)
        score_excess = combine([before.score_excess, score_excess])
        tiebreak += before.tiebreak
    return replace(point, excess=excess, score_excess=score_excess, tiebreak=tiebreak)
