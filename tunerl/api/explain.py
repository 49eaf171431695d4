"""Turns an error from the user's env or from training into one that the user can read."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunerl.errors import RunError, TunerlError


@contextmanager
def explained(work: str, traceback_file: Path | None = None) -> Iterator[None]:
    try:
        yield
    except TunerlError:
        raise
    except FloatingPointError as error:
        raise RunError(
            f"{work} diverged: {error}. Check the env's numbers, or lower the learning rate."
        ) from error
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"It was raised at {frame.filename}:{frame.lineno}."
        if traceback_file is not None:
            with suppress(OSError):
                traceback_file.write_text("".join(traceback.format_exception(error)), "utf-8", "replace")
                where = f"The details are in {traceback_file}"
        raise RunError(f"{work} failed: {type(error).__name__}: {error}\n{where}") from error
