"""The dashboard's cache of runs, each of which is read again only when it has changed."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.state import RunState

# A run that is killed leaves its journal as it was, so a running one is looked at again all the same.
_KILL_NOTICED_SECONDS = 3.0
# The dashboard may share a process with the search, which must keep most of the time.
_REST_FOR_EACH_SECOND_OF_WORK = 4


@dataclass(frozen=True)
class View:
    """The cached content for one run. `version` changes whenever `content` does."""

    version: str
    content: dict[str, Any]
    journal_stamp: str
    running: bool
    made_at: float
    work: float


class Views:
    """Caches the result of `describe` for each run."""

    def __init__(self, describe: Callable[[RunState, RunFolder], dict[str, Any]]) -> None:
        self._describe = describe
        self._views: dict[Path, View] = {}
        self._lock = threading.Lock()

    def of(self, path: Path, *, at_once: bool = False) -> View:
        """The run's view, read again if that is due. With `at_once` it is always read, even if that slows a search."""
        with self._lock:
            stat = RunFolder(path).journal.stat()
            stamp = f"{stat.st_size}-{stat.st_mtime_ns}"
            known = self._views.get(path)
            if known is None or at_once or _is_due(known, stamp):
                self._views[path] = self._read(path, stamp, known)
            return self._views[path]

    def _read(self, path: Path, stamp: str, known: View | None) -> View:
        started = time.thread_time()
        state = read_run(path)
        version = f"{stamp}-{state.status}"
        content = (
            known.content if known and known.version == version else self._describe(state, RunFolder(path))
        )
        # A first look pays for imports, which says nothing about the cost of the next.
        work = time.thread_time() - started if known else 0
        return View(version, content, stamp, state.status == "running", time.monotonic(), work)


def _is_due(view: View, stamp: str) -> bool:
    age = time.monotonic() - view.made_at
    changed = stamp != view.journal_stamp or (view.running and age > _KILL_NOTICED_SECONDS)
    return changed and age > _REST_FOR_EACH_SECOND_OF_WORK * view.work
