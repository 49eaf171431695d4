"""One config and one seed, trained from evaluation to evaluation."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from tunerl.envs.adapters import ENV_SPACES
from tunerl.envs.building import training_envs
from tunerl.envs.env_workers import env_workers
from tunerl.envs.vec_wrappers import VecWrappers
from tunerl.envs.vectors import VectorEnvs
from tunerl.runs.records import Evaluation
from tunerl.runs.trial_store import Checkpoint
from tunerl.spec.config import TrainConfig
from tunerl.training.best_model import BestModelContest
from tunerl.training.callback_state import CallbackKeeper
from tunerl.training.callbacks import make_callbacks, with_members
from tunerl.training.context import TrialContext, within
from tunerl.training.continuing import begin_new_episodes, resume_model
from tunerl.training.current_model import CurrentModel
from tunerl.training.description import Description
from tunerl.training.env_faults import naming_env_faults
from tunerl.training.evaluation import Evaluator, Score
from tunerl.training.evaluation_series import EvaluationSeries
from tunerl.training.isolation import Generators
from tunerl.training.logs import Logs, read_history
from tunerl.training.model_size import count_acting_weights
from tunerl.training.models import Blueprint, has_finite_weights, weights
from tunerl.training.pausing import PausableLearning
from tunerl.training.policy_runner import PolicyRunner
from tunerl.training.reset_steps import ResetStepRemover
from tunerl.training.saved import Progress, SavedTraining
from tunerl.training.second_thread import SecondThread, SecondThreadUser, can_use_second_thread
from tunerl.training.snapshots import Snapshot, load_pretrained
from tunerl.training.steady_inputs import SteadyInputs
from tunerl.training.time_limit import Stopwatch, TimeLimit, follow_progress
from tunerl.usercode.code_root import CodeRoot

# Episode rows wait in the envs for at most about this many steps.
_STEPS_BETWEEN_FLUSHES = 10_000
_DIVERGED = "the weights became NaN or infinite"


# Saves a model for `log.checkpoint_every`, given the folder, the model and its step count.
KeepModel = Callable[[Path, Snapshot, int], object]


class Training:
    """Trains one config on one seed, an evaluation at a time.

    :param context: Its folder, and what its callbacks can learn of its trial.
    :param keep_model: Writes the models that `log.checkpoint_every` asks for. Without it, none is kept.
    :param keeps_last: Whether the latest model counts as the best, so that evaluation scores do not select it.
    :param keeps_last_miss: Whether the last model counts as the best if it misses a limit of `search.require`.
    :param tie_margin: How far the last model may trail the best one, and still take its place.
    :param saved: The checkpoint to go on from.
    :param history_file: Where its logs keep what they need to go on after a resume.
    :param time_limit: Ends the training before its steps do. Its schedules then span the time.
    """

    def __init__(
        self,
        config: TrainConfig,
        code: CodeRoot,
        context: TrialContext,
        *,
        keep_model: KeepModel | None = None,
        keeps_last: bool = False,
        keeps_last_miss: bool = False,
        tie_margin: float = 0.0,
        saved: SavedTraining | None = None,
        history_file: Path | None = None,
        time_limit: TimeLimit | None = None,
    ) -> None:
        self.config = config
        self.seed = config.seed
        self._code = code
        self._context = context
        self._keep_model = keep_model
        self._time_limit = time_limit
        self._generators = Generators(self.seed)
        self.progress = replace(saved.progress) if saved else Progress()
        self.stopwatch = Stopwatch(self.progress.seconds)
        """All the time that the training has taken, which is what its time limit goes by."""
        best = saved.best.exported(config) if saved and saved.progress.index else None
        self._envs_are_closed = False
        earlier = read_history(history_file, self.progress.index) if saved and history_file else []
        earlier = saved.history if saved and saved.history else earlier
        with ExitStack() as resources, self._active(), self.stopwatch.running():
            self.logs = Logs(
                context.folder,
                self.seed,
                bool(config.log.info),
                earlier,
                history_file,
                self.progress.logs,
                context.env_name,
            )
            resources.callback(self.logs.close)
            self._open(resources, saved)
            self.acting_weights = count_acting_weights(self.model, config.eval.deterministic)
            self._resources = resources.pop_all()
        contest = BestModelContest(
            config, self.progress, self._play, keeps_last, tie_margin, self.acting_weights, keeps_last_miss
        )
        self._evaluations = EvaluationSeries(self.current, contest, best)

    @contextmanager
    def _active(self) -> Iterator[None]:
        with self._generators.active(), within(self._context):
            yield

    def _open(self, resources: ExitStack, saved: SavedTraining | None) -> None:
        config = self.config
        cores = self._context.cores or config.resources.threads
        in_trial = partial(within, self._context)
        for_training, for_evaluation = config.count_workers(cores)
        workers = resources.enter_context(
            env_workers(max(for_training, for_evaluation), surroundings=in_trial)
        )
        self._envs = training_envs(config, self._code, workers[:for_training], in_trial)
        with ExitStack() as on_failure:
            on_failure.callback(self._envs.close)
            wrapped = VecWrappers.for_training(config.env).wrap(self._envs)
            on_failure.pop_all()
        resources.callback(wrapped.close)
        self._evaluator = Evaluator.beside_training(config, self._code, workers[:for_evaluation])
        resources.callback(self._evaluator.close)
        blueprint = Blueprint.of(config, wrapped).rehearsed()
        self.engine_warning = blueprint.warning
        self.engine = blueprint.engine
        self.engine_reason = blueprint.engine_reason
        self.model: Any = resume_model(blueprint, config, saved) if saved else blueprint.build(self.seed)
        start = saved.current if saved else load_pretrained(self._code.locate_model(config.init_from))
        if start and not saved:
            start.initialise(self.model, str(config.init_from))
        if env_spaces := self._envs.get_attr(ENV_SPACES, 0)[0]:
            setattr(self.model, ENV_SPACES, env_spaces)
        self.model.set_logger(self.logs.logger)
        if self._time_limit is not None:
            follow_progress(self.model, self._share_done)
        Description.of(PolicyRunner.in_training(self.model), config.eval.deterministic).attach_to(self.model)
        steady = SteadyInputs(self.model, wrapped, config, start.attributes if start else None)
        resources.callback(steady.close)
        self.current = CurrentModel(self.model, config, steady)
        self._thread_user: SecondThreadUser | None = None
        if cores > 1 and can_use_second_thread(self.model):
            self._thread_user = SecondThreadUser(resources.enter_context(closing(SecondThread())))
        self._callbacks = make_callbacks(config)
        self._keeper: CallbackKeeper | None = None
        if self._callbacks:
            earlier = saved.callbacks if saved else None
            self._keeper = CallbackKeeper(self._callbacks, self.model, self._envs, self.seed, earlier)
            resources.callback(self._keeper.close)
        self._learning = PausableLearning(self.model, config.total_timesteps, self._all_callbacks())
        resources.callback(self._end_learning)
        self._started = False
        self._make_room_for_evaluation()

    def _make_room_for_evaluation(self) -> None:
        """Closes the training envs, if no two envs may be alive at once."""
        if self.config.env.single_instance and not self._envs_are_closed:
            self._envs.env_method("close")
            self._envs_are_closed = True

    def _all_callbacks(self) -> list[BaseCallback]:
        """The user's callbacks, between tunerl's own."""
        envs = self._envs
        callbacks: list[BaseCallback] = [self._thread_user] if self._thread_user else []
        if isinstance(envs, VectorEnvs) and envs.has_reset_steps:
            callbacks.append(ResetStepRemover(envs))
        callbacks += self._callbacks
        return [*callbacks, self._keeper] if self._keeper else callbacks

    @property
    def finished(self) -> bool:
        return self._learning.finished or (self.model.num_timesteps > 0 and self._share_done() >= 1)

    def _share_done(self) -> float:
        share = self.model.num_timesteps / self.config.total_timesteps
        if self._time_limit is None:
            return share
        return max(share, self.stopwatch.seconds / self._end_of_updates(self._time_limit))

    def _end_of_updates(self, time_limit: TimeLimit) -> float:
        options = self.config.eval
        episode_seconds = self.progress.episode_seconds
        if options.episodes_before_last < options.episodes:
            # The last evaluation may then have to play the best model too, whose episodes can be much longer.
            episode_seconds += max(episode_seconds, self.progress.best_episode_seconds)
        return time_limit.end_of_updates(self.stopwatch.seconds, options.episodes * episode_seconds)

    @property
    def steps_since_evaluation(self) -> int:
        return self.model.num_timesteps - self.logs.last_timesteps

    @property
    def best(self) -> Snapshot:
        """The model of the best evaluation so far, in the form that people load."""
        return self._evaluations.best or self.current.deployed()

    def train_to_evaluation(self, index: int, until: float, should_pause: Callable[[], bool]) -> bool:
        """Trains until evaluation `index` is due, or until the Unix time `until`. Returns False if it paused first."""
        progress = self.progress
        due = math.inf
        if self._time_limit is not None:
            due = self._time_limit.next_evaluation(
                self._end_of_updates(self._time_limit),
                self.config.n_evaluations - index + 1,
                progress.last_evaluation_ended,
                progress.last_evaluation_seconds,
            )

        def is_late() -> bool:
            return self.stopwatch.seconds >= due or time.time() >= until

        mark = self.config.mark(index)
        # However late it is, there is no model to evaluate before the first update.
        if not (is_late() and self.model.num_timesteps):
            self.train_to(mark, lambda: is_late() or should_pause())
        elif self._callbacks and not self._started:
            self._start_callbacks()
        is_due = self.model.num_timesteps >= mark or self.finished or is_late()
        if is_due:
            self._make_room_for_evaluation()
        return is_due

    def _start_callbacks(self) -> None:
        """Enters `learn()` and pauses before its first step, as only a started callback hears of evaluations."""
        with self.stopwatch.running():
            self._train_stretch(self.model.num_timesteps, should_stop=lambda: True)

    def train_to(self, mark: int, should_stop: Callable[[], bool] = lambda: False) -> None:
        """Trains until the first update at or after `mark` steps, or one after which `should_stop` says so.

        Raises FloatingPointError on divergence.
        """
        with self.stopwatch.running():
            while self.model.num_timesteps < mark and not self._learning.finished:
                self._train_stretch(mark, should_stop)
                self._keep_model_if_due()
                if should_stop():
                    return
            self._make_room_for_evaluation()

    def _train_stretch(self, mark: int, should_stop: Callable[[], bool]) -> None:
        """Trains as `train_to` does, but no further than the next model that `log.checkpoint_every` asks for."""
        self.current.forget_snapshot()
        self._evaluations.forget_score()
        started = time.perf_counter()
        with naming_env_faults(self._envs, self.model):
            try:
                with self._active():
                    self._run_updates(mark, should_stop)
            except Exception as error:
                if isinstance(error, FloatingPointError) or has_finite_weights(self.model):
                    raise
                raise FloatingPointError(_DIVERGED) from error
            if not has_finite_weights(self.model):
                raise FloatingPointError(_DIVERGED)
        self.progress.train_seconds += time.perf_counter() - started
        if getattr(self.model, "handed_over", False):
            self.engine = "sb3"
            self.engine_reason = "the model was changed in a way that the fast engine can't follow"

    def _run_updates(self, mark: int, should_stop: Callable[[], bool]) -> None:
        model = self.model
        if self._envs_are_closed:
            self._reopen_envs()
        start = model.num_timesteps
        next_flush = start + _STEPS_BETWEEN_FLUSHES
        keeps_models = self._keep_model is not None and self.config.log.checkpoint_every is not None
        # The fast engine looks for NaN itself. On plain SB3, watch one tensor to catch it before the env does.
        is_plain = self.engine == "sb3"
        watched = (
            next((tensor for tensor in weights(model) if tensor.requires_grad), None) if is_plain else None
        )

        def should_pause() -> bool:
            nonlocal next_flush
            steps = model.num_timesteps
            if watched is not None and not watched.isfinite().all():
                return True
            if steps >= next_flush:
                next_flush = steps + _STEPS_BETWEEN_FLUSHES
                self._flush_episodes()
            is_model_due = keeps_models and self._models_due() > self.progress.kept_models
            return steps >= mark or (steps > start and (is_model_due or should_stop()))

        self._started = True
        if self._thread_user is not None:
            self._thread_user.discard_window()
        self._learning.run_until(should_pause)
        self._flush_episodes()

    def _reopen_envs(self) -> None:
        """Reopens the training envs and starts new episodes, as those under way were lost when the envs closed."""
        self._envs.env_method("reopen")
        self._envs_are_closed = False
        if self._keeper is not None:
            self._keeper.repeat_env_calls()
        if self._started:
            begin_new_episodes(self.model, self.seed)

    def _flush_episodes(self) -> None:
        by_env = self._envs.env_method("take_episodes")
        self.progress.episodes += sum(map(len, by_env))
        self.logs.add_training_episodes(by_env, self.model.num_timesteps)

    def _models_due(self) -> int:
        every = self.config.log.checkpoint_every
        if isinstance(every, str):
            waiting = sum(self._envs.get_attr("episodes_waiting"))
            return (self.progress.episodes + waiting) // int(every.split()[0])
        return self.model.num_timesteps // every if every else 0

    def _keep_model_if_due(self) -> None:
        if self._keep_model and (due := self._models_due()) > self.progress.kept_models:
            self.progress.kept_models = due
            self._make_room_for_evaluation()
            steps = self.model.num_timesteps
            digits = len(str(self.config.total_timesteps))
            folder = self._context.folder / "checkpoints" / f"{steps:0{digits}}"
            self._keep_model(folder, self.current.deployed(), steps)

    def evaluate(self, index: int) -> tuple[Evaluation, float]:
        """Runs and logs evaluation `index`, and returns it with its value in the config's metric."""
        with self.stopwatch.running():
            self._make_room_for_evaluation()
            scored = self._evaluations.evaluate(index, self.logs.training_return)
            value = scored.score.value(self.config.metric)
            self._call_hook("on_evaluation", scored.evaluation)
            if scored.is_best:
                self._call_hook("on_new_best", scored.evaluation)
            self.progress.index = index
            if index == self.config.n_evaluations:
                self._end_learning()  # here and not in `close`, so that an error in a callback fails the trial
            self.logs.add_evaluation(scored.evaluation, scored.score)
        self.progress.last_evaluation_ended = self.stopwatch.seconds
        return scored.evaluation, value

    def _play(self, runner: PolicyRunner, episodes: int) -> Score:
        started = time.perf_counter()
        with within(self._context):
            score = self._evaluator.score(runner, episodes, self.config.eval.seed)
        if self.config.env.single_instance:
            self._evaluator.close()
        self.progress.episode_seconds = (time.perf_counter() - started) / episodes
        return score

    def _call_hook(self, name: str, evaluation: Evaluation) -> None:
        hooks = [
            getattr(callback, name) for callback in with_members(self._callbacks) if hasattr(callback, name)
        ]
        if hooks and self._learning.is_open:
            with self._active():
                for hook in hooks:
                    hook(evaluation)

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes the current model and the progress to a checkpoint, but not the best model or the replay buffer."""
        with self.stopwatch.running():
            self.current.snapshot().write(checkpoint.current(self.seed))
            if self._keeper is not None and (callbacks := self._keeper.to_bytes()):
                checkpoint.callbacks(self.seed).write_bytes(callbacks)
        self.progress.seconds = self.stopwatch.seconds
        self.progress.logs = self.logs.position
        self.progress.needs_buffer = self.buffer is not None
        self.progress.write(checkpoint.progress(self.seed))

    @property
    def buffer(self) -> Any:
        """The replay buffer, or None if the algorithm has none or training is over for good."""
        may_grow = self._time_limit is not None and self._time_limit.horizon.may_grow
        if self.finished and not may_grow:
            return None
        return getattr(self.model, "replay_buffer", None)

    def _end_learning(self) -> None:
        with self._active():
            if self._callbacks and self._learning.is_open and self._envs_are_closed:
                self._evaluator.close()
                self._envs.env_method("reopen")
                self._envs_are_closed = False
            self._learning.end()

    def close(self) -> None:
        self._resources.close()
