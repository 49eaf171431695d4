"""Runs one job step by step, and leaves a checkpoint in the trial's folder after each step."""

import errno
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace

from tunerl.errors import cause_of, is_disk_full, traceback_of
from tunerl.execution.trial_training import TrialTraining
from tunerl.runs.trial_store import Checkpoint, TrialStore
from tunerl.training.devices import is_gpu_full
from tunerl.tuning.job import Outcome, StepResult

# The most training that a kill can cost, however far apart the evaluations are.
SECONDS_BETWEEN_CHECKPOINTS = 60.0
_LONGEST_ERROR = 500


class JobRunner:
    """A job on a worker. A step trains to the next evaluation, to a stop, or for a minute.

    :param watching: Makes the block in which training may be interrupted, given the time that is left until its
        timeout. Checkpoints are written outside of it.
    :param now: The clock that the job's seconds are measured on.
    """

    def __init__(
        self,
        training: TrialTraining,
        watching: Callable[[float | None], AbstractContextManager[None]] = lambda seconds: nullcontext(),
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.training = training
        self._job = training.job
        self._store = training.store
        self._watching = watching
        self._now = now
        self._seconds_left = self._job.timeout
        self._checkpoint = self._job.checkpoint
        self._has_begun = False

    def step(self, should_stop: Callable[[], bool]) -> StepResult:
        """Raises what training raises. `describe_failure` makes a result of that."""
        started = self._now()
        checkpoint_due = started + SECONDS_BETWEEN_CHECKPOINTS
        self._begin()
        with self._watching(self._seconds_left):
            result = self.training.advance(lambda: should_stop() or self._now() >= checkpoint_due)
        if result is not None and result.outcome == "too_large":
            return result
        seconds = max(self._now() - started, 0)
        if self._seconds_left is not None:
            self._seconds_left -= seconds
        result = result or StepResult("stopped" if should_stop() else "saved")
        is_routine = result.outcome == "evaluated" and not (self.has_reached_end(result) or should_stop())
        return replace(
            result,
            seconds=round(seconds, 4),
            checkpoint=self._write_checkpoint(with_buffers=not is_routine),
            steps_since_evaluation=self.training.steps_since_evaluation,
        )

    def has_reached_end(self, result: StepResult) -> bool:
        """Whether this result is the job's last, whatever the schedulers make of it."""
        if result.outcome != "evaluated":
            return result.outcome != "saved"
        horizon = self._job.horizon
        return result.evaluations[0].index in (
            self._job.pause_after,
            horizon.evaluations * len(horizon.steps),
        )

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        self._store.path.mkdir(parents=True, exist_ok=True)
        if self._checkpoint is not None:
            self.training.load(Checkpoint(self._store.path / self._checkpoint), self._store.replay_buffer)

    def _write_checkpoint(self, with_buffers: bool) -> str:
        training = self.training
        checkpoint = self._store.new_checkpoint(
            training.index, training.steps_since_evaluation, self._checkpoint
        )
        training.save(checkpoint)
        checkpoint.seal()
        training.save_buffers(force=with_buffers)
        # Here and not in the driver, where hundreds of workers would wait for the disk in turn.
        self._store.commit(checkpoint.path.name)
        self._checkpoint = checkpoint.path.name
        return self._checkpoint

    def close(self) -> None:
        self.training.close()


def describe_failure(error: BaseException, store: TrialStore) -> StepResult:
    """The result of a step that raised. Its traceback goes into the trial's folder."""
    if is_disk_full(error):
        return StepResult("blocked", f"The disk is full: {error}. Free some space.")
    with suppress(OSError):
        store.error.write_text(traceback_of(error), "utf-8", "replace")
    if isinstance(error, FloatingPointError):
        return StepResult("diverged", str(error)[:_LONGEST_ERROR])
    outcome: Outcome = "out_of_memory" if _is_out_of_memory(error) else "crashed"
    return StepResult(outcome, cause_of(error)[:_LONGEST_ERROR])


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    # On the CPU torch raises a plain RuntimeError.
    return isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error) or is_gpu_full(error)
