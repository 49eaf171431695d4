"""Runs work that opens the user's env in a child process, so that an exit, a crash or a hang can be reported.

The child is a fork where that is safe: it needs no imports, and has all that the caller has registered or defined. On
macOS, and beside CUDA, it is a new process. An env that may need this process's own threads gets no child, and is only
interrupted if it hangs.
"""

import atexit
import ctypes
import faulthandler
import math
import mmap
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

import cloudpickle

from tunerl.errors import RunError, explained
from tunerl.processes.gpus import is_cuda_in_use, variables_for_child
from tunerl.processes.handover import Handover
from tunerl.processes.interrupting import interrupted_on
from tunerl.processes.new_processes import (
    context_for_new_processes,
    main_module_hidden,
    passable,
    take_over_output,
)
from tunerl.processes.output_log import OutputLog
from tunerl.usercode.code_root import modules_with_threads

T = TypeVar("T")
_POLL_SECONDS = 0.1
_SECONDS_BETWEEN_MESSAGES = 5
_SECONDS_TO_CLOSE = 2
_LEAST_TIMEOUT = 5
_PR_SET_PDEATHSIG = 1
_NO_FORK = "TUNERL_NO_FORK"
# This module is imported ahead for new processes, as it imports most of what any work needs.
_PRELOAD = "tunerl.checks.measuring"
_SECONDS_TO_GET_READY = 300


class Call(IntEnum):
    """The env call that the child process is in."""

    NOTHING = 0
    CONSTRUCTOR = 1
    RESET = 2
    STEP = 3
    CLOSE = 4


# The timeouts in seconds when `search.trial_timeout` is not set. A simulator may take minutes to start.
_USUAL_TIMEOUTS = {Call.CONSTRUCTOR: 300, Call.RESET: 300, Call.STEP: 60, Call.CLOSE: 60}
# The current call, the number of calls so far, and whether the work has begun. In a child this is shared memory, which
# the parent reads.
_calls: Any = [Call.NOTHING, 0, False]
_BYTES_OF_CALLS = 24
_are_forks_forbidden = False


class OutOfTimeError(Exception):
    """The work was stopped at its caller's time limit, without having failed."""


class _HandoverError(Exception):
    """A new process could not unpickle its work."""


def call_env(call: Call, function: Callable[..., T], *arguments: Any) -> T:
    """Calls `function`, and tells any supervising process which env call it is. A nested call restarts the timeout."""
    outer = _calls[0]
    _calls[0] = call
    _calls[1] += 1
    try:
        return function(*arguments)
    finally:
        _calls[0] = outer


def is_supervised() -> bool:
    """Whether this process is a child started by `run_supervised`.

    Such a child must use only one thread, as OpenMP would wait for the threads of its parent.
    """
    return isinstance(_calls, memoryview)


@dataclass(frozen=True)
class _Job(Generic[T]):
    label: str
    work: Callable[[], T]
    warm_up: Callable[[], object] | None

    def run(self) -> T:
        with explained(self.label):
            if self.warm_up is not None:
                self.warm_up()
            _calls[2] = True
            return self.work()


@dataclass(frozen=True)
class _Limits:
    timeout: float | None
    seconds: float | None
    say: Callable[[str], None] | None

    def of_call(self, call: Call) -> float:
        """The timeout in seconds for this call of the env."""
        if self.timeout:
            return max(self.timeout, _LEAST_TIMEOUT)
        return _USUAL_TIMEOUTS.get(call, 0)


def run_supervised(
    label: str,
    work: Callable[[], T],
    timeout: float | None = None,
    *,
    say: Callable[[str], None] | None = None,
    seconds: float | None = None,
    warm_up: Callable[[], object] | None = None,
    log: OutputLog | None = None,
) -> T:
    """Runs `work` in a child process where possible, and returns its result.

    A TunerlError from `work` is raised again here. Any other failure raises RunError.

    :param label: A name for the work, with which messages begin.
    :param work: It should hold nothing that can't be pickled, or else only a fork can take it.
    :param timeout: The longest that one call of the env may take.
    :param say: Called with a progress message every few seconds.
    :param seconds: The time after which to raise OutOfTimeError.
    :param warm_up: Called just before `work`, in the same process. Its time does not count.
    :param log: Takes what a child process prints.
    """
    job = _Job(label, work, warm_up)
    if is_supervised():
        return job.run()
    return _run_watched(job, _Limits(timeout, seconds, say), log)


