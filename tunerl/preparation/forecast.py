"""What a search would do and cost, by the planner that the search itself would use."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from statistics import fmean

from tunerl.checks.preflight import Preflight
from tunerl.planning.budget import Budget
from tunerl.planning.costs import SECONDS_TO_START
from tunerl.planning.planner import Plan
from tunerl.planning.race_budget import RaceBudget, make_budget
from tunerl.planning.sizes import Sizes
from tunerl.preparation.checked import CheckedExperiment
from tunerl.preparation.timings import (
    TaskCost,
    likely_configs,
    make_timing,
    time_config,
    timing_warnings,
    usual_costs,
)
from tunerl.processes.gpus import gpus_as_requested
from tunerl.runs import events
from tunerl.runs.clock import SimulatedClock
from tunerl.runs.journal import Journal
from tunerl.runs.state import RunState
from tunerl.runs.tasks import Timing
from tunerl.training.models import warm_up
from tunerl.usercode.code_root import CodeRoot

# The time for timing configs, after which costs are computed. It is less for a slow env, whose probe took long.
_SECONDS_TO_MEASURE = 12
_SECONDS_WITH_A_SLOW_ENV = 3
# Trainings side by side share caches and memory, and the driver needs a little time too.
_PARALLEL_SLOWDOWN = 1.15
# By how many times a short timing may be off, either way.
_ERROR_FACTOR = 1.3
# With its optimiser, where there was no time to build one.
_BYTES_OF_AN_MLP = 200_000
_BYTES_OF_A_CNN = 20_000_000
_BYTES_OF_LOGS = 40_000


@dataclass(frozen=True)
class Forecast:
    """The plan with which a search would begin."""

    plan: Plan
    seconds: float
    """For the whole command."""
    seconds_range: tuple[float, float]
    """From short episodes, to no early stopping and episodes that reach the env's limit."""
    baseline_seconds: float
    """For one whole training of the baseline."""
    share_of_first_trials: float
    """The share of a whole training that the time budget allows even the quickest likely config. At most 1."""
    share_that_fits: float
    """The share of the likely configs whose whole training fits into the time budget."""
    disk_bytes: int
    warnings: list[str]
    race: events.RacePlanned | None = None


def make_forecast(
    checked: CheckedExperiment, code: CodeRoot, workers: int, say: Callable[[str], None]
) -> Forecast:
    """Times a few configs, and plans the search for so many workers. Call it within `code.entered()`."""
    experiment = checked.experiment
    is_slow = any(task.kind.is_slow for task in checked.tasks)
    seconds = (_SECONDS_WITH_A_SLOW_ENV if is_slow else _SECONDS_TO_MEASURE) / len(checked.checked)
    with gpus_as_requested(experiment.settings.resources):
        timed = [
            costs
            for tasks in checked.checked.values()
            for costs in _time_algorithm(tasks, code, seconds, say)
        ]
    timings = [make_timing(costs, experiment.settings.n_evaluations) for costs in timed]
    growth = math.sqrt(max(cost.episode_growth for cost in timed[0]))

    def plan_with(factor: float, evaluation_factor: float = 1) -> Budget:
        return _open_budget(checked, [_scale(t, factor, evaluation_factor) for t in timings], workers)

    likely = plan_with(_PARALLEL_SLOWDOWN)
    quick = plan_with(_PARALLEL_SLOWDOWN / _ERROR_FACTOR, 0.5 / growth)
    slow = plan_with(_PARALLEL_SLOWDOWN * _ERROR_FACTOR, growth)
    if isinstance(likely, RaceBudget):
        return _forecast_race(checked, likely, timed, timings[0])
    plan = likely.make_plan()
    search = experiment.settings.search
    # Every worker starts a trial, however little time there is.
    plan = replace(plan, search_trials=max(plan.search_trials, min(workers, search.trials)))
    limit = search.time_budget or math.inf
    least, usual, most = (
        min(SECONDS_TO_START + seconds, limit)
        for seconds in (quick.make_plan().seconds, plan.seconds, _seconds_without_early_stopping(slow))
    )
    time_to_train = max(likely.end_of_training - SECONDS_TO_START, 0)
    trial_seconds = likely.typical_trials()
    if trial_seconds[0] > time_to_train:
        plan = replace(plan, sizes=Sizes())
    return Forecast(
        plan=plan,
        seconds=usual,
        seconds_range=(least, most),
        baseline_seconds=timings[0].train_seconds + timings[0].eval_seconds,
        share_of_first_trials=min(time_to_train / trial_seconds[0], 1),
        share_that_fits=fmean(seconds <= time_to_train for seconds in trial_seconds),
        disk_bytes=_disk_bytes(checked, timed, plan, workers),
        warnings=_new_warnings(checked, timed),
    )


