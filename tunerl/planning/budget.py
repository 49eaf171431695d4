"""Puts a run's state to the planner, and turns its plan into deadlines on the run's clock."""

import math
import random
from dataclasses import replace
from functools import cached_property
from itertools import chain, zip_longest
from statistics import fmean, median

from tunerl.findings import ranking
from tunerl.findings.seed_scores import fresh_trials
from tunerl.planning.costs import SECONDS_TO_START, CostModel
from tunerl.planning.planner import Durations, Plan, Workload, make_plan
from tunerl.planning.policy import LEAST_SEEDS, POLICY, Policy
from tunerl.planning.sizes import (
    LEAST_CONFIRMATIONS,
    Sizes,
    affordable_test_seeds,
    expected_share,
    usual_sizes,
)
from tunerl.runs.clock import Clock
from tunerl.runs.records import Candidate, Trial
from tunerl.runs.state import RunState
from tunerl.space.space import Params
from tunerl.spec.model import MOST_MODELS_COMPARED

# Stopping Ray and writing the report take this share of the time that starting took, on a slow machine too.
_CLOSING_TO_STARTING = 0.25
# How many of the latest search trials, or of random draws before there are any, stand for those to come.
_SAMPLE_OF_TRIALS = 15
# How long past the budget to wait for a first evaluation, without which there would be no agent.
_SECONDS_FOR_A_FIRST_RESULT = 30.0


