"""Opens a config's env once, to learn its spaces and what a random policy gets from it."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space

from tunerl.envs.building import EnvBuilder
from tunerl.envs.episode_wrappers import EpisodePlayer
from tunerl.envs.info import InfoRules
from tunerl.envs.registrations import registered
from tunerl.errors import InputError, missing_extra
from tunerl.spec.code import CodeRoot, import_module, resolve
from tunerl.spec.config import TrainConfig
from tunerl.spec.model import TrainingKeys
from tunerl.spec.problems import KeyPath, SpecError
from tunerl.spec.task import TaskKind
from tunerl.spec.values import split_component
from tunerl.training.arguments import check_names
from tunerl.training.evaluation import Score
from tunerl.training.isolation import Generators

# A slow simulator gets fewer random episodes than an evaluation has.
_SECONDS_OF_RANDOM_PLAY = 15.0
_SLOW_STEP = 5e-4
_TAKEN_BY_MAKE = ("max_episode_steps", "disable_env_checker")
_EXTRAS = {"Box2D": "box2d", "MuJoCo": "mujoco"}


@dataclass(frozen=True)
class EnvFacts:
    observation_space: gym.Space
    action_space: gym.Space
    registered_id: str | None
    """The id that Gymnasium made it from, if it did."""
    reward_threshold: float | None
    step_limit: int | None
    has_masks: bool
    random_score: Score | None = None
    """None if no episode was played to its end."""
    failure: Exception | None = None
    """What the env raised under the random policy."""
    step_seconds: float = 0.0
    """The median over the random policy's steps."""

    @property
    def may_give_success(self) -> bool:
        return not self.random_score or any(each.success is not None for each in self.random_score.episodes)

    @property
    def kind(self) -> TaskKind:
        space = self.observation_space
        has_floats = isinstance(space, gym.spaces.Box) and space.dtype in (np.float32, np.float64)
        kind = TaskKind(
            continuous=isinstance(self.action_space, gym.spaces.Box),
            observations="floats" if has_floats and space.shape else "other",
            inputs=gym.spaces.flatdim(space) if space.is_np_flattenable else 0,
            is_slow=self.step_seconds >= _SLOW_STEP,
        )
        if isinstance(space, gym.spaces.Dict):
            return replace(kind, observations="dict")
        return replace(kind, observations="image") if is_image_space(space) else kind


def env_source(spec: TrainingKeys) -> tuple[Any, dict[str, Any]]:
    """The class or function that makes the env, and the arguments that are registered with its id."""
    if spec.env.factory is not None:
        return resolve(spec.env.factory, ("env", "factory")), {}
    at, label = ("env", "id"), spec.env.label
    module, _, name = label.rpartition(":")
    if module:
        import_module(module, at, label)
    try:
        with registered(spec.env):
            versions = [s for s in gym.registry.values() if s.id.rpartition("-v")[0] == name]
            entry = max(versions, key=lambda s: s.version or 0) if versions else gym.spec(name)
        creator = entry.entry_point
        return gym.envs.registration.load_env_creator(creator) if isinstance(
            creator, str
        ) else creator, entry.kwargs
    except (gym.error.Error, ImportError) as error:
        for package, extra in _EXTRAS.items():
            if f"{package} is not installed" in str(error):
                raise SpecError(at, str(missing_extra("This env", extra)), label) from None
        advice = "" if module or "Did you mean" in str(error) else " For your own env, write module:Id."
        raise SpecError(at, f"{error}{advice}", label) from None