def _run_watched(job: _Job[T], limits: _Limits, log: OutputLog | None) -> T:
    if can_fork():
        return _run_in_child(job, None, limits, log)
    # The work may be a method of whatever holds `say`, which writes to this process's terminal.
    if not _must_stay_here() and (handover := Handover.of(job, left_behind=limits.say)) is not None:
        with suppress(_HandoverError):
            return _run_in_child(job, handover, limits, log)
    return _run_here(job, limits)


def can_fork() -> bool:
    """Whether it is safe to fork. Neither CUDA nor the system libraries of macOS survive that."""
    return sys.platform == "linux" and not (_must_stay_here() or is_cuda_in_use())


def _must_stay_here() -> bool:
    """Whether an env may need this process's threads, such as JAX's, or this process may have no children."""
    has_threads = "jax" in sys.modules or modules_with_threads or _are_forks_forbidden
    return bool(has_threads or os.environ.get(_NO_FORK) or multiprocessing.current_process().daemon)


def forbid_forks() -> None:
    """Turns off forking, for a process that runs one trial after another: their envs may have left threads in it."""
    global _are_forks_forbidden
    _are_forks_forbidden = True


def settle_in_fork() -> None:
    """Makes this fork die with its parent, and keeps its env calls apart from those that the parent reports."""
    global _calls
    _calls = [Call.NOTHING, 0, False]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class _Watch:
    """A watchdog that follows the env calls of some work, and detects a timeout. Poll it every `_POLL_SECONDS`."""

    def __init__(self, calls: Any, limits: _Limits) -> None:
        self._calls = calls
        self._limits = limits
        self.started = time.monotonic()
        # A call's time is counted in polls, so that suspending the whole command does not look like a hang.
        self._polls = 0
        self._state: tuple[int, bool] | None = None

    def poll(self) -> str | None:
        """Describes the hang, if there is one. Raises OutOfTimeError."""
        call = Call(self._calls[0])
        number = self._calls[1]
        has_begun = bool(self._calls[2])
        is_waiting = (call or not has_begun) and (number, has_begun) == self._state
        self._polls = self._polls + 1 if is_waiting else 0
        self._state = number, has_begun
        waited = self._polls * _POLL_SECONDS
        if not has_begun:
            self.started = time.monotonic()
            if waited > _SECONDS_TO_GET_READY:
                return f"its imports did not end within {waited:.0f} s."
            return None
        if waited > (limit := self._limits.of_call(call)):
            advice = "Fix it, or allow more with search.trial_timeout."
            return f"the env's {call.name.lower()} did not return within {limit:g} s. {advice}"
        if self._limits.seconds is not None and time.monotonic() - self.started > self._limits.seconds:
            raise OutOfTimeError
        return None


def _run_here(job: _Job[T], limits: _Limits) -> T:
    if os.environ.get(_NO_FORK) and not limits.timeout:
        limits = replace(limits, timeout=math.inf)  # the user may be waiting in a debugger
    _calls[2] = False
    watch = _Watch(_calls, limits)
    thread = threading.get_ident()

    def find_fault() -> Exception | None:
        try:
            hang = watch.poll()
        except OutOfTimeError as error:
            return error
        if hang is None:
            return None
        frames = traceback.format_stack(sys._current_frames()[thread])
        stack = "".join(reversed(frames))
        return RunError(f"{job.label} failed: {hang}{_describe_location(stack)}")

    with interrupted_on(find_fault, _POLL_SECONDS):
        return job.run()


def _run_in_child(job: _Job[T], handover: Handover | None, limits: _Limits, log: OutputLog | None) -> T:
    """Runs the job in a fork, or in a new process if there is a handover."""
    context: Any = context_for_new_processes(_PRELOAD) if handover else multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with receiver, tempfile.TemporaryFile("w+") as stack, tempfile.TemporaryFile() as shared:
        shared.truncate(_BYTES_OF_CALLS)
        calls = _map_calls(shared.fileno())
        with ExitStack() as starting:
            starting.enter_context(sender)
            starting.enter_context(warnings.catch_warnings(action="ignore"))  # of a fork beside threads
            files = starting.enter_context(passable(shared.fileno(), stack.fileno()))
            common = sender, files, variables_for_child()
            if handover is None:
                child = context.Process(target=_serve_as_fork, args=(job, *common, log))
            else:
                starting.enter_context(main_module_hidden())
                logged = log.descriptor if log else None
                output = starting.enter_context(passable(logged or 1, logged or 2))
                child = context.Process(target=_serve_as_new, args=(handover, *common, output))
            child.start()
        try:
            fault = _wait(job.label, child, receiver, calls, limits)
            if fault is None:
                with suppress(EOFError):
                    is_error, value = cloudpickle.loads(receiver.recv_bytes())
                    child.join(_SECONDS_TO_CLOSE)
                    if is_error:
                        raise value
                    return value
                child.join(_SECONDS_TO_CLOSE)
        finally:
            _end(child)
        stack.seek(0)
        fault = fault or cause_of_death(child.exitcode or 0)
        raise RunError(f"{job.label} failed: {fault}{_describe_location(stack.read())}")


