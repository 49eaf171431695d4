"""The whole path from a raw observation to the env's action, as one torch module that can be traced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from tunerl.envs.adapters import Adapter
from tunerl.training.policy_runner import PolicyRunner

MASKS = "action_masks"
_LSTM = ("lstm_hidden", "lstm_cell")
Naming = Callable[[str], str]


@dataclass(frozen=True)
class Input:
    """An input of the ONNX graph. `shape` leaves out the batch, which is the first axis of every input and output."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    start: Any = 0
    """The lowest value of a discrete space."""

    def zeros(self, batch: int) -> np.ndarray:
        return np.zeros((batch, *self.shape), self.dtype)


class _Part:
    """Preprocesses the observation, or one key of a Dict observation."""

    def __init__(
        self, key: str | None, env_space: spaces.Space, runner: PolicyRunner, name_for: Naming
    ) -> None:
        def own(value: Any) -> Any:
            return value if key is None else value[key]

        adapter = Adapter.of(runner.model)
        self._conversion = adapter.observations.get(key)
        whole_space = adapter.observation_space if adapter.observations else env_space
        self.key, raw_space, normalizer = key, own(env_space), runner.normalizer
        dtype = "float32" if isinstance(raw_space, spaces.Box) else "int64"
        dtype = "uint8" if is_image_space(raw_space) else dtype
        self.input = Input(
            "observation" if key is None else key,
            tuple(raw_space.shape or ()),
            dtype,
            getattr(raw_space, "start", 0),
        )
        self._statistics = None
        if normalizer and normalizer.norm_obs and (key is None or key in (normalizer.norm_obs_keys or ())):
            running = own(normalizer.obs_rms)
            # The mean is split in two parts, as float32 would lose a small spread around a large mean.
            mean = running.mean.astype(np.float32)
            arrays = mean, running.mean - mean, np.sqrt(running.var + normalizer.epsilon)
            self._statistics = [torch.tensor(array, dtype=torch.float32) for array in arrays]
            self._clip = float(normalizer.clip_obs)
        shape = self._shape = tuple(own(whole_space).shape)
        self.history, self._stack_first = None, runner.normalize_stack
        if runner.frames > 1:
            frame_space = own(runner.frame_space(whole_space))
            first, _, shape, _ = StackedObservations.compute_stacking(runner.frames, frame_space)
            self._axis = 1 if first else len(shape)
            self.history = Input(name_for("frames" if key is None else f"frames_{key}"), shape, "float32")
        policy_space = own(runner.model.observation_space)
        self._transposed = is_image_space(policy_space) and shape != policy_space.shape

    def prepare(self, inputs: dict[str, torch.Tensor], following: dict[str, torch.Tensor]) -> torch.Tensor:
        value = inputs[self.input.name]
        if self._conversion:
            value = (value - torch.tensor(self._conversion.offset)).reshape(-1, *self._shape)
        value = value.float()
        if not self._stack_first:
            value = self._normalized(value)
        if self.history:
            width, whole = self._shape[self._axis - 1], self.history.shape[self._axis - 1]
            kept = inputs[self.history.name].narrow(self._axis, width, whole - width)
            value = following[self.history.name] = torch.cat([kept, value], self._axis)
        if self._stack_first:
            value = self._normalized(value)
        return value.permute(0, 3, 1, 2) if self._transposed else value

    def _normalized(self, value: torch.Tensor) -> torch.Tensor:
        if self._statistics is None:
            return value
        mean, remainder, deviation = self._statistics
        return ((value - mean - remainder) / deviation).clamp(-self._clip, self._clip)


class PolicyGraph(torch.nn.Module):
    """The policy with its pre- and postprocessing, as a module to trace.

    It returns the deterministic action, then the next value of each of `states`, which start as zeros.
    """

    def __init__(self, runner: PolicyRunner, raw_space: spaces.Space) -> None:
        super().__init__()
        self.policy: Any = runner.model.policy
        self._action_space = runner.model.action_space
        keys: list[Any] = list(raw_space.spaces) if isinstance(raw_space, spaces.Dict) else [None]
        self.takes_dict = keys != [None]

        def name_for(name: str) -> str:
            """A name for one of the graph's own inputs or outputs that clashes with no observation key."""
            return name_for(f"{name}_") if name in keys else name

        self._conversion = Adapter.of(runner.model).action
        self._parts = [_Part(key, raw_space, runner, name_for) for key in keys]
        self._lstm = list(map(name_for, _LSTM))
        self.observations = [part.input for part in self._parts]
        self.masks = (
            [Input(name_for(MASKS), (_mask_size(self._action_space),), "bool")] if runner.takes_masks else []
        )
        self.states = [part.history for part in self._parts if part.history]
        if (lstm := getattr(self.policy, "lstm_actor", None)) is not None:
            self.states += [
                Input(name, (lstm.num_layers, lstm.hidden_size), "float32") for name in self._lstm
            ]
        self.inputs = [*self.observations, *self.masks, *self.states]
        self.outputs = list(map(name_for, ["action", *(f"next_{state.name}" for state in self.states)]))

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = {each.name: tensor for each, tensor in zip(self.inputs, tensors, strict=True)}
        following: dict[str, torch.Tensor] = {}
        prepared = {part.key: part.prepare(inputs, following) for part in self._parts}
        observation = prepared.get(None, prepared)
        if hasattr(self.policy, "lstm_actor"):
            action = self._recurrent_action(observation, inputs, following)
        else:
            masks = {MASKS: inputs[self.masks[0].name]} if self.masks else {}
            action = self.policy._predict(observation, deterministic=True, **masks)
        return self._for_env(self._in_action_space(action)), *(following[state.name] for state in self.states)

    def _recurrent_action(
        self, observation: Any, inputs: dict[str, torch.Tensor], following: dict[str, torch.Tensor]
    ) -> torch.Tensor:
        """One step of the LSTM. sb3-contrib's own method branches on its data, which a trace can't hold."""
        policy = self.policy
        features = policy.extract_features(observation)
        features = features if policy.share_features_extractor else features[0]
        latent, state = policy.lstm_actor(
            features[None], tuple(inputs[name].transpose(0, 1) for name in self._lstm)
        )
        following.update({name: part.transpose(0, 1) for name, part in zip(self._lstm, state, strict=True)})
        return policy._get_action_dist_from_latent(policy.mlp_extractor.forward_actor(latent[0])).mode()

    def _for_env(self, action: torch.Tensor) -> torch.Tensor:
        if (conversion := self._conversion) is None:
            return action
        action = action.round().long() if conversion.rounds else action
        return action.reshape(-1, *conversion.env_space.shape) + torch.tensor(conversion.offset)

    def _in_action_space(self, action: torch.Tensor) -> torch.Tensor:
        space = self._action_space
        action = action.reshape(-1, *(space.shape or ()))
        if not isinstance(space, spaces.Box):
            return action.long()
        low, high = (torch.tensor(bound, dtype=torch.float32) for bound in (space.low, space.high))
        if self.policy.squash_output:
            return low + 0.5 * (action + 1.0) * (high - low)
        return torch.minimum(torch.maximum(action, low), high)


def _mask_size(space: Any) -> int:
    if isinstance(space, spaces.MultiDiscrete):
        return int(space.nvec.sum())
    return int(space.n) * (2 if isinstance(space, spaces.MultiBinary) else 1)
