"""Other libraries' vector envs behind one interface, whose steps end and restart episodes as SB3's do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv
from stable_baselines3.common.vec_env import VecEnv, VecMonitor, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from tunerl.envs.layers import layers, step_limit_of
from tunerl.fast.encoder import map_parts
from tunerl.spec.problems import SpecError

Infos = list[dict[str, Any]]
Indices = list[int] | None
TERMINAL = "terminal_observation"
TIMED_OUT = "TimeLimit.truncated"
_NORMALIZERS = (VecNormalize, gym.wrappers.NormalizeObservation, gym.wrappers.vector.NormalizeObservation)


class VectorStep(NamedTuple):
    """The result of one step of a vector env. Where an episode ends, its last observation is in the info."""

    observations: Any
    rewards: np.ndarray
    dones: np.ndarray
    infos: Infos
    resetting: Sequence[int] = ()
    """The envs that spent this step on a reset, and ignored their actions."""


class VectorSource(ABC):
    """A common interface to SB3's and Gymnasium's vector envs.

    The spaces are those of one env. Observations may be the vector's own arrays, which its next call overwrites.
    """

    observation_space: gym.Space
    action_space: gym.Space
    has_reset_steps = False

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.size = int(vector.num_envs)
        wrappers = _wrappers_of(vector)
        for wrapper in wrappers:
            if isinstance(wrapper, _NORMALIZERS):
                raise _make_refusal(
                    f"the factory's {type(wrapper).__name__} has statistics that would reach neither evaluation nor "
                    "the export. Leave it out, and set env.normalize."
                )
        self.step_limit = step_limit_of(wrappers)
        self.wrappers = wrappers
        """The vector's layers from the outside in, then those of its first env if that is in this process."""

    @abstractmethod
    def reset(self, seed: int | None) -> Any: ...

    @abstractmethod
    def step(self, actions: np.ndarray) -> VectorStep: ...

    @abstractmethod
    def has(self, method: str) -> bool: ...

    @abstractmethod
    def get(self, name: str) -> Sequence[Any]:
        """The value of an attribute in each env."""

    @abstractmethod
    def set(self, name: str, value: Any, indices: VecEnvIndices) -> None: ...

    @abstractmethod
    def call(self, method: str, *arguments: Any, indices: Indices = None, **named: Any) -> Sequence[Any]:
        """Calls a method on the envs in `indices`, or on all, and returns a result for each."""

    def first_frame(self) -> Any:
        frames = self.vector.render()
        return frames[0] if isinstance(frames, tuple | list) else frames


def is_vector(value: object) -> bool:
    return isinstance(value, VecEnv | VectorEnv)


def _wrappers_of(vector: Any) -> list[Any]:
    """The vector's layers from the outside in, then those of its first env if that is in this process."""
    attributes = vars(vector)
    if is_vector(inner := attributes.get("venv", attributes.get("env"))):
        return [vector, *_wrappers_of(inner)]
    envs = attributes.get("envs")
    first = envs[0] if isinstance(envs, list) and envs else None
    if isinstance(first, gym.Env):
        return [vector, *layers(first)]
    return [vector]


def source_of(vector: VecEnv | VectorEnv) -> VectorSource:
    """Wraps an SB3, Gymnasium or SuperSuit vector env in the VectorSource for its kind."""
    if not isinstance(vector, VecEnv):
        return _Gymnasium(vector)
    wrappers = _wrappers_of(vector)
    names = [type(wrapper).__name__ for wrapper in wrappers]
    if "SB3VecEnvWrapper" not in names:
        return _StableBaselines(vector)
    # SuperSuit's wrapper for SB3 takes no seed, and hides which ends are time limits, so it is bypassed.
    depth = names.index("SB3VecEnvWrapper")
    for wrapper in wrappers[:depth]:
        if not isinstance(wrapper, VecMonitor):
            raise _make_refusal(
                f"{type(wrapper).__name__} can't stand around SuperSuit's vector, which takes no seed through it. "
                "Use SuperSuit's own wrappers, env.frame_stack or env.normalize."
            )
    return _Gymnasium(wrappers[depth].venv)


