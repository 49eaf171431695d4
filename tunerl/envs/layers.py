"""The wrappers around an env, and the one among them whose reward is scored."""

from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor

# The value of `env.reward_from` for the env's own reward.
OWN_REWARD = "env"
# Its values for a vector env: what the Monitor within each env reports, or what the vector gives.
MONITORED_REWARD = "Monitor"
VECTORS_REWARD = "vector"
_MONITORS = (Monitor, gym.wrappers.RecordEpisodeStatistics)
_ADDED_BY_MAKE = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


def layers(env: gym.Env) -> Iterator[gym.Env]:
    """An env's wrappers from the outside in, then the env itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def step_limit_of(wrappers: Iterable[object]) -> int | None:
    """The step limit of the shortest TimeLimit among these wrappers, or None if there is none."""
    limits = (
        wrapper._max_episode_steps for wrapper in wrappers if isinstance(wrapper, gym.wrappers.TimeLimit)
    )
    return min(limits, default=None)


def env_proper(made: gym.Env, is_named: bool) -> gym.Env:
    """The layer that counts as the env itself, within what an id or a factory has made.

    Whatever has a name of its own is an env, even if it is built of wrappers: a registered id, or a class that the
    file names. A Monitor within it overrules that, as it marks the reward that its author reports.

    :param is_named: Whether `made` comes from an id or a class, and not from a function.
    """
    stack = list(layers(made))
    for depth, layer in enumerate(stack):
        has_name = isinstance(layer, _ADDED_BY_MAKE) or (is_named and layer is made)
        if has_name and not any(isinstance(inner, _MONITORS) for inner in stack[depth:]):
            break
    # A time limit directly around the env is a part of its task.
    while depth and isinstance(stack[depth - 1], gym.wrappers.TimeLimit):
        depth -= 1
    return stack[depth]


def wrapper_named(env: gym.Env, name: str) -> gym.Env | None:
    """The innermost layer whose class has this name."""
    return next((layer for layer in reversed(list(layers(env))) if type(layer).__name__ == name), None)


def insert_above(layer: gym.Env, wrapped: gym.Env, env: gym.Env) -> gym.Env:
    """Puts `wrapped`, which wraps one of the env's layers, in that layer's place. Returns the outermost layer."""
    if layer is env:
        return wrapped
    outer: Any = next(
        wrapper for wrapper in layers(env) if isinstance(wrapper, gym.Wrapper) and wrapper.env is layer
    )
    outer.env = SeeThrough(wrapped, layer)
    return env


class SeeThrough(gym.Wrapper[Any, Any, Any, Any]):
    """Steps `env`, but has the attributes of `shown`.

    It hides a wrapper of ours from the user's next one, which may read or set `self.env.gravity`.
    """

    def __init__(self, env: gym.Env, shown: gym.Env) -> None:
        super().__init__(env)
        self._shown = shown

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or "_shown" not in vars(self):
            raise AttributeError(name)
        return getattr(self._shown, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self) or "_shown" not in vars(self):
            super().__setattr__(name, value)
        else:
            setattr(self._shown, name, value)
