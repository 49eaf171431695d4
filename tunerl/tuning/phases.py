"""The phases of a run: search, then confirmation, then the test.

They work from the journal's state and the clock, so a new search, a resumed one and an extended one are one case.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar

from tunerl.runs import events, ranking, records
from tunerl.runs.journal import Journal
from tunerl.runs.records import Candidate, Trial
from tunerl.runs.state import BASELINE_ID, RunState
from tunerl.spec.cost import CostEstimate
from tunerl.spec.seeds import SeedPlan
from tunerl.tuning.budget import Budget

# The ids of the trials that have a worker, or wait for one.
Busy = Collection[str]


@dataclass(frozen=True)
class NewTrial:
    """A trial that a phase wants, and that the journal does not have yet."""

    phase: records.Phase
    candidate: Candidate | None
    """None where the searcher is to choose."""
    seeds: list[int]
    eval_seed: int
    source: str | None = None


class Phase(ABC):
    """Three questions that write nothing, and one command that does."""

    name: ClassVar[records.Phase]

    def __init__(self, state: RunState, budget: Budget) -> None:
        self._state, self._budget = state, budget
        self._seeds = SeedPlan(state.spec.search.seed)

    @abstractmethod
    def wanted(self, now: float, busy: Busy) -> Trial | NewTrial | None:
        """What a free worker should train for this phase."""

    @abstractmethod
    def done(self) -> bool:
        """Whether it has had all that it was planned to have."""

    @abstractmethod
    def cost(self) -> int:
        """The most trials that it may still have to run to their end."""

    @abstractmethod
    def advance(self, journal: Journal, busy: Busy) -> None:
        """Records what follows from the state and the time."""

    def is_busy(self, busy: Busy) -> bool:
        return any(self._state.trials[trial_id].phase == self.name for trial_id in busy)


class SearchPhase(Phase):
    """The baseline, then the searcher's configs. `is_called_off` asks the schedulers."""

    name = "search"

    def __init__(self, state: RunState, budget: Budget, is_called_off: Callable[[], bool]) -> None:
        super().__init__(state, budget)
        self._is_called_off = is_called_off

    @property
    def pause_after(self) -> int | None:
        """The evaluation at which trials give up their workers and wait for each other."""
        return None

    def wanted(self, now: float, busy: Busy) -> Trial | NewTrial | None:
        if self.done() or self.must_stop(now):
            return None
        for trial in self._unfinished():
            if trial.id not in busy and (self.pause_after is None or trial.index < self.pause_after):
                return trial
        number = len(self._state.in_phase("search"))
        if number >= self._state.trial_limit or not self._is_worth_starting(now):
            return None
        seeds, eval_seed = self._seeds.search(number, self._state.spec.search.seeds_per_trial)
        return NewTrial("search", None if number else self._state.baseline, seeds, eval_seed)

    def done(self) -> bool:
        return self._state.search_ended_by is not None

    def cost(self) -> int:
        ended = sum(trial.ended for trial in self._state.in_phase("search"))
        return 0 if self.done() else self._state.trial_limit - ended

    def advance(self, journal: Journal, busy: Busy) -> None:
        if self.done() or self.is_busy(busy) or self.wanted(journal.now, busy):
            return
        reason: events.SearchEnd = "time_budget"
        if not self.cost():
            reason = "trials"
        elif self._state.target_reached:
            reason = "target"
        elif self._state.completed_scores and self._is_called_off():
            reason = "stopper"
        # What the time budget cut short stays pending, for a resume with more time to finish.
        for trial in self._unfinished() if reason != "time_budget" else ():
            journal.record(events.Ended(trial=trial.id, state="pruned"))
        journal.record(events.SearchEnded(reason=reason))

    def must_stop(self, now: float) -> bool:
        """Whether even the trials that are under way are no longer wanted."""
        if now >= self._budget.end or self._state.target_reached:
            return True
        is_over = now >= self._budget.stop_of_search() or self._is_called_off()
        return is_over and bool(self._state.completed_scores)

    def _unfinished(self) -> list[Trial]:
        return [trial for trial in self._state.in_phase("search") if not trial.ended]

    def _is_worth_starting(self, now: float) -> bool:
        """Without room in the budget, only while there would otherwise be no winner."""
        return self._budget.has_room_for_search_trial(now) or not (
            self._unfinished() or self._state.completed_scores
        )


class _RepeatPhase(Phase):
    """A phase that trains configs of the search again, on seeds of its own."""

    def _can_train(self, now: float) -> bool:
        return now < self._budget.end and bool(self._state.completed_scores)

    def _repeats(self, configs: list[tuple[str, Candidate]], seeds: int) -> list[Trial | NewTrial]:
        """Seed by seed, so that the configs can be compared fairly wherever time runs out."""
        known = {(t.source, t.candidate, t.seeds[0]): t for t in self._state.in_phase(self.name)}
        repeats: list[Trial | NewTrial] = []
        for number in range(seeds):
            [seed], eval_seed = self._seeds.repeat(self.name, number)
            for source, candidate in configs:
                new = NewTrial(self.name, candidate, [seed], eval_seed, source)
                repeats.append(known.get((source, candidate, seed), new))
        return repeats

    @staticmethod
    def _first_free(repeats: list[Trial | NewTrial], busy: Busy) -> Trial | NewTrial | None:
        return next(
            (each for each in repeats if isinstance(each, NewTrial) or not (each.ended or each.id in busy)),
            None,
        )


