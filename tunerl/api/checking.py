"""Checks a space or a config, and estimates its cost. No Ray."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerl.errors import RunError, missing_extra
from tunerl.integrations.slots import fill_slots
from tunerl.report.terminal import Terminal
from tunerl.runs.state import RunState
from tunerl.runs.warm_start import earlier_run, read_earlier_runs, with_fresh_seeds
from tunerl.spec.cost import CostEstimate, with_test_seeds, with_trial_count
from tunerl.spec.loading import Loaded, SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.space import Space
from tunerl.spec.validation import refuse_seeds

if TYPE_CHECKING:
    from tunerl.checks.preflight import Preflight

_BYTES_OF_LOGS = 40_000


def prepared(loaded: Loaded, say: Callable[[str], None] | None = None) -> "Preflight":
    """Makes every check of a search that needs SB3 or the env, and settles what the file left open."""
    with loaded.origin.locating():
        earlier = read_earlier_runs(loaded.spec, loaded.code.root)

    from tunerl.checks.estimate import seconds_of_test_seed
    from tunerl.checks.preflight import preflight

    if loaded.spec.search.scheduler.name == "pb2" and find_spec("sklearn") is None:
        raise missing_extra("The scheduler pb2", "pb2")
    with loaded.code.entered(), loaded.origin.locating():
        found = preflight(with_fresh_seeds(loaded.spec, earlier), loaded.code, searching=True, say=say)
        found = replace(found, spec=with_trial_count(found.spec, found.baseline, *found.try_first))
    found = _warm_started(found, earlier)
    return replace(found, spec=with_test_seeds(found.spec, seconds_of_test_seed(found)))


def _warm_started(found: "Preflight", earlier: dict[Path, RunState]) -> "Preflight":
    space = Space(found.spec)
    runs = [earlier_run(path.name, state, space, found.baseline) for path, state in earlier.items()]
    notes = [
        f"The warm start takes nothing from {run.name}: none of its trials beat random play with values that this "
        "space searches."
        for run in runs
        if not run.configs
    ]
    return replace(found, warm_start=runs, warnings=found.warnings + notes)


def check(space: SpecSource, *, overrides: Iterable[str] = (), progress: bool = False) -> dict[str, Any]:
    """Validates, steps the env and trains a few configs for a moment. Returns what `tunerl check --json` prints."""
    loaded = load_spec(space, overrides)
    if loaded.spec.hyperparams is None or Space(loaded.spec).parameters:
        with loaded.origin.locating():
            refuse_seeds(loaded.spec)
    say = Terminal(progress).say
    found = prepared(loaded, say)
    with loaded.origin.locating():
        fill_slots(found.spec, loaded.code, loaded.objects, found.env.may_give_success)
    if found.env.failure is not None:
        raise RunError(f"Stepping the env with random actions failed: {found.env.failure}")

    from tunerl.checks import machine
    from tunerl.checks.estimate import estimate
    from tunerl.checks.memory import memory_warnings, trial_bytes

    spec, plan, memory = found.spec, CostEstimate(found.spec), trial_bytes(found)
    warnings = found.warnings + memory_warnings(spec.resources, memory)
    try:
        workers = machine.local_workers(spec.resources, memory.used)
    except SpecError as error:
        workers = 1
        warnings.append(f"{error} A cluster may have more.")
    with loaded.code.entered(), loaded.origin.locating():
        forecast = estimate(found, loaded.code, workers, bool(machine.supply(spec.resources)[1]), say)
    kept_models = spec.log.checkpoint_every if isinstance(spec.log.checkpoint_every, int) else None
    models = 1 + (spec.total_timesteps // kept_models if kept_models else 0)
    return {
        "env": spec.env.label,
        "observation_space": str(found.env.observation_space),
        "action_space": str(found.env.action_space),
        "random_policy": found.random_policy,
        "algo": spec.algo,
        "engine": found.engine,
        "engine_reason": found.engine_reason,
        "parameters": list(Space(spec).parameters),
        "plan": plan.describe(),
        "most_steps": plan.most_steps,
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
        "metric": spec.metric_label,
        "warnings": warnings,
    }