def check_env_arguments(spec: TrainingKeys) -> None:
    """The names under `kwargs`, `eval_kwargs` and each wrapper, whatever values they will get."""
    creator, _ = env_source(spec)
    for key in ("kwargs", "eval_kwargs"):
        arguments = getattr(spec.env, key)
        passed_on = {k: v for k, v in arguments.items() if spec.env.factory or k not in _TAKEN_BY_MAKE}
        check_names(creator, passed_on, ("env", key))
    if spec.env.index_kwarg is not None:
        try:
            check_names(creator, {spec.env.index_kwarg: 0}, ())
        except SpecError as error:
            raise SpecError(("env", "index_kwarg"), error.problem, spec.env.index_kwarg) from None
    lists: list[tuple[KeyPath, list[Any]]] = [
        (("env", "wrappers"), spec.env.wrappers),
        (("callbacks",), spec.callbacks),
    ]
    for at, components in lists:
        for index, (path, arguments) in enumerate(map(split_component, components)):
            check_names(resolve(path, (*at, index)), arguments, (*at, index, path), hidden=("env",))


def probe(config: TrainConfig, code: CodeRoot, seed: int, episodes: int) -> EnvFacts:
    rules = replace(InfoRules.of(config), auto=True, skipped=())
    with Generators(seed).active():
        try:
            env = EpisodePlayer(EnvBuilder.for_evaluation(config, code), rules, config.eval.max_episode_steps)
        except InputError:
            raise
        except Exception as error:
            problem = f"building it raised {type(error).__name__}: {error}. Check its arguments and wrappers."
            raise SpecError(("env",), problem, config.env.label) from error
        with closing(env):
            entry = env.unwrapped.spec
            facts = EnvFacts(
                env.observation_space,
                env.action_space,
                entry.id if entry else None,
                entry.reward_threshold if entry else None,
                env.step_limit,
                env.has_wrapper_attr("action_masks"),
            )
            try:
                score, step_seconds = _play_at_random(env, facts.has_masks, seed, episodes)
                return replace(facts, random_score=score, step_seconds=step_seconds)
            except Exception as error:
                return replace(facts, failure=error)


def check_same_spaces(config: TrainConfig, code: CodeRoot, evaluation: EnvFacts) -> None:
    """A model that trains without `eval_kwargs` must be able to act with them."""
    training = probe(config.changed(env={"eval_kwargs": {}}), code, 0, 0)
    for kind in ("observation_space", "action_space"):
        spaces = getattr(training, kind), getattr(evaluation, kind)
        if gym.spaces.flatdim(spaces[0]) != gym.spaces.flatdim(spaces[1]):
            problem = f"changes the {kind} from {spaces[0]} to {spaces[1]}. Leave out what does that."
            raise SpecError(("env", "eval_kwargs"), problem, config.env.eval_kwargs)


def _play_at_random(env: EpisodePlayer, masked: bool, seed: int, episodes: int) -> tuple[Score | None, float]:
    deadline, seconds = time.monotonic() + _SECONDS_OF_RANDOM_PLAY, []
    env.action_space.seed(seed)
    env.assign(list(range(seed, seed + episodes)))
    env.reset()
    while not env.idle and time.monotonic() < deadline:
        action = _legal_action(env) if masked else env.action_space.sample()
        started = time.perf_counter()
        has_ended = any(env.step(action)[2:4])
        seconds.append(time.perf_counter() - started)
        if has_ended:
            env.reset()
    played = env.take_episodes()
    return Score(played) if played else None, median(seconds or [0])


def _legal_action(env: gym.Env) -> Any:
    space, mask = env.action_space, np.asarray(env.get_wrapper_attr("action_masks")(), dtype=np.int8).ravel()
    if isinstance(space, gym.spaces.Discrete):
        return space.sample(mask)
    if isinstance(space, gym.spaces.MultiDiscrete):
        return space.sample(tuple(np.split(mask, np.cumsum(space.nvec)[:-1])))
    if isinstance(space, gym.spaces.MultiBinary):
        # sb3-contrib has a pair (0 allowed, 1 allowed) for each bit. Gymnasium has 0, 1, or 2 for either.
        pairs = mask.reshape(math.prod(space.shape), 2)
        return space.sample(np.where(pairs.all(axis=1), 2, pairs[:, 1]).astype(np.int8).reshape(space.shape))
    return space.sample()
