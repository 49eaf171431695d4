"""Wraps the training envs in normalisation and frame stacking."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize, VecTransposeImage

from tunerl.fast.encoder import parts_of
from tunerl.spec.config import TrainConfig


def add_preprocessing(envs: VecEnv, config: TrainConfig, gamma: float | None, stack_first: bool) -> VecEnv:
    """Wraps the envs in VecNormalize and VecFrameStack, as the config asks.

    The normaliser uses the model's `gamma`, unless `env.normalize` sets its own.
    """
    normalize = config.env.normalize
    if config.env.frames > 1 and stack_first:
        envs = VecFrameStack(envs, config.env.frames)
    if normalize is not False:
        arguments: dict[str, Any] = {}
        if gamma is not None:
            arguments["gamma"] = gamma
        if config.env.fold_normalize:
            # A linear layer can't clip, so with clipping a folded model would differ from the one that was scored.
            arguments["clip_obs"] = math.inf
        if normalize is not True:
            arguments |= normalize
        envs = _add_normalizer(envs, arguments, has_replay=stack_first)
    if config.env.frames > 1 and not stack_first:
        envs = VecFrameStack(envs, config.env.frames)
    return envs


def _add_normalizer(envs: VecEnv, arguments: dict[str, Any], has_replay: bool) -> VecNormalize:
    parts = parts_of(envs.observation_space)
    scaled: list[str | None] = []
    if arguments.get("norm_obs", True):
        scaled = arguments.get("norm_obs_keys") or list(parts)
    images = [key for key, part in parts.items() if is_image_space(part)]
    is_last = any(not is_image_space_channels_first(parts[key]) for key in images)
    if has_replay and is_last and not set(images) & set(scaled):
        # SB3 would transpose outside the normaliser, but fill its replay buffer with untransposed images.
        envs = VecTransposeImage(envs)
    normalizer = VecNormalize(envs, **arguments)
    # SB3 keeps the env's dtype, and its buffers would then round what has been normalised.
    parts = parts_of(normalizer.observation_space)
    for key in (key for key in scaled if parts[key].dtype not in (np.float32, np.float64)):
        parts[key] = gym.spaces.Box(-np.inf, np.inf, parts[key].shape, np.float32)
        if key is None:
            normalizer.observation_space = parts[None]
        else:
            normalizer.observation_space = gym.spaces.Dict(list(parts.items()))
    return normalizer
