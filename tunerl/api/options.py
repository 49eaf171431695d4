"""Checks on the options that several commands share."""

import os
import re
from contextlib import suppress
from datetime import datetime
from itertools import count
from numbers import Integral
from pathlib import Path

from tunerl.caller import action, option
from tunerl.errors import InputError
from tunerl.spec.values import parse_duration
from tunerl.usercode import pickled_modules

PathLike = str | os.PathLike[str]


def local_path(path: PathLike, argument: str) -> Path:
    """A path on this machine. A URL is refused, as Python would take s3://bucket for the folder `s3:`."""
    if re.match(r"[A-Za-z][\w+.-]+:/", os.fspath(path)):
        advice = "and give the URL as `log.mirror`" if argument == "out" else "and copy from there"
        raise InputError(f"{option(argument, path)}: is a URL. Name a local or mounted folder, {advice}.")
    return Path(path).expanduser()


def unused_folder(folder: PathLike, argument: str) -> Path:
    """The absolute path of a folder that can be written without loss: a new one, or an empty one."""
    path = local_path(folder, argument).resolve()
    given = option(argument, folder)
    if (path / "journal.jsonl").exists():
        raise InputError(f"{given}: already holds a run. Name a new folder, or use {action('resume')}.")
    if path.exists() and not (path.is_dir() and all(map(_is_left_by_a_failed_start, path.iterdir()))):
        raise InputError(f"{given}: exists already, and is never overwritten. Name a new folder.")
    parent = next(place for place in (path, *path.parents) if place.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{given}: {parent} is not a folder that you can write to. Name another.")
    return path


def _is_left_by_a_failed_start(path: Path) -> bool:
    is_lock = path.name in (".lock", ".writer")
    return is_lock or path.name.startswith((".journal.jsonl.", pickled_modules.PREFIX))


def new_folder(name: str, directory: Path) -> Path:
    """Creates a timestamped folder under `results/`, for a command without `--out`."""
    safe = "".join(c if c.isalnum() or c in "-_" else "_" for c in name)[:80]
    stem = directory / "results" / f"{safe}-{datetime.now():%Y%m%d-%H%M%S}"
    for number in count(1):
        path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def seconds_of(argument: str, value: str | float | None) -> float | None:
    """Returns an optional duration, such as "30m", in seconds. Raises InputError."""
    try:
        return None if value is None else parse_duration(value)
    except ValueError as error:
        raise InputError(f"{option(argument, value)}: {error}") from None


def whole_number(argument: str, value: int | None, low: int, high: int) -> int | None:
    """Returns an optional argument as an int. Raises InputError unless it is whole and within the bounds."""
    if value is not None and not (isinstance(value, Integral) and low <= int(value) <= high):
        raise InputError(f"{option(argument, value)}: must be a whole number from {low:,} to {high:,}.")
    return None if value is None else int(value)
