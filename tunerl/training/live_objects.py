"""Pickles a callback's values so that they refer to the training that loads them, and not to a copy of this one."""

import io
import pickle
from collections.abc import Hashable
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from tunerl.secrecy.masking import known_secrets

# More than this, such as the frames of a video, would slow down every checkpoint.
MOST_BYTES = 10_000_000
# A model's attribute of these types is a value, of which a copy is as good as the original.
_VALUES = (type(None), int, float, str, tuple, type, np.ndarray, np.generic)


class LiveObjects:
    """The parts of a running training: its model, that model's layers and buffers, and its callbacks.

    A pickle holds only the name of such a part. So once loaded, `lambda _: self.rate` reads the new callback's rate.
    """

    def __init__(self, model: Any, callbacks: list[BaseCallback]) -> None:
        parts: dict[Hashable, Any] = {"model": model}
        parts |= {
            ("model", name): part for name, part in vars(model).items() if not isinstance(part, _VALUES)
        }
        parts |= {("callback", position): callback for position, callback in enumerate(callbacks)}
        if isinstance(policy := model.policy, torch.nn.Module):
            layers = [*policy.named_modules(), *policy.named_parameters()]
            parts |= {("policy", name): part for name, part in layers}
            parts["optimizer"] = getattr(policy, "optimizer", model)
        self._parts = parts
        self._names = {id(part): name for name, part in parts.items()}

    def dumps(self, value: object) -> bytes | None:
        """The value's pickle, or None if it holds an env or a secret, is too large, or can't be pickled."""
        file = _LimitedFile()
        try:
            _Pickler(file, self._names).dump(value)
        except Exception:  # a class's own `__reduce__` may raise anything
            return None
        pickled = file.getvalue()
        has_secret = any(secret.encode(errors="surrogatepass") in pickled for secret in known_secrets())
        return None if has_secret else pickled

    def loads(self, pickled: bytes) -> Any:
        return _Unpickler(io.BytesIO(pickled), self._parts).load()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, names: dict[int, Hashable]) -> None:
        super().__init__(file)
        self._names = names

    def persistent_id(self, value: Any) -> bytes | None:
        name = self._names.get(id(value))
        return None if name is None else pickle.dumps(name)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, gym.Env | VecEnv | io.IOBase):
            raise TypeError("a copy of it would be cut off from the original")
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: dict[Hashable, Any]) -> None:
        super().__init__(file)
        self._parts = parts

    def persistent_load(self, name: bytes) -> Any:
        return self._parts[pickle.loads(name)]


class _LimitedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > MOST_BYTES:
            raise OverflowError
        return super().write(data)
