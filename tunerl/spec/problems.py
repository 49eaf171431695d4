"""Faults in a spec, and where in the user's file they stand."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum

from tunerl.caller import option
from tunerl.errors import InputError

KeyPath = tuple[str | int, ...]


class _Absent(Enum):
    """Stands for a key that has no value at all, as None is a value."""

    ABSENT = "absent"


ABSENT = _Absent.ABSENT


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def show(value: object, limit: int = 80) -> str:
    """A value, much as the user would write it."""
    text = value if isinstance(value, str) and value.isprintable() and value else None
    text = text or json.dumps(value, default=repr, ensure_ascii=False)
    return text if len(text) <= limit else text[: limit - 3] + "..."


class SpecError(InputError):
    """A fault at one key. `Origin.locating` adds the file and the line."""

    def __init__(self, path: KeyPath, problem: str, value: object = ABSENT) -> None:
        self.path, self.problem, self.value = path, problem, value
        subject = dotted(path) + ("" if value is ABSENT else f" = {show(value)}")
        super().__init__(f"{subject}: {problem}" if subject else problem)

    def __reduce__(self) -> tuple[type, tuple[KeyPath, str, object]]:
        return type(self), (self.path, self.problem, self.value if self.value is ABSENT else show(self.value))


@dataclass
class Origin:
    """Where each key of a spec came from."""

    name: str
    lines: dict[KeyPath, int] = field(default_factory=dict)
    words: dict[KeyPath, str] = field(default_factory=dict)
    """The values that have no quotes, and the lists of numbers, as they were typed."""
    overridden: list[KeyPath] = field(default_factory=list)
    options: dict[KeyPath, str] = field(default_factory=dict)
    """The keys that an option of their own has set."""
    in_file: Callable[[KeyPath], KeyPath] = field(default=tuple)
    """Where a file holds several specs, the place of this one's key."""

    def where(self, path: KeyPath) -> str:
        if path in self.options:
            return self.options[path]
        if any(path[: len(override)] == override for override in self.overridden):
            return option("overrides")
        for length in range(len(path), 0, -1):
            if path[:length] in self.lines:
                return f"{self.name}:{self.lines[path[:length]]}"
        return self.name

    def describe(self, error: SpecError) -> str:
        path = self.in_file(error.path)
        return f"{self.where(path)}: {SpecError(path, error.problem, error.value)}"

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except SpecError as error:
            raise InputError(self.describe(error)) from error.__cause__
