"""Scores a policy on seeded episodes that run side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from tunerl.envs.building import EnvBuilder, is_monitored, vectorize
from tunerl.envs.env_workers import EnvWorker
from tunerl.envs.episode_wrappers import Episode, EpisodePlayer
from tunerl.envs.info import InfoRules
from tunerl.envs.step_values import NOT_FINITE
from tunerl.envs.vec_wrappers import VecWrappers
from tunerl.envs.vectors import VectorEnvs
from tunerl.errors import EnvValueError
from tunerl.processes.supervision import Call, call_env
from tunerl.spec.config import TrainConfig
from tunerl.spec.criteria import WEIGHTS, Criteria, Standing, measures_of
from tunerl.spec.metric import Metric, advice_on_missing, info_metric
from tunerl.spec.model import DEFAULT_EPISODE_CAP
from tunerl.training.env_faults import naming_env_faults
from tunerl.training.isolation import Generators
from tunerl.training.policy_runner import PolicyRunner
from tunerl.usercode.code_root import CodeRoot

OnStep = Callable[[VecEnv], None] | None


@dataclass(frozen=True)
class Score:
    """The episodes of one evaluation, and their metrics."""

    episodes: list[Episode]
    required: tuple[str, ...] = ()
    """The keys of the infos that have a mean only if every episode gave them."""

    def summary(self) -> dict[str, Any]:
        returns = [episode.raw_return for episode in self.episodes]
        successes = [episode.success for episode in self.episodes]
        keys = sorted({key for episode in self.episodes for key in episode.info})
        info = {key: [episode.info[key] for episode in self.episodes if key in episode.info] for key in keys}
        for key in filter(self._is_lacking, self.required):
            info.pop(key, None)
        return {
            "mean_reward": fmean(returns),
            "std_reward": float(np.std(returns)),
            "mean_length": fmean(episode.length for episode in self.episodes),
            "success_rate": _success_rate(successes),
            "cut_episodes": sum(episode.cut for episode in self.episodes),
            "info": {key: fmean(values) for key, values in info.items() if all(map(math.isfinite, values))},
        }

    def standing(self, criteria: Criteria, weights: int | None) -> Standing:
        """The sort key that ranks the model that played these episodes among other models.

        Raises EnvValueError if episodes lack a metric that it rests on.
        """
        for key in filter(self._is_lacking, self.required):
            raise self._lack_of(Metric(info_metric(key)))
        gain = criteria.metric.gain(self.value(criteria.metric))
        measures = {}
        if criteria.has_more_than_metric:
            measures = measures_of(self.summary() | {WEIGHTS: weights})
        return Standing.of(gain, criteria.excess(measures), criteria.tiebreak(measures))

    def value(self, metric: Metric) -> float:
        """The mean of a metric. Raises EnvValueError if episodes lack it, or if it is not finite."""
        values = self.by_episode(metric)
        if not values or (metric.info_key in self.required and len(values) < len(self.episodes)):
            raise self._lack_of(metric)
        if not all(map(math.isfinite, values)):
            raise EnvValueError(NOT_FINITE.format(f"the metric {metric.name}"))
        return fmean(values)

    def _is_lacking(self, key: str) -> bool:
        return any(key not in episode.info for episode in self.episodes)

    def _lack_of(self, metric: Metric) -> EnvValueError:
        lacking = len(self.episodes) - len(self.by_episode(metric))
        return EnvValueError(
            f"{lacking} of {len(self.episodes)} evaluation episodes gave no {metric.name}. "
            f"{advice_on_missing(str(metric.info_key))}"
        )

    def by_episode(self, metric: Metric) -> list[float]:
        """A metric's value in each episode that gave it."""
        if key := metric.info_key:
            return [episode.info[key] for episode in self.episodes if key in episode.info]
        if metric.name == "success_rate":
            return [episode.success or 0 for episode in self.episodes]
        if metric.name == "mean_length":
            return [episode.length for episode in self.episodes]
        return [episode.raw_return for episode in self.episodes]


def _success_rate(successes: list[float | None]) -> float | None:
    """The mean success, or None if no episode reported one. An episode that reported none counts as a failure."""
    if set(successes) == {None}:
        return None
    return fmean(success or 0 for success in successes)