def _make_refusal(problem: str) -> SpecError:
    return SpecError(("env",), problem)


class _StableBaselines(VectorSource):
    def __init__(self, vector: VecEnv) -> None:
        super().__init__(vector)
        self.observation_space = vector.observation_space
        self.action_space = vector.action_space

    def reset(self, seed: int | None) -> Any:
        if seed is not None:
            self.vector.seed(seed)
        return self.vector.reset()

    def step(self, actions: np.ndarray) -> VectorStep:
        observations, rewards, dones, infos = self.vector.step(actions)
        return _complete_step(observations, rewards, np.array(dones, bool), [dict(info) for info in infos])

    def has(self, method: str) -> bool:
        try:
            return self.vector.has_attr(method)
        except NotImplementedError:
            return False

    def get(self, name: str) -> Sequence[Any]:
        return self.vector.get_attr(name) if self.has(name) else [getattr(self.vector, name)] * self.size

    def set(self, name: str, value: Any, indices: VecEnvIndices) -> None:
        self.vector.set_attr(name, value, indices)

    def call(self, method: str, *arguments: Any, indices: Indices = None, **named: Any) -> Sequence[Any]:
        return self.vector.env_method(method, *arguments, indices=indices, **named)


def _complete_step(observations: Any, rewards: np.ndarray, dones: np.ndarray, infos: Infos) -> VectorStep:
    """Builds the step of a vector that restarts its envs itself, filling in any missing terminal observation.

    The terminal observation matters only after a time limit, so only then is a missing one an error.
    """
    for index in np.flatnonzero(dones):
        if TERMINAL not in infos[index]:
            if infos[index].get(TIMED_OUT):
                raise _make_refusal(
                    "its vector restarted an env after a time limit without giving the last observation. Put that in "
                    f"the info, as `{TERMINAL}` for SB3's VecEnv, or `final_obs` for Gymnasium's VectorEnv."
                )
            infos[index][TERMINAL] = one_of(observations, index)
    return VectorStep(observations, rewards, dones, infos)


