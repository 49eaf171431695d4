"""Builds the envs that a config describes."""

import importlib
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from stable_baselines3.common.vec_env import VecEnv

from tunerl.envs.adapters import Adapter
from tunerl.envs.env_index import HoldsIndex, claim_index
from tunerl.envs.env_workers import EnvWorker, Surroundings
from tunerl.envs.episode_wrappers import EpisodeRecorder, RawEnv, WithoutEpisodeInfo
from tunerl.envs.info import InfoRules
from tunerl.envs.layers import (
    MONITORED_REWARD,
    OWN_REWARD,
    SeeThrough,
    env_proper,
    insert_above,
    layers,
    wrapper_named,
)
from tunerl.envs.parallel_envs import ParallelEnvs
from tunerl.envs.registrations import registered
from tunerl.envs.shares import EnvFn, in_this_process
from tunerl.envs.vector_sources import VectorSource, is_vector, source_of
from tunerl.envs.vectors import FirstOfVector, VectorEnvs
from tunerl.errors import suggest
from tunerl.spec.config import TrainConfig
from tunerl.spec.env_keys import Env
from tunerl.spec.problems import KeyPath, SpecError
from tunerl.spec.references import resolve_references, resolved_arguments
from tunerl.spec.values import split_component
from tunerl.usercode.code_root import CodeRoot, resolve

_FACTORY = ("env", "factory")
OLD_GYM_ADVICE = (
    "It is from the old `gym` package. Port it to Gymnasium, or install shimmy and let env.factory return "
    "shimmy.GymV21CompatibilityV0(env=...), or GymV26CompatibilityV0."
)


@dataclass(frozen=True)
class EnvBuilder:
    """Makes one wrapped env on each call, in this process or in another."""

    config: TrainConfig
    code: CodeRoot
    kwargs: dict[str, Any]
    wrappers_key: str = "wrappers"
    """The key of `env` that lists its wrappers."""

    @classmethod
    def for_training(cls, config: TrainConfig, code: CodeRoot) -> "EnvBuilder":
        return cls(config, code, config.env.kwargs)

    @classmethod
    def for_evaluation(cls, config: TrainConfig, code: CodeRoot, **kwargs: Any) -> "EnvBuilder":
        key = "wrappers" if config.env.eval_wrappers is None else "eval_wrappers"
        return cls(config, code, config.env.evaluation_kwargs | kwargs, key)

    def __call__(self) -> gym.Env:
        env = self.build_unadapted()
        return Adapter(env.observation_space, env.action_space).wrap(env)

    def build_unadapted(self) -> gym.Env:
        """Builds the env with the user's wrappers and a `RawEnv` among them, without adapting its spaces for SB3."""
        env = self.bare()
        raw: RawEnv | None = None
        with ExitStack() as on_failure:
            on_failure.callback(lambda: env.close())
            # The RawEnv goes in as soon as its layer exists, as a wrapper may keep hold of the env that it is given.
            for wrap in [*self.wrappers(), None]:
                if raw is None:
                    scored = self._scored_layer(env, is_whole=wrap is None)
                    if scored is not None:
                        raw = RawEnv(scored)
                        env = insert_above(scored, raw, env)
                if wrap is not None:
                    env = wrap(SeeThrough(raw, raw.env) if raw is env else env)
            on_failure.pop_all()
        for layer in takewhile(lambda layer: layer is not raw, layers(env)):
            if isinstance(layer, gym.wrappers.RecordEpisodeStatistics):
                layer.env = SeeThrough(WithoutEpisodeInfo(layer.env), layer.env)
        return env

    def bare(self) -> gym.Env:
        """Builds what the id or the factory gives, as a single env."""
        self.code.enter()
        with registered(self.config.env):
            return self._bare_env()

    def wrappers(self) -> list[Callable[[gym.Env], gym.Env]]:
        """The file's wrappers with their arguments, from the inside out."""
        described = self.config.env
        listed = described.wrappers if self.wrappers_key == "wrappers" else described.evaluation_wrappers
        wrappers: list[Callable[[gym.Env], gym.Env]] = []
        for index, (path, arguments) in enumerate(map(split_component, listed)):
            at = ("env", self.wrappers_key, index)
            wrappers.append(partial(resolve(path, at), **wrapper_arguments(arguments, (*at, path))))
        return wrappers

    def proper(self, made: gym.Env) -> gym.Env:
        """The layer of a bare env that counts as the env itself."""
        factory = self.config.env.factory
        is_named = factory is None or isinstance(resolve(factory, _FACTORY), type)
        return env_proper(made.env if isinstance(made, HoldsIndex) else made, is_named)

    def _scored_layer(self, env: gym.Env, is_whole: bool) -> gym.Env | None:
        """The layer that `env.reward_from` names, or None if it is a wrapper that is still to come."""
        name = self.config.env.reward_from
        if name is None or isinstance(env.unwrapped, FirstOfVector):
            return env
        if name == OWN_REWARD:
            return self.proper(env)
        layer = wrapper_named(env, name)
        if layer is not None or not is_whole:
            return layer
        if self.wrappers_key == "wrappers" and self.config.env.eval_wrappers is not None:
            return env  # only evaluation has that wrapper
        wrappers = [wrapper for wrapper in layers(env) if isinstance(wrapper, gym.Wrapper)]
        known = [OWN_REWARD, *(type(wrapper).__name__ for wrapper in wrappers)]
        raise SpecError(("env", "reward_from"), f"the env has no such wrapper. {suggest(name, known)}", name)

    def _bare_env(self) -> gym.Env:
        described = self.config.env
        with ExitStack() as resources:
            if not has_single_form(described):
                source = self.vector(1, resources)
                return FirstOfVector(source, resources.pop_all(), is_monitored(described), described.agents)
            kwargs = self._arguments(resources)
            if described.factory is None:
                env = gym.make(described.label, **{"disable_env_checker": True} | kwargs)
            else:
                env = resolve(described.factory, _FACTORY)(**kwargs)
            if is_vector(env):  # The checks detect a vector env and record that in the config.
                resources.callback(env.close)
                source = source_of(env)  # type: ignore[arg-type]
                return FirstOfVector(source, resources.pop_all(), is_monitored(described), described.agents)
            if not isinstance(env, gym.Env):
                problem = (
                    f"returned a {type(env).__name__}. It must return one gymnasium.Env, or a vector env."
                )
                if is_of_old_gym(env):
                    problem += f" {OLD_GYM_ADVICE}"
                raise SpecError(_FACTORY, problem, described.factory)
            return HoldsIndex(env, resources.pop_all()) if described.index_kwarg else env

    def vector(self, size: int, resources: ExitStack) -> VectorSource:
        """Builds the simulator's own vector env, with `size` envs if it accepts a size. `resources` will close it."""
        self.code.enter()
        described = self.config.env
        kwargs = self._arguments(resources)
        with registered(described):
            if described.factory is None:
                kwargs.pop("disable_env_checker", None)
                vector = gym.make_vec(described.label, size, "vector_entry_point", **kwargs)
            else:
                sized = {described.n_envs_kwarg: size} if described.n_envs_kwarg else {}
                vector = resolve(described.factory, _FACTORY)(**kwargs | sized)
        if hasattr(vector, "close"):
            resources.callback(vector.close)
        if not is_vector(vector):
            key = "n_envs_kwarg" if described.n_envs_kwarg else "vec_env"
            problem = (
                f"is for a factory that returns an SB3 VecEnv or a Gymnasium VectorEnv, and {described.factory} "
                f"returned a {type(vector).__name__}. Remove it, or return one of those."
            )
            raise SpecError(("env", key), problem, getattr(described, key))
        return source_of(vector)

    def _arguments(self, resources: ExitStack) -> dict[str, Any]:
        kwargs = resolved_arguments(self.kwargs, ("env", "kwargs"))
        if self.config.env.index_kwarg is not None:
            kwargs[self.config.env.index_kwarg] = claim_index(resources)
        return kwargs


