"""A race that follows its user's requests: it makes room for added configs, and can be finished early."""

from dataclasses import replace

from tunerl.findings import race_results
from tunerl.runs import events
from tunerl.runs.race import Race
from tunerl.runs.records import Horizon, Trial
from tunerl.spec.config import evaluations_that_fit
from tunerl.tuning.phase import NewTrial, RunContext
from tunerl.tuning.race import RacePhase
from tunerl.tuning.search_phase import next_added_trial, next_search_trial

# At a finish, at least so many trials are scored, as the one with the highest result may only have been lucky.
_LEAST_SCORED = 2


class SteeredRacePhase(RacePhase):
    """A `RacePhase` with `add` and `finish`. Without such a request it behaves just as that class does.

    An added config is a guest. It takes the worker of the least promising trial, and no cut drops it until it has
    trained as long as the trials at the next cut, or at the last one. From then on it races like any other.

    At a finish, the trials with the highest results are evaluated at once on all episodes. So the winner is chosen as
    carefully as at the planned end.
    """

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._has_seen_finish = False

    @property
    def _is_open(self) -> bool:
        """Whether the race is under way, and has not solved its task."""
        state = self.state
        return state.race is not None and state.round.search_ended_by is None and self._scoring.solver is None

    @property
    def _is_finishing(self) -> bool:
        return self._is_open and self.state.round.finish is not None

    def wanted(self) -> Trial | NewTrial | None:
        if self._is_finishing:
            return self._wanted_for_finish()
        if self._is_open and (added := next_added_trial(self.state, self.seeds)):
            return replace(added, horizon=self._horizon_of_guest(added))
        return super().wanted()

    def spare(self) -> Trial | NewTrial | None:
        return None if self._is_finishing else super().spare()

    def unwanted(self, running: list[Trial]) -> list[Trial]:
        if self._is_finishing:
            kept = {trial.id for trial in self._to_be_scored() if not self._scoring.has_outdated_job(trial)}
            return [trial for trial in running if trial.id not in kept]
        guests = {trial.id for trial in self._guests()}
        others = [trial for trial in running if trial.id not in guests]
        return super().unwanted(others) or self._in_the_way_of_guests(others, guests)

    def pause_after(self, trial: Trial) -> int | None:
        if self._is_finishing:
            return trial.index + 1
        return self._end_of_stay(trial) if self._is_guest(trial) else super().pause_after(trial)

    def cores_for(self, trial: Trial) -> int | None:
        """A guest needs the cores that the leaders would borrow."""
        return None if self._guests() else super().cores_for(trial)

    def is_due_at_once(self, trial: Trial) -> bool:
        return self._is_finishing

    def advance(self) -> None:
        if self._is_finishing:
            self._advance_finish()
        else:
            super().advance()

    def _behind(self, race: Race) -> list[Trial]:
        trials = self._guests() + super()._behind(race)
        return list({trial.id: trial for trial in trials}.values())

    def _guests(self) -> list[Trial]:
        """The added trials that have yet to train for as long as they are promised."""
        race = self.state.race
        if race is None:
            return []
        return list(filter(self._is_guest, map(self.state.trials.__getitem__, race.joined_after)))

    def _is_guest(self, trial: Trial) -> bool:
        if trial.origin != "added" or trial.ended or not self._is_open:
            return False
        return trial.index < self._end_of_stay(trial)

    def _end_of_stay(self, trial: Trial) -> int:
        """The evaluation up to which an added trial is sure to train."""
        race = self.state.race
        assert race is not None
        cuts = race.plan.cuts
        cuts_missed = race.joined_after[trial.id]
        if cuts_missed < len(cuts):
            return cuts[cuts_missed].after
        if self._interval is None:
            # There is no time to keep, and the leaders may end before it is judged.
            return trial.n_evaluations
        return max(cuts[-1].after, self._policy.window)

    def _horizon_of_guest(self, added: NewTrial) -> Horizon:
        """That of an entrant, but no longer than the time that is left."""
        horizon = self.horizon_for(added.params or {})
        seconds_left = self.budget.seconds_left_to_train
        if self._interval is None or horizon.seconds is None or horizon.seconds <= seconds_left:
            return horizon
        seconds = max(seconds_left, self._interval)
        evaluations = evaluations_that_fit(horizon.steps[0], round(seconds / self._interval))
        return replace(horizon, seconds=seconds, evaluations=evaluations)

    def _in_the_way_of_guests(self, others: list[Trial], guests: set[str]) -> list[Trial]:
        """The least promising of these running trials, one for each guest that would otherwise have no worker."""
        waiting = len(guests - set(self.busy)) + len(self.state.waiting_additions)
        idle_workers = self.state.workers - len(self.busy)
        if waiting <= max(idle_workers, 0) or not self._is_open:
            return []
        return self._standings().by_outlook(others)[::-1][: waiting - idle_workers]

    def _finalists(self) -> list[Trial]:
        """The unfinished trials that compete at a finish: the final leaders, and those with the highest results."""
        state = self.state
        assert state.race is not None
        unfinished = state.unfinished("search")
        evaluated = [trial for trial in unfinished if trial.curve]
        if not state.has_results:
            return unfinished[:1]  # it gives the run an agent
        evaluated.sort(key=lambda trial: race_results.peak(state, trial), reverse=True)
        leaders = state.race.leaders if state.race.is_final else {}
        places = max(state.workers, _LEAST_SCORED)
        return evaluated[:places] + [trial for trial in evaluated[places:] if trial.id in leaders]

    def _to_be_scored(self) -> list[Trial]:
        """The finalists that have not played all episodes since the user asked to finish."""
        state = self.state
        assert state.round.finish is not None
        asked_at = state.round.finish.elapsed

        def is_scored(trial: Trial) -> bool:
            is_recent = bool(trial.curve) and trial.curve[-1].elapsed >= asked_at
            return is_recent and race_results.has_all_episodes(state, trial.evaluations[-1])

        return [trial for trial in self._finalists() if not is_scored(trial)]

    def _wanted_for_finish(self) -> Trial | NewTrial | None:
        state = self.state
        if state.has_results or state.unfinished("search"):
            return self.first_free(list(self._to_be_scored()))
        may_start = state.n_search_trials < state.total_trials
        return next_search_trial(state, self.seeds) if may_start else None

    def _advance_finish(self) -> None:
        race = self.state.race
        assert race is not None
        self._scoring.forget_ended_jobs()
        if not self._has_seen_finish:
            # A job that is under way would train on to its next evaluation, which may be minutes away.
            self._has_seen_finish = True
            self._scoring.outdate_running_jobs()
        for trial in self._to_be_scored():
            self._scoring.ask(trial)
        is_out_of_time = self.clock.now >= self.budget.cut_off
        if self.is_busy or (self.wanted() and not is_out_of_time):
            return
        ids = [trial.id for trial in self._finalists()]
        if ids != list(race.leaders) or not race.is_final:
            self.journal.record(events.LeadersChosen(trials=ids, cuts_made=len(race.plan.cuts)))
        self._end()
