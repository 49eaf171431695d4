"""Interrupts a worker's training when its time is up, or the driver takes the job back."""

import faulthandler
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from tunerl.runs.trial_store import TIMED_OUT

_POLL_SECONDS = 0.1
_SECONDS_UNTIL_FORCE = 5.0
# An idle gap between polls that is longer than this shows that the process was suspended.
_SECONDS_OF_A_PAUSE = 1.0


class Stopped(BaseException):
    """Raised in a training when the driver takes its job back.

    It is not an Exception, so that an env's own `except Exception` lets it pass.
    """


class TimedOut(BaseException):
    pass


class Watchdog:
    """Interrupts a training by raising in the main thread, so that envs are closed and the worker is reused.

    Native code that never returns can't be interrupted. For that, the stack is written and the process is ended a
    little later: by the polling thread, or where that gets no turn, by `faulthandler`, which needs no GIL.
    """

    def __init__(self) -> None:
        self._watch: tuple[float, Callable[[], bool]] | None = None
        self._force: tuple[float, IO[str]] | None = None
        self._paused = 0.0
        # A local Ray starts with SIGTERM blocked, but an env must be able to end its own children with it.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        signal.signal(signal.SIGUSR2, self._raise_if_due)
        threading.Thread(target=self._poll, daemon=True).start()

    def now(self) -> float:
        """A clock that stands still while the process is stopped, as by Ctrl-Z or a job scheduler."""
        return time.monotonic() - self._paused

    @contextmanager
    def watching(
        self, seconds: float | None, is_stopped: Callable[[], bool], hang_file: Path
    ) -> Iterator[None]:
        """Raises TimedOut after `seconds`, and Stopped once `is_stopped` says so."""
        deadline = self.now() + (math.inf if seconds is None else seconds)
        with ExitStack() as stack:
            if seconds is not None:
                file = stack.enter_context(hang_file.open("w"))
                stack.callback(hang_file.unlink)
                stack.enter_context(
                    ending_process_after(max(seconds, 0) + _SECONDS_UNTIL_FORCE + 1, file.fileno())
                )
                self._force = max(deadline, self.now()) + _SECONDS_UNTIL_FORCE, file
            self._watch = deadline, is_stopped
            try:
                yield
            finally:
                self._watch = self._force = None

    def _due(self) -> type[BaseException] | None:
        if (watch := self._watch) is None:
            return None
        deadline, is_stopped = watch
        if is_stopped():
            return Stopped
        return TimedOut if self.now() > deadline else None

    def _poll(self) -> None:
        wall = time.monotonic()
        work = time.process_time()
        while True:
            time.sleep(_POLL_SECONDS)
            idle = time.monotonic() - wall - (time.process_time() - work)
            wall = time.monotonic()
            work = time.process_time()
            self._paused += idle if idle > _SECONDS_OF_A_PAUSE else 0
            if (force := self._force) and self.now() > force[0]:
                print(TIMED_OUT, end="", file=force[1], flush=True)
                faulthandler.dump_traceback(force[1])
                os._exit(1)
            if self._due():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _raise_if_due(self, *_: object) -> None:
        if reason := self._due():
            self._watch = None
            raise reason


@contextmanager
def ending_process_after(seconds: float, stack_descriptor: int = 2) -> Iterator[None]:
    """Dumps the stack and exits the process if the block takes longer than `seconds`."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=stack_descriptor)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