def _map_calls(descriptor: int) -> Any:
    return memoryview(mmap.mmap(descriptor, _BYTES_OF_CALLS)).cast("q")


def _serve_as_fork(
    job: _Job[Any],
    parent: Connection,
    files: list[Connection],
    variables: dict[str, str],
    log: OutputLog | None,
) -> None:
    settle_in_fork()
    _settle_in(files, variables)
    with log.capturing() if log else nullcontext():
        _serve(job, parent)


def _serve_as_new(
    handover: Handover,
    parent: Connection,
    files: list[Connection],
    variables: dict[str, str],
    output: list[Connection],
) -> None:
    take_over_output(output)
    _settle_in(files, variables)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    try:
        job = handover.unpack()
    except Exception:
        parent.send_bytes(cloudpickle.dumps((True, _HandoverError())))
        return
    _serve(job, parent)


def _die_with_parent() -> None:
    if (parent := multiprocessing.parent_process()) is not None:
        parent.join()
        os.killpg(os.getpid(), signal.SIGKILL)


def _settle_in(files: list[Connection], variables: dict[str, str]) -> None:
    """Sets up a child: its shared memory, process group, environment variables, signals and torch threads."""
    global _calls
    shared, stack = (file.fileno() for file in files)
    _calls = _map_calls(shared)
    os.setpgid(0, 0)  # so that what the env starts can be ended with it
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
    atexit._clear()  # the parent's handlers are its own
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGTERM, stack, all_threads=False, chain=True)
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def _serve(job: _Job[Any], parent: Connection) -> None:
    try:
        with explained(job.label):
            answer = cloudpickle.dumps((False, job.run()))
    except KeyboardInterrupt:
        return
    except Exception as error:
        answer = cloudpickle.dumps((True, error))
    finally:
        atexit._run_exitfuncs()
    ctypes.CDLL(None).fflush(None)
    parent.send_bytes(answer)


def _wait(label: str, child: Any, answer: Connection, calls: Any, limits: _Limits) -> str | None:
    """Waits for the child's answer. Returns None once it can be read, or else a description of the crash or hang."""
    watch = _Watch(calls, limits)
    last_message = watch.started
    while not answer.poll(_POLL_SECONDS):
        if not child.is_alive():
            return None if answer.poll() else cause_of_death(child.exitcode)
        if hang := watch.poll():
            return (
                f"{hang} This was in a child process, without your program's threads: {_NO_FORK}=1 uses none."
            )
        now = time.monotonic()
        if limits.say and now - max(last_message, watch.started) > _SECONDS_BETWEEN_MESSAGES:
            last_message = now
            made = f"{calls[1]:,} {'call' if calls[1] == 1 else 'calls'} of the env"
            limits.say(f"{label}: {made} in {now - watch.started:.0f} s")
    return None


def _end(child: Any) -> None:
    """Stops the child: gives it time to close its envs, then kills it and every process that it started."""
    child.terminate()
    child.join(_SECONDS_TO_CLOSE)
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group that has ended
        os.killpg(child.pid, signal.SIGKILL)
    child.kill()
    child.join()


def cause_of_death(status: int) -> str:
    """Says why an env's process has ended, given its exit status as `multiprocessing` reports it."""
    if status >= 0:
        return f"the env ended its process, with status {status}. It must raise an error instead."
    hint = " The machine may be out of memory." if status == -signal.SIGKILL else ""
    return f"its process died of {signal.Signals(-status).name} ({signal.strsignal(-status)}).{hint}"


def _describe_location(stack: str) -> str:
    """A line that says where the work was, given its stack as text, with the latest call first."""
    frames = re.findall(r'File "(.+)", line (\d+)', stack)
    if not frames:
        return ""
    stdlib = os.path.dirname(os.__file__)
    outside_stdlib = [(path, line) for path, line in frames if not path.startswith(stdlib)]
    path, line = (outside_stdlib or frames)[0]
    return f"\nIt was at {path}:{line}."