class Budget:
    """A run's current plan. The phases, the progress bar and `check` all read it here.

    Times are on the run's clock, and infinite without a time budget.
    """

    def __init__(self, state: RunState, clock: Clock, policy: Policy = POLICY) -> None:
        self._state = state
        self._clock = clock
        self.policy = policy
        self.costs = CostModel.of(state)
        self.later_share = 0.0
        """The share of the time that is kept for any phases after the test."""
        self._trial_costs: tuple[object, list[float], Durations] | None = None
        self._plan: tuple[object, Plan] | None = None

    @property
    def whole(self) -> float:
        """The time that the phases of this round share. What workers take to start and to compile is no part of it."""
        state = self._state
        return state.deadline - max(state.round.began, min(state.training_began or 0, state.deadline))

    @property
    def margin(self) -> float:
        """The time within which a forecast is expected to hold."""
        return self.policy.margin_share * self.whole

    @property
    def plan(self) -> Plan:
        state = self._state
        now = self._clock.now
        key: object = (state.events_applied, now)
        if state.round.search_ended_by is None:
            # What is kept back does not depend on the time, and working it out walks through all trials.
            key = (self.costs.version, state.round.began, state.deadline, state.workers)
        if self._plan is None or self._plan[0] != key:
            self._plan = key, self.make_plan()
        return self._plan[1]

    def make_plan(self) -> Plan:
        """A new plan from this moment on. Unlike `plan`, it has the search's remaining time up to date."""
        return self._plan_for(self.workload(), self.durations())

    def _plan_for(self, work: Workload, durations: Durations) -> Plan:
        state = self._state
        seconds_left = state.deadline - self._kept_for_later - self._clock.now
        return make_plan(work, durations, seconds_left, self.whole, state.workers, self.policy)

    def confirmations_among(self, finalists: list[Trial]) -> int:
        """The trainings that confirmation would get with these finalists, by their own costs and progress."""
        seconds = [self.costs.seconds(trial.candidate) for trial in finalists]
        durations = replace(self.durations(), finalist=fmean(seconds), winner=max(seconds))
        work = self.workload()
        if not work.search_trials:
            work = replace(work, confirmations_done=self._done_seed_by_seed(finalists))
        return self._plan_for(work, durations).sizes.confirmations

    def fits_another_round(self, seconds: float) -> bool:
        """Whether in this time new leaders could be confirmed against the winner, and one of them tested."""
        work = self._new_round()
        durations = replace(self.durations(), winner=self.durations().finalist)
        plan = make_plan(work, durations, seconds, seconds, self._state.workers, self.policy)
        return plan.sizes != Sizes() or work.usual == Sizes()

    @property
    def end_of_search(self) -> float:
        """When the search's trials should be over."""
        if not self._state.has_deadline:
            return math.inf
        return self._state.deadline - self._kept_for_later - self.plan.seconds_after_search

    @property
    def latest_end_of_search(self) -> float:
        """The end of a search that takes half of what the test could give up.

        The other half is kept, so that a machine that slows down still has time for confirmation.
        """
        work = self.workload()
        seeds = max(work.firm.test_seeds, LEAST_SEEDS)
        smaller = self._plan_for(_with_size(work, test_seeds=seeds), self.durations())
        return self.end_of_search + max(self.plan.test_seconds - smaller.test_seconds, 0) / 2

    @property
    def seconds_left_to_search(self) -> float:
        return self.end_of_search - self._clock.now

    @property
    def end_of_training(self) -> float:
        """When all training should be over, for the export to be chosen and scored in time."""
        if not self._state.has_deadline:
            return math.inf
        return self._state.deadline - self.durations().finish

    @property
    def cut_off(self) -> float:
        """When all training is stopped."""
        state = self._state
        if not state.has_deadline or state.has_timed_trainings:
            return math.inf
        if not state.has_results:
            return max(state.deadline, state.round.began) + _SECONDS_FOR_A_FIRST_RESULT
        has_fresh_seeds_to_finish = state.round.finalists and state.settings.confirm
        return self.end_of_training + (self.margin if has_fresh_seeds_to_finish else 0)

    @property
    def end_of_export(self) -> float:
        """When the export should be written, for the command to end in time."""
        return self._state.deadline - self._closing_seconds

    @property
    def _kept_for_later(self) -> float:
        return self.later_share * self.whole if self._state.has_deadline else 0

    @property
    def _closing_seconds(self) -> float:
        # A cluster may keep a run waiting for its first worker, which says nothing of the end.
        starting = min(self._state.seconds_to_start or SECONDS_TO_START, 2 * SECONDS_TO_START)
        return _CLOSING_TO_STARTING * starting

    def seconds_for_timed_training(self) -> float:
        """The time that `train` has from now on. Starting and finishing take at most a tenth of its budget."""
        left = self._state.deadline - self._clock.now - self.costs.evaluation_seconds()
        return max(left, 0.9 * (self._state.deadline - self._state.command_began))

    def trial_seconds(self, config: Params | Candidate) -> float:
        """The time of a whole search trial of this config, with all its seeds."""
        return self.costs.seconds(config) * self._state.settings.search.seeds_per_trial

    def typical_trials(self) -> list[float]:
        """The times of whole search trials like those to come, the shortest first."""
        return self._forecasts()[0]

    def durations(self) -> Durations:
        return self._forecasts()[1]

    def _forecasts(self) -> tuple[list[float], Durations]:
        state = self._state
        key = (self.costs.version, state.round.began, state.deadline, state.round.runners, state.round.choice)
        if self._trial_costs is None or self._trial_costs[0] != key:
            begun = state.latest(_SAMPLE_OF_TRIALS, lambda trial: trial.phase == "search" and trial.curve)
            configs = [trial.candidate for trial in begun] or self._likely_configs
            typical = sorted(map(self.trial_seconds, configs))
            self._trial_costs = key, typical, self._durations(typical)
        return self._trial_costs[1:]

    @cached_property
    def _likely_configs(self) -> list[Params]:
        state = self._state
        rng = random.Random(0)
        return state.openers or [state.space.sample(rng) for _ in range(_SAMPLE_OF_TRIALS)]

    def _durations(self, typical_trials: list[float]) -> Durations:
        state = self._state
        seconds = self.costs.seconds
        leaders = [state.trials[trial_id] for trial_id in state.round.runners] or ranking.leaders(state)
        typical = median(typical_trials) / state.settings.search.seeds_per_trial
        finalists = [seconds(trial.candidate) for trial in leaders] or [typical]
        winner = max(finalists)
        if state.round.choice is not None:
            chosen = state.trials[state.round.choice.trial]
            winner = 0 if ranking.is_baseline(state, chosen) else seconds(chosen.candidate)
        finish = self._closing_seconds + self.costs.evaluation_seconds()
        if state.has_deadline:
            # Each model that is compared for the export plays twice the episodes of an evaluation.
            comparing = 2 * MOST_MODELS_COMPARED * self.costs.evaluation_seconds()
            choosing = min(comparing, self.margin) if state.settings.confirm else 0
            # Even the shortest budget goes mostly to training.
            finish = min(finish + choosing, self.policy.search_share * self.whole)
        return Durations(
            search_trial=fmean(typical_trials) * self._share_trained(),
            finalist=fmean(finalists),
            winner=winner,
            baseline=seconds(state.baseline),
            finish=finish,
            # Seeds differ most in the length of their episodes, and the last evaluation plays the most of those.
            overrun=self.costs.evaluation_seconds(),
        )

    def _share_trained(self) -> float:
        """The share of their steps that the coming search trials will train, by the latest ones."""
        state = self._state
        ended = state.latest(_SAMPLE_OF_TRIALS, lambda trial: trial.phase == "search" and trial.ended)
        shares = [trial.index / trial.n_evaluations for trial in ended]
        expected = expected_share(state.experiment, min(state.trial_limit, 100))
        return fmean(shares + [expected] * (_SAMPLE_OF_TRIALS - len(shares)))

    @property
    def usual_sizes(self) -> Sizes:
        state = self._state
        has_incumbent = ranking.incumbent(state) is not None
        return usual_sizes(state.settings, state.total_trials, has_incumbent, self.policy)

    def _new_round(self) -> Workload:
        """What a later round asks for. It may replace a tested winner only with one that is as well tested."""
        usual = self.usual_sizes
        least = usual if ranking.has_tested_winner(self._state) else Sizes()
        incumbent = ranking.incumbent(self._state)
        # The earlier winner need not repeat the seeds that it has had. It is certain to be ranked on the first ones.
        done = self._done_seed_by_seed([incumbent] if incumbent else [])[:LEAST_SEEDS]
        return replace(
            self._first_round(), firm=usual, least=least, is_first_round=False, confirmations_done=done
        )

    def _first_round(self) -> Workload:
        state = self._state
        usual = self.usual_sizes
        firm = Sizes()
        most = usual
        if confirm := state.settings.confirm:
            if confirm.seeds != "auto":
                firm = replace(firm, confirmations=usual.confirmations)
            elif state.is_open_ended and usual.confirmations:
                most = replace(most, confirmations=max(self.policy.most_confirmations, usual.confirmations))
            if confirm.test_seeds != "auto":
                firm = replace(firm, test_seeds=usual.test_seeds)
            else:
                most = replace(most, test_seeds=self._most_test_seeds())
        return Workload(search_trials=math.inf, usual=usual, firm=firm, most=most)

    def _most_test_seeds(self) -> int:
        """A test fills the time only if the search ran out of it. Otherwise the user is waiting for the result."""
        if self._state.round.search_ended_by in (None, "time_budget"):
            return self.policy.most_test_seeds
        durations = self.durations()
        return affordable_test_seeds(durations.winner + durations.baseline, self.policy)

    def workload(self) -> Workload:
        state = self._state
        current = state.round
        work = self._new_round() if state.winners and current.reason else self._first_round()
        tested = state.trials[current.choice.trial] if current.choice else None
        test = self.test_number(tested)
        work = replace(
            work,
            search_trials=self._trials_left(),
            baseline_tests_done=self._done(fresh_trials(state, "test", state.baseline, test)),
        )
        if current.search_ended_by is not None and work.least != Sizes():
            # The search has made room, so a forecast that is a little off must not cost the whole round.
            least_confirmations = min(LEAST_CONFIRMATIONS, work.usual.confirmations)
            work = replace(work, least=Sizes(least_confirmations, LEAST_SEEDS))
        if tested is not None:
            return self._in_test(work, tested, test)
        if current.finalists:
            return self._in_confirmation(work)
        return work

    def most_trials_at_once(self) -> float:
        """How many trials could train side by side now, given the workers."""
        state = self._state
        if state.round.search_ended_by is None:
            return self._trials_to_come() + len(state.unfinished("search"))
        sizes = self.plan.sizes
        work = self.workload()
        trainings = sizes.confirmations + sizes.test_seeds
        if self.durations().winner:
            trainings += sizes.test_seeds
        done = (*work.confirmations_done, *work.winner_tests_done, *work.baseline_tests_done)
        return trainings - done.count(1)

    def _trials_to_come(self) -> float:
        state = self._state
        return math.inf if state.is_open_ended else state.total_trials - state.n_search_trials

    def _trials_left(self) -> float:
        state = self._state
        if state.round.search_ended_by is not None:
            return 0
        to_come = state.total_trials - state.n_search_trials
        under_way = sum(1 - trial.progress for trial in state.unfinished("search"))
        # It is never 0 before the search has ended.
        return max(to_come + under_way, 1e-6)

    def _in_confirmation(self, work: Workload) -> Workload:
        state = self._state
        current = state.round
        runners = [state.trials[trial_id] for trial_id in current.runners]
        counted = (1.0,) * current.seeds_counted.total()
        return replace(
            _with_size(work, confirmations=current.confirmations),
            least=Sizes(),
            confirmations_done=counted + self._done_seed_by_seed(runners, current.seeds_ranked),
        )

    def _done_seed_by_seed(self, finalists: list[Trial], first_seed: int = 0) -> tuple[float, ...]:
        """How far the finalists' trainings have come, in the order in which confirmation needs them."""
        columns = []
        for finalist in finalists:
            columns.append(self._done(fresh_trials(self._state, "confirm", finalist.candidate)[first_seed:]))
        return tuple(chain.from_iterable(zip_longest(*columns, fillvalue=0.0)))

    def _in_test(self, work: Workload, tested: Trial, test: int) -> Workload:
        state = self._state
        begun = state.round.test.seeds if state.round.test else 0
        work = _with_size(work, confirmations=0)
        if begun and not state.round.may_fill_time:
            work = _with_size(work, test_seeds=begun)
        return replace(
            work,
            least=Sizes(),
            test_seeds_begun=begun,
            winner_tests_done=self._done(fresh_trials(state, "test", tested.candidate, test)),
        )

    def test_number(self, tested: Trial | None) -> int:
        """The test that this round's choice gets, or any new leader if `tested` is None.

        A test that has been quoted is not used for another config, nor after the user has asked for more trials: its
        seeds would then have played a part in the choice.
        """
        state = self._state
        if state.round.test is not None:
            return state.round.test.test
        quoted = ranking.quoted_test(state)
        winner = ranking.winner(state)
        if winner is None or not ranking.has_tested_winner(state):
            return quoted
        was_challenged = state.round.reason == "trials" and state.round.seeds_ranked > 0
        stays = tested is not None and tested.candidate == winner.candidate
        return quoted if stays and not was_challenged else quoted + 1

    def _done(self, trials: list[Trial]) -> tuple[float, ...]:
        return tuple(map(self.share_done, trials))

    def share_done(self, trial: Trial) -> float:
        """How far the trial has come by now, from 0 to 1."""
        if trial.state != "running":
            return trial.progress
        whole_trial = self.costs.seconds(trial.candidate) * trial.width
        since_checkpoint = (self._clock.now - trial.busy_since) / max(whole_trial, 1e-6)
        # It has not passed its next evaluation, however late that is.
        return min(trial.progress + min(since_checkpoint, 1 / trial.n_evaluations), 1)


def _with_size(work: Workload, **size: int) -> Workload:
    """The workload with one phase's size settled."""
    return replace(
        work,
        usual=replace(work.usual, **size),
        firm=replace(work.firm, **size),
        most=replace(work.most, **size),
    )
