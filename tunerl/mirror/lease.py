"""Keeps a second command from writing a mirror.

pyarrow has no conditional write, so no file is shared. Each command writes a lease of its own, numbered one higher
than the last, and rewrites it as a heartbeat. The highest number holds the mirror. A command waits until the last
lease is released or silent, and stops for good once it sees a higher one than its own.

A lease is silent once its last beat is `SILENT_SECONDS` old. A beat holds its writer's time, so the clocks of two
machines must agree to a few seconds. A store has no locks either: an upload that was under way when its writer was cut
off may arrive after a takeover, and replace a newer file.
"""

import json
import re
import secrets
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from tunerl.mirror.layout import LEASES
from tunerl.mirror.problems import RefusalError
from tunerl.mirror.store import Store

BEAT_SECONDS = 4.0
SILENT_SECONDS = 20.0
_POLL_SECONDS = 1.0
_NAME = re.compile(rf"{re.escape(LEASES)}/(\d+)-\w+")


class LeaseGoneError(OSError):
    """The lease has vanished, as when the mirror is deleted or unmounted. Its other files may have too."""


@dataclass(frozen=True)
class Heartbeat:
    """The content of a lease."""

    name: str
    run: str
    """What tells the run from all others."""
    host: str
    folder: str
    """What tells the writer's run folder from any other, a copy included."""
    time: float
    is_released: bool = False

    @property
    def number(self) -> int:
        return _number_of(self.name)

    @property
    def version(self) -> str:
        """A text that changes with each beat."""
        return f"{self.name}@{self.time}"


def _number_of(name: str) -> int:
    return int(name.rpartition("/")[2].partition("-")[0])


def _list_leases(store: Store) -> list[str]:
    return [name for name in store.sizes(LEASES) if _NAME.fullmatch(name)]


def _read(store: Store, name: str) -> Heartbeat:
    try:
        fields = json.loads(b"".join(store.read(name)))
        beat_time = float(fields["time"])
        return Heartbeat(
            name, fields["run"], fields["host"], fields["folder"], beat_time, fields["is_released"]
        )
    except (ValueError, TypeError, KeyError):
        raise RefusalError("unusable", f"has a damaged lease, {name}") from None


def read_latest(store: Store) -> Heartbeat | None:
    """The lease of the last command that has written the mirror, if any has."""
    names = _list_leases(store)
    highest = max(map(_number_of, names), default=0)
    beats = [_read(store, name) for name in names if _number_of(name) == highest]
    return max(beats, key=lambda beat: beat.time, default=None)


def wait_for_silence(store: Store, last: Heartbeat, on_wait: Callable[[Heartbeat], None]) -> Heartbeat:
    """Returns the last lease once its writer has ended or died. Raises RefusalError if it shows that it lives."""
    age = max(time.time() - last.time, 0)
    if last.is_released or age >= SILENT_SECONDS:
        return last
    on_wait(last)
    deadline = time.monotonic() + SILENT_SECONDS - age
    while (seconds_left := deadline - time.monotonic()) > 0:
        time.sleep(min(_POLL_SECONDS, seconds_left))
        latest = read_latest(store) or last
        if latest.is_released:
            return latest
        if latest != last:
            raise refuse_live(latest)
    return last


def refuse_live(writer: Heartbeat) -> RefusalError:
    return RefusalError("live", f"is being written by a live run on {writer.host}")


class Lease:
    """This command's right to write a mirror.

    :param last: The latest lease so far, whose writer has ended.
    """

    def __init__(self, store: Store, run: str, folder: str, last: Heartbeat | None) -> None:
        self._store = store
        self._last = last
        self.number = last.number + 1 if last else 1
        self.name = f"{LEASES}/{self.number:06}-{secrets.token_hex(8)}"
        self._beat = Heartbeat(self.name, run, socket.gethostname(), folder, 0.0)
        self._confirmed_at = 0.0
        self._has_vanished = False
        self._lock = threading.Lock()

    def take(self) -> None:
        """Raises RefusalError if another command takes it at the same moment, or the last one has come back."""
        self._write()
        rivals = [_read(self._store, name) for name in self._list_rivals()]
        if self._last is not None and (before := _read(self._store, self._last.name)) != self._last:
            rivals.append(before)
        if rivals:
            self._store.delete(self.name)
            raise refuse_live(rivals[0])
        self._confirmed_at = self._beat.time

    def renew(self) -> None:
        """Beats once. Raises RefusalError if another command has taken over."""
        with self._lock:
            if not self._beat.is_released:
                self._renew()

    def _renew(self) -> None:
        self._require_held()  # before the write, which would hide that the mirror was deleted
        self._write()
        self._require_held()
        self._confirmed_at = self._beat.time

    def check(self) -> None:
        """Call this before each change of the mirror. It asks the store only if a takeover may be near."""
        if self._is_in_doubt():
            with self._lock:
                if self._is_in_doubt():  # unless another thread has just asked
                    self._renew()

    def confirm(self) -> None:
        """Like `check`, but it always asks the store."""
        with self._lock:
            self._require_held()
        self.check()

    def _is_in_doubt(self) -> bool:
        # Not the monotonic clock, which stands still while the machine is suspended.
        return abs(time.time() - self._confirmed_at) > SILENT_SECONDS / 2

    def release(self) -> None:
        with self._lock:
            self._beat = replace(self._beat, is_released=True)
            self._write()

    def _write(self) -> None:
        self._beat = replace(self._beat, time=time.time())
        self._store.write(self.name, [json.dumps(asdict(self._beat)).encode()])

    def _list_rivals(self) -> list[str]:
        names = _list_leases(self._store)
        # That holds even if it shows again, as what was written meanwhile may have gone to another disk.
        self._has_vanished |= self.name not in names
        if self._has_vanished:
            self._confirmed_at = 0.0
            raise LeaseGoneError("its files have vanished")
        return [name for name in names if name != self.name and _number_of(name) >= self.number]

    def _require_held(self) -> None:
        # A lease with the same number is that of a command which has lost, and is about to remove it.
        if later := [name for name in self._list_rivals() if _number_of(name) > self.number]:
            self._confirmed_at = 0.0
            host = _read(self._store, max(later)).host
            raise RefusalError("live", f"has been taken over by a run on {host}")
