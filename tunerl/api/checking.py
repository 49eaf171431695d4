"""Checks a space or a config, and estimates its cost. No Ray."""

from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tunerl.api.explain import explained
from tunerl.errors import missing_extra
from tunerl.integrations.slots import fill_slots
from tunerl.spec.cost import CostEstimate, with_trial_count
from tunerl.spec.loading import Loaded, SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.space import Space
from tunerl.spec.validation import refuse_seeds

if TYPE_CHECKING:
    from tunerl.checks.preflight import Preflight

_BYTES_OF_LOGS = 40_000


def prepared(loaded: Loaded) -> "Preflight":
    """Makes every check of a search that needs SB3 or the env, and settles what the file left open."""
    from tunerl.checks.preflight import preflight

    if loaded.spec.search.scheduler.name == "pb2" and find_spec("sklearn") is None:
        raise missing_extra("The scheduler pb2", "pb2")
    with loaded.code.entered(), loaded.origin.locating():
        found = preflight(loaded.spec, loaded.code, searching=True)
    return replace(found, spec=with_trial_count(found.spec, found.baseline))


def check(space: SpecSource, *, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """Validates, steps the env and trains a few configs for a moment. Returns what `tunerl check --json` prints."""
    loaded = load_spec(space, overrides)
    if loaded.spec.hyperparams is None or Space(loaded.spec).parameters:
        with loaded.origin.locating():
            refuse_seeds(loaded.spec)
    found = prepared(loaded)
    with loaded.origin.locating():
        fill_slots(found.spec, loaded.code, loaded.objects, found.env.may_give_success)
    if found.env.failure is not None:
        with explained("Stepping the env with random actions"):
            raise found.env.failure

    from tunerl.checks import machine
    from tunerl.checks.estimate import estimate

    spec, plan, warnings = found.spec, CostEstimate(found.spec), list(found.warnings)
    try:
        workers = machine.local_workers(spec.resources)
    except SpecError as error:
        workers = 1
        warnings.append(f"{error} A cluster may have more.")
    with loaded.code.entered(), loaded.origin.locating(), explained("Training for a moment"):
        forecast = estimate(found, loaded.code, workers, has_gpu=bool(machine.supply(spec.resources)[1]))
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
        "warnings": warnings,
    }
