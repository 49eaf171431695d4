"""Makes a policy ignore the inputs that did not vary in its training, as it has learnt nothing about them.

Training itself sees every input, since one may yet begin to vary. Evaluations and saved models ignore the same ones:

- a normalised input is muted in the normaliser, also if it has only noise that makes no difference to the actions;
- any other is held at its value, where the first layer can take that value into its bias.

An input that has changed even once is kept, as a rare event may be what the task is about.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_wrapper

from tunerl.fast.encoder import parts_of
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.config import TrainConfig
from tunerl.training import holding, muting
from tunerl.training.input_watcher import InputWatcher
from tunerl.training.muting import Masks
from tunerl.training.padding import ConstantPadding
from tunerl.training.policy_runner import Held, PolicyRunner
from tunerl.training.replayed_inputs import RELABELLED, relabelled_keys, relabelled_keys_of_saved
from tunerl.training.unused_inputs import Input, find_narrow_inputs, mute_again, mute_unused_inputs

_RECORD = "steady_inputs"
# After a resume, it takes so many observations to judge anew which inputs are only noise.
_STEPS_TO_JUDGE_NOISE = 256


class SteadyInputs:
    """Finds the inputs of a model in training that have not varied.

    :param envs: The training envs, before normalisation and frame stacking.
    :param earlier: The attributes of the saved model that the training goes on from, if there is one.
    """

    def __init__(self, model: Any, envs: VecEnv, config: TrainConfig, earlier: dict[str, Any] | None) -> None:
        self._model = model
        self._envs = envs
        self._live = PolicyRunner.in_training(model)
        self._parts = parts_of(envs.observation_space)
        has_images = any(map(is_image_space, self._parts.values()))
        # What a recurrent policy remembers of an input does not show in its next action.
        self._can_try = not has_images and not hasattr(model.policy, "lstm_actor")
        self._relabelled = relabelled_keys(model)
        record = None
        if earlier is not None:
            record = earlier.get(_RECORD) or InputWatcher.record_of_unknown_past()
            self._relabelled |= relabelled_keys_of_saved(earlier, self._parts)
        self._holdable = set()
        if config.algo in ALGORITHMS:
            normalized = muting.statistics_of(self._live.normalizer)
            self._holdable = set(holding.holdable_keys(model.policy)) - set(normalized)
        self._has_bias = bool(self._holdable) and holding.has_bias(model.policy)
        self._watcher = InputWatcher(envs, record, self._on_update)
        self._steps_at_start = self._watcher.steps
        self._unused: list[Input] = [(key, index) for key, index in (record or {}).get("unused", [])]
        """The nearly constant inputs that the latest evaluation muted."""
        self._padding = None
        stacker: Any = unwrap_vec_wrapper(model.get_env(), VecFrameStack)
        if stacker is not None and self._holdable:
            self._padding = ConstantPadding(stacker, self._held_inputs)

    def close(self) -> None:
        self._watcher.stop()
        if self._padding is not None:
            self._padding.stop()

    def note_in_model(self) -> None:
        """Puts what has been seen into the model, so that it is saved with it."""
        unused = [list(inputs) for inputs in self._unused]
        setattr(self._model, _RECORD, self._watcher.to_record() | {"unused": unused})
        setattr(self._model, RELABELLED, sorted(self._relabelled, key=str))

    def runner(self) -> PolicyRunner:
        """A runner for the model as it is now, which ignores its steady inputs."""
        self._watcher.update()
        runner = PolicyRunner.in_training(self._model)
        if runner.normalizer is not None:
            constant = self._constant_inputs()
            if self._live.normalize_stack:
                constant = {key: self._stack_mask(key, mask) for key, mask in constant.items()}
            runner.normalizer = muting.with_muted_inputs(runner.normalizer, constant, self._relabelled)
        runner.held = self._held_inputs()
        if self._can_try:
            self._mute_noise(runner)
        return runner

    def _mute_noise(self, runner: PolicyRunner) -> None:
        has_just_resumed = self._watcher.steps - self._steps_at_start < _STEPS_TO_JUDGE_NOISE
        if self._unused and has_just_resumed:
            mute_again(runner, self._unused, self._relabelled)
        elif (recent := self._watcher.recent_observations()) is not None:
            self._unused = mute_unused_inputs(runner, recent, self._envs, self._relabelled)

    def _on_update(self) -> bool:
        self._mute_padded_constants()
        return self._can_try and bool(find_narrow_inputs(self._live.normalizer, self._relabelled))

    def _constant_inputs(self) -> Masks:
        if not self._watcher.steps:
            return {}
        return {key: mask for key, mask in self._watcher.is_constant.items() if key not in self._relabelled}

    def _held_inputs(self) -> Held:
        self._watcher.update()
        held = {}
        for key, mask in self._constant_inputs().items():
            usual = self._watcher.usual[key]
            if not self._has_bias:
                # A discrete input arrives one-hot, and so is never all 0.
                mask = mask & (usual == 0) & isinstance(self._parts[key], spaces.Box)
            if key in self._holdable and mask.any():
                held[key] = self._stack(mask, mask), self._stack(usual, usual)
        return held

    def _stack(self, older: np.ndarray, newest: np.ndarray) -> np.ndarray:
        """An array for a stack of frames, from one for each of its older frames and one for the newest."""
        if self._live.frames == 1:
            return newest
        return np.concatenate([older] * (self._live.frames - 1) + [newest], axis=-1)

    def _stack_mask(self, key: Any, mask: np.ndarray) -> np.ndarray:
        # An episode begins with zeros in the older frames, so there only a constant of 0 is steady.
        return self._stack(mask & (self._watcher.usual[key] == 0), mask)

    def _mute_padded_constants(self) -> None:
        """Mutes a constant's older frames in training itself, where whole stacks are normalised.

        The zeros that begin an episode make those vary. The network would come to rely on them, and they could then
        not be muted afterwards.
        """
        if not self._live.normalize_stack:
            return
        constant = self._constant_inputs()
        for key, statistics in muting.statistics_of(self._live.normalizer).items():
            if key not in constant:
                continue
            usual = self._watcher.usual[key]
            is_constant = constant[key] & (usual != 0)
            is_padded = self._stack(is_constant, np.zeros_like(is_constant))
            # Once the input has varied, its older frames start again from the newest frame's mean square.
            newest = (statistics.var + statistics.mean**2)[..., -usual.shape[-1] :]
            variance = np.where(muting.is_muted(statistics), self._stack(newest, newest), statistics.var)
            statistics.var = np.where(is_padded, muting.MUTED_VARIANCE, variance)
