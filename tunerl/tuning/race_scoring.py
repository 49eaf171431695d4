"""Scores a trial of a race on all evaluation episodes, when a decision rests on its score."""

from collections.abc import Collection
from dataclasses import replace

from tunerl.findings import race_results
from tunerl.findings.outcomes import promise_of_trial
from tunerl.runs import events
from tunerl.runs.journal import Journal
from tunerl.runs.records import Trial


class FullScoring:
    """Keeps luck from deciding a race, in which most evaluations play only a few episodes.

    Say that a trial scores 500 three times on two episodes. Before that counts as solving the task, the trial is asked
    to play all ten. It gets a worker ahead of all others for that one evaluation, and then goes back to two.

    :param busy: The ids of the trials that have a worker.
    """

    def __init__(self, journal: Journal, busy: Collection[str]) -> None:
        self._journal = journal
        self._state = journal.state
        self._busy = busy
        self._results_seen: dict[str, int] = {}
        self._outdated_jobs: set[str] = set()
        self.solver: Trial | None = None
        """The first trial that has solved the task."""

    @property
    def asked(self) -> list[Trial]:
        """The trials whose next evaluation is to play all episodes."""
        if self.solver is not None:
            return []
        return [trial for trial in self._state.unfinished("search") if trial.horizon.plays_all_episodes]

    def ask(self, trial: Trial) -> None:
        if not trial.horizon.plays_all_episodes:
            self._set_all_episodes(trial, True)

    def release_scored(self) -> None:
        """Lets the trials that have played all episodes go back to short evaluations."""
        for trial in self.asked:
            if trial.evaluations and race_results.has_all_episodes(self._state, trial.evaluations[-1]):
                self._set_all_episodes(trial, False)

    def _set_all_episodes(self, trial: Trial, plays_all: bool) -> None:
        horizon = replace(trial.horizon, plays_all_episodes=plays_all)
        self._journal.record(events.HorizonChanged(trial=trial.id, horizon=horizon))
        if trial.id in self._busy:
            self._outdated_jobs.add(trial.id)

    def has_outdated_job(self, trial: Trial) -> bool:
        """Whether the trial's horizon has changed while it runs. It must then pause, and go on with the new one."""
        return trial.id in self._outdated_jobs

    def outdate_running_jobs(self) -> None:
        self._outdated_jobs.update(self._busy)

    def forget_ended_jobs(self) -> None:
        self._outdated_jobs.intersection_update(self._busy)

    def look_for_solver(self) -> None:
        """Sets `solver` if a new result has solved the task on all episodes, and asks for them if it had fewer."""
        for trial in self._state.unfinished("search"):
            if self._results_seen.get(trial.id) == len(trial.curve):
                continue
            self._results_seen[trial.id] = len(trial.curve)
            if self.solver is not None or not race_results.has_solved(self._state, trial):
                continue
            if race_results.has_all_episodes(self._state, trial.evaluations[-1]):
                self.solver = trial
            else:
                self.ask(trial)

    def check_luckiest(self, leaders: Collection[str]) -> None:
        """Asks for all episodes if a paused trial has the race's best result, on only a few of them.

        The leaders need no such check, as a training's last evaluation plays all episodes.
        """
        state = self._state

        def best_result(trial: Trial) -> float:
            # Luck that all episodes have refuted must not hide the next trial in line.
            if trial.id not in leaders and race_results.is_fully_scored(state, trial):
                return state.metric.gain(promise_of_trial(state, trial))
            return race_results.peak(state, trial)

        luckiest = max(race_results.competitors(state), key=best_result, default=None)
        if luckiest is None or luckiest.ended or luckiest.id in leaders:
            return
        if not race_results.is_fully_scored(state, luckiest):
            self.ask(luckiest)
