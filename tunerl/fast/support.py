"""Which settings the fast engine computes exactly as SB3 does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import stable_baselines3
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer, RolloutBuffer
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.utils import get_device
from torch import nn

# The releases that tests/fast has compared the engine with.
SB3_RELEASES = ("2.9",)

_OPTIMIZER_SETTINGS = {
    torch.optim.Adam: {"betas", "eps", "weight_decay"},
    torch.optim.RMSprop: {"alpha", "eps", "weight_decay"},
}
_FREE_POLICY_SETTINGS = {
    "clip_mean",
    "log_std_init",
    "n_critics",
    "net_arch",
    "normalize_images",
    "optimizer_kwargs",
    "ortho_init",
    "share_features_extractor",
    "use_sde",
}
_POLICY_VALUES: dict[str, tuple[Any, ...]] = {
    "activation_fn": (nn.Tanh, nn.ReLU, nn.ELU, nn.LeakyReLU),
    "features_extractor_class": (FlattenExtractor,),
    "features_extractor_kwargs": (None, {}),
    "full_std": (True,),
    "optimizer_class": tuple(_OPTIMIZER_SETTINGS),
    "squash_output": (False,),
    "use_expln": (False,),
}
_ALGORITHM_VALUES: dict[str, tuple[Any, ...]] = {
    "optimize_memory_usage": (False,),
    "replay_buffer_class": (None, ReplayBuffer, NStepReplayBuffer),
    "rollout_buffer_class": (None, RolloutBuffer),
}


def obstacle(
    algorithm: type[BaseAlgorithm],
    policy: str | type,
    kwargs: Mapping[str, Any],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    device: str | torch.device,
) -> str | None:
    """The first thing here that the engine does not support, as a noun phrase, or None."""
    version = stable_baselines3.__version__
    if ".".join(version.split(".")[:2]) not in SB3_RELEASES:
        return f"Stable-Baselines3 {version}"
    if get_device(device).type != "cpu":
        return f"the device {get_device(device)}"
    if policy not in ("MlpPolicy", algorithm.policy_aliases["MlpPolicy"]):
        return f"the policy {_name(policy)}"
    return (
        _observation_obstacle(observation_space)
        or _action_obstacle(algorithm, action_space)
        or _setting_obstacle(kwargs)
    )


def _observation_obstacle(space: spaces.Space) -> str | None:
    if is_image_space(space):
        return "image observations"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        if np.ndim(space.start) > 1:
            return "MultiDiscrete observations with several axes"
        return "discrete observations that do not start at 0" if np.any(space.start) else None
    return (
        None if isinstance(space, spaces.Box | spaces.MultiBinary) else f"{type(space).__name__} observations"
    )


def _action_obstacle(algorithm: type[BaseAlgorithm], space: spaces.Space) -> str | None:
    if isinstance(space, spaces.Discrete) and issubclass(algorithm, PPO | A2C | DQN):
        return "discrete actions that do not start at 0" if space.start else None
    if isinstance(space, spaces.Box) and not issubclass(algorithm, DQN):
        return None if space.dtype in (np.float32, np.float64) else f"Box actions of type {space.dtype}"
    return f"{type(space).__name__} actions"


def _setting_obstacle(kwargs: Mapping[str, Any]) -> str | None:
    for name, values in _ALGORITHM_VALUES.items():
        if kwargs.get(name, values[0]) not in values:
            return f"{name}={_name(kwargs[name])}"
    policy_kwargs = kwargs.get("policy_kwargs") or {}
    for name, value in policy_kwargs.items():
        if name not in _FREE_POLICY_SETTINGS and value not in _POLICY_VALUES.get(name, ()):
            return f"{name}={_name(value)}"
    known = _OPTIMIZER_SETTINGS[policy_kwargs.get("optimizer_class", torch.optim.Adam)]
    for name in policy_kwargs.get("optimizer_kwargs") or {}:
        if name not in known:
            return f"the optimiser setting {name}"
    return None


def _name(value: Any) -> str:
    return getattr(value, "__name__", str(value))