class _Gymnasium(VectorSource):
    def __init__(self, vector: VectorEnv) -> None:
        super().__init__(vector)
        # SuperSuit's vectors give one env's spaces under the usual names, and restart within the step.
        is_standard = hasattr(vector, "single_observation_space")
        prefix = "single_" if is_standard else ""
        self.observation_space = getattr(vector, f"{prefix}observation_space")
        self.action_space = getattr(vector, f"{prefix}action_space")
        # The attribute comes first, as vectors of one env class may share their metadata.
        mode = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        if is_standard:
            self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        else:
            self._mode = AutoresetMode.SAME_STEP
        inner = vector.unwrapped
        if (
            isinstance(inner, AsyncVectorEnv)
            and not inner.shared_memory
            and self._mode is AutoresetMode.NEXT_STEP
        ):
            raise _make_refusal(
                "without shared memory, Gymnasium's AsyncVectorEnv resets an env again after tunerl has. Give it "
                "shared_memory=True, or autoreset_mode=AutoresetMode.SAME_STEP."
            )
        if hasattr(inner, "_add_info"):
            inner._add_info = partial(_add_info_exactly, inner)  # type: ignore[method-assign]
        is_built_in = type(vector) in (SyncVectorEnv, AsyncVectorEnv)
        self._takes_reset_mask = self._mode is AutoresetMode.DISABLED or is_built_in
        self.has_reset_steps = self._mode is AutoresetMode.NEXT_STEP and not self._takes_reset_mask
        self._resetting: Sequence[int] = ()

    def reset(self, seed: int | None) -> Any:
        self._resetting = ()
        return self.vector.reset(seed=seed)[0]

    def step(self, actions: np.ndarray) -> VectorStep:
        observations, rewards, terminated, truncated, given = self.vector.step(actions)
        infos = _by_env(given, self.size) if isinstance(given, dict) else [dict(info) for info in given]
        dones = np.logical_or(terminated, truncated)
        resetting = self._resetting
        self._resetting = ()
        ended = np.flatnonzero(dones).tolist()
        for index in ended:
            final = infos[index].pop("final_obs", None)
            infos[index] = infos[index].pop("final_info", infos[index])
            infos[index][TIMED_OUT] = not terminated[index]
            if self._mode is not AutoresetMode.SAME_STEP:
                infos[index][TERMINAL] = one_of(observations, index)
            elif final is not None:
                infos[index][TERMINAL] = map_parts(np.array, final)
        if not ended or self._mode is AutoresetMode.SAME_STEP:
            return _complete_step(observations, rewards, dones, infos)._replace(resetting=resetting)
        rewards = np.array(rewards)
        if self._takes_reset_mask:
            observations = self.vector.reset(options={"reset_mask": dones.copy()})[0]
        elif len(ended) == self.size:
            observations = self.vector.step(actions)[0]  # All reset in this step, so no action counts.
        else:
            self._resetting = ended
        return VectorStep(observations, rewards, dones, infos, resetting)

    def has(self, method: str) -> bool:
        inner = self.vector.unwrapped
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            return inner.call("has_wrapper_attr", method)[0]
        return hasattr(inner, method)

    def get(self, name: str) -> Sequence[Any]:
        inner = self.vector.unwrapped
        if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
            if not self.has(name):  # An error in an async env's process would end that process.
                raise AttributeError(f"The envs have no attribute {name}")
            return inner.call("get_wrapper_attr", name)
        return [getattr(inner, name)] * self.size

    def set(self, name: str, value: Any, indices: VecEnvIndices) -> None:
        if indices is not None:
            raise ValueError(
                "A Gymnasium vector env sets an attribute for all of its envs. Leave out `indices`."
            )
        if hasattr(inner := self.vector.unwrapped, "set_attr"):
            inner.set_attr(name, [value] * self.size)
        else:
            setattr(inner, name, value)

    def call(self, method: str, *arguments: Any, indices: Indices = None, **named: Any) -> Sequence[Any]:
        inner = self.vector.unwrapped
        chosen = range(self.size) if indices is None else indices
        if isinstance(inner, SyncVectorEnv):
            return [inner.envs[i].get_wrapper_attr(method)(*arguments, **named) for i in chosen]
        # HER asks one env for rewards, which does no harm to the others.
        if len(set(chosen)) < self.size and method != "compute_reward":
            raise ValueError(f"This vector env calls {method} for all of its envs. Leave out `indices`.")
        results: Sequence[Any]
        if isinstance(inner, AsyncVectorEnv):
            results = inner.call(method, *arguments, **named)
        else:
            results = getattr(inner, method)(*arguments, **named)
            if arguments or named or results is None:  # Then it has one result, whichever env is asked.
                results = [results] * self.size
        return [results[i] for i in chosen]


def _add_info_exactly(
    vector: VectorEnv, merged: dict[str, Any], info: dict[str, Any], index: int
) -> dict[str, Any]:
    """Gymnasium's merging of infos, but it widens an array that can't hold a value.

    Gymnasium takes a key's dtype from the first env that gives it. After a 0 or a False, 0.7 would be cut to that type.
    """
    for key, value in info.items():
        array = merged.get(key)
        is_numeric = isinstance(value, int | float | np.number | np.ndarray)
        if is_numeric and isinstance(array, np.ndarray) and np.asarray(value).dtype.kind in "iuf":
            merged[key] = array.astype(np.promote_types(array.dtype, np.asarray(value).dtype), copy=False)
    return type(vector)._add_info(vector, merged, info, index)


def one_of(observations: Any, index: Any) -> Any:
    """A copy of one env's observation from a batch."""
    return map_parts(lambda part: np.array(part[index]), observations)


def _by_env(given: dict[str, Any], size: int) -> Infos:
    """Splits Gymnasium's vector info into a dict for each env.

    Gymnasium has an array for each key, and under `_key` whether each env gave it.
    """
    infos: Infos = [{} for _ in range(size)]
    for key, values in given.items():
        if key.startswith("_") and key[1:] in given:
            continue
        if isinstance(values, dict):
            values = _by_env(values, size)
        elif not hasattr(values, "__len__") or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
            values = [values] * size
        for info, value, is_given in zip(infos, values, given.get(f"_{key}", [True] * size), strict=False):
            if is_given:
                info[key] = value
    return infos
