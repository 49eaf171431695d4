"""The plan of a race, in which all the time goes to training unless the task is solved early."""

from dataclasses import replace
from statistics import fmean

from tunerl.findings import ranking
from tunerl.findings.race_results import steps_to_repeat
from tunerl.findings.seed_scores import fresh_trials
from tunerl.planning.budget import Budget
from tunerl.planning.costs import SECONDS_OF_A_REPORT, SECONDS_TO_START
from tunerl.planning.planner import Durations, Workload
from tunerl.planning.race_plan import RACE_POLICY, RacePolicy, plan_by_clock, plan_by_steps
from tunerl.planning.sizes import Sizes
from tunerl.runs.clock import Clock
from tunerl.runs.events import RacePlanned
from tunerl.runs.records import Candidate, Horizon, Trial
from tunerl.runs.state import RunState
from tunerl.spec.config import evaluations_that_fit

_MOST_EVALUATIONS_IN_TEST = 10


class RaceBudget(Budget):
    """The budget of a search with `goal: agent`."""

    race_policy: RacePolicy = RACE_POLICY

    def plan_race(self) -> RacePlanned:
        """The plan for a race that begins now, with workers that have yet to start."""
        state = self._state
        interval = state.header.evaluation_interval
        if interval is None:
            return plan_by_steps(
                state.settings.n_evaluations, state.workers, state.trial_limit, self.race_policy
            )
        seconds = max(
            self.seconds_left_to_train - SECONDS_TO_START / 2, self.seconds_left_to_train / 2, interval
        )
        arguments = seconds, state.deadline - state.command_began, interval, state.workers
        if not state.is_open_ended:
            return plan_by_clock(*arguments, state.trial_limit, self.race_policy)
        plan = plan_by_clock(*arguments, None, self.race_policy, state.settings.eval.episodes_before_last)
        if plan.entrants < len(state.given_configs):
            return plan_by_clock(*arguments, len(state.given_configs), self.race_policy)
        return plan

    @property
    def seconds_left_to_train(self) -> float:
        return self.end_of_training - self._clock.now

    @property
    def cut_off(self) -> float:
        """The leaders end by themselves. Their last evaluation may be late by the margin."""
        if self._state.has_deadline and self._state.has_results:
            return self.end_of_training + self.margin
        return super().cut_off

    @property
    def usual_sizes(self) -> Sizes:
        if self._solver is None:
            return Sizes()
        return Sizes(test_seeds=super().usual_sizes.test_seeds)

    @property
    def _solver(self) -> Trial | None:
        """The winner, if it solved the task. Only then are its settings tested."""
        if self._state.round.search_ended_by != "target":
            return None
        return ranking.winner(self._state)

    def _trials_to_come(self) -> float:
        state = self._state
        if state.race is None:
            return super()._trials_to_come()
        return 0 if state.race.cuts_made else max(state.race.plan.entrants - state.n_planned_trials, 0)

    def workload(self) -> Workload:
        state = self._state
        if (winner := self._solver) is None:
            return Workload(search_trials=self._trials_left(), usual=Sizes(), most=Sizes())
        baseline_done = self._done(fresh_trials(state, "test", state.baseline, 0))
        work = replace(self._first_round(), search_trials=0, baseline_tests_done=baseline_done)
        return self._in_test(work, winner, 0)

    def durations(self) -> Durations:
        state = self._state
        finish = self._closing_seconds + self.costs.evaluation_seconds()
        if state.has_deadline:
            finish = min(finish, self.policy.search_share * self.whole)
        if (winner := self._solver) is None:
            return Durations(
                search_trial=self._seconds_of_entrant(), finalist=0, winner=0, baseline=0, finish=finish
            )
        of_winner = (
            0 if ranking.is_baseline(state, winner) else self._seconds_in_test(winner.candidate, winner)
        )
        baseline = self._seconds_in_test(state.baseline, winner)
        return Durations(search_trial=0, finalist=0, winner=of_winner, baseline=baseline, finish=finish)

    def _seconds_of_entrant(self) -> float:
        """The mean time of a trial in a race by steps. One by the clock fills whatever time there is."""
        state = self._state
        if state.header.evaluation_interval is not None:
            return state.deadline
        plan = state.race.plan if state.race else self.plan_race()
        stops = [*(cut.after for cut in plan.cuts), plan.evaluations]
        runners = [plan.entrants, *(cut.keep for cut in plan.cuts)]
        stretches = [stop - start for start, stop in zip([0, *stops], stops, strict=False)]
        evaluations = sum(count * stretch for count, stretch in zip(runners, stretches, strict=True))
        return fmean(self.typical_trials()) * evaluations / (plan.entrants * plan.evaluations)

    def share_done(self, trial: Trial) -> float:
        return trial.progress

    def horizon_in_test(self, winner: Trial) -> Horizon:
        """The steps of the winner's exported config, with evaluations that lie no closer than those of the race."""
        steps = steps_to_repeat(winner)
        wanted = min(len(winner.curve) * steps // winner.timesteps, _MOST_EVALUATIONS_IN_TEST)
        return Horizon([steps], evaluations_that_fit(steps, wanted))

    def _seconds_in_test(self, config: Candidate, winner: Trial) -> float:
        """The time of one training in the test, going by those that have ended, or else by the config's race."""
        trials = [trial for trial in self._state.trials_of(config) if trial.curve] or [winner]
        if tested := [trial.seconds for trial in trials if trial.phase == "test" and trial.ended]:
            return fmean(tested)
        horizon = self.horizon_in_test(winner)
        raced = trials[0]
        training = raced.curve[-1].seconds * horizon.steps[0] / raced.timesteps
        return training + self.costs.evaluation_seconds() + SECONDS_OF_A_REPORT * horizon.evaluations


def make_budget(state: RunState, clock: Clock) -> Budget:
    """The budget that suits the run's goal."""
    if state.is_race:
        return RaceBudget(state, clock)
    return Budget(state, clock)
