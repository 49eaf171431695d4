"""Hands out jobs, and writes what becomes of them into the journal."""

import re
import sys
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tunerl.errors import RunError
from tunerl.runs import checkpoints
from tunerl.runs.journal import Journal
from tunerl.runs.records import Trial, TrialState
from tunerl.spec.code import Code
from tunerl.training.evaluation import cut_episodes_warning
from tunerl.tuning.failures import common_failure, first_failure
from tunerl.tuning.job import Job, Report
from tunerl.tuning.planner import Planner
from tunerl.tuning.schedulers import EarlyStopping

RETRIES = 2


@dataclass
class _Running:
    job: Job
    uncommitted: tuple[Report, TrialState] | None = None
    """An evaluation whose checkpoint is still on its way, and the state that it leaves the trial in."""


class Coordinator:
    def __init__(self, journal: Journal, code: Code, shipped: bool) -> None:
        self.journal, self._state, self._folder = journal, journal.state, journal.folder
        self._code, self._shipped = code, shipped
        for trial_id in self._state.to_repeat:
            if not self._state.trials[trial_id].restarted:
                self._restart(trial_id)
        self.planner = Planner(journal)
        self._early_stopping = EarlyStopping(self._state)
        self.running: dict[str, _Running] = {}
        self._job_numbers = count()
        self._ended_before = {trial.id for trial in self._state.trials.values() if trial.ended}

    def has_work(self) -> bool:
        return self.planner.next_trial(self.running) is not None

    def next_job(self) -> Job | None:
        trial = self.planner.next_trial(self.running)
        if trial is None:
            return None
        if trial.checkpoint and not checkpoints.is_whole(self._folder.trial(trial.id) / trial.checkpoint):
            self.journal.warn(f"The checkpoint of trial {trial.id} is damaged, so that trial starts again.")
            trial = self._restart(trial.id)
        timeout = self._state.spec.search.trial_timeout
        job = Job(
            trial=trial.id,
            config=self._state.space.config(trial.params).to_data(),
            params=trial.params,
            seeds=trial.seeds,
            eval_seed=trial.eval_seed,
            index=trial.index,
            checkpoint=trial.checkpoint,
            pause_after=self.planner.pause_after if trial.phase == "search" else None,
            seconds_left=timeout and timeout - trial.seconds,
            run=str(self._folder.path),
            root=str(self._code.root),
            shipped=self._shipped,
            search_path=[] if self._shipped else [str(Path(folder).absolute()) for folder in sys.path],
            stop_file=str(self._folder.scratch / f"stop-{next(self._job_numbers)}"),
        )
        job.hang_file.unlink(missing_ok=True)
        self.running[trial.id] = _Running(job)
        return job

    def _restart(self, trial_id: str) -> Trial:
        self.journal.record("restarted", trial=trial_id)
        self._folder.tidy(self._state.trials[trial_id])
        return self._state.trials[trial_id]

    def started(self, trial_id: str) -> None:
        self.journal.record("started", trial=trial_id)

    def reported(self, trial_id: str, report: Report) -> bool:
        """Returns whether the job goes on."""
        trial, running = self._state.trials[trial_id], self.running[trial_id]
        if report.outcome == "blocked":
            raise RunError(report.error)
        if report.outcome == "stopped":
            self.journal.record("paused", trial=trial_id)
            return False
        if report.outcome != "evaluated":
            self._fail(trial, report.outcome, report.error)
            return False
        state: TrialState = "running"
        if report.index == self._state.spec.n_evaluations:
            state = "completed"
        elif trial.phase == "search" and self._early_stopping.should_stop(
            trial_id, report.index, report.value
        ):
            state = "pruned"
        elif report.index == running.job.pause_after:
            state = "pending"
        running.uncommitted = report, state
        return state == "running"

    def checkpointed(self, trial_id: str, written: Path) -> None:
        """An evaluation enters the journal only now, in one line with its checkpoint and its consequence."""
        running = self.running[trial_id]
        if running.uncommitted is None:
            return
        (report, state), running.uncommitted = running.uncommitted, None
        name = f"resume-{report.index:04}"
        checkpoints.adopt(written, running.job.folder, name)
        fields = {
            key: getattr(report, key)
            for key in ("value", "seconds", "evaluations", "engine", "engine_reason")
        }
        self.journal.record("evaluated", trial=trial_id, state=state, checkpoint=name, **fields)
        self._folder.tidy(self._state.trials[trial_id])
        self._warn_of_cut_episodes(report)

    def released(self, trial_id: str) -> None:
        del self.running[trial_id]

    def lost(self, trial_id: str, cause: str, worker_died: bool) -> None:
        """The job ended without a report."""
        trial, job = self._state.trials[trial_id], self.running.pop(trial_id).job
        if trial.ended:
            return
        if re.search("No space left|quota exceeded", cause):
            raise RunError("The disk is full. Free some space.")
        if job.hang_file.exists() and job.hang_file.stat().st_size:
            job.hang_file.replace(job.folder / "error.txt")
            self._fail(trial, "timed_out", None)
        elif not worker_died:
            self._fail(trial, "crashed", cause)
        elif trial.deaths < RETRIES:
            self.journal.record("died", trial=trial_id, error=cause)
        else:
            self._fail(trial, "crashed", f"its worker process died {RETRIES + 1} times: {cause}")
        job.hang_file.unlink(missing_ok=True)

    def stop_unwanted_jobs(self) -> None:
        if self._state.search_ended_by is None and self.planner.search_must_stop():
            self.stop_jobs(
                [trial_id for trial_id in self.running if self._state.trials[trial_id].phase == "search"]
            )

    def stop_jobs(self, trial_ids: list[str]) -> None:
        for trial_id in trial_ids:
            Path(self.running[trial_id].job.stop_file).touch()

    def _fail(self, trial: Trial, state: TrialState, error: str | None) -> None:
        if state == "timed_out":
            error = f"no end after search.trial_timeout ({self._state.spec.search.trial_timeout:g} s)"
        self.journal.record("ended", trial=trial.id, state=state, error=error)
        self._folder.tidy(trial)
        self._give_up_if_hopeless()

    def _give_up_if_hopeless(self) -> None:
        fresh = [trial for trial in self._state.trials.values() if trial.id not in self._ended_before]
        if found := common_failure(self._state, fresh):
            summary, trials = found
            self.journal.record("gave_up", trials=[trial.id for trial in trials])
            raise RunError(f"{summary} {first_failure(self.journal, trials)}")

    def _warn_of_cut_episodes(self, report: Report) -> None:
        if any(evaluation["cut_episodes"] for evaluation in report.evaluations):
            self.journal.warn(cut_episodes_warning(self._state.spec))