def episode_seeds(seed: int, episodes: int, is_sequential: bool) -> list[int | None]:
    """The seed of each episode's reset. A sequential env gets only the first, as a seed may rewind its data."""
    if is_sequential:
        return [seed, *[None] * (episodes - 1)]
    return list(range(seed, seed + episodes))


class Evaluator:
    """Scores policies on evaluation envs that it owns. Episode i is seeded with the evaluation's seed plus i.

    :param is_sequential: Whether each evaluation opens its env anew. An env that goes through its data in order then
        shows every policy the same episodes.
    """

    def __init__(
        self,
        build: Callable[[], gym.Env],
        n_envs: int,
        *,
        rules: InfoRules,
        deterministic: bool,
        max_episode_steps: int | None,
        vec_env: str = "dummy",
        is_sequential: bool = False,
        workers: Sequence[EnvWorker] = (),
        vec_wrappers: VecWrappers | None = None,
    ) -> None:
        self._vec_wrappers = vec_wrappers or VecWrappers([])
        self._build = build
        self._n_envs = n_envs
        self._rules = rules
        self._cap = max_episode_steps
        self._vec_env = vec_env
        self._deterministic = deterministic
        self._is_sequential = is_sequential
        self._workers = workers
        self._envs: VecEnv | None = None

    @classmethod
    def of(
        cls,
        config: TrainConfig,
        code: CodeRoot,
        episodes: int | None = None,
        workers: Sequence[EnvWorker] = (),
        /,
        **env_kwargs: Any,
    ) -> "Evaluator":
        """The evaluator for a config. `episodes` is the most that one `score` will play, by default `eval.episodes`."""
        n_envs = config.evaluation_envs(config.env.n_envs, episodes or config.eval.episodes)
        builder = EnvBuilder.for_evaluation(config, code, **env_kwargs)
        evaluator_class = VectorEvaluator if config.env.is_only_vector else cls
        return evaluator_class(
            builder,
            n_envs,
            rules=InfoRules.of(config),
            deterministic=config.eval.deterministic,
            max_episode_steps=config.eval.max_episode_steps,
            vec_env=config.env.vec_env,
            is_sequential=config.env.sequential,
            workers=workers,
            vec_wrappers=VecWrappers.for_evaluation(config.env),
        )

    @classmethod
    def beside_training(
        cls, config: TrainConfig, code: CodeRoot, workers: Sequence[EnvWorker] = ()
    ) -> "Evaluator":
        """An evaluator to use while the training envs are open. The workers step a share of its envs."""
        return cls.of(config, code, config.envs_beside_training, workers)

    def score(self, runner: PolicyRunner, episodes: int, seed: int, on_step: OnStep = None) -> Score:
        """Plays `episodes` episodes with the policy. `on_step` is called with the envs before each step."""
        if self._is_sequential:
            self.close()
        if self._envs is None:
            env_fns = [partial(EpisodePlayer, self._build, self._rules, self._cap)] * self._n_envs
            with Generators(seed).active():
                self._envs = call_env(Call.CONSTRUCTOR, vectorize, env_fns, self._vec_env, self._workers)
        envs = self._envs
        n_envs = self._envs.num_envs
        seeds = episode_seeds(seed, episodes, self._is_sequential)
        for slot in range(n_envs):
            envs.env_method("assign", seeds[slot::n_envs], indices=slot)
        with (
            Generators(seed).active(),
            runner.own_action_space(seed),
            naming_env_faults(envs),
            self._vec_wrappers.around(envs, players_idle=True) as wrapped,
        ):
            if wrapped is not envs:
                wrapped.seed(seed)  # for a wrapper's own generator, as the players have their seeds
            self._play(runner, wrapped, on_step)
        played = envs.env_method("take_episodes")
        in_seed_order = [played[number % n_envs][number // n_envs] for number in range(episodes)]
        return Score(in_seed_order, self._rules.required)

    def _play(self, runner: PolicyRunner, envs: VecEnv, on_step: OnStep) -> None:
        observations: Any = call_env(Call.RESET, envs.reset)
        starts = np.ones(envs.num_envs, dtype=bool)
        runner.begin(envs.num_envs, envs.observation_space)
        # A wrapper may hide the end of an episode that the checks did not reach.
        may_hide_ends = bool(self._vec_wrappers.listed)
        while not ((may_hide_ends or starts.any()) and all(envs.get_attr("idle"))):
            observations, _, starts, _ = self._step(runner, envs, observations, starts, on_step)

    def _step(
        self, runner: PolicyRunner, envs: VecEnv, observations: Any, starts: np.ndarray, on_step: OnStep
    ) -> VecEnvStepReturn:
        if on_step is not None:
            on_step(envs.unwrapped)
        masks = np.stack(envs.env_method("action_masks")) if runner.takes_masks else None
        return call_env(Call.STEP, envs.step, runner.act(observations, starts, self._deterministic, masks))

    def close(self) -> None:
        """Closes the envs. The next `score` opens new ones."""
        envs = self._envs
        self._envs = None
        if envs is not None:
            call_env(Call.CLOSE, envs.close)


class VectorEvaluator(Evaluator):
    """The evaluator for a simulator that exists only as a vector env, and takes one seed for all its envs.

    It plays in rounds, each from a reset with the seed of its first episode. Only each env's first episode counts, as
    short episodes would otherwise be over-represented. Where the envs are agents, an episode is one game of them all.
    """

    _build: EnvBuilder
    _envs: VectorEnvs | None

    def score(self, runner: PolicyRunner, episodes: int, seed: int, on_step: OnStep = None) -> Score:
        agents = self._build.config.env.agents
        played: list[Episode] = []
        with Generators(seed).active(), runner.own_action_space(seed):
            while len(played) < episodes:
                play_round = partial(self._round, runner, self._open(seed), seed + len(played))
                missing = episodes - len(played)
                if self._is_sequential:
                    by_env = play_round(agents, missing, on_step)
                    played += [_game(game) for game in zip(*by_env, strict=False)][:missing]
                else:
                    by_env = play_round(missing * agents, 1, on_step)
                    firsts = [env_episodes[0] for env_episodes in by_env]
                    played += [
                        _game(firsts[start : start + agents]) for start in range(0, len(firsts), agents)
                    ]
        return Score(played, self._rules.required)

    def _open(self, seed: int) -> VectorEnvs:
        described = self._build.config.env
        # A wrapper that counts lives holds a reset back until its game is over, so only a new env starts afresh.
        if self._is_sequential or is_monitored(described):
            self.close()
        if self._envs is None:
            with Generators(seed).active():
                opened = partial(self._build.vector, self._n_envs)
                self._envs = VectorEnvs(opened, self._rules, is_monitored(described))
        return self._envs

    def _round(
        self, runner: PolicyRunner, envs: VectorEnvs, seed: int, n_envs: int, episodes: int, on_step: OnStep
    ) -> list[list[Episode]]:
        """Plays until each of the first `n_envs` envs has ended `episodes` episodes, and returns them by env."""
        with self._vec_wrappers.around(envs) as wrapped:
            wrapped.seed(seed)
            observations: Any = call_env(Call.RESET, wrapped.reset)
            starts = np.ones(envs.num_envs, bool)
            runner.begin(envs.num_envs, wrapped.observation_space)
            max_episode_steps = self._cap or envs.source.step_limit or DEFAULT_EPISODE_CAP
            for _ in range(episodes * max_episode_steps):
                observations, _, starts, infos = self._step(runner, wrapped, observations, starts, on_step)
                if starts.any() and min(envs.get_attr("episodes_waiting")[:n_envs]) >= episodes:
                    break
        envs.cut_first_episodes(infos)
        envs.reset_steps.clear()
        return envs.take_episodes()[:n_envs]


def _game(agents: Sequence[Episode]) -> Episode:
    """Averages the episodes of one game's agents into a single episode."""
    if len(agents) == 1:
        return agents[0]
    summary = Score(list(agents)).summary()
    keys = {key for agent in agents for key in agent.info}
    info = {key: fmean(agent.info[key] for agent in agents if key in agent.info) for key in keys}
    length = max(agent.length for agent in agents)
    return Episode(summary["mean_reward"], length, summary["success_rate"], info, summary["cut_episodes"] > 0)
