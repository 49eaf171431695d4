"""Tries a config's VecEnv wrappers around its env, and finds the spaces that the model sees through them."""

import copy
import time
from contextlib import closing, suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from tunerl.checks.contract import ContractError, check_spaces
from tunerl.checks.env_arguments import find_unknown_env_arguments
from tunerl.envs.adapters import ENV_SPACES, Adapter
from tunerl.envs.building import EnvBuilder, is_monitored, vectorize
from tunerl.envs.episode_wrappers import EpisodeRecorder
from tunerl.envs.info import InfoRules
from tunerl.envs.vec_wrappers import KeptOpen, VecWrappers
from tunerl.envs.vector_sources import TERMINAL
from tunerl.envs.vectors import VectorEnvs
from tunerl.errors import InputError, cause_of, place_of
from tunerl.fast.encoder import map_parts, parts_of
from tunerl.processes.supervision import Call, call_env
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import SpecError
from tunerl.training.arguments import find_unnamed, raise_if_refused
from tunerl.training.isolation import Generators
from tunerl.usercode.code_root import CodeRoot

_STEPS = 250
_SECONDS = 0.5
# A play is kept in memory, and its observations may be images.
_STEPS_REPLAYED = 40
_DISTORTION = 10
_TOLERANCE = 1e-3


class _Tape(KeptOpen):
    """Stands below the wrappers. It records what the envs give, or gives a script in their place."""

    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self.recording: list[Any] = []
        self.script: list[Any] | None = None
        self.ends = np.zeros(self.num_envs, bool)
        """Which envs have ended an episode since this was last cleared."""
        self.has_failed = False
        self._steps = 0

    def reset(self) -> VecEnvObs:
        self._steps = 0
        if self.script is not None:
            return copy.deepcopy(self.script[0][0])
        observations = call_env(Call.RESET, self.venv.reset)
        self.recording = [(copy.deepcopy(observations),)]
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        self._steps += 1
        if self.script is not None:
            return copy.deepcopy(self.script[min(self._steps, len(self.script) - 1)])
        self.has_failed = True
        step = call_env(Call.STEP, self.venv.step_wait)
        self.has_failed = False
        self.ends |= step[2]
        if self._steps <= _STEPS_REPLAYED:
            self.recording.append(copy.deepcopy(step))
        return step


def check_vec_wrappers(config: TrainConfig, code: CodeRoot) -> tuple[gym.Space, gym.Space]:
    """Plays the env of evaluation through its VecEnv wrappers. Returns their observation and action spaces."""
    wrappers = VecWrappers.for_evaluation(config.env)
    at = ("env", wrappers.key)
    with closing(_open(config, code)) as envs:
        tape = _Tape(envs)
        try:
            with wrappers.around(tape) as wrapped:
                spaces = wrapped.observation_space, wrapped.action_space
                _check_spaces(envs, *spaces)
                actions = _play(wrapped, tape)
            _refuse_statistics(wrappers, tape, actions[:_STEPS_REPLAYED])
        except ContractError as error:
            raise SpecError(at, error.problem, wrappers.listed) from None
        except InputError:
            raise
        except Exception as error:
            raise_if_refused(error, find_unknown_env_arguments(config, find_unnamed))
            problem = (
                f"trying them raised {cause_of(error)}. Check them and their arguments.\n{place_of(error)}"
            )
            raise SpecError(at, problem, wrappers.listed) from error
    return spaces


def _open(config: TrainConfig, code: CodeRoot) -> VecEnv:
    builder = EnvBuilder.for_evaluation(config, code)
    if config.env.is_vector:
        return VectorEnvs(partial(builder.vector, config.env.n_envs), None, is_monitored(config.env))
    # One env only, as two may not be able to share a process.
    return vectorize([partial(EpisodeRecorder, builder, InfoRules())], "dummy")