def _left(repeats: list[Trial | NewTrial]) -> int:
    return sum(isinstance(each, NewTrial) or not each.ended for each in repeats)


class ConfirmPhase(_RepeatPhase):
    """Trains the finalists on fresh seeds, to choose the winner among them."""

    name = "confirm"

    def wanted(self, now: float, busy: Busy) -> Trial | NewTrial | None:
        if self._state.search_ended_by is None or not self._can_train(now) or not self._is_open(now):
            return None
        return self._first_free(self._planned(), busy)

    def done(self) -> bool:
        return not _left(self._planned())

    def cost(self) -> int:
        if self._state.search_ended_by is None:
            return CostEstimate.of(self._state.spec, self._state.trial_limit).confirm
        return 0 if self._state.confirmation_closed else _left(self._planned())

    def advance(self, journal: Journal, busy: Busy) -> None:
        """Closes it for the rest of the command, as the tests that this makes room for would seem to free that room."""
        is_running = self._state.search_ended_by is not None and not self._state.confirmation_closed
        if is_running and not self._is_open(journal.now) and not self.done():
            journal.record(events.ConfirmationClosed())

    def _is_open(self, now: float) -> bool:
        if self._state.confirmation_closed:
            return False
        return now < self._budget.end_of_confirmation() or TestPhase(self._state, self._budget, self).done()

    def _planned(self) -> list[Trial | NewTrial]:
        confirm, finalists = self._state.spec.confirm, ranking.finalists(self._state)
        repeats = self._repeats([(t.id, t.candidate) for t in finalists], confirm.seeds if confirm else 0)
        # With one finalist there is nothing to choose. An earlier command may have begun some all the same.
        return repeats if len(finalists) > 1 else [each for each in repeats if isinstance(each, Trial)]


class TestPhase(_RepeatPhase):
    """Trains the winner and the baseline on further seeds, which decide nothing."""

    name = "test"

    def __init__(self, state: RunState, budget: Budget, confirm: ConfirmPhase) -> None:
        super().__init__(state, budget)
        self._confirm = confirm

    def wanted(self, now: float, busy: Busy) -> Trial | NewTrial | None:
        if not self._state.spec.confirm or not self._can_train(now):
            return None
        is_undecided = self._confirm.is_busy(busy) or self._confirm.wanted(now, busy) is not None
        # The baseline's test depends on no result, so it also fills the workers that wait for a phase to end.
        with_winner = self._state.search_ended_by is not None and not is_undecided
        return self._first_free(self._planned(with_winner), busy)

    def done(self) -> bool:
        return not _left(self._planned(with_winner=True))

    def cost(self) -> int:
        confirm = self._state.spec.confirm
        if confirm and (self._state.search_ended_by is None or self._confirm.cost()):
            return _left(self._planned(with_winner=False)) + confirm.test_seeds
        return _left(self._planned(with_winner=True))

    def advance(self, journal: Journal, busy: Busy) -> None:
        """Once all is tested, gives the search what is left of the time that a resume has added."""
        is_due = self._state.may_reopen_search and not busy and self._confirm.done() and self.done()
        if is_due and self._budget.has_room_for_another_round(journal.now):
            journal.record(events.SearchReopened())

    def _planned(self, with_winner: bool) -> list[Trial | NewTrial]:
        state, confirm = self._state, self._state.spec.confirm
        leaders = ranking.ranked(state)[:1] if with_winner else []
        winner = [(trial.id, trial.candidate) for trial in leaders if not ranking.is_baseline(state, trial)]
        return self._repeats([*winner, (BASELINE_ID, state.baseline)], confirm.test_seeds if confirm else 0)


def repeats_are_done(state: RunState) -> bool:
    """Whether the configs that lead have had their whole confirmation and test."""
    budget = Budget(state)
    confirm = ConfirmPhase(state, budget)
    return confirm.done() and TestPhase(state, budget, confirm).done()


def opening(state: RunState, trials: int, seconds: float | None) -> events.Opened:
    """The event with which a resume begins, given its total of trials and the time that it adds.

    More trials reopen the search at once. Time alone goes first to a confirmation or test that was cut short,
    and reopens only a search that had run out of it.
    """
    grown, deadline = trials > state.trial_limit, state.deadline
    if seconds is not None or (grown and deadline is not None):
        deadline = state.elapsed + (seconds or state.spec.search.time_budget or deadline or 0)
    more_time = seconds is not None and state.search_ended_by == "time_budget"
    at_once = grown or (more_time and (not state.completed_scores or repeats_are_done(state)))
    return events.Opened(trials=trials, deadline=deadline, extended=at_once, more_time=more_time)
