"""Runs a coordinator's jobs as the trials of one Tune experiment.

Tune keeps no state that matters here: its searcher and its scheduler both ask the coordinator. All phases
share the experiment, so that actors, which take seconds to start, are reused from first to last.
"""

import json
import logging
import pickle
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tunerl.runs.folder import remove
from tunerl.spec import json_io
from tunerl.spec.model import Population
from tunerl.spec.plan import Plan
from tunerl.tuning.coordinator import Coordinator
from tunerl.tuning.job import Report
from tunerl.tuning.startup import environment
from tunerl.tuning.trainable import Sb3Trainable

_TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",
}
_SECONDS_BETWEEN_REVIEWS = 0.5
_SECONDS_TO_CLOSE_ENVS = 1.5


class _Ended(BaseException):
    """Leaves Tune's loop past its `except Exception`, and past the seconds that its own ending takes."""


class _Bridge:
    """Knows which Tune trial runs which job."""

    def __init__(
        self, coordinator: Coordinator, count_workers: Callable[[], int], interrupted: Callable[[], bool]
    ) -> None:
        self.coordinator, self._state = coordinator, coordinator.journal.state
        self._count_workers, self._interrupted = count_workers, interrupted
        self.jobs: dict[str, str | None] = {}
        """Our trial's id by Tune's, or None for one that stands by."""
        self.failure: Exception | None = None
        self.staging: Path | None = None
        self._working: set[str] = set()
        self._workers = count_workers()
        self._next_review = 0.0
        self._stopping_since: float | None = None

    def suggest(self, tune_id: str) -> dict[str, Any] | None:
        if self._stopping_since is not None or self.failure or len(self.jobs) >= self._workers:
            return None
        if job := self.coordinator.next_job():
            self.jobs[tune_id] = job.trial
            return {"job": json_io.dumps(asdict(job))}
        if not self.coordinator.running:
            raise _Ended
        if not (self._all_jobs_have_workers() and self._is_worth_standing_by()):
            return None
        self.jobs[tune_id] = None
        return {"job": None}

    def _is_worth_standing_by(self) -> bool:
        """Tune ends an actor that has no trial. A worker that the next phase needs gets an empty one."""
        spec, plan = self._state.spec, Plan(self._state.spec)
        phases = {self._state.trials[trial_id].phase for trial_id in self.coordinator.running}
        if "search" in phases and isinstance(spec.search.scheduler, Population):
            return len(self.jobs) < max(spec.search.trials, plan.confirm)
        return len(self.jobs) < (
            plan.confirm if "search" in phases else plan.test // 2 * ("confirm" in phases)
        )

    def started(self, trial: TuneTrial) -> None:
        self.staging = Path(trial.local_experiment_path)
        if trial_id := self.jobs[trial.trial_id]:
            self._working.add(trial.trial_id)
            self.coordinator.started(trial_id)

    @property
    def _stopping(self) -> bool:
        """A signal may have reached the workers too, and what it does to them is no fault of their trials."""
        return self._stopping_since is not None or self._interrupted()

    def goes_on(self, tune_id: str, result: dict[str, Any]) -> bool:
        coordinator = self.coordinator
        if trial_id := self.jobs[tune_id]:
            report = Report(**json.loads(result["report"]))
            if self._stopping and report.outcome != "evaluated":
                report = Report("stopped")
            return coordinator.reported(trial_id, report)
        return not self._stopping and self._all_jobs_have_workers() and not coordinator.has_work()

    def _all_jobs_have_workers(self) -> bool:
        """On a busy cluster a job may be waiting for the very worker that stands by."""
        return 0 < len(self._working) == len(self.coordinator.running)

    def checkpointed(self, tune_id: str, path: str) -> None:
        if trial_id := self.jobs[tune_id]:
            self.coordinator.checkpointed(trial_id, Path(path))

    def ended(self, trial: TuneTrial, failed: bool) -> None:
        self._working.discard(trial.trial_id)
        if trial_id := self.jobs.pop(trial.trial_id, None):
            if not failed or self._stopping:
                self.coordinator.released(trial_id)
            else:
                self.coordinator.lost(trial_id, *_cause(trial))
        # Tune keeps every trial until the experiment ends.
        trial.config["job"], trial.evaluated_params, trial.experiment_tag = None, {}, ""
        remove(Path(str(trial.path)))

    def review(self) -> None:
        """Between Tune's events: ends the loop when it must, after the workers have closed their envs."""
        coordinator, now = self.coordinator, time.monotonic()
        if self._stopping_since is None:
            if (
                self.failure
                or self._interrupted()
                or coordinator.journal.now >= coordinator.planner.budget.end
            ):
                self._stopping_since = now
                with suppress(OSError):
                    coordinator.stop_jobs(list(coordinator.running))
            elif now >= self._next_review:
                self._next_review = now + _SECONDS_BETWEEN_REVIEWS
                self._workers = max(self._count_workers(), 1)
                coordinator.stop_unwanted_jobs()
        if self._stopping_since is not None and (
            not self._working or now - self._stopping_since > _SECONDS_TO_CLOSE_ENVS
        ):
            raise _Ended

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune swallows the errors of some of its hooks, and blames others on the trial."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error


