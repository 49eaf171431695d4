"""Proposes the configs of the search phase."""

import math
import random

from tunerl.runs.events import Event
from tunerl.runs.state import RunState
from tunerl.spec.space import Params


class Searcher:
    """Chooses the values of each search trial after the baseline and the other given configs.

    One that reads only the state needs no more. One with a memory of its own keeps that in `observe`.
    """

    warning: str | None = None
    """For the user, if it could not be told all that earlier commands found."""
    seconds_left: float = math.inf
    """Of the search phase. It is set before each proposal."""

    def propose(self, state: RunState) -> Params | None:
        """The values of trial `state.next_trial_id`. None means none for now, and with no trial running, no more."""
        raise NotImplementedError

    def observe(self, event: Event, state: RunState) -> None:
        """Called with each event: first with those of earlier commands, then with new ones."""


class GridSearcher(Searcher):
    def __init__(self) -> None:
        self._points: list[Params] | None = None

    def propose(self, state: RunState) -> Params | None:
        if self._points is None:
            first = [candidate.params for candidate in state.first_candidates]
            self._points = first + [point for point in state.space.grid() if point not in first]
        number = len(state.in_phase("search"))
        return self._points[number] if number < len(self._points) else None


class RandomSearcher(Searcher):
    def propose(self, state: RunState) -> Params:
        return random_draw(state, len(state.in_phase("search")))


def random_draw(state: RunState, number: int) -> Params:
    """The same for a search trial's number, whatever came before it."""
    return state.space.sample(random.Random(f"{state.spec.search.seed}/{number}"))
