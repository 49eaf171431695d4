"""What becomes of a trial that fails: it goes on from its checkpoint, starts again, or ends."""

from tunerl.errors import RunError
from tunerl.runs import events
from tunerl.runs.folder import Storage
from tunerl.runs.journal import Journal
from tunerl.runs.records import Trial, TrialState
from tunerl.tuning.circuit_breaker import common_failure, first_failure
from tunerl.tuning.job import StepResult

RETRIES = 2


class Failures:
    """Decides what follows from a trial's failure, and records that in the journal.

    Say that a worker is killed. Its trial goes on from its checkpoint, and does so again after a second death. The
    third in a row ends it as crashed. If many trials end in the same way, the whole command stops with an error.
    """

    def __init__(self, journal: Journal, storage: Storage) -> None:
        self._journal = journal
        self._state = journal.state
        self._storage = storage
        self._ended_before: set[str] = set()

    def begin_command(self) -> None:
        """Brings back the trials that a resume is to retry, and restarts those whose checkpoints are damaged."""
        for trial in list(self._state.trials.values()):
            if trial.id in self._state.to_retry:
                self._retry(trial)
            elif not trial.ended:
                self.restart_if_damaged(trial)
        self._ended_before = {trial.id for trial in self._state.trials.values() if trial.ended}

    def _retry(self, trial: Trial) -> None:
        if trial.can_recover and not self._storage.is_damaged(trial):
            self._journal.record(events.Recovered(trial=trial.id))
        else:
            self._journal.record(events.Restarted(trial=trial.id))

    def restart_if_damaged(self, trial: Trial) -> bool:
        """Returns whether the trial starts again."""
        if is_damaged := self._storage.is_damaged(trial):
            self._journal.warn(f"The checkpoint of trial {trial.id} is damaged, so that trial starts again.")
            self._journal.record(events.Restarted(trial=trial.id))
        return is_damaged

    def lose_worker(self, trial: Trial, result: StepResult) -> None:
        """Handles a worker that has died, hung or run out of memory."""
        if result.outcome == "hung" and trial.deaths:
            self.fail(trial, "timed_out", None)
        elif trial.deaths < RETRIES:
            self._journal.record(events.Died(trial=trial.id, error=result.error or ""))
        elif result.outcome == "out_of_memory":
            self.fail(trial, "crashed", result.error)
        else:
            error = f"its worker process died {RETRIES + 1} times in a row: {result.error}"
            self.fail(trial, "crashed", error)

    def crash(self, trial: Trial, error: str | None) -> None:
        """Handles an exception in a training.

        A race puts its time into a few long trainings, so there a rare fault of the env must not end one.
        """
        can_go_on = trial.horizon.may_grow and trial.saved_steps > 0 and trial.deaths < RETRIES
        if not can_go_on:
            self.fail(trial, "crashed", error)
            return
        self._journal.record(events.Died(trial=trial.id, error=error or "", is_crash=True))
        self._journal.warn(
            f"Trial {trial.id} crashed, and went on from its checkpoint. The details are in "
            f"trials/{trial.id}/error.txt, in the run folder."
        )

    def fail(self, trial: Trial, state: TrialState, error: str | None) -> None:
        """Ends the trial. Raises RunError if so many have failed that the rest would too."""
        if state == "timed_out":
            error = f"no end after search.trial_timeout ({self._state.settings.search.trial_timeout:g} s)"
        self._journal.record(events.Ended(trial=trial.id, state=state, error=error))
        if self._gets_second_try(trial):
            self._journal.record(events.Restarted(trial=trial.id, is_automatic=True))
        else:
            self._give_up_if_all_fail()

    def _gets_second_try(self, trial: Trial) -> bool:
        """Whether a failed trial starts again at once. A result rests on each fresh seed, but on no search trial."""
        if self._state.has_timed_trainings:
            return False  # the other seeds have all of the time
        is_fresh_seed = trial.source is not None or self._state.experiment.kind == "seeds"
        return is_fresh_seed and trial.is_lost and not trial.retries

    def _give_up_if_all_fail(self) -> None:
        fresh = [trial for trial in self._state.trials.values() if trial.id not in self._ended_before]
        if failure := common_failure(self._state, fresh):
            summary, trials = failure
            # A race's leaders fail first, so they may not be among the latest failures.
            victims = [*trials, *(trial for trial in fresh if trial.can_recover)]
            self._journal.record(events.GaveUp(trials=list(dict.fromkeys(victim.id for victim in victims))))
            raise RunError(f"{summary} {first_failure(self._storage, trials)}")
