"""Checks a space or a config, and estimates its cost. No Ray."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tunerl.api.results import Checked
from tunerl.errors import RunError, missing_extra
from tunerl.integrations.slots import fill_slots
from tunerl.report.study_words import plan_lines
from tunerl.report.terminal import Terminal
from tunerl.runs.warm_start import read_earlier_runs
from tunerl.spec.cost import CostEstimate
from tunerl.spec.loading import Loaded, SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.study_space import StudySpace
from tunerl.spec.validation import refuse_seeds

if TYPE_CHECKING:
    from tunerl.api.plan import Plan
    from tunerl.checks.preflight import Preflight

_BYTES_OF_LOGS = 40_000


def planned(loaded: Loaded, say: Callable[[str], None] | None = None) -> "Plan":
    """Runs every check of a search that needs SB3 or the env, and resolves what the space file left open."""
    if loaded.spec.search.scheduler.name == "pb2" and find_spec("sklearn") is None:
        raise missing_extra("The scheduler pb2", "pb2")
    with loaded.origin.locating():
        earlier = read_earlier_runs(loaded.spec, loaded.code.root)

    from tunerl.api.planning import Planner

    with loaded.code.entered(), loaded.origin.locating():
        return Planner(loaded, earlier, say).plan()


def prepared(loaded: Loaded) -> "Preflight":
    """Runs the checks of `planned` on a space with one algorithm and one env, and returns their result."""
    return planned(loaded).first


def check(space: SpecSource, *, overrides: Iterable[str] = (), progress: bool = False) -> Checked:
    """Validates a space, tries its env and a few configs, and estimates what a search would cost. It starts no Ray.

    :param space: A space file or a dict.
    :param overrides: Texts such as "search.trials=10".
    :param progress: Whether to print progress on standard error.
    :return: What `tunerl check --json` prints.
    :raises InputError: If the space or its env can't be used.
    :raises RunError: If the env or a training fails.
    """
    loaded = load_spec(space, overrides)
    if loaded.spec.hyperparams is None or StudySpace(loaded.study).parameters:
        with loaded.origin.locating():
            refuse_seeds(loaded.spec)
    say = Terminal(progress).say
    plan = planned(loaded, say)
    with loaded.origin.locating():
        fill_slots(plan.study, loaded.code, loaded.objects, plan.may_give_success)
    if plan.failure is not None:
        raise RunError(f"Stepping the env with random actions failed: {plan.failure}")

    from tunerl.checks import machine
    from tunerl.checks.estimate import estimate_of_all
    from tunerl.checks.memory import memory_warnings

    study, spec, memory = plan.study, plan.study.at_its_longest, plan.memory
    warnings = plan.warnings + memory_warnings(spec.resources, memory)
    try:
        workers = machine.local_workers(spec.resources, memory.used)
    except SpecError as error:
        workers = 1
        warnings.append(f"{error} A cluster may have more.")
    with loaded.code.entered(), loaded.origin.locating():
        has_gpu = bool(machine.supply(spec.resources)[1])
        forecast = estimate_of_all(plan.checked, loaded.code, workers, has_gpu, say)
    kept_models = spec.log.checkpoint_every if isinstance(spec.log.checkpoint_every, int) else None
    models = 1 + (spec.total_timesteps // kept_models if kept_models else 0)
    return {
        "env": study.env_label,
        "observation_space": "; ".join(str(found.env.observation_space) for found in plan.on_each_env),
        "action_space": "; ".join(str(found.env.action_space) for found in plan.on_each_env),
        "random_policy": {env.name: env.scale.zero for env in plan.listed_envs} or plan.first.random_policy,
        "algo": study.algo_label,
        "engine": plan.engine[0],
        "engine_reason": plan.engine[1],
        "parameters": list(dict.fromkeys(each.name for each in StudySpace(study).parameters.values())),
        "choices": plan.choices,
        "total_timesteps": {algo: study.steps_of(algo) for algo in study.specs},
        "plan": plan_lines(study, spec.search.trials),
        "most_steps": CostEstimate(spec).most_steps,
        "workers": workers,
        "seconds_per_training": forecast.baseline.seconds,
        "estimated_seconds": forecast.likely,
        "estimated_seconds_range": [forecast.least, forecast.most],
        "estimated_bytes": round(
            forecast.trainings * (models * forecast.baseline.model_bytes + _BYTES_OF_LOGS)
        )
        + workers * forecast.baseline.buffer_bytes,
        "trial_memory_bytes": memory.used,
        "machine_memory_bytes": machine.memory(),
        "metric": study.metric_label,
        "warnings": warnings,
    }
