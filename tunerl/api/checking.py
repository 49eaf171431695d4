"""Checks a space or a config, and estimates its cost. No Ray."""

import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerl.api.explain import explained
from tunerl.errors import missing_extra
from tunerl.integrations.slots import fill_slots
from tunerl.spec.code import CodeRoot
from tunerl.spec.config import TrainConfig
from tunerl.spec.cost import CostEstimate, with_trial_count
from tunerl.spec.loading import Loaded, SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.space import Space
from tunerl.spec.validation import refuse_seeds

if TYPE_CHECKING:
    from tunerl.checks.preflight import Preflight

_SECONDS_OF_TRAINING = 1.5
_SECONDS_TO_START = 10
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
    """Validates, steps the env and trains the baseline for a moment. Returns what `tunerl check --json` prints."""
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

    spec, plan, warnings = found.spec, CostEstimate(found.spec), list(found.warnings)
    try:
        workers = machine.local_workers(spec.resources)
    except SpecError as error:
        workers = 1
        warnings.append(f"{error} A cluster may have more.")
    config = Space(spec).config(found.baseline)
    if not machine.supply(spec.resources)[1]:
        config = config.changed(resources={"gpus": 0})
    with loaded.code.entered(), loaded.origin.locating(), explained("Training the baseline"):
        training_seconds, model_bytes, buffer_bytes = _measure(config, loaded.code)
    trainings = plan.search + plan.confirm + plan.test
    seconds = _SECONDS_TO_START + training_seconds * plan.likely_steps / spec.total_timesteps / min(
        workers, trainings
    )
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
        "seconds_per_training": training_seconds,
        "estimated_seconds": min(seconds, spec.search.time_budget or seconds),
        "estimated_bytes": trainings * (models * model_bytes + _BYTES_OF_LOGS) + workers * buffer_bytes,
        "warnings": warnings,
    }


def _measure(config: TrainConfig, code: CodeRoot) -> tuple[float, int, int]:
    """The seconds of one whole training, and the bytes of its model and of its replay buffer when filled."""
    from tunerl.training.buffer_store import bytes_of_row
    from tunerl.training.context import TrialContext
    from tunerl.training.isolation import compute_settings
    from tunerl.training.loop import Training

    with (
        tempfile.TemporaryDirectory() as folder,
        compute_settings(config.resources.threads),
        closing(Training(config, code, TrialContext(config.seed, Path(folder)))) as training,
    ):
        model, progress = training.model, training.progress
        # The first update pays for compiling, and a warm-up has no updates, so neither is timed.
        training.train_to(min(getattr(model, "learning_starts", 0), 10_000) + 8 * model.n_envs)
        steps, seconds = (0, 0.0) if training.finished else (model.num_timesteps, progress.train_seconds)
        while not training.finished and progress.train_seconds - seconds < _SECONDS_OF_TRAINING:
            training.train_to(model.num_timesteps + max((model.num_timesteps - steps) // 2, 16))
        each_step = (progress.train_seconds - seconds) / (model.num_timesteps - steps)
        training.evaluate(1)
        buffer = getattr(model, "replay_buffer", None)
        rows = min(config.total_timesteps // model.n_envs, buffer.buffer_size) if buffer else 0
        whole = each_step * config.total_timesteps + progress.eval_seconds * config.n_evaluations
        return whole, len(training.best.model), rows * bytes_of_row(buffer) if buffer else 0
