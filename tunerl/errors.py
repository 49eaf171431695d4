"""The errors that tunerl explains to its user, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TunerlError(Exception):
    """Base of every error whose message is written for the user."""


class InputError(TunerlError):
    """A file, an option or a folder that the user gave can't be used. Exit status 2."""


class RunError(TunerlError):
    """The input was accepted, but the work failed. Exit status 1."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped word to the nearest known one, or lists them all."""
    by_lower_case = {name.lower(): name for name in known}
    close = get_close_matches(str(word).lower(), by_lower_case, n=1)
    if close:
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    return f"Use one of: {', '.join(by_lower_case.values())}." if by_lower_case else ""


def missing_extra(feature: str, extra: str) -> InputError:
    return InputError(
        f"{feature} needs the '{extra}' extra. In tunerl's checkout, run: pip install \".[{extra}]\""
    )
