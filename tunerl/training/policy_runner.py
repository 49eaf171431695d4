"""Runs a model on an env's raw observations, with normalisation, frame stacking and recurrent state."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from tunerl import fast
from tunerl.envs.step_values import NOT_FINITE
from tunerl.errors import EnvValueError
from tunerl.fast.encoder import parts_of
from tunerl.training.action_scaling import ActionScale, action_scale_of

# Inputs that are held at one value: a mask and the values, by the key of a Dict observation or under the key None.
Held = dict[Any, tuple[np.ndarray, np.ndarray]]


def takes_masks(model: BaseAlgorithm | type[BaseAlgorithm]) -> bool:
    return "action_masks" in inspect.signature(model.predict).parameters


class PolicyRunner:
    """Acts for a batch of envs, and keeps each one's stacked frames and recurrent state.

    It reads the normaliser's statistics and never updates them.
    """

    def __init__(
        self,
        model: BaseAlgorithm,
        normalizer: VecNormalize | None,
        frames: int,
        normalize_stack: bool = False,
    ) -> None:
        self.model = model
        self.normalizer = normalizer
        self.frames = frames
        self.takes_masks = takes_masks(model)
        self.normalize_stack = normalize_stack
        self.held: Held = {}
        self.action_scale: ActionScale | None = None
        self._quick: Callable[..., np.ndarray] | None = fast.predictor(model)
        self._stack: StackedObservations[Any] | None = None
        self._state: Any = None

    @classmethod
    def in_training(cls, model: BaseAlgorithm) -> "PolicyRunner":
        """A runner for a model in training, with the normaliser, frame stack and action scale of its envs."""
        stack: list[VecEnv] = []
        layer: Any = model.get_env()
        while layer is not None:
            stack.append(layer)
            layer = vars(layer).get("venv")
        stacker = next((layer for layer in stack if isinstance(layer, VecFrameStack)), None)
        normalizer = model.get_vec_normalize_env()
        on_top = bool(stacker and normalizer and stack.index(normalizer) < stack.index(stacker))
        runner = cls(model, normalizer, stacker.stacked_obs.n_stack if stacker else 1, on_top)
        runner.action_scale = action_scale_of(model)
        return runner

    def begin(self, batch_size: int, raw_space: Any) -> None:
        """Clears the stacked frames and recurrent state, for a new batch of envs."""
        self._state = self._stack = None
        if self.frames > 1:
            self._stack = StackedObservations(batch_size, self.frames, self.frame_space(raw_space))

    def frame_space(self, raw_space: Any) -> Any:
        """The space of one frame in the stack.

        It decides the stacking axis, as SB3 no longer treats a normalised image as an image.
        """
        return (
            raw_space
            if self.normalizer is None or self.normalize_stack
            else self.normalizer.observation_space
        )

    def act(
        self, observations: Any, starts: np.ndarray, deterministic: bool, masks: Any = None
    ) -> np.ndarray:
        """The actions for a batch of raw observations. `starts` flags those that begin an episode."""
        if self.normalizer is not None and not self.normalize_stack:
            observations = self.normalizer.normalize_obs(observations)
        if self._stack is not None:
            observations = self._stacked(self._stack, observations, starts)
        if self.normalizer is not None and self.normalize_stack:
            observations = self.normalizer.normalize_obs(observations)
        for part in observations.values() if isinstance(observations, dict) else [observations]:
            if part.dtype.kind == "f" and not np.isfinite(part).all():
                raise EnvValueError(NOT_FINITE.format("an observation"))
        if self.held:
            observations = self._with_held_inputs(observations)
        extra = {"action_masks": masks} if self.takes_masks else {}
        if deterministic and self._quick is not None:
            actions = self._quick(observations, **extra)
        else:
            actions, self._state = self.model.predict(
                observations, self._state, starts, deterministic, **extra
            )
        return actions if self.action_scale is None else self.action_scale.to_env(actions)

    def _with_held_inputs(self, observations: Any) -> Any:
        parts = dict(parts_of(observations))
        for key, (mask, values) in self.held.items():
            parts[key] = np.where(mask, values, parts[key]).astype(parts[key].dtype)
        return parts.get(None, parts)

    @staticmethod
    def _stacked(stack: StackedObservations[Any], observations: Any, starts: np.ndarray) -> Any:
        for part in vars(stack).get("sub_stacked_observations", {"": stack}).values():
            part.stacked_obs[starts] = 0
        return stack.update(observations, np.zeros_like(starts), [])[0]

    @contextmanager
    def own_action_space(self, seed: int) -> Iterator[None]:
        """Gives the model a seeded copy of its action space within the block.

        DQN explores by sampling its action space, and an evaluation must not draw from training's generator.
        """
        training_space = self.model.action_space
        self.model.action_space = copy.deepcopy(training_space)
        self.model.action_space.seed(seed)
        try:
            yield
        finally:
            self.model.action_space = training_space
