"""Scores an actor on seeded episodes that run side by side."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from tunerl.spec.code import Code
from tunerl.spec.model import Spec
from tunerl.training.actor import Actor
from tunerl.training.envs import EnvBuilder, vectorize
from tunerl.training.episodes import Episode, EpisodePlayer
from tunerl.training.info import InfoRules
from tunerl.training.isolation import Generators

MOST_SIDE_BY_SIDE = 32


def cut_episodes_warning(config: Spec) -> str:
    cap = config.eval.max_episode_steps or EpisodePlayer.DEFAULT_CAP
    return (
        f"Evaluation episodes were cut at {cap:,} steps, and are counted as cut_episodes. "
        "To change the cap, set eval.max_episode_steps."
    )


@dataclass(frozen=True)
class Score:
    episodes: list[Episode]

    def summary(self) -> dict[str, Any]:
        returns = [episode.raw_return for episode in self.episodes]
        successes = [episode.success for episode in self.episodes]
        keys = sorted({key for episode in self.episodes for key in episode.info})
        info = {key: fmean(e.info[key] for e in self.episodes if key in e.info) for key in keys}
        return {
            "mean_reward": fmean(returns),
            "std_reward": float(np.std(returns)),
            "mean_length": fmean(episode.length for episode in self.episodes),
            "success_rate": None if set(successes) == {None} else fmean(map(bool, successes)),
            "cut_episodes": sum(episode.cut for episode in self.episodes),
            "info": {key: value for key, value in info.items() if math.isfinite(value)},
        }

    def metric(self, name: str) -> float:
        if name == "success_rate":
            return fmean(bool(episode.success) for episode in self.episodes)
        if not name.startswith("info/"):
            return self.summary()[name]
        key = name.removeprefix("info/")
        values = [episode.info[key] for episode in self.episodes if key in episode.info]
        if not values:
            raise LookupError(f"no evaluation episode gave the metric {name}. Give it in every episode.")
        if not all(map(math.isfinite, values)):
            raise FloatingPointError(f"the metric {name} is not a finite number")
        return fmean(values)


class Evaluator:
    """Owns the evaluation envs. Episode i of a score is seeded with its seed plus i."""

    def __init__(
        self,
        build: Callable[[], gym.Env],
        n_envs: int,
        *,
        rules: InfoRules,
        deterministic: bool,
        max_episode_steps: int | None,
        vec_env: str = "dummy",
    ) -> None:
        self._env_fns = [partial(EpisodePlayer, build, rules, max_episode_steps)] * n_envs
        self._vec_env, self._deterministic = vec_env, deterministic
        self._envs: VecEnv | None = None

    @classmethod
    def of(cls, config: Spec, code: Code, **env_kwargs: Any) -> "Evaluator":
        usual = int(config.env.n_envs) if config.env.vec_env == "subproc" else MOST_SIDE_BY_SIDE
        n_envs = 1 if config.env.single_instance else min(config.eval.n_envs or usual, config.eval.episodes)
        return cls(
            EnvBuilder.for_evaluation(config, code, **env_kwargs),
            n_envs,
            rules=InfoRules.of(config),
            deterministic=config.eval.deterministic,
            max_episode_steps=config.eval.max_episode_steps,
            vec_env=config.env.vec_env,
        )

    def score(
        self, actor: Actor, episodes: int, seed: int, on_step: Callable[[VecEnv], None] | None = None
    ) -> Score:
        """`on_step` is called with the envs before each of their steps."""
        if self._envs is None:
            with Generators(seed).active():
                self._envs = vectorize(self._env_fns, self._vec_env)
        envs, n_envs = self._envs, self._envs.num_envs
        for slot in range(n_envs):
            envs.env_method("assign", list(range(seed + slot, seed + episodes, n_envs)), indices=slot)
        with Generators(seed).active(), actor.own_action_space(seed):
            self._play(actor, envs, on_step)
        played = envs.env_method("take_episodes")
        return Score([played[number % n_envs][number // n_envs] for number in range(episodes)])

    def _play(self, actor: Actor, envs: VecEnv, on_step: Callable[[VecEnv], None] | None) -> None:
        observations: Any = envs.reset()
        starts = np.ones(envs.num_envs, dtype=bool)
        actor.begin(envs.num_envs, envs.observation_space)
        while not (starts.any() and all(envs.get_attr("idle"))):
            if on_step is not None:
                on_step(envs)
            masks = np.stack(envs.env_method("action_masks")) if actor.takes_masks else None
            observations, _, starts, _ = envs.step(
                actor.act(observations, starts, self._deterministic, masks)
            )

    def close(self) -> None:
        """The next score opens new envs."""
        envs, self._envs = self._envs, None
        if envs is not None:
            envs.close()
