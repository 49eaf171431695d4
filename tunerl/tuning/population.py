"""Population training: after each interval the weakest members copy the strongest, and change their values.

Tune's own PBT takes no searcher, lets values leave their ranges, and can't be rebuilt after a crash. So the
generations are kept here, in the journal.
"""

import math
import random
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tunerl.findings.outcomes import promise_of_point
from tunerl.runs import events
from tunerl.runs.records import Trial
from tunerl.space.distributions import Choice
from tunerl.space.space import Parameter, Params, Space
from tunerl.spec.methods import Population
from tunerl.spec.problems import ABSENT
from tunerl.tuning import pb2
from tunerl.tuning.phase import RunContext
from tunerl.tuning.search_phase import SearchPhase

_CHANCE_OF_NEW_DRAW = 0.25
# The smallest and largest mutation, as a share of the range on the distribution's own scale.
_STEP = (0.05, 0.2)
_TRIES = 200


def mutate(space: Space, params: Params, rng: random.Random, suggested: Params | None = None) -> Params:
    """Values near `params` that the space could have drawn. `suggested` ones are tried first."""

    def changed(parameter: Parameter) -> Any:
        distribution = parameter.distribution
        value = params.get(parameter.name, ABSENT)
        if value not in distribution or rng.random() < _CHANCE_OF_NEW_DRAW:
            return distribution.from_unit(rng.random())
        if isinstance(distribution, Choice):
            return value
        return distribution.from_unit(distribution.to_unit(value) + rng.choice((-1, 1)) * rng.uniform(*_STEP))

    for attempt in range(_TRIES):
        fixed = suggested if suggested and attempt == 0 else {}
        mutated = space.draw(lambda p: fixed[p.name] if p.name in fixed else changed(p))  # noqa: B023
        if space.allows(mutated):
            return mutated
    return space.sample(rng)


class PopulationPhase(SearchPhase):
    """A search phase whose trials train in generations."""

    def __init__(self, context: RunContext, is_called_off: Callable[[], bool], options: Population) -> None:
        super().__init__(context, is_called_off)
        self._options = options

    @property
    def _end_of_generation(self) -> int:
        return self.state.generation + self._options.interval

    def pause_after(self, trial: Trial) -> int:
        return self._end_of_generation

    def advance(self) -> None:
        is_between = not (self.has_ended or self.is_busy or self._must_stop() or self.wanted())
        if is_between and self._unfinished():
            self._shrink()
            self._next_generation()
        super().advance()

    def _is_worth_starting(self) -> bool:
        return True

    def _is_too_expensive(self, trial: Trial) -> bool:
        return False

    def _promise(self, trial: Trial) -> float:
        """The member's last result, less for a missed limit. Larger is better."""
        return self.state.metric.gain(promise_of_point(self.state, trial.curve[-1]))

    def _best_first(self) -> list[Trial]:
        return sorted(self._unfinished(), key=self._promise, reverse=True)

    def _shrink(self) -> None:
        """Prunes the weakest members if the time budget is too short for all. Members finish together or not at all."""
        if self._is_finishing:
            # No member can win before its end, so as many go on as need not take turns.
            for trial in self._best_first()[self.state.workers :]:
                self.journal.record(events.Ended(trial=trial.id, state="stopped"))
        if not self.state.has_deadline:
            return
        members = self._best_first()
        seconds_per_member = max(self.budget.trial_seconds(t.candidate) * (1 - t.progress) for t in members)
        seconds_left = self.budget.end_of_search - self.budget.margin - self.clock.now
        turns = max(math.floor(seconds_left / max(seconds_per_member, 1e-6)), 1)
        for trial in members[turns * self.state.workers :]:
            self.journal.warn(
                "The time budget is too short for the whole population, so its weakest are stopped."
            )
            self.journal.record(events.Ended(trial=trial.id, state="pruned"))

    def _next_generation(self) -> None:
        state = self.state
        options = self._options
        members = [trial for trial in self._best_first() if not self.storage.is_damaged(trial)]
        share = min(math.ceil(len(members) * options.quantile), len(members) // 2)
        rng = random.Random(f"{state.settings.search.seed}/generation/{self._end_of_generation}")
        takeovers: list[events.Takeover] = []
        for trial in members[len(members) - share :]:
            donor = rng.choice(members[:share])
            if self._promise(donor) == self._promise(trial):
                continue
            taken = [takeover.params for takeover in takeovers]
            suggested = (
                pb2.suggest(state, options.interval, donor, taken, rng) if options.name == "pb2" else None
            )
            params = mutate(state.space.branch(donor.params), donor.params, rng, suggested)
            checkpoint = self.storage.clone(trial, donor)
            takeovers.append(
                events.Takeover(trial=trial.id, donor=donor.id, params=params, checkpoint=checkpoint)
            )
        ids = state.candidates.ids_for(*(takeover.params for takeover in takeovers))
        takeovers = [replace(takeover, candidate=name) for takeover, name in zip(takeovers, ids, strict=True)]
        self.journal.record(events.Generation(index=self._end_of_generation, exploits=takeovers))
