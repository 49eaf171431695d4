"""The errors that tunerl explains to its user, with no traceback."""

import errno
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path

from tunerl.secrecy.masking import mask_error


class TunerlError(Exception):
    """Base of every error whose message is written for the user. Secrets in that message are masked."""

    def __init__(self, message: object = "") -> None:
        super().__init__(mask_error(str(message)))


class InputError(TunerlError):
    """A file, an option or a folder that the user gave can't be used. Exit status 2."""


class RunError(TunerlError):
    """The input was accepted, but the work failed. Exit status 1."""


class EnvValueError(ValueError):
    """The env gave an observation or a reward that can't be used. This is the env's fault, and no divergence."""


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


def refuse_windows() -> None:
    if sys.platform == "win32":
        raise InputError("tunerl does not run on Windows itself. Install it in WSL 2, or on Linux.")


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def cause_of(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"the env or a callback called sys.exit({'' if error.code is None else repr(error.code)})"
    if isinstance(error, EnvValueError):
        return mask_error(str(error))
    return mask_error(f"{type(error).__name__}: {error}")


def traceback_of(error: BaseException) -> str:
    return mask_error("".join(traceback.format_exception(error)))


def place_of(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"It was raised at {frame.filename}:{frame.lineno}."


@contextmanager
def explained(work: str, traceback_file: Path | None = None) -> Iterator[None]:
    """Turns an error from the user's env or from training into a RunError."""
    try:
        yield
    except TunerlError:
        raise
    except FloatingPointError as error:
        raise RunError(f"{work} diverged: {error}. Lower the learning rate.") from error
    except (Exception, SystemExit) as error:
        where = place_of(error)
        if traceback_file is not None:
            with suppress(OSError):
                traceback_file.write_text(traceback_of(error), "utf-8", "replace")
                where = f"The details are in {traceback_file}"
        raise RunError(f"{work} failed: {cause_of(error)}\n{where}") from error
