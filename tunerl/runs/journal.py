"""The journal: JSON lines, append-only, with one writer."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tunerl.errors import InputError
from tunerl.runs.folder import RunFolder, write_atomically
from tunerl.runs.state import FORMAT, Event, RunState
from tunerl.spec import json_io

# `read_run` holds the lock for an instant to see whether it is free, so a writer must wait that out.
_LOCK_WAIT_SECONDS = 1.0


def read_run(path: Path) -> RunState:
    """The state of a live or ended run."""
    folder = RunFolder(path)
    state, _ = _replay(folder)
    if state.status == "running" and not _is_locked(folder):
        # The writer may have closed the run between the two looks.
        state, _ = _replay(folder)
        if state.status == "running":
            state.halt("interrupted")
    return state


def _is_locked(folder: RunFolder) -> bool:
    try:
        with FileLock(folder.lock, timeout=0.1):
            return False
    except Timeout:
        return True
    except OSError:
        return False


def _replay(folder: RunFolder) -> tuple[RunState, int]:
    """The state, and the length in bytes of the journal's whole lines."""
    try:
        content = folder.journal.read_bytes()
    except OSError as error:
        advice = "Name a folder that `tunerl search` made."
        raise InputError(f"{folder.path} is not a run: journal.jsonl: {error.strerror}. {advice}") from None
    # An event counts once its newline is written. Whatever follows the last one was torn by a crash.
    length = content.rfind(b"\n") + 1
    number = 1
    try:
        first, *rest = content[:length].splitlines()
        header = json_io.loads(first.decode())
        if header["format"] > FORMAT:
            raise InputError(f"{folder.path} has format {header['format']}. Upgrade tunerl to open it.")
        state = RunState(header)
        for line in rest:
            number += 1
            state.apply(json_io.loads(line.decode()))
    except (ValueError, KeyError, TypeError):
        advice = "Restore the file, or cut it off before that line to keep the earlier results."
        raise InputError(f"{folder.journal}:{number}: this line is damaged. {advice}") from None
    return state, length


def _line(event: Event) -> bytes:
    return json_io.dumps(event).encode() + b"\n"


class Journal:
    """Appends events, and keeps `state` in step with them."""

    def __init__(self, folder: RunFolder, started: float) -> None:
        self.folder = folder
        self.state, self._length = _replay(folder)
        self.listeners: list[Callable[[Event], None]] = []
        self.changing = threading.Lock()
        """Held while `state` changes, for a reader in another thread."""
        self._clock_zero = started - self.state.elapsed

    @property
    def now(self) -> float:
        """The run's clock, which counts only the time for which a command worked on it."""
        return time.monotonic() - self._clock_zero

    def record(self, kind: str, **fields: Any) -> None:
        line = _line({"event": kind, "elapsed": round(self.now, 3), **fields})
        with self.folder.journal.open("r+b") as file:
            # Drops a torn line, left by a crash or by a full disk, before anything is added to it.
            file.truncate(self._length)
            file.seek(self._length)
            file.write(line)
            file.flush()
            if kind != "started":
                os.fsync(file.fileno())
        self._length += len(line)
        event = json_io.loads(line.decode())
        with self.changing:
            self.state.apply(event)
        for listener in self.listeners:
            listener(event)

    def warn(self, message: str) -> None:
        if message not in self.state.warnings:
            self.record("warning", message=message)


@contextmanager
def open_journal(folder: RunFolder, started: float, header: Event | None = None) -> Iterator[Journal]:
    """Becomes the run's one writer. With a `header`, the run is new. `started` is a monotonic time."""
    if header is None:
        _replay(folder)
    lock = FileLock(folder.lock, timeout=_LOCK_WAIT_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        advice = "Wait for it to end, or stop it with Ctrl-C."
        raise InputError(
            f"{folder.path} is live: another tunerl process is working on it. {advice}"
        ) from None
    try:
        if header is not None:
            if folder.journal.exists():
                raise InputError(f"{folder.path} already holds a run. Choose another --out.")
            write_atomically(folder.journal, _line({"format": FORMAT, "event": "run", **header}))
        yield Journal(folder, started)
    finally:
        lock.release()
