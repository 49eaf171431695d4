"""Builds the envs that a config describes."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from tunerl.envs.env_index import HoldsIndex, claim_index
from tunerl.envs.episode_wrappers import EpisodeRecorder, RawEnv
from tunerl.envs.info import InfoRules
from tunerl.envs.registrations import registered
from tunerl.envs.subprocess_envs import SubprocessEnvs
from tunerl.fast import FastVecEnv
from tunerl.spec.code import CodeRoot, resolve
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.spec.values import split_component


@dataclass(frozen=True)
class EnvBuilder:
    """Makes one wrapped env on each call, in this process or in another."""

    config: TrainConfig
    code: CodeRoot
    extra_kwargs: dict[str, Any]

    @classmethod
    def for_evaluation(cls, config: TrainConfig, code: CodeRoot, **kwargs: Any) -> "EnvBuilder":
        return cls(config, code, config.env.eval_kwargs | kwargs)

    def __call__(self) -> gym.Env:
        self.code.enter()
        with registered(self.config.env):
            env: gym.Env = RawEnv(self._bare_env())
        try:
            for index, wrapper in enumerate(self.config.env.wrappers):
                path, arguments = split_component(wrapper)
                env = resolve(path, ("env", "wrappers", index))(env, **_fresh(arguments))
        except BaseException:
            env.close()
            raise
        return env

    def _bare_env(self) -> gym.Env:
        kwargs = copy.deepcopy(self.config.env.kwargs | self.extra_kwargs)
        if self.config.env.index_kwarg is None:
            return self._make(kwargs)
        kwargs[self.config.env.index_kwarg], claim = claim_index()
        try:
            return HoldsIndex(self._make(kwargs), claim)
        except BaseException:
            claim.close()
            raise

    def _make(self, kwargs: dict[str, Any]) -> gym.Env:
        described = self.config.env
        if described.factory is None:
            return gym.make(described.label, **{"disable_env_checker": True} | kwargs)
        env = resolve(described.factory, ("env", "factory"))(**kwargs)
        if not isinstance(env, gym.Env):
            problem = f"returned a {type(env).__name__}. It must return one gymnasium.Env."
            raise SpecError(("env", "factory"), problem, described.factory)
        return env


def _fresh(arguments: dict[str, Any]) -> dict[str, Any]:
    """A copy for one wrapper. YAML has no tuples, and Gymnasium's wrappers insist on one for a shape."""
    return {
        k: tuple(v) if k == "shape" and isinstance(v, list) else copy.deepcopy(v)
        for k, v in arguments.items()
    }


def vectorize(env_fns: Sequence[Callable[[], gym.Env]], kind: str) -> VecEnv:
    if kind == "subproc":
        return SubprocessEnvs(env_fns)
    with ExitStack() as on_failure:
        envs = [on_failure.enter_context(env_fn()) for env_fn in env_fns]
        vector = FastVecEnv([partial(lambda env: env, env) for env in envs])
        on_failure.pop_all()
    return vector


def training_envs(config: TrainConfig, code: CodeRoot) -> VecEnv:
    """The vector of recorded envs, without the layers of `preprocessed`."""
    env_fn = partial(EpisodeRecorder, EnvBuilder(config, code, {}), InfoRules.of(config))
    return vectorize([env_fn] * config.env.n_envs, config.env.vec_env)


def preprocessed(envs: VecEnv, config: TrainConfig, gamma: float | None, stack_first: bool) -> VecEnv:
    """Normalises and stacks frames. The normaliser discounts as the model does, unless told otherwise."""
    normalize = config.env.normalize
    if config.env.frames > 1 and stack_first:
        envs = VecFrameStack(envs, config.env.frames)
    if normalize is not False:
        discount: dict[str, Any] = {} if gamma is None else {"gamma": gamma}
        # A linear layer can't clip, so a folded model would act otherwise than the one that was scored.
        unclipped: dict[str, Any] = {"clip_obs": math.inf} if config.env.fold_normalize else {}
        arguments = discount | unclipped | ({} if normalize is True else normalize)
        envs = VecNormalize(envs, **arguments)
    if config.env.frames > 1 and not stack_first:
        envs = VecFrameStack(envs, config.env.frames)
    return envs
