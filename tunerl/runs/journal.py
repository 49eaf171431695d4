"""The journal: JSON lines, append-only, with one writer."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from tunerl.caller import action, option
from tunerl.errors import InputError
from tunerl.files import write_atomically
from tunerl.runs import events
from tunerl.runs.events import Event
from tunerl.runs.folder import RunFolder
from tunerl.runs.listener import Listener
from tunerl.runs.state import RunState

_log = logging.getLogger(__name__)
# `read_run` holds the lock for an instant to see whether it is free, so a writer must wait that out.
_LOCK_WAIT_SECONDS = 1.0


def read_run(path: Path) -> RunState:
    """The state of a live or ended run."""
    folder = RunFolder(path)
    state = _fold(folder, _whole_lines(folder))
    if state.status == "running" and not _is_locked(folder):
        # The writer may have closed the run between the two looks.
        state = _fold(folder, _whole_lines(folder))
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


def _whole_lines(folder: RunFolder) -> bytes:
    """The journal's content up to its last newline. Anything after that is a line torn by a crash."""
    try:
        content = folder.journal.read_bytes()
    except OSError as error:
        advice = f"Name a folder that {action('search')} made."
        raise InputError(f"{folder.path} is not a run: journal.jsonl: {error.strerror}. {advice}") from None
    return content[: content.rfind(b"\n") + 1]


def _fold(folder: RunFolder, content: bytes) -> RunState:
    _log.debug("reading %s, of %s bytes", folder.journal, len(content))
    number = 1
    try:
        first, *rest = content.splitlines()
        state = RunState(events.read_header(first))
        for line in rest:
            number += 1
            state.apply(events.read_event(line))
    except events.LaterFormatError as error:
        raise InputError(f"{folder.path} has format {error}. Upgrade tunerl to open it.") from None
    except (ValueError, LookupError, TypeError):
        advice = "Restore the file, or cut it off before that line to keep the earlier results."
        if number == 1:
            advice = f"Restore the file, or start again from {folder.space}."
        raise InputError(f"{folder.journal}:{number}: this line is damaged. {advice}") from None
    return state


class Journal:
    """Appends events, and keeps `state` and the listeners in step with them."""

    def __init__(self, folder: RunFolder, started: float) -> None:
        self.folder = folder
        content = _whole_lines(folder)
        self.state, self._length = _fold(folder, content), len(content)
        self.changing = threading.Lock()
        """A lock that is held while `state` changes, for readers in other threads."""
        self.observers: list[Callable[[Event, RunState], None]] = []
        """Functions that are called with each event. Unlike a listener's, their errors end the command."""
        self._listeners: list[Listener] = []
        self._clock_zero = started - self.state.elapsed

    @property
    def now(self) -> float:
        """The run's clock, which counts only the time for which a command worked on it."""
        return time.monotonic() - self._clock_zero

    def record(self, event: Event) -> None:
        """Timestamps an event, writes it to disk, applies it to `state`, and notifies listeners and observers."""
        line = events.to_line(replace(event, elapsed=round(self.now, 3)))
        # Read back first, so that no line is written that a later command could not read.
        event = events.read_event(line)
        with self.folder.journal.open("r+b") as file:
            # Drops a torn line, left by a crash or by a full disk, before anything is added to it.
            file.truncate(self._length)
            file.seek(self._length)
            file.write(line)
            file.flush()
            if not isinstance(event, events.Started):
                os.fsync(file.fileno())
        self._length += len(line)
        _log.debug("journal: %.300s", line.decode().rstrip())
        with self.changing:
            self.state.apply(event)
        self._tell(self._listeners, lambda listener: listener.on_event(event, self.state))
        for observer in self.observers:
            observer(event, self.state)

    def warn(self, message: str) -> None:
        """Records a warning, unless the run has had the same one."""
        if message not in self.state.warnings:
            self.record(events.Warned(message=message))

    def replay(self) -> Iterator[tuple[Event, RunState]]:
        """Each event so far, with the state just after it. What a restart has discarded is left out."""
        first, *lines = self.folder.journal.read_bytes()[: self._length].splitlines()
        state, past = RunState(events.read_header(first)), list(map(events.read_event, lines))
        restarts = {e.trial: position for position, e in enumerate(past) if isinstance(e, events.Restarted)}
        for position, event in enumerate(past):
            state.apply(event)
            of_progress = isinstance(event, events.TrialEvent) and not isinstance(event, events.TrialCreated)
            if not (of_progress and position <= restarts.get(getattr(event, "trial", ""), -1)):
                yield event, state

    @contextmanager
    def listening(self, *listeners: Listener) -> Iterator[None]:
        """Starts the listeners, tells them of each event within the block, and closes them."""
        self._listeners += listeners
        try:
            self._tell(listeners, lambda listener: listener.start(self.folder, self.state))
            yield
        finally:
            self._listeners = [each for each in self._listeners if each not in listeners]
            with suppress(OSError):  # a warning that a full disk can't take must not hide that error
                self._tell(listeners, lambda listener: listener.close())

    def _tell(self, listeners: Iterable[Listener], call: Callable[[Listener], None]) -> None:
        failures = []
        for listener in list(listeners):
            try:
                call(listener)
            except Exception as error:
                _log.debug("%s failed", listener.label, exc_info=True)
                self._listeners = [each for each in self._listeners if each is not listener]
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
                failures.append(f"{listener.label} failed, and the search does without it: {cause}")
        for message in failures:
            self.record(events.Warned(message=message))


@contextmanager
def open_journal(folder: RunFolder, started: float, header: events.Header | None = None) -> Iterator[Journal]:
    """Locks the run and opens its journal for writing.

    With a `header`, the run is new. `started` is a monotonic time.
    """
    if header is None:
        _whole_lines(folder)  # so that no lock is left in a folder that is not a run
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
                raise InputError(f"{folder.path} already holds a run. Choose another {option('out')}.")
            write_atomically(folder.journal, events.to_line(header))
        yield Journal(folder, started)
    finally:
        lock.release()
