"""The base of the fast subclasses: it ties an SB3 model to its learner."""

import importlib
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback

from tunerl.fast.support import obstacle
from tunerl.fast.wiring import Wiring

# These refer to one model's own objects, so they are neither saved nor copied.
_OWN_STATE = ("_learner", "_wiring", "handed_over")


class FastModel(BaseAlgorithm):
    """Comes before the SB3 algorithm among a subclass's bases."""

    # "module.Class" in this package. It is named, not imported, because importing it loads Numba.
    learner_name: ClassVar[str]
    _learner: Any = None
    _wiring: Wiring | None = None
    # Whether SB3's own methods have taken over, for good.
    handed_over = False

    def _setup_model(self) -> None:
        # `load` can bring settings that `choose` never saw.
        problem = obstacle(
            type(self), self.policy_class, vars(self), self.observation_space, self.action_space, self.device
        )
        if problem is not None:
            raise ValueError(f"The fast engine does not support {problem}. Use SB3's own class.")
        super()._setup_model()  # type: ignore[safe-super]
        self.learner()
        self._wiring = Wiring(self)

    @classmethod
    def learner_class(cls) -> Any:
        module, name = cls.learner_name.split(".")
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)

    def learner(self) -> Any:
        """The learner, rebuilt if loading a state has given a tensor other memory."""
        if self._learner is None or not self._learner.serves(self):
            self._learner = self.learner_class()(self)
        return self._learner

    def _hand_over_if_changed(self) -> None:
        """The tensors are torch's too, so SB3 can go on from any point where the kernels would be wrong."""
        if self.handed_over:
            return
        self._wiring = self._wiring or Wiring(self)
        if change := self._wiring.change(self):
            self._hand_over(change)

    def _hand_over(self, change: str) -> None:
        self.handed_over = True
        warnings.warn(f"Training goes on with plain SB3, which is slower, because {change}.", stacklevel=2)

    def train(self, *args: Any, **kwargs: Any) -> None:
        self._hand_over_if_changed()
        learner = None if self.handed_over else self.learner()
        if learner is not None and not learner.counts_alike:
            self._hand_over("a parameter was frozen earlier")
        if learner is None or self.handed_over:
            super().train(*args, **kwargs)  # type: ignore[misc]
            return
        with np.errstate(all="ignore"):  # The learner raises FloatingPointError, so NumPy need not warn.
            learner.train(self, *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *_OWN_STATE]

    def __getstate__(self) -> dict[str, Any]:
        # A copy of the learner would no longer share memory with the copy of the policy.
        return {name: value for name, value in vars(self).items() if name not in _OWN_STATE}


def needs_steps(callback: BaseCallback) -> bool:
    """Whether anything would notice if `on_step` were not called."""
    if type(callback) is CallbackList:
        return any(map(needs_steps, callback.callbacks))
    if type(callback) is ConvertCallback:
        return callback.callback is not None
    return getattr(callback, "needs_steps", True)


def count_skipped_steps(callback: BaseCallback, steps: int) -> None:
    """Leaves a callback's counters as `steps` calls of `on_step` would have."""
    callback.n_calls += steps
    callback.num_timesteps = callback.model.num_timesteps
    if type(callback) is CallbackList:
        for each in callback.callbacks:
            count_skipped_steps(each, steps)


def predictor(model: BaseAlgorithm) -> Callable[[np.ndarray], np.ndarray] | None:
    """A quick `model.predict(batch, deterministic=True)[0]` for a fast model, or None for any other.

    It always uses the current weights, draws no random numbers, and raises FloatingPointError on NaN.
    """
    if not isinstance(model, FastModel):
        return None

    def predict(observations: np.ndarray) -> np.ndarray:
        if model.handed_over:
            return model.predict(observations, deterministic=True)[0]
        return model.learner().predict(observations)

    return predict
