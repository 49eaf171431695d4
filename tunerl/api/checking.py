"""Checks a space or a config, and forecasts its cost. No Ray."""

from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING

from tunerl.api.mirroring import PlaceCheck
from tunerl.api.options import whole_number
from tunerl.api.preparing import guess_workers, load_space, prepare, workers_on
from tunerl.api.results import Checked
from tunerl.caller import option
from tunerl.checks import machine
from tunerl.errors import RunError
from tunerl.integrations.slots import fill_slots
from tunerl.processes.output_log import OutputLog
from tunerl.report.experiment_tables import plan_lines
from tunerl.report.race_wording import race_plan_lines
from tunerl.report.terminal import Terminal
from tunerl.report.wording import count, duration
from tunerl.secrecy.masking import mask_error
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.spacefile.loading import SpaceFile, SpecSource
from tunerl.spacefile.validation import refuse_seeds
from tunerl.spec.experiment import Experiment
from tunerl.spec.problems import SpecError

if TYPE_CHECKING:
    from tunerl.preparation.checked import CheckedExperiment
    from tunerl.preparation.forecast import Forecast

MOST_CORES = 100_000


def check(
    space: SpecSource, *, overrides: Iterable[str] = (), cores: int | None = None, progress: bool = False
) -> Checked:
    """Validates a space, tries its env and a few configs, and estimates what a search would cost. It starts no Ray.

    :param space: A space file or a dict.
    :param overrides: Texts such as "search.trials=10".
    :param cores: Plans for a machine or a cluster with so many cores, each as fast as one of this machine's.
    :param progress: Whether to print progress on standard error.
    :return: What `tunerl check --json` prints.
    :raises InputError: If the space or its env can't be used.
    :raises RunError: If the env or a training fails.
    """
    cores = whole_number("cores", cores, 1, MOST_CORES)
    loaded = load_space(space, overrides)
    terminal = Terminal(progress)
    with OutputLog() as log:
        checked = _check(loaded, cores, terminal, log)
    if progress and log.text:
        terminal.say(f"What the env printed is in {log.save_to_temporary_file()}")
    return checked


def _check(loaded: SpaceFile, cores: int | None, terminal: Terminal, log: OutputLog) -> Checked:
    need = loaded.spec.resources
    say = log.bypassing(terminal.say)
    with loaded.origin.locating():
        if loaded.spec.hyperparams is None or ExperimentSpace(loaded.experiment).parameters:
            refuse_seeds(loaded.spec)
        workers = guess_workers(need) if cores is None else workers_on(cores, need)
    with closing(PlaceCheck(loaded, None)) as place:
        with log.capturing():
            checked = prepare(loaded, say, workers)
        place.conclude(terminal)
    with loaded.origin.locating():
        fill_slots(checked.experiment, loaded.code, loaded.objects, checked.may_give_success)
    if checked.failure is not None:
        raise RunError(f"Stepping the env with random actions failed: {checked.failure}")
    warnings = checked.warnings + place.warnings
    if cores is None:
        workers = _workers_here(checked, warnings)

    from tunerl.preparation.forecast import make_forecast

    with log.capturing(), loaded.code.entered(), loaded.origin.locating():
        forecast = make_forecast(checked, loaded.code, workers, say)
    warnings += forecast.warnings
    return _describe(checked, forecast, workers, warnings + _budget_warnings(checked.experiment, forecast))


def _workers_here(checked: "CheckedExperiment", warnings: list[str]) -> int:
    """How many trials this machine runs at a time. Adds to `warnings` where that is fewer than the file asks for."""
    from tunerl.checks.memory import memory_warnings

    need = checked.experiment.settings.resources
    warnings += memory_warnings(need, checked.memory)
    try:
        workers = machine.local_workers(need, checked.memory.used)
    except SpecError as error:
        warnings.append(f"{error} A cluster may have more.")
        return 1
    if workers < (need.max_concurrent or 0):
        warnings.append(
            f"resources.max_concurrent is {need.max_concurrent}, but this plan is for the {count(workers, 'trial')} "
            f"that this machine runs at a time. To plan for a larger one, give {option('cores')}."
        )
    return workers


