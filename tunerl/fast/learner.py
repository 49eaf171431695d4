"""What every algorithm's compiled half has in common."""

import functools
import math
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from tunerl.fast.normalization import stepper

if TYPE_CHECKING:
    from tunerl.fast.parameters import Optimizer, Parameters


def require_finite(value: float, what: str) -> None:
    if not math.isfinite(value):
        raise FloatingPointError(f"NaN or infinity in the {what}")


class Learner(ABC):
    """Networks and optimisers over a model's own tensors.

    Whatever lasts from one call to the next is in those tensors, so a learner can be rebuilt at any time.
    It is handed the model and does not keep it, because a reference cycle would delay freeing the buffers.
    """

    # The collection loops reach it through here, because their modules must not import Numba.
    stepper = staticmethod(stepper)

    def __init__(self, model: Any) -> None:
        self.shared: list[Parameters | Optimizer] = []
        self._policy = model.policy
        space = model.observation_space
        self._categories = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            self._categories = (np.cumsum(sizes) - sizes, sizes.sum())

    def serves(self, model: Any) -> bool:
        """Whether the model still uses the memory that this learner works on."""
        return model.policy is self._policy and all(part.is_shared() for part in self.shared)

    @functools.cached_property
    def counts_alike(self) -> bool:
        """False for a loaded state in which some tensors sat out updates: the kernel has one step count."""
        return all(getattr(part, "counts_alike", True) for part in self.shared)

    def features(self, observations: np.ndarray) -> np.ndarray:
        """A batch as SB3's preprocessing gives it to the networks: flat, with categories one-hot."""
        flat = observations if observations.ndim == 2 else observations.reshape(len(observations), -1)
        if self._categories is None:
            return flat
        starts, width = self._categories
        one_hot = np.zeros((len(flat), width), np.float32)
        one_hot[np.arange(len(flat))[:, None], flat.astype(np.int64) + starts] = 1
        return one_hot

    @abstractmethod
    def predict(self, observations: np.ndarray) -> np.ndarray:
        """The deterministic actions for a batch, ready for the env."""

    @abstractmethod
    def train(self, model: Any, *args: Any, **kwargs: Any) -> None:
        """What the algorithm's own `train` does."""
