"""What the dashboard knows of the runs under a path, read again only when they have changed."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunerl.report.wording import trial_limit
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.ranking import best
from tunerl.runs.state import RunState

# A run that is killed leaves its journal as it was, so a running one is looked at again all the same.
_KILL_NOTICED_SECONDS = 3.0
# The dashboard may share a process with the search, which must keep most of the time.
_REST_FOR_EACH_SECOND_OF_WORK = 4


def is_run(path: Path) -> bool:
    return RunFolder(path).journal.is_file()


def runs_in(root: Path) -> dict[str, Path]:
    """The runs directly in a folder, by name. A link that leads out of the folder is not followed."""
    try:
        paths = [path for path in root.iterdir() if path.is_dir()]
    except OSError:
        return {}
    return {path.name: path for path in paths if _is_run_within(path, root)}


def _is_run_within(path: Path, root: Path) -> bool:
    try:
        return is_run(path) and RunFolder(path).journal.resolve().is_relative_to(root)
    except OSError:
        return False


def overview(state: RunState) -> dict[str, Any]:
    """A run's line in the index."""
    trials = state.in_phase("search")
    return {
        "study": state.study,
        "status": state.status,
        "created": state.created,
        "elapsed": state.elapsed,
        "ended": sum(trial.ended for trial in trials),
        "limit": trial_limit(state),
        "best": best(state),
        "is_seed_set": state.is_seed_set,
    }


@dataclass(frozen=True)
class View:
    """`version` changes whenever `content` does."""

    version: str
    content: dict[str, Any]
    journal_stamp: str
    running: bool
    made_at: float
    work: float


class Views:
    """Keeps what `describe` makes of each run."""

    def __init__(self, describe: Callable[[RunState], dict[str, Any]]) -> None:
        self._describe = describe
        self._views: dict[Path, View] = {}
        self._lock = threading.Lock()

    def of(self, path: Path) -> View:
        with self._lock:
            stat = RunFolder(path).journal.stat()
            stamp = f"{stat.st_size}-{stat.st_mtime_ns}"
            known = self._views.get(path)
            if known is None or _is_due(known, stamp):
                self._views[path] = self._read(path, stamp, known)
            return self._views[path]

    def _read(self, path: Path, stamp: str, known: View | None) -> View:
        started = time.thread_time()
        state = read_run(path)
        version = f"{stamp}-{state.status}"
        content = known.content if known and known.version == version else self._describe(state)
        # A first look pays for imports, which says nothing about the cost of the next.
        work = time.thread_time() - started if known else 0
        return View(version, content, stamp, state.status == "running", time.monotonic(), work)


def _is_due(view: View, stamp: str) -> bool:
    age = time.monotonic() - view.made_at
    changed = stamp != view.journal_stamp or (view.running and age > _KILL_NOTICED_SECONDS)
    return changed and age > _REST_FOR_EACH_SECOND_OF_WORK * view.work