def _describe(
    checked: "CheckedExperiment", forecast: "Forecast", workers: int, warnings: list[str]
) -> Checked:
    from tunerl.preparation.forecast import count_trainings

    experiment = checked.experiment
    plan = forecast.plan
    envs = [task.env for task in checked.on_each_env]
    listed = {task.name: task.scale.zero for task in checked.tasks if task.is_listed}
    parameters = ExperimentSpace(experiment).varied_parameters.values()
    trainings = count_trainings(plan, experiment.settings.search.seeds_per_trial)
    return {
        "env": experiment.env_label,
        "observation_space": "; ".join(str(env.observation_space) for env in envs),
        "action_space": "; ".join(str(env.action_space) for env in envs),
        "random_policy": listed or checked.first.random_policy,
        "algo": experiment.algo_label,
        "engine": checked.engine[0],
        "engine_reason": checked.engine[1],
        "goal": experiment.settings.search.goal,
        "parameters": list(dict.fromkeys(parameter.name for parameter in parameters)),
        "choices": checked.choices,
        "total_timesteps": checked.expected_steps,
        "plan": _warm_start_lines(checked) + _plan_lines(experiment, forecast),
        "trials": plan.search_trials,
        "confirm_trainings": plan.sizes.confirmations,
        "test_seeds": plan.sizes.test_seeds,
        "most_steps": trainings * max(checked.expected_steps.values()),
        "workers": workers,
        "seconds_per_training": forecast.baseline_seconds,
        "estimated_seconds": forecast.seconds,
        "estimated_seconds_range": list(forecast.seconds_range),
        "estimated_bytes": forecast.disk_bytes,
        "trial_memory_bytes": checked.memory.used,
        "machine_memory_bytes": machine.memory(),
        "metric": experiment.metric_label,
        "warnings": [mask_error(warning) for warning in warnings],
    }


def _warm_start_lines(checked: "CheckedExperiment") -> list[str]:
    return [f"warm    {count(len(run.configs), 'config')} from {run.name}" for run in checked.warm_start]


def _plan_lines(experiment: Experiment, forecast: "Forecast") -> list[str]:
    """The phases as they will really run: with a time budget, at the sizes that the planner gives them."""
    settings = experiment.settings
    if forecast.race is not None:
        return race_plan_lines(experiment, forecast.race)
    if settings.search.time_budget is None:
        return plan_lines(experiment, settings.search.trials)
    plan = forecast.plan
    steps = experiment.most_steps
    search = f"about {count(plan.search_trials, 'trial')} of up to {steps:,} steps"
    if forecast.share_of_first_trials < 1:
        reached = f"{forecast.share_of_first_trials:.0%}"
        search = f"{count(plan.search_trials, 'trial')}, stopped after at most {reached} of {steps:,} steps"
    elif forecast.share_that_fits < 1:
        search += f"; only about {forecast.share_that_fits:.0%} of the configs could finish in the time"
    lines = [f"search  {search}"]
    if settings.confirm:
        confirmations = (
            f"about {count(plan.sizes.confirmations, 'training')} of the best configs on fresh seeds"
        )
        test = f"winner and baseline x about {plan.sizes.test_seeds} further seeds"
        lines.append(f"confirm {confirmations if plan.sizes.confirmations else 'none'}")
        lines.append(f"test    {test if plan.sizes.test_seeds else 'none'}")
    return lines


def _budget_warnings(experiment: Experiment, forecast: "Forecast") -> list[str]:
    budget = experiment.settings.search.time_budget
    if budget is None or experiment.is_race:
        return []
    if forecast.share_of_first_trials < 1:
        problem = "ends before any training does, so the export would be an unfinished, untested model"
    elif forecast.baseline_seconds > budget:
        problem = "is too short for one training of the baseline, so the winner would not be compared with it"
    elif experiment.settings.confirm and not forecast.plan.sizes.test_seeds:
        problem = "leaves no time to test the winner"
    else:
        return []
    return [
        f"search.time_budget = {duration(budget)} {problem}. Raise it, or lower total_timesteps, or set that to auto."
    ]
