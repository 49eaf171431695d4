"""Adapts a simulator that is already a vector env: as a VecEnv for SB3, and as a single env for the checks."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from tunerl.envs.adapters import ENV_SPACES, Adapter
from tunerl.envs.episode_wrappers import Episode, Step
from tunerl.envs.info import InfoFlattener, InfoReducer, InfoRules
from tunerl.envs.step_values import NOT_FINITE, describe
from tunerl.envs.vector_sources import TERMINAL, TIMED_OUT, Infos, VectorSource, one_of, source_of
from tunerl.errors import EnvValueError
from tunerl.fast.encoder import parts_of
from tunerl.processes.supervision import Call, call_env

# Makes the vector, and leaves on the stack all that must be closed with it.
OpenVector = Callable[[ExitStack], VectorSource]
# The info key that flags a step that an env spent on its reset.
RESET_STEP = "reset_step"


class VectorEnvs(VecEnv):
    """A VecEnv over a simulator's own vector env, which adapts the spaces and records whole episodes.

    A step that an env spends on its reset looks like an episode of one step. For each step, `reset_steps` lists the
    envs that did so, so that training can remove those transitions.

    :param is_monitored: Whether an episode is what the env's own Monitor reports, from below its other wrappers. It
        may then span several ends, as a game does with several lives.
    """

    def __init__(
        self, open_vector: OpenVector, rules: InfoRules | None = None, is_monitored: bool = False
    ) -> None:
        self._is_monitored = is_monitored
        self._open_vector = open_vector
        self._resources = ExitStack()
        self._is_open = False
        self.reopen()
        source = self.source
        self._adapter = adapter = Adapter(source.observation_space, source.action_space)
        is_adapted = adapter.observations or adapter.action
        env_spaces = (source.observation_space, source.action_space) if is_adapted else None
        setattr(self, ENV_SPACES, env_spaces)
        model_actions = adapter.action.model_space if adapter.action else source.action_space
        actions = copy.deepcopy(model_actions)
        self.render_mode = getattr(source.vector, "render_mode", None)
        super().__init__(source.size, adapter.observation_space, actions)
        self.metadata = getattr(source.vector, "metadata", self.metadata)
        self._rules = rules if rules and (rules.auto or rules.listed) else None
        self._flattener = InfoFlattener(rules or InfoRules())
        self._finished: list[list[Episode]] = [[] for _ in range(source.size)]
        self.has_reset_steps = source.has_reset_steps and source.size > 1
        self.reset_steps: list[Sequence[int]] = []

    def reopen(self) -> None:
        if not self._is_open:
            with ExitStack() as resources:
                self.source = call_env(Call.CONSTRUCTOR, self._open_vector, resources)
                self._resources = resources.pop_all()
                self._is_open = True

    def close(self) -> None:
        self._is_open = False
        call_env(Call.CLOSE, self._resources.close)

    def reset(self) -> Any:
        observations = self.source.reset(self._seeds[0])
        self._reset_seeds()
        self._returns = np.zeros(self.num_envs)
        self._steps = 0
        self._starts = [0] * self.num_envs
        self._reducers: list[InfoReducer] = []
        if self._rules:
            self._reducers = [InfoReducer(self._rules) for _ in range(self.num_envs)]
        return self._for_model(observations)

    def step_async(self, actions: np.ndarray) -> None:
        if self._adapter.action is not None:
            actions = np.array([self._adapter.to_env(action) for action in actions])
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos, resetting = self.source.step(self._actions)
        observations = self._for_model(observations)
        self._steps += 1
        if np.shape(rewards) != (self.num_envs,):
            raise EnvValueError(
                f"the env gave {describe(rewards)} as the rewards. It must be one number for each env."
            )
        self._returns += rewards
        rewards = np.array(rewards, np.float32)
        for reducer, info in zip(self._reducers, infos, strict=False):
            reducer.add([self._flattener.flatten(info)])
        for index in np.flatnonzero(dones).tolist():
            info = infos[index]
            info[TERMINAL] = self._adapter.to_model(info[TERMINAL])
            if self._is_monitored and "episode" not in info:
                continue
            episode = self._end_episode(index, info)
            self._finished[index].append(episode)
            info["episode"] = {"r": episode.raw_return, "l": episode.length}
        for index in resetting:
            self._end_episode(index, {})
            rewards[index] = 0
            dones[index] = True
            infos[index] = {
                RESET_STEP: True,
                TERMINAL: one_of(observations, index),
            }
        if self.has_reset_steps:
            self.reset_steps.append(resetting)
        return observations, rewards, dones, infos

    def _for_model(self, observations: Any) -> Any:
        """A copy of the observations, with the dtypes and shapes of the model's space."""
        converted = {}
        for key, space in parts_of(self.observation_space).items():
            part = observations if key is None else observations[key]
            if conversion := self._adapter.observations.get(key):
                part = [conversion.to_model(observation) for observation in part]
            converted[key] = np.array(part, space.dtype).reshape(self.num_envs, *space.shape)
        return converted.get(None, converted)

    def _end_episode(self, index: int, info: dict[str, Any], cut: bool = False) -> Episode:
        raw_return = float(self._returns[index])
        length = self._steps - self._starts[index]
        if self._is_monitored and "episode" in info:
            raw_return = float(info["episode"]["r"])
        if not math.isfinite(raw_return):
            raise EnvValueError(NOT_FINITE.format("a reward"))
        self._returns[index] = 0
        self._starts[index] = self._steps
        success = None if info.get("is_success") is None else bool(info["is_success"])
        reduced_info = self._reducers[index].take() if self._rules else {}
        return Episode(raw_return, length, success, reduced_info, cut)

    def cut_first_episodes(self, infos: Infos) -> None:
        """Records the episode so far of each env that has not finished one. Reset the envs afterwards."""
        for index, finished in enumerate(self._finished):
            if not finished:
                finished.append(self._end_episode(index, infos[index], cut=True))

    def fault_of_last_step(self) -> list[str]:
        return []  # `step_wait` raises at once

    def take_episodes(self) -> list[list[Episode]]:
        finished = self._finished
        self._finished = [[] for _ in self._finished]
        return finished

    def render(self, mode: str | None = None) -> Any:
        return self.source.first_frame()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name == "episodes_waiting":
            return [len(self._finished[index]) for index in self._get_indices(indices)]
        values: Sequence[Any]
        if attr_name in (ENV_SPACES, "render_mode"):
            values = [getattr(self, attr_name)] * self.num_envs
        else:
            values = self.source.get(attr_name)
        return [values[index] for index in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        return self.source.has(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.source.set(attr_name, value, indices)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **named: Any
    ) -> list[Any]:
        if method_name in ("take_episodes", "fault_of_last_step", "reopen", "close"):
            return getattr(self, method_name)()
        chosen = None if indices is None else list(self._get_indices(indices))
        return list(self.source.call(method_name, *arguments, indices=chosen, **named))

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def as_vec_env(vector: Any) -> VecEnv:
    """Wraps an SB3 VecEnv or a Gymnasium VectorEnv so that a model trained by tunerl can act in it.

    :param vector: What the space file's `env.factory` returns.
    :return: An SB3 VecEnv, with the spaces of the agent's model. Closing it closes `vector`.
    """

    def opened(resources: ExitStack) -> VectorSource:
        resources.callback(vector.close)
        return source_of(vector)

    return VectorEnvs(opened)


class FirstOfVector(gym.Env[Any, Any]):
    """Presents the first env of a vector as a single env, while any others take random actions.

    It is used by the checks, and for a vector of one env.

    :param is_monitored: As for `VectorEnvs`. The last step's reward is then the episode's whole return.
    :param agents: How many of the first envs play one game. The reward is their mean.
    """

    def __init__(self, source: VectorSource, resources: ExitStack, is_monitored: bool, agents: int) -> None:
        self._agents = agents
        self._is_monitored = is_monitored
        self.source = source
        self._resources = resources
        self.observation_space = source.observation_space
        self.action_space = source.action_space
        self._others = copy.deepcopy(source.action_space)
        self.render_mode = getattr(source.vector, "render_mode", None)
        self.spec = getattr(source.vector, "spec", None)
        if source.has("action_masks"):
            self.action_masks = lambda: source.call("action_masks")[0]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._others.seed(seed)
        return one_of(self.source.reset(seed), 0), {}

    def step(self, action: Any) -> Step:
        observations, rewards, dones, infos, _ = self.source.step(np.array([action, *self._other_actions()]))
        info = infos[0]
        is_done = bool(dones[0])
        reward = rewards[0] if self._agents == 1 else np.mean(rewards[: self._agents])
        if self._is_monitored:
            is_done = is_done and "episode" in info
            reward = float(info["episode"]["r"]) if is_done else 0.0
        observation = info.pop(TERMINAL) if is_done else one_of(observations, 0)
        is_timed_out = bool(info.pop(TIMED_OUT, False)) and is_done
        return observation, reward, is_done and not is_timed_out, is_timed_out, info

    def _other_actions(self) -> list[Any]:
        if hasattr(self, "action_masks") and isinstance(self._others, gym.spaces.Discrete):
            masks = np.array(self.source.call("action_masks"), np.int8)
            return [self._others.sample(mask) for mask in masks[1:]]
        return [self._others.sample() for _ in range(self.source.size - 1)]

    def render(self) -> Any:
        return self.source.first_frame()

    def close(self) -> None:
        self._resources.close()
