"""An SB3 callback for a Tune function of the user's own."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

import gymnasium as gym
from ray import tune
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import Monitor

from tunerl.checks.safeguards import can_play_side_by_side
from tunerl.envs.episode_wrappers import RawEnv
from tunerl.envs.info import InfoRules
from tunerl.envs.layers import insert_above, layers
from tunerl.errors import InputError
from tunerl.spec.model import MOST_SIDE_BY_SIDE
from tunerl.spec.seeds import DEFAULT_EVAL_SEED
from tunerl.training.description import Description
from tunerl.training.evaluation import Evaluator
from tunerl.training.muting import with_muted_inputs
from tunerl.training.policy_runner import PolicyRunner
from tunerl.training.replayed_inputs import relabelled_keys
from tunerl.training.snapshots import Snapshot


class TuneEvalCallback(BaseCallback):
    """Evaluates the model as a search does, and reports each result to Tune.

    An evaluation follows the first update at or after each multiple of `every` env steps, and the last
    update. Each report carries the best model so far as its checkpoint, which `tunerl.load` opens:
    `model.zip`, with `vecnormalize.pkl` where the training env is normalised.

    :param eval_env: A Gymnasium id or a function that makes an env, for episodes side by side where that is
        safe; or one env, for episodes in turn. Leave out VecNormalize and VecFrameStack, which are taken from training.
    :param every: The env steps between evaluations.
    :param episodes: The episodes of an evaluation.
    :param deterministic: Whether to take the likeliest action.
    :param max_episode_steps: Longer episodes are cut. By default, the env's own limit, or else 10,000.
    :param seed: Episode i is seeded with this plus i.
    :raises InputError: If an argument can't be used.
    """

    def __init__(
        self,
        eval_env: str | gym.Env | Callable[[], gym.Env],
        every: int = 10_000,
        *,
        episodes: int = 10,
        deterministic: bool = True,
        max_episode_steps: int | None = None,
        seed: int = DEFAULT_EVAL_SEED,
    ) -> None:
        super().__init__()
        for name, value in (("every", every), ("episodes", episodes)):
            if not value >= 1:
                raise InputError(f"TuneEvalCallback: {name} = {value}: must be at least 1.")
        if not (isinstance(eval_env, str | gym.Env) or callable(eval_env)):
            advice = "Give a Gymnasium id, one env, or a function that makes one."
            raise InputError(f"TuneEvalCallback: eval_env is a {type(eval_env).__name__}. {advice}")

        self._eval_env = eval_env
        self._max_episode_steps = max_episode_steps
        self._every = int(every)
        self._episodes = int(episodes)
        self._seed = seed
        self._deterministic = deterministic
        self._best: tuple[float, Snapshot] | None = None

    def _make_env(self) -> gym.Env:
        if isinstance(self._eval_env, gym.Env):
            return self._eval_env
        if isinstance(self._eval_env, str):
            return gym.make(self._eval_env)
        return self._eval_env()

    def _make_scored_env(self) -> gym.Env:
        """The env, scored as by SB3's own callback: at its Monitor if it has one."""
        env = self._make_env()
        monitor = next((layer for layer in layers(env) if isinstance(layer, Monitor)), env)
        if isinstance(monitor, RawEnv):
            return env
        return insert_above(monitor, RawEnv(monitor), env)

    def _on_training_start(self) -> None:
        is_one_env = isinstance(self._eval_env, gym.Env)
        is_sequential = not is_one_env and not can_play_side_by_side(self._make_env)
        n_envs = 1 if is_one_env or is_sequential else min(self._episodes, MOST_SIDE_BY_SIDE)
        self._evaluator = Evaluator(
            self._make_scored_env,
            n_envs,
            rules=InfoRules(),
            deterministic=self._deterministic,
            max_episode_steps=self._max_episode_steps,
            is_sequential=is_sequential,
        )
        self._index = self.model.num_timesteps // self._every
        self._last_report_steps = self.model.num_timesteps
        self._last_report_time = perf_counter()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= (self._index + 1) * self._every:
            self._report(self.model.num_timesteps // self._every)

    def _on_training_end(self) -> None:
        if self.model.num_timesteps > self._last_report_steps:
            self._report(max(self.model.num_timesteps // self._every, self._index + 1))
        self._evaluator.close()

    def _report(self, last_index: int) -> None:
        """Evaluates the model once, and reports that result for each evaluation that is due, up to `last_index`."""
        steps = self.model.num_timesteps
        speed = (steps - self._last_report_steps) / (perf_counter() - self._last_report_time)
        runner = PolicyRunner.in_training(self.model)
        if runner.normalizer is not None:
            runner.normalizer = with_muted_inputs(runner.normalizer, kept=relabelled_keys(self.model))
        summary = self._evaluator.score(runner, self._episodes, self._seed).summary()
        if self._best is None or summary["mean_reward"] >= self._best[0]:
            Description.of(runner, self._deterministic).attach_to(self.model)
            self._best = summary["mean_reward"], Snapshot.of(self.model).with_normalizer(runner.normalizer)
        metrics: dict[str, Any] = {
            name: value for name, value in summary.items() if value is not None and name != "info"
        }
        metrics |= {"best_mean_reward": self._best[0], "timesteps_total": steps, "steps_per_second": speed}
        try:
            with tempfile.TemporaryDirectory() as folder:
                self._best[1].write(Path(folder))
                # A long rollout may pass several evaluations. Each is reported, so that trials stay comparable.
                for index in range(self._index + 1, last_index + 1):
                    tune.report(
                        metrics | {"evaluation": index}, checkpoint=tune.Checkpoint.from_directory(folder)
                    )
        except SystemExit:  # how Tune stops a trial: SB3's end of training will not come
            self._evaluator.close()
            raise
        self._index = last_index
        self._last_report_steps = steps
        self._last_report_time = perf_counter()
