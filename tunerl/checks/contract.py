"""Checks each call of an env against the Gymnasium API. An error names the method, its result and what is expected."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tunerl.envs.building import OLD_GYM_ADVICE, is_of_old_gym
from tunerl.envs.episode_wrappers import RawEnv
from tunerl.envs.layers import layers
from tunerl.envs.step_values import describe
from tunerl.errors import EnvValueError
from tunerl.fast.encoder import parts_of
from tunerl.spec.problems import SpecError, show
from tunerl.training.arguments import parameters_of

USABLE_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FLATTEN = "Add gymnasium.wrappers.FlattenObservation to `env.wrappers`."
_OLD_API = "Gymnasium's API differs from the old gym's here."


class ContractError(SpecError):
    """An env breaks the Gymnasium API, or has spaces that SB3 can't use."""

    def __init__(self, problem: str) -> None:
        super().__init__(("env",), problem)

    def __reduce__(self) -> tuple[type, tuple[str]]:  # type: ignore[override]
        return ContractError, (self.problem,)


def spaces_of(env: gym.Env) -> tuple[spaces.Space, spaces.Space]:
    for name in ("observation_space", "action_space"):
        space = getattr(env, name, None)
        subspaces = space.values() if isinstance(space, spaces.Dict) else ()
        if any(map(is_of_old_gym, [space, *subspaces])):
            raise ContractError(f"{name} is {space}. {OLD_GYM_ADVICE}")
        if not isinstance(space, spaces.Space):
            raise ContractError(f"{name} is {describe(space)}. Set it to a Gymnasium space in __init__.")
    return env.observation_space, env.action_space


def check_spaces(observations: spaces.Space, actions: spaces.Space) -> None:
    for key, part in parts_of(observations).items():
        where = "observation_space" if key is None else f"observation_space[{key!r}]"
        if not isinstance(part, USABLE_SPACES):
            advice = "Turn it into a Box of a fixed size, in the env or a wrapper."
            if is_flattenable(part):
                advice = _FLATTEN
            elif key is not None:
                advice += " Or leave it out, with gymnasium.wrappers.FilterObservation."
            raise ContractError(
                f"{where} is a {type(part).__name__} space, which SB3 does not take. {advice}"
            )
        if not spaces.flatdim(part):
            raise ContractError(f"{where} is {part}, which holds nothing. Give it a size.")
    if isinstance(observations, spaces.Dict) and not observations.spaces:
        raise ContractError("observation_space is an empty Dict. Give it a key.")
    if not isinstance(actions, USABLE_SPACES) or not spaces.flatdim(actions):
        raise ContractError(
            f"action_space is {show(str(actions))}, and SB3 takes one Box, Discrete, MultiDiscrete or MultiBinary "
            "that is not empty. Give the env one of those, or add a wrapper that translates from one."
        )
    if isinstance(actions, spaces.Box) and not (np.isfinite(actions.low) & np.isfinite(actions.high)).all():
        raise ContractError(
            f"action_space is {actions}, and SB3 needs finite bounds. Give it some, such as -1 and 1."
        )


def is_flattenable(space: spaces.Space) -> bool:
    """Whether a space holds only numbers, and a fixed count of them."""
    if isinstance(space, spaces.Dict):
        return all(map(is_flattenable, space.values()))
    if isinstance(space, spaces.Tuple | spaces.OneOf):
        return all(map(is_flattenable, space.spaces))
    return isinstance(space, USABLE_SPACES)


