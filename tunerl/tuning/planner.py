"""Decides what trains next: search, then confirmation, then the test.

It works from the journal's state alone, so a new search, a resumed one and an extended one are one case.
"""

from collections.abc import Collection, Iterator
from typing import Any

from tunerl.runs import ranking
from tunerl.runs.journal import Journal
from tunerl.runs.records import Phase, Trial
from tunerl.runs.state import BASELINE_ID
from tunerl.spec.model import Confirm, Population
from tunerl.spec.seeds import SeedPlan
from tunerl.spec.space import Params
from tunerl.tuning.budget import Budget
from tunerl.tuning.population import next_generation
from tunerl.tuning.searchers import make_searcher


class Planner:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._state = journal, journal.state
        self._search = self._state.spec.search
        self._population = self._search.scheduler if isinstance(self._search.scheduler, Population) else None
        self._searcher = make_searcher(self._state)
        self._seeds = SeedPlan(self._search.seed)
        self.budget = Budget(self._state, journal.now)
        self._confirming = True

    @property
    def pause_after(self) -> int | None:
        """The evaluation at which a population's members wait for each other."""
        return self._state.generation + self._population.interval if self._population else None

    def next_trial(self, busy: Collection[str]) -> Trial | None:
        """A trial for a free worker. None means: wait for the `busy` ones, or, with none, the end."""
        self.budget.update()
        if self._state.search_ended_by is None:
            if trial := self._next_in_search(busy):
                return trial
            if not any(self._state.trials[trial_id].phase == "search" for trial_id in busy):
                self._end_search()
        confirm = self._state.spec.confirm
        if not confirm or self._journal.now >= self.budget.end or not self._any_completed():
            return None
        return next((t for t in self._repeats(confirm, busy) if not t.ended and t.id not in busy), None)

    def search_must_stop(self) -> bool:
        """Whether search trials that are under way are no longer wanted."""
        if self._journal.now >= self.budget.end or self._state.target_reached:
            return True
        return self._journal.now >= self.budget.stop_of_search() and self._any_completed()

    def _any_completed(self) -> bool:
        return any(trial.state == "completed" for trial in self._state.in_phase("search"))

    def repeats_are_done(self) -> bool:
        confirm, best = self._state.spec.confirm, ranking.best(self._state)
        if not confirm or best is None or best.test is None or best.baseline is None:
            return not confirm
        tests = min(len(best.test.scores), len(best.baseline.scores))
        return tests == confirm.test_seeds and len(ranking.confirmed_seeds(self._state)) == confirm.seeds

    def _next_in_search(self, busy: Collection[str]) -> Trial | None:
        if self.search_must_stop():
            return None
        trials = self._state.in_phase("search")
        unfinished = [trial for trial in trials if not trial.ended]
        for trial in unfinished:
            if trial.id not in busy and (self.pause_after is None or trial.index < self.pause_after):
                return trial
        worth_starting = self.budget.has_room_for_search_trial(self._journal.now)
        worth_starting = worth_starting or bool(self._population) or not (unfinished or self._any_completed())
        if len(trials) < self._state.trial_limit and worth_starting:
            params = self._searcher.propose(len(trials)) if trials else self._state.baseline_params
            if params is not None:
                return self._add(
                    "search", params, self._seeds.search(len(trials), self._search.seeds_per_trial)
                )
        if self._population and unfinished and not any(trial.id in busy for trial in unfinished):
            self._shrink_population(unfinished)
            next_generation(self._journal, self._population)
            return self._next_in_search(busy)
        return None

    def _shrink_population(self, members: list[Trial]) -> None:
        """Members finish together or not at all, so where time is short the weakest make way."""
        members = sorted(members, key=lambda trial: -self._search.sign * trial.curve[-1].value)
        for trial in members[self.budget.members_that_can_finish(members, self._journal.now) :]:
            self._journal.warn(
                "The time budget is too short for the whole population, so its weakest are stopped."
            )
            self._prune(trial)

    def _prune(self, trial: Trial) -> None:
        self._journal.record("ended", trial=trial.id, state="pruned", error=None)
        self._journal.folder.tidy(trial)

    def _end_search(self) -> None:
        trials = self._state.in_phase("search")
        unfinished = [trial for trial in trials if not trial.ended]
        reason = "trials"
        if unfinished or len(trials) < self._state.trial_limit:
            reason = "target" if self._state.target_reached else "time_budget"
        # What the time budget cut short stays pending, for a resume with more time to finish.
        for trial in unfinished if reason == "target" else ():
            self._prune(trial)
        self._journal.record("search_ended", reason=reason)

    def _repeats(self, confirm: Confirm, busy: Collection[str]) -> Iterator[Trial]:
        """The confirm and test trials that are due, most urgent first. Each is created as it is reached."""
        state = self._state
        baseline = BASELINE_ID, state.baseline_params
        tested = [baseline]
        if state.search_ended_by is not None:
            chosen = ranking.finalists(state)
            # Seed by seed, so that the finalists can be compared fairly wherever time runs out.
            for number in range(confirm.seeds if self._confirmation_is_open() else 0):
                yield from (self._repeat("confirm", trial.id, trial.params, number) for trial in chosen)
            if not any(state.trials[trial_id].phase == "confirm" for trial_id in busy):
                winner = ranking.ranked(state)[0]
                tested = (
                    [baseline]
                    if ranking.is_baseline(state, winner)
                    else [(winner.id, winner.params), baseline]
                )
        # The baseline's test depends on no result, so it also fills the workers that wait for a phase to end.
        for number in range(confirm.test_seeds):
            yield from (self._repeat("test", source, params, number) for source, params in tested)

    def _confirmation_is_open(self) -> bool:
        # Once shut it stays shut: the tests that it made room for would seem to free that room again.
        self._confirming = self._confirming and self._journal.now < self.budget.end_of_confirmation()
        return self._confirming

    def _repeat(self, phase: Phase, source: str, params: Params, number: int) -> Trial:
        seeds = self._seeds.repeat(phase, number)
        for trial in ranking.repeats(self._state, phase, source):
            if trial.seeds == seeds[0] and trial.params == params:
                return trial
        return self._add(phase, params, seeds, source)

    def _add(
        self, phase: Phase, params: Params, seeds: tuple[list[int], int], source: str | None = None
    ) -> Trial:
        trial_id = f"{len(self._state.trials):04}"
        fields: dict[str, Any] = {"phase": phase, "params": params, "seeds": seeds[0], "eval_seed": seeds[1]}
        self._journal.record("trial", trial=trial_id, source=source, **fields)
        return self._state.trials[trial_id]
