"""Removes a local Ray's processes and temp folder once the process that started it has let go or died.

It is a child process that does nothing until then. So it acts even after `kill -9`, when no handler in the search
itself could run.
"""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator

import psutil

from tunerl.processes.child import ChildProcess, Parent

MARKER = "TUNERL_RAY_FOLDER"
_SECONDS_AS_AN_ORPHAN = 600


@contextlib.contextmanager
def cleaning_up(folder: str) -> Iterator[None]:
    """Has a janitor clean up after the Ray in `folder` when the block ends, or this process dies."""
    janitor = ChildProcess(f"{__name__}:clean_at_the_end", folder, orphan_seconds=_SECONDS_AS_AN_ORPHAN)
    try:
        yield
    finally:
        janitor.ask_to_finish()
        # If Ctrl-C cuts this wait short, the janitor is left to finish by itself.
        janitor.wait()
        janitor.close()


def _find_marked(folder: str) -> list[psutil.Process]:
    """The processes that have this Ray's marker in their environment.

    Ray was started with the marker, so an env's own child processes have it too.
    """
    marked = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(MARKER) == folder and process.pid != os.getppid():
                marked.append(process)
    return marked


def clean_at_the_end(parent: Parent, folder: str) -> None:
    """Waits for the parent to let go. Then kills the processes of the Ray in this temp folder, and removes it."""
    parent.finishing.wait()
    deadline = time.monotonic() + 3
    while (processes := _find_marked(folder)) and time.monotonic() < deadline:
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    shutil.rmtree(folder, ignore_errors=True)
