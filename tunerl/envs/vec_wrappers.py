"""Puts the SB3 VecEnv wrappers of `env.vec_wrappers` around envs, for training, evaluation and the checks.

They stand outside the recorder of episodes, so a score stays the env's own reward. They stand inside action scaling,
normalisation and frame stacking, which a model takes along to its evaluations and its export.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from tunerl.envs.building import wrapper_arguments
from tunerl.envs.episode_wrappers import Step
from tunerl.envs.vector_sources import TERMINAL, TIMED_OUT, Infos, one_of
from tunerl.spec.env_keys import Env
from tunerl.spec.problems import KeyPath, SpecError, show
from tunerl.spec.values import split_component
from tunerl.usercode.code_root import resolve


@dataclass(frozen=True)
class VecWrappers:
    """A list of VecEnv wrappers, from the inside out, and the key of `env` that has it."""

    listed: list[Any]
    key: str = "vec_wrappers"

    @classmethod
    def for_training(cls, env: Env) -> "VecWrappers":
        return cls(env.vec_wrappers)

    @classmethod
    def for_evaluation(cls, env: Env) -> "VecWrappers":
        key = "vec_wrappers" if env.eval_vec_wrappers is None else "eval_vec_wrappers"
        return cls(env.evaluation_vec_wrappers, key)

    def wrap(self, envs: VecEnv) -> VecEnv:
        """The envs within new wrappers. Raises SpecError for a wrapper that can't stand here."""
        for index, (path, arguments) in enumerate(map(split_component, self.listed)):
            at = ("env", self.key, index)
            wrapper = resolve(path, at)
            if isinstance(wrapper, type):
                _check_class(wrapper, arguments, at, path)
            wrapped = wrapper(envs, **wrapper_arguments(arguments, (*at, path)))
            # A function may add several layers.
            layer = wrapped
            while layer is not envs:
                _check_class(type(layer), {}, at, path)
                layer = layer.venv
            envs = wrapped
        return envs

    @contextmanager
    def around(self, envs: VecEnv, players_idle: bool = False) -> Iterator[VecEnv]:
        """New wrappers for one block, so that they remember nothing of an earlier one. The envs stay open.

        :param players_idle: Whether the envs are `EpisodePlayer`s, which idle once they have played their episodes.
        """
        if not self.listed:
            yield envs
            return
        with closing(self.wrap(_IdlersFilledIn(envs) if players_idle else KeptOpen(envs))) as wrapped:
            yield wrapped


def _check_class(wrapper: type, arguments: dict[str, Any], at: KeyPath, path: str) -> None:
    name = wrapper.__name__
    if issubclass(wrapper, VecNormalize):
        problem = f"{name}'s statistics would reach neither evaluation nor the export from here."
        line = f"normalize: {show(arguments or True, 1000)}"
    elif issubclass(wrapper, VecFrameStack):
        problem = f"an exported agent stacks frames itself, and would not know of a {name} here."
        line = f"frame_stack: {arguments.get('n_stack', 4)}"
    elif issubclass(wrapper, gym.Wrapper):
        problem = f"{name} is a Gymnasium wrapper, for single envs."
        line = f"{str(at[1]).replace('vec_', '')}: [{path}]"
    elif not issubclass(wrapper, VecEnvWrapper):
        raise SpecError(at, f"{name} is no wrapper of SB3's vector envs. Subclass VecEnvWrapper.", path)
    elif wrapper.step is not VecEnv.step:
        problem = f"{name} overrides step(), which SB3 skips within another wrapper."
        raise SpecError(at, f"{problem} Move that code to step_async() and step_wait().", path)
    else:
        return
    raise SpecError(at, f"{problem} Remove it, and write under `env`:\n  {line}", path)


class KeptOpen(VecEnvWrapper):
    """Passes everything on but `close`, so that the wrappers around it can be closed before its envs."""

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()

    def close(self) -> None:
        pass


class _IdlersFilledIn(KeptOpen):
    """Gives each idle env of an evaluation the info of one that plays, as a wrapper may read a key of every info."""

    def reset(self) -> VecEnvObs:
        observations = self.venv.reset()
        self._is_idle = self.venv.get_attr("idle")
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, given = self.venv.step_wait()
        infos: Infos = list(given)
        if not all(self._is_idle):
            playing = infos[self._is_idle.index(False)]
            usual = {key: value for key, value in playing.items() if key not in (TERMINAL, "episode")}
            for index in np.flatnonzero(self._is_idle):
                infos[index] = usual | infos[index]
        if dones.any():
            self._is_idle = self.venv.get_attr("idle")
        return observations, rewards, dones, infos


class ThroughVecWrappers(gym.Wrapper[Any, Any, Any, Any]):
    """A single env as it looks through VecEnv wrappers, for the checks that play single envs."""

    def __init__(self, env: gym.Env, wrappers: VecWrappers) -> None:
        super().__init__(env)
        self._link = _ResetOnRequest(env)
        self._vector = wrappers.wrap(DummyVecEnv([lambda: self._link]))
        self.observation_space = self._vector.observation_space
        self.action_space = self._vector.action_space

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._link.env = self.env  # a check may have put a layer of its own in between
        self._link.last_observation = None
        if seed is not None:
            self._vector.seed(seed)
        return one_of(self._vector.reset(), 0), {}

    def step(self, action: Any) -> Step:
        observations, rewards, dones, [info] = self._vector.step(np.array([action]))
        info.pop(TERMINAL, None)
        is_timed_out = bool(info.pop(TIMED_OUT, False))
        is_terminal = bool(dones[0]) and not is_timed_out
        return one_of(observations, 0), float(rewards[0]), is_terminal, is_timed_out, info

    def close(self) -> None:
        self._vector.close()


class _ResetOnRequest(gym.Wrapper[Any, Any, Any, Any]):
    """Answers the reset that a VecEnv makes at an episode's end with the last observation, and leaves the env be."""

    last_observation: Any = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**kwargs) if self.last_observation is None else (self.last_observation, {})

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        self.last_observation = step[0]
        return step


def seen_through(env: gym.Env, wrappers: VecWrappers) -> gym.Env:
    """The env as a model sees it through these wrappers. Closing that closes the env, and so does a failure."""
    if not wrappers.listed:
        return env
    try:
        return ThroughVecWrappers(env, wrappers)
    except BaseException:
        env.close()
        raise
