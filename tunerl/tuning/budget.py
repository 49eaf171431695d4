"""Shares a time budget among the phases."""

import math
from statistics import fmean, median

from tunerl.runs import ranking
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.cost import CostEstimate

# Estimates of a training's time are rough, and a test that is cut short loses more than a search does.
_MARGIN = 1.2
# Stopping Ray and writing the report.
_SECONDS_TO_FINISH = 4.0
_LEAST_SHARE_FOR_SEARCH = 1 / 3


class Budget:
    """When each phase must end, from the state alone. Times are on the run's clock, and infinite without a budget."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._end: tuple[int, float] | None = None

    @property
    def end(self) -> float:
        """When training must stop for the export to be chosen and scored in time."""
        state, spec = self._state, self._state.spec
        if state.deadline is None:
            return math.inf
        # It is asked for many times between two events, and ranking takes a walk through all trials.
        if self._end is None or self._end[0] != state.events_applied:
            repeats = spec.confirm.seeds + spec.confirm.test_seeds if spec.confirm else 0
            models = spec.search.seeds_per_trial + repeats
            each = max(
                (t.evaluations[-1].eval_seconds / len(t.curve) for t in ranking.finalists(state)), default=0
            )
            reserve = min(_SECONDS_TO_FINISH + (2 * models + 1) * each, self._whole / 4)
            self._end = state.events_applied, state.deadline - reserve
        return self._end[1]

    def stop_of_search(self) -> float:
        """When search trials that are under way must stop. One that began in the search's least share may finish."""
        if self.end == math.inf:
            return self.end
        return max(self._end_of_search(), self._least_search_until + self._trial_seconds() * _MARGIN)

    def end_of_confirmation(self) -> float:
        return self._before(self._tests_left())

    def has_room_for_search_trial(self, now: float) -> bool:
        return now < self._least_search_until or now + self._trial_seconds() <= self._end_of_search()

    def has_room_for_another_round(self, now: float) -> bool:
        """Whether the search could have its least share of what is left, and new leaders be confirmed and tested."""
        cost = CostEstimate.of(self._state.spec, self._state.trial_limit)
        searching = (self.end - now) * _LEAST_SHARE_FOR_SEARCH + self._trial_seconds() * _MARGIN
        return now + searching <= self._before(cost.confirm + cost.test)

    def members_that_can_finish(self, members: list[Trial], now: float) -> int:
        each = self._trial_seconds() * (1 - members[0].index / self._state.spec.n_evaluations) * _MARGIN
        if self.end == math.inf or each == 0:
            return len(members)
        return max(math.floor((self._end_of_search() - now) / each), 1) * self._state.workers

    @property
    def _whole(self) -> float:
        return math.inf if self._state.deadline is None else self._state.deadline - self._state.budget_began

    @property
    def _least_search_until(self) -> float:
        return self._state.budget_began + self._whole * _LEAST_SHARE_FOR_SEARCH

    def _end_of_search(self) -> float:
        confirmations = CostEstimate.of(self._state.spec, self._state.trial_limit).confirm
        return max(self._before(confirmations + self._tests_left()), self._least_search_until)

    def _tests_left(self) -> int:
        done = sum(trial.ended for trial in ranking.baseline_tests(self._state))
        return max(CostEstimate(self._state.spec).test - done, 0)

    def _before(self, trainings: int) -> float:
        """Leaves time for so many trainings of the configs that lead, which may be much slower than most."""
        if self.end == math.inf:
            return self.end
        leaders = [self._full_seconds(trial) for trial in ranking.finalists(self._state)]
        each = fmean(leaders) if leaders else self._typical_seconds()
        return self.end - math.ceil(trainings / self._state.workers) * each * _MARGIN

    def _trial_seconds(self) -> float:
        return self._typical_seconds() * self._state.spec.search.seeds_per_trial

    def _typical_seconds(self) -> float:
        """Of one whole training on one seed, or 0 while nothing is known."""
        return median([self._full_seconds(t) for t in self._state.in_phase("search") if t.index] or [0])

    def _full_seconds(self, trial: Trial) -> float:
        return trial.seconds / len(trial.parts) * self._state.spec.n_evaluations / trial.index
