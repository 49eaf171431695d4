"""Measures what a config costs, by training it for a moment."""

import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tunerl.checks import machine
from tunerl.checks.env_arguments import check_env_arguments
from tunerl.checks.preflight import Preflight
from tunerl.processes.supervision import OutOfTimeError, run_supervised
from tunerl.space.space import Params, Space
from tunerl.spec.config import TrainConfig
from tunerl.training.context import TrialContext
from tunerl.training.devices import device_of, measure_gpu_share, start_gpu
from tunerl.training.isolation import compute_settings
from tunerl.training.loop import Training
from tunerl.training.models import gradient_steps, warm_up
from tunerl.training.second_thread import can_use_second_thread, time_saving
from tunerl.usercode.code_root import CodeRoot

_SECONDS_OF_TRAINING = 0.8


@dataclass(frozen=True)
class Measurement:
    """What one config takes on one task."""

    train_seconds: float
    """For all its steps."""
    evaluation_seconds: float
    """For one evaluation of the untrained model."""
    episode_steps: float
    """The mean length of that evaluation's episodes."""
    model_bytes: int
    thread_saving: float = 0.0
    """The share of `train_seconds` that a second thread would save. It is measured for a race on single cores."""
    gpu_share: float = 0.0
    """The share of a GPU's memory that it took."""


def measure(
    preflight: Preflight, params: Params, code: CodeRoot, seconds: float, say: Callable[[str], None] | None
) -> Measurement | None:
    """Trains a config briefly in a child process. Returns None if that would take more than `seconds`."""
    config = Space(preflight.spec).config(params)
    if machine.lacks_gpu(config.resources):
        config = _on_cpu(config, preflight)
    warm_up(config)  # once here, so that each fork need not
    timeout = preflight.spec.search.trial_timeout
    with suppress(OutOfTimeError):
        if seconds > 0:
            may_get_cores = (
                preflight.spec.search.goal == "agent" and config.resources.threads == 1 < machine.cpus()
            )
            work = partial(_measure, config, code, may_get_cores)
            get_ready = partial(_get_ready, config)
            return run_supervised(
                "Training for a moment", work, timeout, say=say, seconds=seconds, warm_up=get_ready
            )
    return None


def _on_cpu(config: TrainConfig, preflight: Preflight) -> TrainConfig:
    """The config whose speed on this machine is nearest to that on a cluster's GPU.

    A small network is no quicker there than with plain SB3 here. One for images is, so it keeps the CPU's shortcuts.
    """
    engine = config.engine if preflight.env.kind.observations == "image" else preflight.engine
    return config.changed(resources={"gpus": 0}, engine=engine)


def _get_ready(config: TrainConfig) -> None:
    """Does in the child process what a worker has behind it when a trial's clock starts."""
    check_env_arguments(config)  # it imports the env
    start_gpu(config)
    warm_up(config)


def _measure(config: TrainConfig, code: CodeRoot, may_get_cores: bool) -> Measurement:
    with (
        tempfile.TemporaryDirectory() as folder,
        compute_settings(config.resources.threads),
        closing(Training(config, code, TrialContext(config.seed, Path(folder)))) as training,
    ):
        seconds_per_step = _time_steps(training)
        evaluation, _ = training.evaluate(1)
        return Measurement(
            train_seconds=seconds_per_step * max(config.total_timesteps, training.model.num_timesteps),
            evaluation_seconds=training.progress.eval_seconds,
            episode_steps=evaluation.mean_length,
            model_bytes=len(training.best.model),
            thread_saving=_time_second_thread(training.model, seconds_per_step) if may_get_cores else 0.0,
            gpu_share=measure_gpu_share() if device_of(config) == "cuda" else 0.0,
        )


def _time_second_thread(model: Any, seconds_per_step: float) -> float:
    """The share of the model's training time that a second thread would save."""
    if not (can_use_second_thread(model) and gradient_steps(model)):
        return 0.0
    gradient_steps_per_step = gradient_steps(model) / max(model.num_timesteps - model.learning_starts, 1)
    # Two threads can do no better than halve the time.
    return min(time_saving(model) * gradient_steps_per_step / seconds_per_step, 0.5)


def _time_steps(training: Training) -> float:
    model = training.model
    progress = training.progress
    # The first update pays for compiling, and a warm-up has no updates, so neither is timed.
    training.train_to(min(getattr(model, "learning_starts", 0), 10_000) + 8 * model.n_envs)
    if training.finished:
        return progress.train_seconds / model.num_timesteps
    first_step = model.num_timesteps
    first_second = progress.train_seconds
    while not training.finished and progress.train_seconds - first_second < _SECONDS_OF_TRAINING:
        training.train_to(model.num_timesteps + max((model.num_timesteps - first_step) // 2, 16))
    return (progress.train_seconds - first_second) / (model.num_timesteps - first_step)
