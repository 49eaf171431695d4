"""The trainable as `search` uses it: its config is a job of the coordinator's."""

import os
from dataclasses import replace
from pathlib import Path

from tunerl.errors import cause_of, is_disk_full
from tunerl.execution.assignment import Assignment, Report
from tunerl.execution.file_transfer import TransferError
from tunerl.execution.job_runner import JobRunner, describe_failure
from tunerl.execution.relay import RunFolderFullError
from tunerl.execution.stop_requests import StopRequest
from tunerl.execution.trainable import ProjectTrainable
from tunerl.execution.trial_training import TrialTraining
from tunerl.execution.watchdog import Stopped, TimedOut
from tunerl.execution.worker import UnfitNodeError, closing_envs, send_output_to, this_worker
from tunerl.execution.workplace import Workplace, choose_workplace
from tunerl.runs.tune_results import Result
from tunerl.spec.config import TrainConfig
from tunerl.tuning.job import StepResult
from tunerl.usercode.code_root import CodeRoot


class SearchTrainable(ProjectTrainable):
    """The trainable that runs a search's jobs.

    It reports a failure instead of raising it, and never ends a trial itself, as either would lose the Ray actor.
    It writes its own checkpoints: Tune's would need a disk that all nodes share.
    """

    _place: Workplace | None = None
    _runner: JobRunner | None = None
    _stop: StopRequest | None = None

    def step(self) -> Result:
        if self._place is None:
            this_worker().check_fit()
            self._assignment = Assignment.from_config(self.config)
            self._place = choose_workplace(self._assignment)
            self._stop = StopRequest(self._assignment.stop_key)
            if self._place.arrival is not None:
                return Report(self._place.arrival, is_last=False).to_result()
        return self._report(self._place, self._try_step(self._place)).to_result()

    def _report(self, place: Workplace, result: StepResult) -> Report:
        """Gets the step's files into the run folder first, as the journal may name only a checkpoint that is there."""
        is_last = self._runner is None or self._runner.has_reached_end(result)
        if is_last:
            self._close_job()
        try:
            buffers = place.deliver(result.checkpoint)
        except (TransferError, OSError) as error:
            self._close_job()
            place.leave(may_go_on=False)
            return Report(_describe_lost_files(error), is_last=True)
        if is_last:
            place.leave(may_go_on=result.outcome in ("evaluated", "stopped"))
        return Report(result, is_last, buffers)

    def _try_step(self, place: Workplace) -> StepResult:
        assert self._stop is not None
        try:
            if self._stop.check_now():
                return StepResult("stopped")
            self._runner = self._runner or self._open_job(place, self._stop)
            return self._runner.step(self._stop.is_set)
        except Stopped:
            return StepResult("stopped")
        except UnfitNodeError as error:
            return StepResult("blocked", str(error))
        except TransferError as error:
            return _describe_lost_files(error)
        except BaseException as error:
            result = describe_failure(error, place.store)
            this_worker().has_failed |= result.outcome in ("crashed", "out_of_memory")
            # Ray turns SIGTERM into SystemExit. Raising it counts as the worker's death, so the trial is retried.
            if isinstance(error, SystemExit):
                self.cleanup()
                raise
            if result.outcome == "blocked":
                return replace(result, error=f"{result.error} {place.describe_disk()}".rstrip())
            return StepResult("timed_out") if isinstance(error, TimedOut) else result

    def _open_job(self, place: Workplace, stop: StopRequest) -> JobRunner:
        def give_up_if_stopped() -> None:
            if stop.is_set():
                raise Stopped

        worker = this_worker()
        try:
            place.open(between_calls=give_up_if_stopped)
        except OSError as error:
            if is_disk_full(error):
                raise
            raise TransferError(cause_of(error)) from error  # the node's fault, and not the config's
        job = place.timed_job()
        code = worker.enter(self.project, sees_run_folder=place.sees_run_folder)
        send_output_to(place.store.output)
        place.introduce()
        configs = [space.config(job.params) for space in self.spaces.on_each_env(job.params)]
        worker.prepare(configs[0])
        return JobRunner(
            TrialTraining(job, configs, self._locate_files(code, configs, place), place.store),
            lambda seconds: worker.watchdog.watching(seconds, stop.is_overdue, place.store.hang),
            worker.watchdog.now,
        )

    def _locate_files(self, code: CodeRoot, configs: list[TrainConfig], place: Workplace) -> CodeRoot:
        """Tells the training where this node has the files that the driver knows by other paths."""
        models = {}
        for init_from in {config.init_from for config in configs if config.init_from}:
            models[init_from] = place.locate_model(Path(self.project.models[init_from]))
        return replace(code, models=models, sent_to={place.store.path: Path(self._assignment.folder)})

    def _close_job(self) -> None:
        runner = self._runner
        self._runner = None
        if self._stop is not None:
            self._stop.close()
        if runner is not None:
            with closing_envs():
                runner.close()
        if self._place is not None and not self._place.sees_run_folder:
            send_output_to(Path(os.devnull))  # so that the log is complete when it is sent

    def cleanup(self) -> None:
        self._close_job()
        if self._place is not None:
            self._place.leave(may_go_on=False)
        self._place = None


def _describe_lost_files(error: Exception) -> StepResult:
    """The result of a step whose files could not be carried. It counts as a lost worker, so the trial is retried."""
    if isinstance(error, RunFolderFullError):
        return StepResult("blocked", f"The disk is full: {error}. Free some space.")
    return StepResult("died", f"its files could not be carried between the nodes: {error}")