class Checked(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that validates the results of `reset` and `step`, outside the user's wrappers.

    One of those may fix what the env returns, so the env's own result is checked only when a wrapper raises.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._takes, self._takes_any = parameters_of(env.unwrapped.reset)
        # The recorder goes under the lowest of Gymnasium's or our wrappers, as a user's may reach into the env below
        # it.
        *_, lowest = (
            layer for layer in layers(env) if isinstance(layer, RawEnv) or _is_gymnasiums_wrapper(layer)
        )
        lowest.env = self._recorder = _ResultRecorder(lowest.env)  # type: ignore[attr-defined]

    def reset(self, **kwargs: Any) -> Any:
        try:
            return self._call_and_check("reset()", _check_reset, lambda: self.env.reset(**kwargs))
        except TypeError as error:
            missing = [
                name for name in ("seed", "options") if name not in self._takes and f"'{name}'" in str(error)
            ]
            if self._takes_any or not missing:
                raise
            raise ContractError(
                f"reset() takes no `{missing[0]}`. It must be reset(self, *, seed=None, options=None), and call "
                "super().reset(seed=seed)."
            ) from None

    def step(self, action: Any) -> Any:
        return self._call_and_check("step()", _check_step, lambda: self.env.step(action))

    def _call_and_check(self, method: str, check: Callable[[Any], None], call: Callable[[], Any]) -> Any:
        self._recorder.results.clear()
        try:
            result = call()
        except Exception:
            for raw_check, raw_result in self._recorder.results.items():
                raw_check(raw_result)
            raise
        check(result)
        # After a true end nothing acts on the observation, so it may lie past the last state.
        is_last = len(result) == 5 and bool(result[2])
        _check_observation(result[0], self.observation_space, f"{method} gave an observation", is_last)
        return result


class _ResultRecorder(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that records what the env's `reset` and `step` last returned."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.results: dict[Callable[[Any], None], Any] = {}
        """The last result of each method, keyed by the function that checks it."""

    def reset(self, **kwargs: Any) -> Any:
        self.results[_check_reset] = self.env.reset(**kwargs)
        return self.results[_check_reset]

    def step(self, action: Any) -> Any:
        self.results[_check_step] = self.env.step(action)
        return self.results[_check_step]


def _is_gymnasiums_wrapper(env: gym.Env) -> bool:
    return isinstance(env, gym.Wrapper) and type(env).__module__.startswith("gymnasium.wrappers")


def _check_reset(result: Any) -> None:
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping | None)):
        raise ContractError(f"reset() gave {describe(result)}. It must give (observation, info). {_OLD_API}")


def _check_step(result: Any) -> None:
    wanted = "(observation, reward, terminated, truncated, info)"
    if not (isinstance(result, tuple | list) and len(result) == 5):
        raise ContractError(f"step() gave {describe(result)}. It must give 5: {wanted}. {_OLD_API}")
    _, reward, terminated, truncated, info = result
    if not (isinstance(reward, numbers.Real) or getattr(reward, "shape", None) == ()):
        raise ContractError(
            f"step() gave {describe(reward)} as the reward. It must be one number: use float(), or weigh its "
            "parts in a wrapper."
        )
    for name, flag in (("terminated", terminated), ("truncated", truncated)):
        if isinstance(flag, Mapping) or np.size(flag) != 1 or flag not in (True, False, None):
            raise ContractError(f"step() gave {describe(flag)} as `{name}`. It must be a bool, in {wanted}.")
    if not isinstance(info, dict):
        raise ContractError(f"step() gave {describe(info)} as the info. It must be a dict, such as {{}}.")


def _check_observation(value: Any, space: Any, what: str, is_last: bool) -> None:
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping) or not space.keys() <= value.keys():
            raise ContractError(
                f"{what} that is {describe(value)}. It must be a dict of {list(space.keys())}."
            )
        for key, part in space.items():
            _check_observation(value[key], part, f"{what} with a {key!r}", is_last)
        return
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or _significant(array.shape) != _significant(space.shape):
        raise ContractError(
            f"{what} that is {describe(value)}. It must be numbers of shape {space.shape}, as observation_space says."
        )
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise EnvValueError(f"{what} with NaN.")
    if space.dtype.kind == "f":
        return
    with np.errstate(invalid="ignore"):
        whole = array.astype(space.dtype).reshape(space.shape)
    is_counted = isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not is_last
    if (whole != array.reshape(space.shape)).any() or (is_counted and not space.contains(whole[()])):
        raise ContractError(
            f"{what} of {show(array.tolist())}, which {space} can't hold. Fix the observation or the space."
        )


def _significant(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape without leading axes of size one, which NumPy adds or drops as SB3 stores a value."""
    return _significant(shape[1:]) if shape[:1] == (1,) else shape


def checked_masks(env: gym.Env) -> list[np.ndarray]:
    """Validates the env's `action_masks()`, and returns one mask for each dimension of the action."""
    space: Any = env.action_space
    method = env.get_wrapper_attr("action_masks")
    if not callable(method):
        raise ContractError(f"action_masks is {describe(method)}. It must be a method that gives the masks.")
    given = method()
    sizes = [2] * spaces.flatdim(space)
    if not isinstance(space, spaces.MultiBinary):
        sizes = list(getattr(space, "nvec", [getattr(space, "n", 0)]))
    is_nested = isinstance(given, list | tuple) and given and np.ndim(given[0]) > 0
    mask = np.concatenate(given, axis=None) if is_nested else np.ravel(given)
    if mask.size != sum(sizes) or not set(mask.tolist()) <= {True, False}:
        raise ContractError(
            f"action_masks() gave {describe(given)}. For {space} it must give {sum(sizes)} booleans."
        )
    masks = np.split(mask.astype(np.int8), np.cumsum(sizes)[:-1])
    if not all(dimension_mask.any() for dimension_mask in masks):
        raise ContractError(
            "action_masks() left no legal action. It must leave one, or step() must end the episode."
        )
    return masks
