"""Plays an env's vector in one process and in two, to learn whether that makes a difference to anything but speed."""

import math
import pickle
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from tunerl.checks import shared_state
from tunerl.checks.history import SEED
from tunerl.checks.random_play import random_action
from tunerl.envs.building import EnvBuilder
from tunerl.envs.env_workers import env_workers
from tunerl.envs.episode_wrappers import EpisodeRecorder
from tunerl.envs.info import InfoRules
from tunerl.envs.parallel_envs import ParallelEnvs
from tunerl.envs.shares import EnvFn, in_this_process
from tunerl.errors import TunerlError, cause_of
from tunerl.fast.encoder import parts_of
from tunerl.processes.channel import dumps
from tunerl.processes.supervision import Call, call_env, run_supervised
from tunerl.spec.config import TrainConfig
from tunerl.spec.model import DEFAULT_EPISODE_CAP
from tunerl.spec.sharing import StepTiming
from tunerl.training.isolation import Generators, compute_settings
from tunerl.usercode.code_root import CodeRoot

T = TypeVar("T")
_LABEL = "Trying the env in two processes"
_SECONDS_TO_OPEN = 1.0
_SECONDS_OF_PLAY = 0.25
_SECONDS_OF_A_GLANCE = 0.03
_MOST_SECONDS_OF_AN_EPISODE = 3.0
_LEAST_STEPS = 8
_EXCHANGES = 50
# A process must take over this many times the work that it causes, as both are only measured briefly.
_MARGIN = 1.5


class PlayFailedError(Exception):
    """The env raised, crashed or hung. The message says how."""


@dataclass
class Play:
    """What a vector did under random actions."""

    n_envs: int
    has_images: bool
    actions: list[np.ndarray] = field(default_factory=list)
    checksums: list[int] = field(default_factory=list)
    """Of what each reset and each step gave."""
    seconds: list[float] = field(default_factory=list)
    exchange_seconds: float = 0.0
    """In two processes, what the messages of one step take."""
    generator: str | None = None
    """A global random generator from which the envs drew."""
    variable: str | None = None
    """A variable of a module or a class that the envs changed."""

    @property
    def step_seconds(self) -> float:
        return _estimate_undisturbed(self.seconds)


@dataclass(frozen=True)
class ParallelPlayer:
    """Plays a config's training envs, each time in a child process. Use it within `code.entered()`."""

    config: TrainConfig
    code: CodeRoot
    timeout: float | None = None
    say: Callable[[str], None] | None = None

    def in_one_process(self, most_envs: int, variants: list[TrainConfig]) -> Play:
        """Plays up to so many envs, and notes what they change outside themselves. Raises PlayFailedError.

        :param variants: Configs with other arguments for the env, each of which is watched for a moment too.
        """

        def work() -> Play:
            # The first instance may import modules and fill caches, which tells nothing.
            with self._opened(self.config, 1) as envs:
                _play_at_random(envs, _SECONDS_OF_A_GLANCE)
                namespaces = shared_state.namespaces_of(envs.envs[0], self.code)
            generators = shared_state.mark_generators()
            variables = shared_state.mark_variables(namespaces)
            with self._opened(self.config, most_envs) as envs:
                play = _play_at_random(envs, _SECONDS_OF_PLAY)
                _finish_episode(envs.envs[0])
                play.variable = shared_state.first_change(variables, shared_state.mark_variables(namespaces))
            for variant in variants:
                with self._opened(variant, 1) as envs:
                    _play_at_random(envs, _SECONDS_OF_A_GLANCE)
            play.variable = play.variable or shared_state.first_change(
                variables, shared_state.mark_variables(namespaces)
            )
            play.generator = shared_state.first_change(generators, shared_state.mark_generators())
            return play

        return self._run_supervised(work)

    def in_two_processes(self, alone: Play) -> Play:
        """Plays the seeds and actions of that play again. Raises PlayFailedError."""

        def work() -> Play:
            env_fns = [self._env_fn(self.config)] * alone.n_envs
            with (
                env_workers(1) as workers,
                closing(call_env(Call.CONSTRUCTOR, ParallelEnvs.beside_workers, env_fns, workers)) as envs,
            ):
                play = _play(envs, iter(alone.actions))
                play.exchange_seconds = _time_exchange(envs, alone.actions[0])
            return play

        return self._run_supervised(work)

    def _env_fn(self, config: TrainConfig) -> EnvFn:
        return partial(EpisodeRecorder, EnvBuilder.for_training(config, self.code), InfoRules.of(config))

    @contextmanager
    def _opened(self, config: TrainConfig, most_envs: int) -> Iterator[DummyVecEnv]:
        """A vector of so many envs, or of a smaller, even number if they are slow to open."""
        deadline = time.monotonic() + _SECONDS_TO_OPEN
        with ExitStack() as opened:
            envs = [opened.enter_context(self._env_fn(config)())]
            while len(envs) < most_envs and (len(envs) % 2 or time.monotonic() < deadline):
                envs.append(opened.enter_context(self._env_fn(config)()))
            yield in_this_process([partial(lambda env: env, env) for env in envs])

    def _run_supervised(self, work: Callable[[], T]) -> T:
        def attempt() -> T | PlayFailedError:
            try:
                with Generators(SEED).active(), compute_settings(1):
                    return work()
            except Exception as error:
                return PlayFailedError(cause_of(error))

        try:
            result = run_supervised(_LABEL, attempt, self.timeout, say=self.say)
        except TunerlError as error:
            raise PlayFailedError(str(error).removeprefix(f"{_LABEL} failed: ").partition(". ")[0]) from None
        if isinstance(result, PlayFailedError):
            raise result
        return result


