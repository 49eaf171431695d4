"""Errors in a spec, and their locations in the user's file."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum

from tunerl.caller import option
from tunerl.errors import InputError
from tunerl.secrecy.literals import Hider

KeyPath = tuple[str | int, ...]


class _Absent(Enum):
    """The sentinel for a missing key. None can't serve, as it is a valid value."""

    ABSENT = "absent"


ABSENT = _Absent.ABSENT


def format_key(path: KeyPath) -> str:
    return ".".join(map(str, path))


def show(value: object, limit: int = 80) -> str:
    """Formats a value for a message, much as the user would write it, in at most `limit` characters."""
    if isinstance(value, str) and value.isprintable() and value:
        text = value
    else:
        text = json.dumps(value, default=repr, ensure_ascii=False)
    return text if len(text) <= limit else text[: limit - 3] + "..."


class SpecError(InputError):
    """A fault at one key. `Origin.locating` adds the file and the line."""

    def __init__(self, path: KeyPath, problem: str, value: object = ABSENT) -> None:
        # Hidden before it is shortened, as half a secret would not be recognised.
        value = Hider().hide_at(path, value)
        self.path = path
        self.problem = problem
        self.value = value
        subject = format_key(path)
        if value is not ABSENT:
            subject += f" = {show(value)}"
        message = f"{subject}: {problem}" if subject else problem
        super().__init__(message)

    def __reduce__(self) -> tuple[type, tuple[KeyPath, str, object]]:
        shown = ABSENT if self.value is ABSENT else show(self.value)
        return type(self), (self.path, self.problem, shown)


@dataclass
class Origin:
    """Where each key of a spec came from."""

    name: str
    lines: dict[KeyPath, int] = field(default_factory=dict)
    words: dict[KeyPath, str] = field(default_factory=dict)
    """The source text of each unquoted value and each list of numbers."""
    overridden: list[KeyPath] = field(default_factory=list)
    options: dict[KeyPath, str] = field(default_factory=dict)
    """The keys that were set by a dedicated option, with that option's name."""
    in_file: Callable[[KeyPath], KeyPath] = field(default=tuple)
    """Maps a key's path in this spec to its path in the file. They differ where a file holds several specs."""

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
        """A context that re-raises a SpecError as an InputError that names the file and line."""
        try:
            yield
        except SpecError as error:
            raise InputError(self.describe(error)) from error.__cause__
