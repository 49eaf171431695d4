"""The listener that logs a search to W&B or MLflow.

The client runs in a process of its own, which reads the journal. So it can't hold up the search, can be ended when
it hangs, and shares nothing with the caller, who may have a live run of the same client.
"""

import math
import os
import select
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tunerl.errors import RunError
from tunerl.integrations.tracker_options import client_command, client_environment, without_secrets
from tunerl.runs import events
from tunerl.runs.folder import RunFolder
from tunerl.runs.listener import Listener
from tunerl.runs.state import RunState
from tunerl.spec.model import Spec

_LABELS = {"wandb": "W&B", "mlflow": "MLflow"}
# How long the end of a command waits for a tracker: without a sign of progress, in all, and after Ctrl-C.
SECONDS_OF_SILENCE = 30.0
SECONDS_AT_THE_END = 60.0
SECONDS_WHEN_INTERRUPTED = 5.0


def trackers_of(spec: Spec, root: Path) -> list[Listener]:
    """The trackers that the spec asks for. Their relative paths start at `root`."""
    return [Tracker(name, root) for name in _LABELS if getattr(spec.log, name) is not None]


class Tracker(Listener):
    """Starts one tracker's process, and waits for it to finish sending when the command ends."""

    def __init__(self, name: str, root: Path) -> None:
        self._name, self._root = name, root
        self._process: subprocess.Popen[bytes] | None = None
        self._said = b""
        self._told_to_end: float | None = None

    @property
    def label(self) -> str:
        return _LABELS[self._name]

    def start(self, folder: RunFolder, state: RunState) -> None:
        # A command on a finished run has nothing else to do than to let the tracker catch up.
        self._patience = math.inf if state.status == "finished" else SECONDS_AT_THE_END
        self._process = subprocess.Popen(
            client_command("tracker_process", self._name, str(folder.path.resolve())),
            cwd=self._root,
            env=client_environment(),
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # with no terminal, it gets no Ctrl-C and can't ask for a login
        )

    def on_event(self, event: events.Event, state: RunState) -> None:
        if isinstance(event, events.Closed):
            if event.state == "interrupted":
                self._patience = SECONDS_WHEN_INTERRUPTED
            # Told here and not in `close`, so that two trackers finish in parallel.
            self._tell_to_end()
        self._hear(0)
        if self._process and self._process.poll():
            self.close()

    def close(self) -> None:
        if (process := self._process) is None:
            return
        try:
            heard = began = self._tell_to_end()
            while True:
                # Poll before reading, so that the last output of an ended process is not lost.
                status = process.poll()
                if self._hear(0.05):
                    heard = time.monotonic()
                deadline = min(heard + SECONDS_OF_SILENCE, began + self._patience)
                if status is not None or time.monotonic() > deadline:
                    break
        finally:
            self._process = None
            _end(process)
        if status != 0:
            cause = " ".join(without_secrets(self._said.decode(errors="replace")).split())[:230].rstrip(".")
            cause = cause or ("it took too long" if status is None else f"its process ended with {status}")
            raise RunError(f"{cause}. `tunerl resume` sends what is missing.")

    def _tell_to_end(self) -> float:
        """Tells the process to finish, once, and returns the time at which it was told."""
        if self._told_to_end is None:
            self._told_to_end = time.monotonic()
            if self._process and self._process.stdin:
                with suppress(BrokenPipeError):
                    self._process.stdin.write(b"\n")
        return self._told_to_end

    def _hear(self, seconds: float) -> bool:
        """Waits up to `seconds` for output from the process, and returns whether there was any."""
        output = self._process and self._process.stdout
        if not output:
            return False
        # Not `select`, which fails in a process with more than 1,024 open files.
        poller = select.poll()
        poller.register(output, select.POLLIN)
        if not poller.poll(1000 * seconds):
            return False
        said = os.read(output.fileno(), 1 << 16)
        self._said = (self._said + said).lstrip()
        return bool(said)


def _end(process: subprocess.Popen[bytes]) -> None:
    """Kills the process and its descendants, and closes its pipes. W&B's client has a child in another session."""
    if process.poll() is None:
        with suppress(psutil.Error):
            for each in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
                with suppress(psutil.Error):
                    each.kill()
    process.wait()
    for pipe in filter(None, (process.stdin, process.stdout)):
        pipe.close()