def _cause(trial: TuneTrial) -> tuple[str, bool]:
    """What ended a Tune trial, and whether that was the death of its worker."""
    error = None
    # `get_pickled_error` looks in the run's storage, which this local file has not been copied to.
    with suppress(OSError, EOFError, TypeError, pickle.UnpicklingError):
        error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    if isinstance(error, ray.exceptions.RayTaskError):
        return f"{type(error.cause).__name__}: {error.cause}", isinstance(
            error.cause, ray.exceptions.RayError
        )
    if "creation task" in str(error):
        return f"it could not start: {str(error).strip().splitlines()[-1]}", True
    return "it was killed, ran out of memory, or lost its node", True


class _Source(Searcher):
    def __init__(self, bridge: _Bridge) -> None:
        super().__init__(metric="report", mode="max")
        self._bridge = bridge

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        with self._bridge.guarded():
            if config := self._bridge.suggest(trial_id):
                return config
        if not self._bridge.jobs:  # with no trial at all, Tune would ask again for minutes
            raise _Ended
        return None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The coordinator hears of it through `_Events`."""


class _Decisions(FIFOScheduler):
    actor_manager: Any = None

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        self.actor_manager = tune_controller._tune_controller._actor_manager

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        with self._bridge.guarded():
            if self._bridge.goes_on(trial.trial_id, result):
                return self.CONTINUE
        return self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune starts pending trials by itself. FIFO would walk through all past trials on every event."""


class _Events(tune.Callback):
    def __init__(self, bridge: _Bridge) -> None:
        self._bridge = bridge

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        with self._bridge.guarded():
            self._bridge.review()

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        with self._bridge.guarded():
            self._bridge.started(trial)

    def on_checkpoint(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, checkpoint: Any, **info: Any
    ) -> None:
        with self._bridge.guarded():
            self._bridge.checkpointed(trial.trial_id, checkpoint.path)

    def on_trial_complete(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any
    ) -> None:
        with self._bridge.guarded():
            self._bridge.ended(trial, failed=False)

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        with self._bridge.guarded():
            self._bridge.ended(trial, failed=True)


@contextmanager
def _silenced() -> Iterator[None]:
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _close_envs(actor_manager: Any, seconds: float) -> None:
    """An actor keeps the envs of a pruned trial open until its next job."""
    with suppress(Exception):  # Ray itself may be what has ended
        actors = [actor for actor, _ in actor_manager._live_actors_to_ray_actors_resources.values()]
        ray.wait([actor.stop.remote() for actor in actors], num_returns=len(actors), timeout=seconds)


def run_jobs(
    coordinator: Coordinator,
    count_workers: Callable[[], int],
    interrupted: Callable[[], bool],
    ray_outlives: bool,
) -> None:
    """Until the coordinator has no more, time is up, or `interrupted` says so."""
    bridge = _Bridge(coordinator, count_workers, interrupted)
    decisions = _Decisions(bridge)
    folder, resources = coordinator.journal.folder, coordinator.journal.state.spec.resources
    try:
        with environment(**_TUNE_SETTINGS), _silenced(), suppress(_Ended):
            # Not a Tuner, which would pickle the searcher and the scheduler for a restore that never comes.
            tune.run(
                Sb3Trainable,
                name=f"tunerl-{time.time_ns()}",
                storage_path=str(folder.scratch),
                resources_per_trial={"cpu": resources.cpus, "gpu": resources.gpus},
                num_samples=-1,
                search_alg=_Source(bridge),
                scheduler=decisions,
                callbacks=[_Events(bridge)],
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            )
    finally:
        if decisions.actor_manager is not None:
            _close_envs(decisions.actor_manager, 0.3 if interrupted() else _SECONDS_TO_CLOSE_ENVS)
            # Otherwise leaving Ray frees the actors.
            if ray_outlives:
                decisions.actor_manager.cleanup()
        if bridge.staging is not None:
            remove(bridge.staging)
    if bridge.failure is not None:
        raise bridge.failure