def make_timing(alone: Play, together: Play) -> StepTiming:
    """The timing that explains a play in one process and the same in two."""
    env_seconds = alone.step_seconds / alone.n_envs
    share_seconds = env_seconds * math.ceil(alone.n_envs / 2)
    least_envs = math.ceil(_MARGIN * together.exchange_seconds / env_seconds)
    return StepTiming(
        env_seconds=env_seconds,
        slowdown=max((together.step_seconds - together.exchange_seconds) / share_seconds, 1),
        exchange_seconds=together.exchange_seconds,
        envs_per_process=min(least_envs, alone.n_envs // 2),
    )


def _play_at_random(envs: DummyVecEnv, seconds: float) -> Play:
    def draw_actions() -> Iterator[np.ndarray]:
        for index, env in enumerate(envs.envs):
            env.action_space.seed(SEED + index)
        deadline = time.monotonic() + seconds
        steps = 0
        while steps < _LEAST_STEPS or time.monotonic() < deadline:
            steps += 1
            yield np.array([random_action(env, env.action_space, needs_masks=False) for env in envs.envs])

    return _play(envs, draw_actions())


def _finish_episode(env: gym.Env) -> None:
    """Plays on to an episode's end, unless that takes long.

    Only there may an env count its episodes for a curriculum, or give an info that no worker could send.
    """
    deadline = time.monotonic() + _MOST_SECONDS_OF_AN_EPISODE
    # An episode that never ends would otherwise cost a quick env all those seconds.
    for _ in range(DEFAULT_EPISODE_CAP):
        action = random_action(env, env.action_space, needs_masks=False)
        _, _, terminated, truncated, info = call_env(Call.STEP, env.step, action)
        if terminated or truncated:
            dumps(info)
            call_env(Call.RESET, env.reset)
            return
        if time.monotonic() > deadline:
            return


def _play(envs: VecEnv, all_actions: Iterator[np.ndarray]) -> Play:
    has_images = any(map(is_image_space, parts_of(envs.observation_space).values()))
    play = Play(envs.num_envs, has_images)
    envs.seed(SEED)
    play.checksums.append(_checksum(call_env(Call.RESET, envs.reset)))
    for actions in all_actions:
        play.actions.append(actions.copy())
        started = time.perf_counter()
        observations, rewards, dones, _ = call_env(Call.STEP, envs.step, actions)
        play.seconds.append(time.perf_counter() - started)
        play.checksums.append(_checksum(observations, rewards, dones))
    # No episode may have ended in so short a play, and a reset without a seed is how training goes on.
    play.checksums.append(_checksum(call_env(Call.RESET, envs.reset)))
    return play


def _time_exchange(envs: ParallelEnvs, actions: np.ndarray) -> float:
    """The seconds for a question to the worker that takes no work, and for pickling its half of a step."""
    step = call_env(Call.STEP, envs.step, actions)
    asking = []
    pickling = []
    for _ in range(_EXCHANGES):
        started = time.perf_counter()
        envs.get_attr("episodes_waiting", -1)
        asked = time.perf_counter()
        pickle.loads(dumps(step))
        asking.append(asked - started)
        pickling.append(time.perf_counter() - asked)
    return _estimate_undisturbed(asking) + _estimate_undisturbed(pickling) / 2


def _estimate_undisturbed(seconds: list[float]) -> float:
    """The lower quartile, which other work on the machine affects less than it does the mean."""
    return float(np.quantile(seconds, 0.25))


def _checksum(observations: Any, *others: np.ndarray) -> int:
    arrays = [*parts_of(observations).values(), *others]
    return zlib.crc32(b"".join(array.tobytes() for array in arrays))