def _check_spaces(envs: VecEnv, observation_space: gym.Space, action_space: gym.Space) -> None:
    check_spaces(observation_space, action_space)
    adapter = Adapter(observation_space, action_space)
    if adapter.observations or adapter.action or envs.get_attr(ENV_SPACES, 0)[0]:
        raise ContractError(
            "need spaces that SB3 takes as they are, inside and outside: discrete ones that are flat and start at 0, "
            "a Box with at least one axis, and Box actions that are floats. Convert the env's with a Gymnasium "
            "wrapper under `env.wrappers`, and let these wrappers declare such spaces."
        )


def _play(wrapped: VecEnv, tape: _Tape) -> list[np.ndarray]:
    """Plays random actions, checks what the wrappers give, and returns the actions."""
    space = copy.deepcopy(wrapped.action_space)
    space.seed(0)
    wrapped.seed(0)
    _check_shape(wrapped.reset(), wrapped, (wrapped.num_envs,), "observations of a reset")
    actions: list[np.ndarray] = []
    deadline = time.monotonic() + _SECONDS
    while len(actions) < _STEPS and (not actions or time.monotonic() < deadline):
        action = np.array([space.sample() for _ in range(wrapped.num_envs)])
        tape.ends[:] = False
        try:
            observations, _, dones, infos = wrapped.step(action.copy())
        except Exception:
            if tape.has_failed and (actions or wrapped.has_attr("action_masks")):
                break  # a random action may be illegal
            raise
        actions.append(action)
        _check_shape(observations, wrapped, (wrapped.num_envs,), "observations of a step")
        if not np.array_equal(dones, tape.ends):
            raise ContractError(
                "one of them changes when episodes end, which the scores would not follow. Do that in a Gymnasium "
                "wrapper under `env.wrappers`, such as gymnasium.wrappers.TimeLimit."
            )
        for info in (info for info in infos if TERMINAL in info):
            _check_shape(info[TERMINAL], wrapped, (), f"info[{TERMINAL!r}]")
    return actions


def _check_shape(observations: Any, wrapped: VecEnv, batch: tuple[int, ...], what: str) -> None:
    given = {key: np.shape(part) for key, part in parts_of(observations).items()}
    wanted = {key: (*batch, *part.shape) for key, part in parts_of(wrapped.observation_space).items()}
    if given != wanted:
        raise ContractError(
            f"they give {what} with the shape {given.get(None, given)}, where their observation_space asks for "
            f"{wanted.get(None, wanted)}. Convert each observation, and declare the space that results."
        )


def _refuse_statistics(wrappers: VecWrappers, tape: _Tape, actions: list[np.ndarray]) -> None:
    """Refuses wrappers that show one recorded play otherwise after they have seen a distorted one."""
    if len(actions) < _STEPS_REPLAYED:
        return  # in a short play, a delay would look like statistics
    recorded = tape.recording
    distorted = [(map_parts(_distort, step[0]), *step[1:]) for step in recorded]

    def shown_after(earlier: list[Any]) -> np.ndarray:
        with Generators(0).active(), wrappers.around(tape) as wrapped:
            wrapped.seed(0)
            for script in (earlier, recorded):
                tape.script = script
                wrapped.reset()
                for action in actions:
                    observations = wrapped.step(action.copy())[0]
        # Only the last counts, as a delay or a filter may carry a few steps over a reset.
        return np.concatenate([np.ravel(part) for part in parts_of(observations).values()]).astype(float)

    is_moved = False
    with suppress(Exception):  # a wrapper may not take the distorted values
        usual = shown_after(recorded)
        # A wrapper with unseeded noise of its own differs each time.
        if np.array_equal(usual, shown_after(recorded)):
            is_moved = not np.allclose(usual, shown_after(distorted), _TOLERANCE, _TOLERANCE)
    if is_moved:
        raise ContractError(
            "one of them makes its observations depend on running statistics, which would reach neither evaluation "
            "nor the export. Leave that out, and write under `env`:\n  normalize: true"
        )


def _distort(part: np.ndarray) -> np.ndarray:
    return (part + _DISTORTION * (np.abs(part) + 1.0)).astype(part.dtype)
