"""Converts the spaces that SB3 would misread into ones that it supports.

SB3 needs discrete spaces to start at 0 and have one dimension, and a Box to have at least one axis. Its Box actions are
always floats.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tunerl.fast.encoder import parts_of

# The attribute of an adapted env, and of its saved model, that holds the original observation and action spaces.
ENV_SPACES = "env_spaces"


@dataclass(frozen=True)
class Conversion:
    """Converts values between one of the env's spaces and the space that the model uses in its place."""

    env_space: Any
    model_space: Any
    offset: Any = 0
    rounds: bool = False

    def to_model(self, value: Any) -> Any:
        shifted = np.subtract(value, self.offset).reshape(self.model_space.shape)
        return shifted.astype(self.model_space.dtype)[()]

    def to_env(self, value: Any) -> Any:
        shaped = np.reshape(np.rint(value) if self.rounds else value, self.env_space.shape)
        return np.asarray(shaped + self.offset).astype(self.env_space.dtype)[()]


def _conversion(space: spaces.Space, is_action: bool) -> Conversion | None:
    if isinstance(space, spaces.Discrete) and space.start:
        return Conversion(space, spaces.Discrete(space.n), space.start)
    if isinstance(space, spaces.MultiDiscrete) and (space.start.any() or space.nvec.ndim != 1):
        return Conversion(space, spaces.MultiDiscrete(space.nvec.ravel()), space.start)
    if isinstance(space, spaces.MultiBinary) and is_action and not isinstance(space.n, int):
        return Conversion(space, spaces.MultiBinary(int(np.prod(space.shape))))
    if isinstance(space, spaces.Box):
        rounds = is_action and not np.issubdtype(space.dtype, np.floating)
        if rounds or not space.shape:
            low, high = (np.atleast_1d(bound).astype(np.float32) for bound in (space.low, space.high))
            return Conversion(space, spaces.Box(low, high), rounds=rounds)
    return None


class Adapter:
    """Converts an env's observations for the model, and the model's actions for the env.

    `observations` holds the conversions by Dict key, or under None for any other observation space.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        parts = parts_of(observation_space)
        self.observations: dict[Any, Conversion] = {}
        for key, part in parts.items():
            if conversion := _conversion(part, False):
                self.observations[key] = conversion
        self.action = _conversion(action_space, True)
        self._env_spaces = observation_space, action_space
        changed = {key: conversion.model_space for key, conversion in self.observations.items()}
        self.observation_space = changed.get(None, observation_space)
        if changed and None not in changed:
            self.observation_space = spaces.Dict(list((parts | changed).items()))

    @classmethod
    def of(cls, model: object) -> "Adapter":
        """The adapter that the model was trained with."""
        return cls(*getattr(model, ENV_SPACES, None) or (spaces.Space(), spaces.Space()))

    def to_model(self, observation: Any) -> Any:
        if None in self.observations:
            return self.observations[None].to_model(observation)
        converted = {
            key: conversion.to_model(observation[key]) for key, conversion in self.observations.items()
        }
        return dict(observation) | converted if converted else observation

    def to_env(self, action: Any) -> Any:
        return self.action.to_env(action) if self.action else action

    def wrap(self, env: gym.Env) -> gym.Env:
        if self.observations:
            env = gym.wrappers.TransformObservation(env, self.to_model, self.observation_space)
        if self.action:
            env = gym.wrappers.TransformAction(env, self.to_env, self.action.model_space)
        if self.observations or self.action:
            setattr(env, ENV_SPACES, self._env_spaces)
        return env
