"""Pickles a value of a user's callback, if it can stand apart from the training that it came from."""

import io
from typing import Any

import cloudpickle
import gymnasium as gym
import torch
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import VecEnv

from tunerl.secrecy.masking import known_secrets

# A copy of one of these would be cut off from the training that goes on.
_LIVE_OBJECTS = (
    *(BaseAlgorithm, BaseBuffer, BaseCallback, VecEnv, gym.Env, Logger, KVWriter),
    *(torch.nn.Module, torch.nn.Parameter, torch.optim.Optimizer, io.IOBase),
)
# A larger value, such as the frames of a video, would slow down every checkpoint.
_MOST_BYTES = 10_000_000


def pickle_detached(value: object) -> bytes | None:
    """The value's pickle, or None if it holds a live object or a secret, is too large, or can't be pickled."""
    file = _LimitedFile()
    try:
        _Pickler(file).dump(value)
    except Exception:  # a class's own `__reduce__` may raise anything
        return None
    pickled = file.getvalue()
    has_secret = any(secret.encode(errors="surrogatepass") in pickled for secret in known_secrets())
    return None if has_secret else pickled


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _LIVE_OBJECTS):
            raise TypeError("a part of the running training")
        return super().reducer_override(value)


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
            raise OverflowError
        return super().write(data)
