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

    def example(self) -> np.ndarray:
        """A batch of one valid value, for tracing."""
        return (self.zeros(1) + self.start).astype(self.dtype)


class _Preprocessor:
    """Turns the env's observation, or one key of a Dict observation, into what the policy takes.

    It repeats in torch what training's wrappers do: the adapter's conversion, VecNormalize, VecFrameStack and
    VecTransposeImage. The stacked frames are a state of the graph, called `history` here.
    """

    def __init__(
        self, key: str | None, env_space: spaces.Space, runner: PolicyRunner, name_for: Naming
    ) -> None:
        self.key = key
        raw_space = self._select(env_space)
        input_name = "observation" if key is None else key
        self.input = Input(
            name=input_name,
            shape=tuple(raw_space.shape or ()),
            dtype=_input_dtype(raw_space),
            start=getattr(raw_space, "start", 0),
        )

        adapter = Adapter.of(runner.model)
        self._conversion = adapter.observations.get(key)
        adapted_space = adapter.observation_space if adapter.observations else env_space
        self._shape = tuple(self._select(adapted_space).shape)

        normalizer = runner.normalizer
        self._statistics = None
        if normalizer and normalizer.norm_obs and (key is None or key in (normalizer.norm_obs_keys or ())):
            obs_rms = self._select(normalizer.obs_rms)
            # The mean is split in two parts, as float32 would lose a small spread around a large mean.
            mean = obs_rms.mean.astype(np.float32)
            remainder = obs_rms.mean - mean
            deviation = np.sqrt(obs_rms.var + normalizer.epsilon)
            self._statistics = [
                torch.tensor(array, dtype=torch.float32) for array in (mean, remainder, deviation)
            ]
            self._clip = float(normalizer.clip_obs)

        self.history = None
        self._stack_first = runner.normalize_stack
        stacked_shape = self._shape
        if runner.frames > 1:
            frame_space = self._select(runner.frame_space(adapted_space))
            channels_first, _, stacked_shape, _ = StackedObservations.compute_stacking(
                runner.frames, frame_space
            )
            self._axis = 1 if channels_first else len(stacked_shape)
            name = "frames" if key is None else f"frames_{key}"
            self.history = Input(name_for(name), stacked_shape, "float32")

        policy_space = self._select(runner.model.observation_space)
        self._transposed = is_image_space(policy_space) and stacked_shape != policy_space.shape

    def _select(self, whole: Any) -> Any:
        """This key's part of a space or of the normaliser's statistics."""
        return whole if self.key is None else whole[self.key]

    def prepare(self, inputs: dict[str, torch.Tensor], next_states: dict[str, torch.Tensor]) -> torch.Tensor:
        """Preprocesses this part of the inputs, and puts the new stack of frames into `next_states`."""
        value = inputs[self.input.name]
        if self._conversion:
            value = (value - torch.tensor(self._conversion.offset)).reshape(-1, *self._shape)
        value = value.float()
        if not self._stack_first:
            value = self._normalize(value)
        if self.history:
            frame_width = self._shape[self._axis - 1]
            stacked_width = self.history.shape[self._axis - 1]
            kept = inputs[self.history.name].narrow(self._axis, frame_width, stacked_width - frame_width)
            value = torch.cat([kept, value], self._axis)
            next_states[self.history.name] = value
        if self._stack_first:
            value = self._normalize(value)
        return value.permute(0, 3, 1, 2) if self._transposed else value

    def _normalize(self, value: torch.Tensor) -> torch.Tensor:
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
        self._parts = [_Preprocessor(key, raw_space, runner, name_for) for key in keys]
        self._lstm = list(map(name_for, _LSTM))
        self.observations = [part.input for part in self._parts]
        self.masks: list[Input] = []
        if runner.takes_masks:
            self.masks.append(Input(name_for(MASKS), (_mask_size(self._action_space),), "bool"))
        self.states = [part.history for part in self._parts if part.history]
        if (lstm := getattr(self.policy, "lstm_actor", None)) is not None:
            self.states += [
                Input(name, (lstm.num_layers, lstm.hidden_size), "float32") for name in self._lstm
            ]
        self.inputs = [*self.observations, *self.masks, *self.states]
        next_state_names = [f"next_{state.name}" for state in self.states]
        self.outputs = [name_for(name) for name in ("action", *next_state_names)]

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = {graph_input.name: tensor for graph_input, tensor in zip(self.inputs, tensors, strict=True)}
        next_states: dict[str, torch.Tensor] = {}
        prepared = {part.key: part.prepare(inputs, next_states) for part in self._parts}
        observation = prepared.get(None, prepared)  # only a space that is not a Dict has the key None
        if hasattr(self.policy, "lstm_actor"):
            action = self._recurrent_action(observation, inputs, next_states)
        else:
            masks = {MASKS: inputs[self.masks[0].name]} if self.masks else {}
            action = self.policy._predict(observation, deterministic=True, **masks)
        action = self._to_env_action(self._to_action_space(action))
        return action, *(next_states[state.name] for state in self.states)

    def _recurrent_action(
        self, observation: Any, inputs: dict[str, torch.Tensor], next_states: dict[str, torch.Tensor]
    ) -> torch.Tensor:
        """One step of the LSTM. sb3-contrib's own method branches on its data, which a trace can't hold."""
        policy = self.policy
        features = policy.extract_features(observation)
        if not policy.share_features_extractor:
            features = features[0]  # the actor's
        sequence = features[None]
        # The graph has the batch first, and torch's LSTM has the layers first.
        state = tuple(inputs[name].transpose(0, 1) for name in self._lstm)
        outputs, state = policy.lstm_actor(sequence, state)
        for name, part in zip(self._lstm, state, strict=True):
            next_states[name] = part.transpose(0, 1)
        latent = policy.mlp_extractor.forward_actor(outputs[0])
        return policy._get_action_dist_from_latent(latent).mode()

    def _to_env_action(self, action: torch.Tensor) -> torch.Tensor:
        if (conversion := self._conversion) is None:
            return action
        if conversion.rounds:
            action = action.round().long()
        return action.reshape(-1, *conversion.env_space.shape) + torch.tensor(conversion.offset)

    def _to_action_space(self, action: torch.Tensor) -> torch.Tensor:
        """Rescales or clips the policy's output, as SB3's `predict` does."""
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
    size = int(space.n)
    if isinstance(space, spaces.MultiBinary):
        return 2 * size
    return size


def _input_dtype(space: spaces.Space) -> str:
    if is_image_space(space):
        return "uint8"
    if isinstance(space, spaces.Box):
        return "float32"
    return "int64"
