"""The evaluations of one training, and the best model that they have found."""

import time
from dataclasses import dataclass

from tunerl.runs.records import Evaluation
from tunerl.training.best_model import BestModelContest
from tunerl.training.current_model import CurrentModel
from tunerl.training.evaluation import Score
from tunerl.training.models import gradient_steps
from tunerl.training.snapshots import Snapshot


@dataclass(frozen=True)
class Scored:
    """One evaluation: its record for the journal, its episodes, and whether its model is now the best one."""

    evaluation: Evaluation
    score: Score
    is_best: bool


class EvaluationSeries:
    """Scores a training's current model, keeps the best one, and counts the time that this takes.

    If one rollout passes several evaluation steps, the episodes are played only once.

    :param best: The best model of the earlier evaluations, if the training goes on from a checkpoint.
    """

    def __init__(self, current: CurrentModel, contest: BestModelContest, best: Snapshot | None) -> None:
        self.best = best
        self._current = current
        self._contest = contest
        self._config = contest.config
        self._progress = contest.progress
        self._score: Score | None = None

    def forget_score(self) -> None:
        """Must be called before the model trains on."""
        self._score = None

    def evaluate(self, index: int, training_return: float | None) -> Scored:
        progress = self._progress
        started = time.perf_counter()
        is_best = False
        if self._score is None or len(self._score.episodes) < self._config.episodes_at(index):
            self._score, is_best = self._contest.enter(self._current.runner(), index, self.best)
            progress.last_evaluation_seconds = time.perf_counter() - started
        progress.eval_seconds += time.perf_counter() - started
        if is_best:
            self.best = self._current.deployed()
            progress.best_timesteps = int(self._current.model.num_timesteps)
            progress.best_episode_seconds = progress.episode_seconds
        evaluation = self._record(index, self._score, training_return)
        if progress.best_mean_reward is None or evaluation.mean_reward > progress.best_mean_reward:
            progress.best_mean_reward = evaluation.mean_reward
        return Scored(evaluation, self._score, is_best)

    def _record(self, index: int, score: Score, training_return: float | None) -> Evaluation:
        progress = self._progress
        model = self._current.model
        steps = int(model.num_timesteps)
        return Evaluation(
            index=index,
            seed=self._config.seed,
            timesteps=steps,
            gradient_steps=int(gradient_steps(model)),
            train_seconds=round(progress.train_seconds, 4),
            eval_seconds=round(progress.eval_seconds, 4),
            steps_per_second=round(steps / progress.train_seconds, 1),
            episodes=len(score.episodes),
            training_return=training_return,
            best_value=progress.best_value,
            best_timesteps=progress.best_timesteps,
            best_excess=progress.best_excess,
            best_tiebreak=progress.best_tiebreak,
            weights=self._contest.weights,
            **score.summary(),
        )
