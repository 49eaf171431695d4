"""Gives each distinct config of a run its id."""

from collections.abc import Hashable
from typing import Any

from tunerl.runs.records import Candidate
from tunerl.space.space import Params


class Candidates:
    """The distinct configs of a run. Equal values are one candidate, in whichever phase they are trained."""

    def __init__(self) -> None:
        self._by_values: dict[Hashable, Candidate] = {}

    def find(self, params: Params) -> Candidate | None:
        return self._by_values.get(_identity(params))

    def register(self, params: Params, candidate_id: str | None) -> Candidate:
        """The candidate with these values. A new one gets this id, or else the next free one."""
        candidate = Candidate(candidate_id or self.ids_for(params)[0], params)
        return self._by_values.setdefault(_identity(params), candidate)

    def ids_for(self, *drawn: Params) -> list[str]:
        """The id that each set of values has, or will have once they are registered in this order."""
        ids: dict[Hashable, str] = {}
        next_number = len(self._by_values)
        for key in map(_identity, drawn):
            if key in self._by_values:
                ids[key] = self._by_values[key].id
            elif key not in ids:
                ids[key] = f"c{next_number}"
                next_number += 1
        return [ids[_identity(params)] for params in drawn]


def _identity(value: Any) -> Hashable:
    """A hashable key that is equal for equal values, whatever the order of a mapping's keys."""
    if isinstance(value, dict):
        return frozenset((key, _identity(item)) for key, item in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else value
