"""The search for the best agent: configs race by the clock, and the leaders go on training."""

import math
from dataclasses import replace

from tunerl.findings import race_results, ranking
from tunerl.planning.evaluation_plan import EVALUATION_SHARE
from tunerl.planning.race_budget import RaceBudget
from tunerl.planning.speedups import predict_speedup
from tunerl.runs import events
from tunerl.runs.race import Race
from tunerl.runs.records import Horizon, Trial
from tunerl.space.space import Params
from tunerl.spec.config import evaluations_that_fit
from tunerl.tuning.phase import NewTrial, Phase, RunContext
from tunerl.tuning.race_standings import Standings, has_stalled
from tunerl.tuning.search_phase import next_search_trial

# A trial that trains by the clock must end by itself before `search.trial_timeout` ends it as a failure.
_SHARE_OF_TIMEOUT = 0.9


class RacePhase(Phase):
    """Successive halving in which no training is repeated, and no trial is out for good before the end.

    Every trial has the schedules of a finalist from its start. At each cut the most promising ones go on from their
    checkpoints, and the others wait. After the last cut there is one leader for each worker. A leader that stalls or
    collapses gives its place to a waiting trial that now has the better outlook. Where more cores make the best
    trial faster, it gets those of the leaders that can no longer catch up with it.

    Say that two workers have ten minutes. Nine configs train for half a minute, five for twice that, and three for
    twice that again. The best two get the rest, and have then trained for seven minutes each.
    """

    name = "search"
    budget: RaceBudget

    def __init__(self, context: RunContext) -> None:
        super().__init__(context)
        self._policy = self.budget.race_policy
        self._can_lend_cores = context.can_lend_cores
        self._interval = self.state.header.evaluation_interval
        self._events_seen = -1
        self._results_seen: dict[str, int] = {}
        self._outdated_jobs: set[str] = set()
        """The trials whose horizon has changed while they run. They pause, and go on with the new one."""
        self._solver: Trial | None = None
        """The first trial that has solved the task."""
        # To go on, these would have to start again, and would lose the agents that they have.
        completed = [trial for trial in self.state.in_phase("search") if trial.state == "completed"]
        self._damaged = [trial.id for trial in completed if self.storage.is_damaged(trial)]

    def wanted(self) -> Trial | NewTrial | None:
        race = self.state.race
        if self.state.round.search_ended_by is not None:
            return None
        if race is None:
            return next_search_trial(self.state, self.seeds)  # it says only that there is work, for now
        if trial := self.first_free(list(self._behind(race))):
            return trial
        return next_search_trial(self.state, self.seeds) if self._lacks_trials(race) else None

    def spare(self) -> Trial | NewTrial | None:
        """While a cut waits for its last trials, the most promising of the others trains on."""
        race = self.state.race
        if race is None or race.is_final or self.state.round.search_ended_by is not None or not self.is_busy:
            return None
        moving = [trial for trial in self._field(race) if not has_stalled(self.state, trial, self._policy)]
        return self.first_free(list(self._standings().for_cut(moving or self._field(race))))

    def unwanted(self, running: list[Trial]) -> list[Trial]:
        race = self.state.race
        if race is None:
            return []
        dropped = [trial for trial in running if race.cuts_made and trial.id not in race.leaders]
        outdated = [trial for trial in running if trial.id in self._outdated_jobs]
        return dropped or outdated or self._in_the_way(race, running)

    def _in_the_way(self, race: Race, running: list[Trial]) -> list[Trial]:
        """A trial that trains ahead on a spare worker, if the next cut now waits for a trial that has none."""
        if race.is_final or len(self.busy) < self.state.workers or self.wanted() is None:
            return []
        ahead = [trial for trial in running if self._is_ready_for_cut(race, trial)]
        return ahead[:1]

    def pause_after(self, trial: Trial) -> int | None:
        race = self.state.race
        if race is None or race.is_final:
            return None
        later_cuts = (cut.after for cut in race.plan.cuts if cut.after > trial.index)
        return next(later_cuts, 2 * trial.index)

    def seconds_allowed(self, trial: Trial) -> float | None:
        if trial.horizon.seconds is None:
            return None
        return min(trial.horizon.seconds - trial.seconds, self.budget.seconds_left_to_train)

    def cores_for(self, trial: Trial) -> int | None:
        """The leaders share the cores of the workers that have no trial."""
        race = self.state.race
        if not self._can_lend_cores or race is None or not race.is_final or trial.id not in race.leaders:
            return None
        # Leaders that have completed count too: the others then end within seconds, and a pause would only delay them.
        sharing = [trial_id for trial_id in race.leaders if not self.state.trials[trial_id].has_dropped_out]
        return self._cores_of_share(trial, max(len(sharing), 1))

    def _cores_of_share(self, trial: Trial, n_leaders: int) -> int | None:
        """The cores that a trial gets as one of so many leaders, or None if it would gain little from them."""
        state = self.state
        own = state.settings.resources.cpus
        cores = math.floor(state.workers * own / n_leaders)
        threads = state.settings.resources.threads
        if not self._can_lend_cores or cores <= threads or not trial.evaluations:
            return None
        speedup = predict_speedup(state, trial.params, trial.evaluations[-1].steps_per_second, cores, threads)
        return cores if speedup >= self._policy.least_speedup else None

    def advance(self) -> None:
        state = self.state
        if state.round.search_ended_by is not None:
            self._end_trials()
            return
        if state.race is None and state.knows_workers:
            self.journal.record(self.budget.plan_race())
        if (race := state.race) is None:
            return
        self._outdated_jobs.intersection_update(self.busy)
        if self._damaged and self._events_seen < 0:
            trials = ", ".join(self._damaged)
            self.journal.warn(
                f"A checkpoint is missing or damaged, so these trials can't train further: {trials}."
            )
        if self._events_seen != state.events_applied or self._is_probing_late(race):
            self._choose_leaders(race)
            self._events_seen = state.events_applied
        if race.is_final:
            self._give_leaders_the_rest(race)
        is_out_of_time = self.clock.now >= self.budget.cut_off
        if not self.is_busy and (is_out_of_time or self.wanted() is None):
            self._end()

    def _field(self, race: Race) -> list[Trial]:
        """The trials that are to train now: all at first, and after a cut the leaders."""
        if not race.cuts_made:
            return self.state.unfinished("search")
        leaders = [self.state.trials[trial_id] for trial_id in race.leaders]
        return [trial for trial in leaders if not trial.ended]

    def _behind(self, race: Race) -> list[Trial]:
        """The trials of the field that have yet to reach the next cut, or the end."""
        if race.is_final:
            return self._field(race)
        return [trial for trial in self._field(race) if not self._is_ready_for_cut(race, trial)]

    def _is_ready_for_cut(self, race: Race, trial: Trial) -> bool:
        """Whether the trial has trained as far as the next cut asks, or has shown that it would get no further."""
        after = race.plan.cuts[race.cuts_made].after
        # Long episodes spread a trial's evaluations out. That must not buy it more time than its rivals get.
        has_had_its_time = (
            self._interval is not None and bool(trial.curve) and trial.seconds >= after * self._interval
        )
        return trial.index >= after or has_had_its_time or has_stalled(self.state, trial, self._policy)

    def _lacks_trials(self, race: Race) -> bool:
        """Whether a new trial is to start: as an entrant, or on a worker for which no waiting trial is left."""
        state = self.state
        trials = state.planned_trials
        if len(trials) >= state.trial_limit:
            return False
        if not race.cuts_made:
            return (
                sum(trial.error is None and not trial.is_too_large for trial in trials) < race.plan.entrants
            )
        if not race.is_final or self._solver is not None:
            return False
        return len(state.unfinished("search")) < state.workers and self._has_time_for_newcomer(race)

    def _has_time_for_newcomer(self, race: Race) -> bool:
        """Whether there is time to be filled, and enough of it for another trial to show something."""
        if self._interval is None:
            return False
        return (
            self.budget.seconds_left_to_train
            > (race.plan.cuts[-1].after + self._policy.window) * self._interval
        )

    def horizon_for(self, params: Params) -> Horizon:
        assert self.state.race is not None
        plan = self.state.race.plan
        horizon = replace(self.state.file_horizon(params), may_grow=True)
        if plan.seconds is None:
            return horizon
        if self.state.settings.eval.every is None:
            horizon = replace(horizon, evaluation_share=EVALUATION_SHARE)
        evaluations = evaluations_that_fit(horizon.steps[0], plan.evaluations)
        return replace(horizon, evaluations=evaluations, seconds=self._within_timeout(plan.seconds))

    def _within_timeout(self, seconds: float) -> float:
        return min(seconds, _SHARE_OF_TIMEOUT * (self.state.settings.search.trial_timeout or math.inf))

    def _is_probing_late(self, race: Race) -> bool:
        if race.is_final or race.plan.final_seconds is None or not self.state.has_results:
            return False
        return self.budget.seconds_left_to_train < race.plan.final_seconds

    def _look_for_solver(self) -> None:
        for trial in self.state.unfinished("search"):
            if self._results_seen.get(trial.id) != len(trial.curve):
                self._results_seen[trial.id] = len(trial.curve)
                if self._solver is not None or not race_results.has_solved(self.state, trial):
                    continue
                if race_results.has_all_episodes(self.state, trial.evaluations[-1]):
                    self._solver = trial
                else:
                    self._ask_for_all_episodes(trial)

    def _ask_for_all_episodes(self, trial: Trial) -> None:
        if not trial.horizon.plays_all_episodes:
            horizon = replace(trial.horizon, plays_all_episodes=True)
            self.journal.record(events.HorizonChanged(trial=trial.id, horizon=horizon))
            self._outdated_jobs |= {trial.id}.intersection(self.busy)

    def _choose_leaders(self, race: Race) -> None:
        n_cuts = len(race.plan.cuts)
        self._look_for_solver()
        if self._solver is not None:
            self._record_leaders(race, [], n_cuts)
            return
        if self._is_probing_late(race):
            if not self.state.is_open_ended and self._lacks_trials(race):
                self.journal.warn(
                    "The time budget is too short for all of search.trials, so fewer configs race."
                )
            self._cut(race, n_cuts)
        while not (race.is_final or self._behind(race) or self._lacks_trials(race)):
            self._cut(race, race.cuts_made + 1)
        if race.is_final:
            self._record_leaders(race, self._final_leaders(race), n_cuts)

    def _cut(self, race: Race, number: int) -> None:
        """Makes the cut of this number, counted from 1. A trial that was cut earlier can pass it too."""
        workers = self.state.workers
        ranked = self._standings().for_cut(self._contenders())
        if number < len(race.plan.cuts):
            leaders = ranked[: max(race.plan.cuts[number - 1].keep, workers)]
        else:
            leaders = self._with_best_model_scored(self._field(race), ranked[:workers])
        self._record_leaders(race, leaders, number)

    def _record_leaders(self, race: Race, leaders: list[Trial], cuts_made: int) -> None:
        """Records the leaders if they have changed. One that has ended stays on the list, for a resume to find."""
        ids = [trial.id for trial in leaders]
        has_newcomer = not set(ids) <= race.leaders.keys()
        has_leaver = len(ids) < len(self._field(race))
        if cuts_made != race.cuts_made or has_newcomer or has_leaver:
            self.journal.record(events.LeadersChosen(trials=ids, cuts_made=cuts_made))

    def _contenders(self) -> list[Trial]:
        """The trials that can train further: also those that had completed when the run was given more time."""
        state = self.state
        return [trial for trial in state.in_phase("search") if not trial.ended or self._can_reopen(trial)]

    def _can_reopen(self, trial: Trial) -> bool:
        if not trial.may_go_on or (trial.ended_at or 0) > self.state.round.began or trial.id in self._damaged:
            return False
        more_seconds = self._within_timeout(trial.seconds + self.budget.seconds_left_to_train) - trial.seconds
        return more_seconds > self._policy.least_interval

    def _final_leaders(self, race: Race) -> list[Trial]:
        """The trials that should have the workers now, after the last cut."""
        state = self.state
        leaders: list[Trial] = []
        waiting: list[Trial] = []
        for trial in self._contenders():
            is_retry = trial.restarted and not trial.curve
            (leaders if trial.id in race.leaders or is_retry else waiting).append(trial)
        places = state.workers
        if self._interval is None:
            # Without a time to fill, only the place of a leader that has dropped out is given to another.
            failed = sum(state.trials[trial_id].has_dropped_out for trial_id in race.leaders)
            places = min(len(leaders) + failed, places)
        elif not self._has_time_for_newcomer(race):
            return self._standings().by_outlook(leaders)[:places]
        standings = self._standings()
        chosen = standings.by_claim(leaders, waiting)[:places]
        if self._interval is not None:
            hopeful = standings.hopeful(leaders, waiting)[:places]
            if hopeful and self._cores_of_share(standings.by_outlook(hopeful)[0], len(hopeful)):
                chosen = hopeful
        return self._with_best_model_scored(leaders, chosen)

    def _with_best_model_scored(self, leaders: list[Trial], chosen: list[Trial]) -> list[Trial]:
        """The chosen trials, unless a leader would leave with the best result so far on only a few episodes.

        It then stays for one more evaluation, in which its best model plays all episodes.
        """
        state = self.state
        leaving = [trial for trial in leaders if not any(trial is other for other in chosen)]
        if not leaving:
            return chosen
        luckiest = max(
            race_results.competitors(state) or leaving, key=lambda trial: race_results.peak(state, trial)
        )
        if not any(luckiest is trial for trial in leaving) or race_results.is_fully_scored(state, luckiest):
            return chosen
        self._ask_for_all_episodes(luckiest)
        return [*chosen[: state.workers - 1], luckiest]

    def _standings(self) -> Standings:
        if self._interval is None:
            return Standings(self.state, self._policy, None)
        return Standings(self.state, self._policy, max(self.budget.seconds_left_to_train, 0) / self._interval)

    def _give_leaders_the_rest(self, race: Race) -> None:
        """Sets the horizon of each leader that is about to go on, so that its schedules end as the time does."""
        for trial_id in race.leaders:
            trial = self.state.trials[trial_id]
            if trial_id in self.busy or (trial.ended and not self._can_reopen(trial)):
                continue
            horizon = self._horizon_to_the_end(race, trial)
            gap = abs((horizon.seconds or 0) - (trial.horizon.seconds or 0))
            if trial.ended or gap > self.budget.margin / 4:
                self.journal.record(events.HorizonChanged(trial=trial_id, horizon=horizon))

    def _horizon_to_the_end(self, race: Race, trial: Trial) -> Horizon:
        if self._interval is None:
            return trial.horizon
        seconds = self._within_timeout(trial.seconds + max(self.budget.seconds_left_to_train, 0))
        most = max(race.plan.evaluations, self._policy.evaluations)
        more = min(max(round((seconds - trial.seconds) / self._interval), 1), most)
        evaluations = evaluations_that_fit(trial.planned_steps, trial.index + more)
        return replace(trial.horizon, seconds=seconds, evaluations=evaluations)

    def _end(self) -> None:
        state = self.state
        has_trained = any(trial.started_at > state.round.began for trial in state.trials.values())
        if state.round.reason == "time" and not has_trained:
            self.journal.warn("No trial has trained further: the time was too short, or none has steps left.")
        winner = self._solver or race_results.best_agent(state)
        if winner is not None and winner is not ranking.winner(state):
            self.journal.record(events.WinnerChosen(trial=winner.id, test=0))
        reason: events.SearchEnd = "time_budget" if state.has_deadline else "trials"
        if state.round.finish is not None:
            reason = "finish"
        self.journal.record(events.SearchEnded(reason="target" if self._solver else reason))
        self._end_trials()

    def _end_trials(self) -> None:
        """Completes the winner and the leaders, which keep their checkpoints for a resume, and prunes the others."""
        state = self.state
        if (winner := ranking.winner(state)) is None or state.race is None:
            return
        for trial in state.unfinished("search"):
            is_kept = (
                trial is winner
                or trial.was_completed
                or (trial.id in state.race.leaders and bool(trial.curve))
            )
            self.journal.record(events.Ended(trial=trial.id, state="completed" if is_kept else "pruned"))
