"""Tells whether a training failed because of a value that the env gave.

Checking every step would slow a fast env, so this looks only once something has gone wrong.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from tunerl.envs.env_workers import EnvProcessError
from tunerl.envs.step_values import NOT_FINITE
from tunerl.errors import EnvValueError, TunerlError


@contextmanager
def naming_env_faults(envs: VecEnv, model: Any = None) -> Iterator[None]:
    """Turns an error that a bad observation or reward has caused into an EnvValueError that says so."""
    try:
        yield
    # An env whose process has died answers no more questions.
    except (EnvValueError, TunerlError, EnvProcessError, EOFError, ConnectionError):
        raise
    except Exception as error:
        if fault := find_env_fault(envs, model):
            raise EnvValueError(fault) from error
        raise


def find_env_fault(envs: VecEnv, model: Any) -> str | None:
    """A sentence on a bad value in the envs' last steps, or in what the model has stored. None if there is none.

    Training stops at the first update that leaves a weight NaN, so no stored step comes from a model that had diverged.
    """
    for fault in filter(None, envs.env_method("fault_of_last_step")):
        return str(fault)
    for what, values in _stored_values(model):
        if not _is_finite(values):
            return NOT_FINITE.format(what)
    return None


def _buffers(model: Any) -> list[Any]:
    buffers = (getattr(model, name, None) for name in ("rollout_buffer", "replay_buffer"))
    return [buffer for buffer in buffers if buffer is not None]


def _stored_values(model: Any) -> Iterator[tuple[str, Any]]:
    yield "an observation", getattr(model, "_last_obs", None)
    for buffer in _buffers(model):
        yield "an observation", buffer.observations
        yield "an observation", getattr(buffer, "next_observations", None)
        yield "a reward", buffer.rewards


def _is_finite(values: Any) -> bool:
    if isinstance(values, dict):
        return all(map(_is_finite, values.values()))
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or not values.size:
        return True
    # These pass NaN on, and need no copy of a large buffer.
    return bool(np.isfinite(values.min()) and np.isfinite(values.max()))
