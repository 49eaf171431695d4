"""Shares a time budget among the phases."""

import math
from statistics import fmean, median

from tunerl.runs import ranking
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.plan import Plan

# Estimates of a training's time are rough, and a test that is cut short loses more than a search does.
_MARGIN = 1.2
# Stopping Ray and writing the report.
_SECONDS_TO_FINISH = 3.0
_LEAST_SHARE_FOR_SEARCH = 1 / 3


def _full_seconds(state: RunState, trial: Trial) -> float:
    return trial.seconds / len(trial.seeds) * state.spec.n_evaluations / trial.index


def typical_seconds(state: RunState) -> float:
    """Of one whole training on one seed, or 0 while nothing is known."""
    return median([_full_seconds(state, trial) for trial in state.in_phase("search") if trial.index] or [0])


def _seconds_for(state: RunState, trainings: int) -> float:
    """For so many trainings of the configs that lead, which may be much slower than the typical one."""
    leaders = [_full_seconds(state, trial) for trial in ranking.finalists(state)]
    return (
        math.ceil(trainings / state.workers)
        * (fmean(leaders) if leaders else typical_seconds(state))
        * _MARGIN
    )


class Budget:
    """All times are on the run's clock, and infinite without a budget."""

    def __init__(self, state: RunState, now: float) -> None:
        self._state = state
        self._deadline = self.end = math.inf if state.deadline is None else state.deadline
        self._whole = self._deadline - now
        self._least_search_until = now + self._whole * _LEAST_SHARE_FOR_SEARCH
        self.update()

    def update(self) -> None:
        """Sets `end`, when training must stop for the export to be chosen and scored in time."""
        if self._deadline == math.inf:
            return
        spec, leaders = self._state.spec, ranking.finalists(self._state)
        models = spec.search.seeds_per_trial + (
            spec.confirm.seeds + spec.confirm.test_seeds if spec.confirm else 0
        )
        each = max((t.evaluations[-1].eval_seconds / len(t.curve) for t in leaders), default=0)
        self.end = self._deadline - min(_SECONDS_TO_FINISH + (2 * models + 1) * each, self._whole / 4)

    def _before(self, trainings: int) -> float:
        return self.end if self.end == math.inf else self.end - _seconds_for(self._state, trainings)

    def _end_of_search(self) -> float:
        return max(
            self._before(Plan(self._state.spec).confirm + self._tests_left()), self._least_search_until
        )

    def _trial_seconds(self) -> float:
        return typical_seconds(self._state) * self._state.spec.search.seeds_per_trial

    def stop_of_search(self) -> float:
        """A trial that began within the search's least share of the time gets to finish."""
        if self.end == math.inf:
            return self.end
        return max(self._end_of_search(), self._least_search_until + self._trial_seconds() * _MARGIN)

    def end_of_confirmation(self) -> float:
        return self._before(self._tests_left())

    def _tests_left(self) -> int:
        done = sum(trial.ended for trial in ranking.baseline_tests(self._state))
        return max(Plan(self._state.spec).test - done, 0)

    def has_room_for_search_trial(self, now: float) -> bool:
        return now < self._least_search_until or now + self._trial_seconds() <= self._end_of_search()

    def members_that_can_finish(self, members: list[Trial], now: float) -> int:
        each = self._trial_seconds() * (1 - members[0].index / self._state.spec.n_evaluations) * _MARGIN
        if self.end == math.inf or each == 0:
            return len(members)
        return max(math.floor((self._end_of_search() - now) / each), 1) * self._state.workers
