"""Records whole episodes of an env, whatever the user's wrappers do to rewards and episode ends."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.utils import set_random_seed

from tunerl.envs.adapters import ENV_SPACES
from tunerl.envs.info import InfoFlattener, InfoReducer, InfoRules
from tunerl.envs.layers import layers, step_limit_of
from tunerl.envs.step_values import fault_of_step, reward_as_number
from tunerl.processes.supervision import Call, call_env
from tunerl.spec.model import DEFAULT_EPISODE_CAP

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
# Infos may hold images, so a long episode's are reduced in parts.
_INFOS_HELD = 256


@dataclass(frozen=True, slots=True)
class Episode:
    """The record of one episode. `cut` means that an evaluation stopped it before the env ended it."""

    raw_return: float
    length: int
    success: float | None
    """True or false. For a game of several agents, the share of them that succeeded."""
    info: dict[str, float]
    cut: bool = False


class RawEnv(Monitor):
    """The Monitor whose rewards are scored. It sees rewards and resets before the user's wrappers change them."""

    resets = 0
    paid = 0.0
    """The sum of the rewards since the recorder last cleared it. A wrapper may reset the env within an episode."""
    owns_generators = False
    """Whether a seeded reset also seeds the global generators. Set on the class in a process with just one env."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.resets += 1
        if self.owns_generators and kwargs.get("seed") is not None:
            set_random_seed(kwargs["seed"])
        return super().reset(**kwargs)

    def step(self, action: Any) -> Step:
        """Steps as Monitor does, but reports an invalid reward, and lets a wrapper step past the env's end."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        number = reward if type(reward) is float and math.isfinite(reward) else reward_as_number(reward)
        self.rewards.append(number)
        self.paid += number
        self.total_steps += 1
        if terminated or truncated:
            self.episode_returns.append(sum(self.rewards))
            self.episode_lengths.append(len(self.rewards))
            self.episode_times.append(time.time() - self.t_start)
            info["episode"] = {
                "r": self.episode_returns[-1],
                "l": self.episode_lengths[-1],
                "t": self.episode_times[-1],
            }
        return observation, reward, terminated, truncated, info


class WithoutEpisodeInfo(gym.Wrapper):
    """Removes Monitor's "episode" key from the info, because Gymnasium's RecordEpisodeStatistics refuses it."""

    def step(self, action: Any) -> Step:
        step = self.env.step(action)
        step[4].pop("episode", None)
        return step


class EpisodeRecorder(gym.Wrapper):
    """The outermost wrapper, which records each episode's raw return, length, success and info values.

    An episode is over when the wrapped env reports an end and the next reset reaches the `RawEnv`. So a time limit
    among the wrappers ends an episode, and a wrapper that reports an end at each lost life does not.

    `build` returns the wrapped env, with a `RawEnv` in it.
    """

    def __init__(self, build: Callable[[], gym.Env], rules: InfoRules) -> None:
        self._build = build
        self._open = False
        self._reducer = InfoReducer(rules) if rules.auto or rules.listed else None
        self._flattener = InfoFlattener(rules)
        self._infos: list[dict[str, Any]] = []
        self._finished: list[Episode] = []
        self._length = 0
        self._last_step: Step | None = None
        self._ending: tuple[float, Any, bool] | None = None
        """Once the episode has ended: its raw return, its `is_success`, and whether it was cut."""
        self.reopen()
        super().__init__(self.env)
        self.env_spaces = getattr(self.env, ENV_SPACES, None)
        # A space holds a random generator, and envs of one class often share their spaces.
        self.action_space = copy.deepcopy(self.env.action_space)

    def reopen(self) -> None:
        if not self._open:
            self.env = call_env(Call.CONSTRUCTOR, self._build)
            self._open = True
            self._raw = next(layer for layer in layers(self.env) if isinstance(layer, RawEnv))

    def close(self) -> None:
        if self._open:
            self._open = False
            call_env(Call.CLOSE, self.env.close)

    def step(self, action: Any) -> Step:
        self._last_step = step = self.env.step(action)
        self._length += 1
        if self._reducer is not None:
            self._infos.append(self._flattener.flatten(step[4]))
            if len(self._infos) == _INFOS_HELD:
                self._reducer.add(self._infos)
                self._infos.clear()
        if step[2] or step[3]:
            self._note_ending(step[4], cut=False)
        return step

    def _note_ending(self, info: dict[str, Any], cut: bool) -> None:
        self._ending = self._raw.paid, info.get("is_success"), cut

    def fault_of_last_step(self) -> str | None:
        """What is wrong with the observation or the reward of the latest step, if anything."""
        return self._last_step and fault_of_step(self._last_step, self.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        resets = self._raw.resets
        result = self.env.reset(seed=seed) if options is None else self.env.reset(seed=seed, options=options)
        if self._raw.resets > resets:
            self._close_episode()
            self._raw.paid = sum(self._raw.rewards)  # a wrapper may take steps within its reset
        self._ending = None
        return result

    def _close_episode(self) -> None:
        info = {}
        if self._reducer is not None:
            self._reducer.add(self._infos)
            self._infos.clear()
            info = self._reducer.take()
        if self._ending:
            raw_return, success, cut = self._ending
            success = None if success is None else bool(success)
            self._finished.append(Episode(raw_return, self._length, success, info, cut))
        self._length = 0
        self._ending = None

    @property
    def episodes_waiting(self) -> int:
        return len(self._finished)

    def take_episodes(self) -> list[Episode]:
        finished = self._finished
        self._finished = []
        return finished


class EpisodePlayer(EpisodeRecorder):
    """Plays one episode for each seed that it is given, then idles while the rest of its vector goes on."""

    def __init__(self, build: Callable[[], gym.Env], rules: InfoRules, cap: int | None) -> None:
        super().__init__(build, rules)
        self.step_limit = step_limit_of(layers(self.env))
        default_cap = DEFAULT_EPISODE_CAP if self.step_limit is None else math.inf
        self._cap = cap or default_cap
        self._seeds: list[int | None] = []
        self._idle_step: Any = None
        self._must_start = True

    @property
    def idle(self) -> bool:
        return self._idle_step is not None

    def assign(self, seeds: list[int | None]) -> None:
        """Queues one episode for each seed. The first begins at the next reset."""
        self._seeds = seeds[::-1]
        self._finished = []
        self._must_start = True
        self._ending = None

    def step(self, action: Any) -> Step:
        if self._idle_step:
            return *self._idle_step, {}  # type: ignore[return-value]
        step = call_env(Call.STEP, super().step, action)
        if self._length >= self._cap and not (step[2] or step[3]):
            self._note_ending(step[4], cut=True)
            self._must_start = True
            return step[0], step[1], False, True, step[4]
        return step

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seed = self._seeds[-1] if self._seeds else None
        resets = self._raw.resets
        ending = self._ending
        result = call_env(Call.RESET, partial(super().reset, seed=seed))
        if self._raw.resets == resets:
            if not self._must_start:
                return result
            # A wrapper held the reset back, as those that count lives do. Only a new env starts afresh.
            self.close()
            self.reopen()
            self._ending = ending
            result = call_env(Call.RESET, partial(super().reset, seed=seed))
        self._must_start = False
        self._idle_step = None if self._seeds else (result[0], 0.0, False, False)
        del self._seeds[-1:]
        return result
