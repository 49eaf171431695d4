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
from tunerl.tuning.race_curves import RaceCurves
from tunerl.tuning.race_scoring import FullScoring
from tunerl.tuning.race_standings import Standings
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
        self._curves = RaceCurves(self.state, self._policy)
        self._scoring = FullScoring(self.journal, self.busy)
        # Weaker trials took the places of the crashed ones, so the leaders are chosen anew when those come back.
        self._has_recovered_trials = any(self.state.trials[name].can_recover for name in self.state.to_retry)
        # To go on, these would have to start again, and would lose the agents that they have.
        finalists = [trial for trial in self.state.in_phase("search") if trial.ended and trial.may_go_on]
        self._damaged = [trial.id for trial in finalists if self.storage.is_damaged(trial)]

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
        moving = [trial for trial in self._field(race) if not self._curves.has_stalled(trial)]
        return self.first_free(list(self._standings().for_cut(moving or self._field(race))))

    def unwanted(self, running: list[Trial]) -> list[Trial]:
        race = self.state.race
        if race is None:
            return []
        being_scored = {trial.id for trial in self._scoring.asked}
        training = [trial for trial in running if trial.id not in being_scored]
        dropped = [trial for trial in training if race.cuts_made and trial.id not in race.leaders]
        outdated = [trial for trial in running if self._scoring.has_outdated_job(trial)]
        return dropped or outdated or self._in_the_way(race, training)

    def _in_the_way(self, race: Race, training: list[Trial]) -> list[Trial]:
        """The trial to pause, if a decision waits for a trial that has no worker.

        Before a cut, that is one which trains ahead on a spare worker. In the final it is the least promising leader.
        """
        if len(self.busy) < self.state.workers:
            return []
        if race.is_final:
            is_scoring_held_up = any(trial.id not in self.busy for trial in self._scoring.asked)
            return self._standings().by_outlook(training)[-1:] if is_scoring_held_up else []
        if self.wanted() is None:
            return []
        ahead = [trial for trial in training if self._is_ready_for_cut(race, trial)]
        return ahead[:1]

    def pause_after(self, trial: Trial) -> int | None:
        if trial.horizon.plays_all_episodes:
            return trial.index + 1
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
        usual_cores = state.settings.resources.cpus
        cores = math.floor(state.workers * usual_cores / n_leaders)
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
        self._scoring.forget_ended_jobs()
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
        self._scoring.release_scored()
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
        """The trials that are to be scored, and those of the field that have yet to reach the next cut or the end."""
        field = self._field(race)
        if not race.is_final:
            field = [trial for trial in field if not self._is_ready_for_cut(race, trial)]
        return self._scoring.asked + field

    def _is_ready_for_cut(self, race: Race, trial: Trial) -> bool:
        """Whether the trial has trained as far as the next cut asks, or has shown that it would get no further."""
        after = race.plan.cuts[race.cuts_made].after
        # Long episodes spread a trial's evaluations out. That must not buy it more time than its rivals get.
        has_had_its_time = (
            self._interval is not None and bool(trial.curve) and trial.seconds >= after * self._interval
        )
        return trial.index >= after or has_had_its_time or self._curves.has_stalled(trial)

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
        if not race.is_final or self._scoring.solver is not None:
            return False
        return len(self._contenders()) < state.workers and self._has_time_for_newcomer(race)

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

    def _choose_leaders(self, race: Race) -> None:
        n_cuts = len(race.plan.cuts)
        self._scoring.look_for_solver()
        if self._scoring.solver is not None:
            self._record_leaders(race, [], n_cuts)
            return
        if self._is_probing_late(race):
            if not self.state.is_open_ended and self._lacks_trials(race):
                self.journal.warn(
                    "The time budget is too short for all of search.trials, so fewer configs race."
                )
            self._cut(race, n_cuts)
        if self._has_recovered_trials and race.cuts_made:
            self._cut(race, race.cuts_made)
        self._has_recovered_trials = False
        while not (race.is_final or self._behind(race) or self._lacks_trials(race)):
            self._cut(race, race.cuts_made + 1)
        if race.is_final:
            self._record_leaders(race, self._final_leaders(race), n_cuts)
            if self._is_near_end(race):
                self._scoring.check_luckiest(race.leaders)

    def _is_near_end(self, race: Race) -> bool:
        """Whether the leaders have had most of their chance to beat the results of the paused trials."""
        if self._interval is None:
            return not self._field(race)
        return not self._has_time_for_newcomer(race)

    def _cut(self, race: Race, number: int) -> None:
        """Makes the cut of this number, counted from 1. A trial that was cut earlier can pass it too."""
        places = self.state.workers
        if number < len(race.plan.cuts):
            places = max(race.plan.cuts[number - 1].keep, places)
        ranked = self._standings().for_cut(self._contenders())
        self._record_leaders(race, ranked[:places], number)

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
        standings = self._standings()
        places = state.workers
        dropouts = sum(state.trials[trial_id].has_dropped_out for trial_id in race.leaders)
        if self._interval is None:
            # Without a time to fill, only the place of a leader that has dropped out is given to another.
            return standings.by_claim(leaders, waiting)[: min(len(leaders) + dropouts, places)]
        if self._is_near_end(race):
            # The same holds once it is too late for a waiting trial to overtake a leader.
            has_time = self.budget.seconds_left_to_train > self._interval
            stand_ins = standings.by_outlook(waiting)[:dropouts] if has_time else []
            return (standings.by_outlook(leaders) + stand_ins)[:places]
        hopeful = standings.hopeful(leaders, waiting)[:places]
        if hopeful and self._cores_of_share(standings.by_outlook(hopeful)[0], len(hopeful)):
            return hopeful
        return standings.by_claim(leaders, waiting)[:places]

    def _standings(self) -> Standings:
        evaluations_left = None
        if self._interval is not None:
            evaluations_left = max(self.budget.seconds_left_to_train, 0) / self._interval
        return Standings(self.state, self._policy, self._curves, evaluations_left)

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
        winner = race_results.best_agent(state)
        # An earlier winner may be better than the solver, and just never have scored so well several times in a row.
        if self._scoring.solver is not None and not state.winners:
            winner = self._scoring.solver
        if winner is not None and winner is not ranking.winner(state):
            self.journal.record(events.WinnerChosen(trial=winner.id, test=0))
        reason: events.SearchEnd = "time_budget" if state.has_deadline else "trials"
        if state.round.finish is not None:
            reason = "finish"
        self.journal.record(events.SearchEnded(reason="target" if self._scoring.solver else reason))
        self._end_trials()

    def _end_trials(self) -> None:
        """Completes the winner and the finalists, which keep their checkpoints for a resume, and prunes the others."""
        state = self.state
        if (winner := ranking.winner(state)) is None or state.race is None:
            return
        kept = {winner.id, *self._finalists_at_end(state.race)}
        for trial in state.unfinished("search"):
            is_kept = trial.was_completed or (trial.id in kept and bool(trial.curve))
            self.journal.record(events.Ended(trial=trial.id, state="completed" if is_kept else "pruned"))

    def _finalists_at_end(self, race: Race) -> list[str]:
        """The ids of the leaders. If some have lent their cores, the trials that trained longest fill the places."""
        state = self.state
        finalists = [trial_id for trial_id in race.leaders if not state.trials[trial_id].has_dropped_out]
        if self._scoring.solver is not None:
            return finalists
        others = [
            trial for trial in state.in_phase("search") if trial.may_go_on and trial.id not in finalists
        ]
        others.sort(key=lambda trial: trial.seconds, reverse=True)
        free_places = max(state.workers - len(finalists), 0)
        return finalists + [trial.id for trial in others[:free_places]]
