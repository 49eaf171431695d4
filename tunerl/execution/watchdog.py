"""Breaks into a worker's training when its time is up, or the driver wants it back."""

import faulthandler
import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_POLL_SECONDS = 0.1
_SECONDS_UNTIL_FORCE = 5.0


class Stopped(BaseException):
    """Not an Exception, so that an env's own `except Exception` lets it pass."""


class TimedOut(BaseException):
    pass


class Watchdog:
    """Raises in the main thread, so that envs are closed and the worker lives on for the next trial.

    Native code that never returns can't be interrupted. For that, `faulthandler`, which needs no GIL,
    writes the stack and ends the process a little later.
    """

    def __init__(self) -> None:
        self._watch: tuple[float, Path | None] | None = None
        # A local Ray starts with SIGTERM blocked, but an env must be able to end its own children with it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.signal(signal.SIGUSR2, self._raise_if_due)
        threading.Thread(target=self._poll, daemon=True).start()

    @contextmanager
    def watching(self, seconds: float | None, job_file: Path | None, hang_file: Path) -> Iterator[None]:
        """Raises TimedOut after `seconds`, and Stopped once the driver has removed `job_file`."""
        with ExitStack() as stack:
            if seconds is not None:
                file = stack.enter_context(hang_file.open("w"))
                stack.callback(hang_file.unlink)
                stack.enter_context(
                    ending_process_after(max(seconds, 0) + _SECONDS_UNTIL_FORCE, file.fileno())
                )
            self._watch = time.monotonic() + (math.inf if seconds is None else seconds), job_file
            try:
                yield
            finally:
                self._watch = None

    def _due(self) -> type[BaseException] | None:
        if (watch := self._watch) is None:
            return None
        deadline, job_file = watch
        if job_file is not None and not os.path.exists(job_file):
            return Stopped
        return TimedOut if time.monotonic() > deadline else None

    def _poll(self) -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            if self._due():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _raise_if_due(self, *_: object) -> None:
        if reason := self._due():
            self._watch = None
            raise reason


@contextmanager
def ending_process_after(seconds: float, stack_descriptor: int = 2) -> Iterator[None]:
    faulthandler.dump_traceback_later(seconds, exit=True, file=stack_descriptor)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
