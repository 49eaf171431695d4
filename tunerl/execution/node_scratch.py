"""The folder in which a node's workers train one command's trials, if they can't see the run folder.

tunerl-scratch-<command>/     in the node's temp folder
  lock                        held by each worker
  job-<job>/                  the copy of a trial's folder that a job trains in
  paused-<trial>/             the copy that a job has left, in case its trial goes on here
    files/, record.pkl
  model-<checksum>/           a model of `init_from`

A paused copy only saves time: the run folder has all that is in it. Workers take and drop one by renaming it, so no two
can have the same. Paused copies take at most half of the space that would be free without them, and the oldest go
first. Whenever the node starts a job, it also drops the copies of trials that have ended or gone on elsewhere.
"""

import fcntl
import os
import pickle
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from tunerl.execution.file_transfer import Twin, list_files
from tunerl.files import remove
from tunerl.processes import scratch_janitor

# Time for a new worker to take the place of a node's only one, and for the driver to fetch what a dead one has left.
SECONDS_UNTIL_REMOVAL = 30.0
_PREFIX = "tunerl-scratch-"
_FILES = "files"
_RECORD = "record.pkl"
_MOST_BYTES_OF_REMAINS = 2**20


@dataclass(frozen=True)
class PausedCopy:
    """The record of a copy that a job has left."""

    checkpoint: str
    """The path of its checkpoint in the run folder. Once that is gone, the trial has ended or gone on elsewhere."""
    twins: dict[str, Twin]


def scratch_folder(command: str) -> Path:
    return Path(tempfile.gettempdir(), _PREFIX + command)


def job_folder(command: str, job: str) -> Path:
    return scratch_folder(command) / f"job-{job}"


class NodeScratch:
    """One worker's hold on the folder. A janitor removes the folder soon after the last worker has ended."""

    def __init__(self, command: str) -> None:
        self._command = command
        self.path = scratch_folder(command)
        self._paused_bytes = 0
        self._lock = self._join()

    def _join(self) -> IO[str]:
        while True:
            is_first = self._make_folder()
            with suppress(FileNotFoundError):  # a janitor may remove the folder until the lock is held
                lock = (self.path / scratch_janitor.LOCK_FILE).open("a")
                fcntl.flock(lock, fcntl.LOCK_SH)
                if _is_in_place(lock):
                    break
        if is_first:
            self._start_janitors()
        return lock

    def rejoin_if_removed(self) -> None:
        """Makes the folder anew if the node's temp folder has been emptied under this worker."""
        if not _is_in_place(self._lock):
            stale = self._lock
            self._lock = self._join()
            stale.close()

    def _make_folder(self) -> bool:
        try:
            self.path.mkdir(mode=0o700)
        except FileExistsError:
            if not _is_own_folder(self.path) and os.path.lexists(self.path):
                raise
            return False
        return True

    def _start_janitors(self) -> None:
        """Earlier commands' folders get one too, as theirs may have been killed with the node."""
        for folder in filter(_is_own_folder, self.path.parent.glob(f"{_PREFIX}*")):
            arguments = [scratch_janitor.__file__, str(folder), str(SECONDS_UNTIL_REMOVAL)]
            subprocess.run(
                [sys.executable, "-I", "-S", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                start_new_session=True,
            )

    def close(self) -> None:
        self._lock.close()

    def take(self, trial: str, job: str) -> dict[str, Twin]:
        """Makes a job's folder, from the trial's paused copy if there is one. Returns what is known of its files."""
        folder = job_folder(self._command, job)
        taken = self._seize(self.path / f"paused-{trial}")
        record = taken and _read_record(taken)
        if taken and record:
            (taken / _FILES).rename(folder)
        if taken:
            remove(taken)
        folder.mkdir(exist_ok=True)
        return record.twins if record else {}

    def keep(self, trial: str, job: str, record: PausedCopy) -> None:
        """Turns a job's folder into the trial's paused copy, as far as there is room."""
        with suppress(OSError), tempfile.TemporaryDirectory(dir=self.path) as holder:
            copy = Path(holder, "copy")
            copy.mkdir()
            job_folder(self._command, job).rename(copy / _FILES)
            (copy / _RECORD).write_bytes(pickle.dumps(record))
            self.drop(self.path / f"paused-{trial}")
            copy.rename(self.path / f"paused-{trial}")
        self.make_room()

    def paused_copies(self) -> dict[Path, PausedCopy]:
        return {path: record for path in self.path.glob("paused-*") if (record := _read_record(path))}

    def drop(self, paused_copy: Path) -> None:
        if taken := self._seize(paused_copy):
            remove(taken)

    def _seize(self, path: Path) -> Path | None:
        with suppress(FileNotFoundError):
            return path.rename(self.path / f"taken-{secrets.token_hex(8)}")
        return None

    def make_room(self, needed: int = 0) -> None:
        """Drops the oldest paused copies until they take no more space than is free, after `needed` more bytes."""
        sizes = {}
        ages = {}
        for path in self.path.glob("paused-*"):
            stamps = list_files(path)
            if _RECORD in stamps:
                sizes[path] = sum(stamp.size for stamp in stamps.values())
                ages[path] = stamps[_RECORD].modified_ns
        self._paused_bytes = sum(sizes.values())
        for path in sorted(sizes, key=ages.__getitem__):
            if self._has_room(needed):
                return
            self.drop(path)
            self._paused_bytes -= sizes[path]

    def keep_room(self) -> None:
        """As `make_room`, and cheap enough for each step, while the running trials' buffers grow."""
        if not self._has_room(0):
            self.make_room()

    def _has_room(self, needed: int) -> bool:
        return self._paused_bytes + needed <= shutil.disk_usage(self.path).free


def _is_in_place(lock: IO[str]) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(lock.fileno()), os.stat(lock.name))
    return False


def _is_own_folder(path: Path) -> bool:
    with suppress(FileNotFoundError):
        return not path.is_symlink() and path.is_dir() and path.stat().st_uid == os.getuid()
    return False


def _read_record(paused_copy: Path) -> PausedCopy | None:
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads((paused_copy / _RECORD).read_bytes())
    return None


def take_remains(command: str, job: str, known_sizes: dict[str, int]) -> dict[str, bytes]:
    """Removes the folder of a job whose worker has died, and returns what these files had beyond their known sizes."""
    folder = job_folder(command, job)
    remains = {}
    for name, known_size in known_sizes.items():
        with suppress(OSError), (folder / name).open("rb") as file:
            file.seek(max(known_size, file.seek(0, os.SEEK_END) - _MOST_BYTES_OF_REMAINS))
            remains[name] = file.read()
    remove(folder)
    return remains