def _new_warnings(checked: CheckedExperiment, timed: list[list[TaskCost]]) -> list[str]:
    warnings = timing_warnings([cost for costs in timed for cost in costs])
    return [warning for warning in warnings if warning not in checked.notes]


def _forecast_race(
    checked: CheckedExperiment,
    budget: RaceBudget,
    timed: list[list[TaskCost]],
    baseline: Timing,
) -> Forecast:
    race = budget.plan_race()
    plan = replace(budget.make_plan(), search_trials=race.entrants)
    seconds = SECONDS_TO_START + plan.seconds
    seconds_range = seconds / _ERROR_FACTOR, seconds * _ERROR_FACTOR
    if (limit := checked.experiment.settings.search.time_budget) is not None:
        seconds = limit
        seconds_range = limit, limit
    return Forecast(
        plan=plan,
        seconds=seconds,
        seconds_range=seconds_range,
        baseline_seconds=baseline.train_seconds + baseline.eval_seconds,
        share_of_first_trials=1,
        share_that_fits=1,
        disk_bytes=_disk_bytes(
            checked, timed, plan, race.cuts[0].keep
        ),  # the trials that wait keep their buffers
        warnings=_new_warnings(checked, timed),
        race=race,
    )


def _time_algorithm(
    tasks: list[Preflight], code: CodeRoot, seconds: float, say: Callable[[str], None]
) -> list[list[TaskCost]]:
    """The costs of the baseline, and of a cheap and a dear config, which tell the cost of an update from a step's."""
    first = tasks[0]
    warm_up(first.spec)
    deadline = time.monotonic() + seconds
    timed = [time_config(tasks, first.baseline, code, seconds, say)]
    configs = likely_configs(first)
    work = usual_costs(first).work
    for params in (configs[len(configs) // 5], configs[-1 - len(configs) // 5]):
        if any((work(params) == work(costs[0].params)).all() for costs in timed):
            continue
        with suppress(Exception):  # in a search this would cost one trial
            costs = time_config(tasks, params, code, deadline - time.monotonic(), say)
            if all(cost.measured for cost in costs):
                timed.append(costs)
    return timed


def _scale(timing: Timing, factor: float, evaluation_factor: float) -> Timing:
    eval_seconds = timing.eval_seconds * factor * evaluation_factor
    return replace(timing, train_seconds=timing.train_seconds * factor, eval_seconds=eval_seconds)


def _open_budget(checked: CheckedExperiment, timings: list[Timing], workers: int) -> Budget:
    """The budget of a run that is only in memory, at the moment when its workers are ready."""
    clock = SimulatedClock()
    journal = Journal(RunState(replace(checked, timings=timings).make_header()), clock)
    for event in (*checked.make_queue(), checked.make_first_event(), events.WorkersFound(count=workers)):
        journal.record(event)
    clock.wait_until(SECONDS_TO_START)
    return make_budget(journal.state, clock)


def _seconds_without_early_stopping(budget: Budget) -> float:
    plan = budget.make_plan()
    whole_trial = fmean(budget.typical_trials())
    return plan.seconds_after_search + plan.search_seconds * whole_trial / budget.durations().search_trial


def _disk_bytes(checked: CheckedExperiment, timed: list[list[TaskCost]], plan: Plan, workers: int) -> int:
    """The size of the run folder at its largest, if every trial had the largest model and replay buffer."""
    experiment = checked.experiment
    settings = experiment.settings
    model = max(sum(map(_model_bytes, costs)) for costs in timed)
    every = settings.log.checkpoint_every
    models = 1 + (max(checked.expected_steps.values()) // every if isinstance(every, int) else 0)
    trainings = count_trainings(plan, settings.search.seeds_per_trial)
    buffers = min(workers, max(trainings, 1)) * checked.memory.replay_file
    return trainings * (models * model + _BYTES_OF_LOGS) + buffers


def _model_bytes(cost: TaskCost) -> int:
    if cost.measured is not None:
        return cost.measured.model_bytes
    return _BYTES_OF_A_CNN if cost.preflight.env.kind.observations == "image" else _BYTES_OF_AN_MLP


def count_trainings(plan: Plan, seeds_per_trial: int) -> int:
    return plan.search_trials * seeds_per_trial + plan.sizes.confirmations + 2 * plan.sizes.test_seeds
