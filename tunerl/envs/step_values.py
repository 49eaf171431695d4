"""Says what is wrong with an observation or a reward that can't be used."""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from tunerl.errors import EnvValueError
from tunerl.fast.encoder import parts_of
from tunerl.spec.problems import show

NOT_FINITE = "the env gave {} with NaN or infinity. Keep its numbers finite, or end the episode before that."


def describe(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} values"
    if isinstance(value, Mapping):
        return f"a dict of {list(value)}"
    if getattr(value, "shape", None):
        return f"an array of shape {tuple(value.shape)}"
    return show(repr(value))


def reward_as_number(reward: Any) -> float:
    """Raises EnvValueError unless the reward is one finite number."""
    try:
        number = float(reward)
    except (TypeError, ValueError):
        raise EnvValueError(
            f"the env gave {describe(reward)} as the reward. It must be one number in every step."
        ) from None
    if not math.isfinite(number):
        raise EnvValueError(NOT_FINITE.format("a reward"))
    return number


def fault_of_step(step: tuple[Any, ...], space: gym.Space) -> str | None:
    """A sentence on the first fault in a step's observation or reward, or None if both can be used."""
    observation, reward, *_ = step
    try:
        reward_as_number(reward)
    except EnvValueError as error:
        return str(error)
    for key, part in parts_of(space).items():
        name = "an observation" if key is None else f"an observation[{key!r}]"
        try:
            value = observation if key is None else observation[key]
            numbers = np.asarray(value, float).reshape(part.shape)
        except (TypeError, ValueError, LookupError):
            return (
                f"the env gave {describe(observation)} as an observation. It must fit {space} in every step."
            )
        if not np.isfinite(numbers).all():
            return NOT_FINITE.format(name)
    return None