def has_single_form(env: Env) -> bool:
    """Whether the env can be built as a single env, and not only as a vector env."""
    if not env.is_vector:
        return True
    if env.is_only_vector:
        return False
    with registered(env):
        return registered_spec(env.label).entry_point is not None


def is_monitored(env: Env) -> bool:
    """Whether a vector env is scored by the episodes that the Monitors within it report."""
    return env.factory is not None and env.reward_from == MONITORED_REWARD


def registered_spec(env_id: str) -> EnvSpec:
    """Looks up an env id as `gym.make` does: it may have a `module:` prefix, and defaults to the latest version."""
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0] == name]
    if not versions:
        return gym.spec(name)
    return max(versions, key=lambda spec: spec.version or 0)


def is_of_old_gym(value: object) -> bool:
    return any(base.__module__.partition(".")[0] == "gym" for base in type(value).__mro__)


def names_function(name: str, value: Any) -> bool:
    """Whether a wrapper's argument is a function's import path."""
    is_path = isinstance(value, str) and re.fullmatch(r"\w+([.:]\w+)+", value)
    return bool(is_path and re.search("(^|_)(f|fn|func|function|trigger)$", str(name)))


def wrapper_arguments(arguments: dict[str, Any], at: KeyPath) -> dict[str, Any]:
    """Copies a wrapper's arguments, turning import paths into functions and a `shape` list into a tuple."""

    def converted(name: str, value: Any) -> Any:
        if names_function(name, value):
            return resolve(value, (*at, name))
        if name == "shape" and isinstance(value, list):
            return tuple(value)
        return resolve_references(value, (*at, name))

    return {name: converted(name, value) for name, value in arguments.items()}


def vectorize(
    env_fns: Sequence[EnvFn],
    kind: str,
    workers: Sequence[EnvWorker] = (),
    surroundings: Surroundings = nullcontext,
) -> VecEnv:
    """Builds a VecEnv: with a process for each env if `kind` is "subproc", and else in this process and the workers.

    :param surroundings: Makes the context manager within which each "subproc" process runs its env.
    """
    if kind == "subproc":
        return ParallelEnvs.with_process_for_each(env_fns, surroundings)
    return ParallelEnvs.beside_workers(env_fns, workers) if workers else in_this_process(env_fns)


def training_envs(
    config: TrainConfig,
    code: CodeRoot,
    workers: Sequence[EnvWorker] = (),
    surroundings: Surroundings = nullcontext,
) -> VecEnv:
    """Builds the training VecEnv, which records episodes. `add_preprocessing` adds normalisation and frame stacking."""
    builder = EnvBuilder.for_training(config, code)
    if config.env.is_vector:
        return VectorEnvs(
            partial(builder.vector, config.env.n_envs), InfoRules.of(config), is_monitored(config.env)
        )
    env_fn = partial(EpisodeRecorder, builder, InfoRules.of(config))
    return vectorize([env_fn] * config.env.n_envs, config.env.vec_env, workers, surroundings)
