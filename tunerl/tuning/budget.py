"""Shares a time budget among the phases."""

import math
from statistics import fmean, median

from tunerl.runs import ranking
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.plan import Plan

# Estimates of a training's time are rough, and a test that is cut short loses more than a search does.
_MARGIN = 1.2
# Choosing and scoring the export, and the report.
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
        deadline = math.inf if state.deadline is None else state.deadline
        self.end = deadline - min(_SECONDS_TO_FINISH, (deadline - now) / 10)
        self._earliest_end_of_search = now + (self.end - now) * _LEAST_SHARE_FOR_SEARCH

    def _before(self, trainings: int) -> float:
        return self.end if self.end == math.inf else self.end - _seconds_for(self._state, trainings)

    def end_of_search(self) -> float:
        return max(
            self._before(Plan(self._state.spec).confirm + self._tests_left()), self._earliest_end_of_search
        )

    def end_of_confirmation(self) -> float:
        return self._before(self._tests_left())

    def _tests_left(self) -> int:
        done = sum(trial.ended for trial in ranking.baseline_tests(self._state))
        return max(Plan(self._state.spec).test - done, 0)

    def has_room_for_search_trial(self, now: float) -> bool:
        if self.end == math.inf:
            return True
        return (
            now + typical_seconds(self._state) * self._state.spec.search.seeds_per_trial
            <= self.end_of_search()
        )
