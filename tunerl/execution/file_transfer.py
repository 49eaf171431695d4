"""Keeps a worker's copy of a trial's folder and the folder itself alike, where the two are on different disks.

A `FolderServer` works on the run folder's disk, and a `FolderCopy` on the worker's. A call between them carries at most
`BYTES_PER_CALL`, and a copy makes one call at a time. So a replay buffer of any size takes little memory.

A worker waits while its files travel. Of a replay buffer it sends only the new rows, unless the file has been
written anew (`training/buffer_store.py`).
"""

import fnmatch
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from tunerl.files import remove, sync_to_disk
from tunerl.runs.file_stamps import Stamp, stamp_of, unshare
from tunerl.runs.trial_store import is_resume_state

BYTES_PER_CALL = 4 * 2**20
# The files that only grow, of which only the new end is sent.
_GROWING = ("resume-replay-*", "*.jsonl", "output.log", "events.out.*")
# A file has only grown if it is the same file, is longer, and still ends its earlier part with so many bytes.
_BYTES_COMPARED = 4096
# What a training goes on from has names that begin so.
_RESUME_STATE = "resume-"


class TransferError(Exception):
    """Files could not be carried. That is no fault of the trial's, which may be tried again."""


@dataclass(frozen=True)
class Span:
    """The bytes of a file from `start` up to `end`."""

    name: str
    """The file's path within its folder."""
    start: int
    end: int


@dataclass(frozen=True)
class Change:
    """What the server lacks of a file: all of it, or the end that it has grown by."""

    span: Span
    extends: Stamp | None = None
    """For a new end, the stamp that the server's file must have."""


@dataclass(frozen=True)
class Piece:
    """As much of a change as one call carries."""

    change: Change
    span: Span
    content: bytes


class Server(Protocol):
    """A `FolderServer`, or whatever passes calls on to one."""

    def stamps(self, folder: str) -> dict[str, Stamp]: ...

    def read(self, folder: str, spans: list[Span]) -> list[bytes]: ...

    def write(
        self, folder: str, permit: str, removed: list[str], pieces: list[Piece]
    ) -> dict[str, Stamp | None]: ...


class FolderServer:
    """Reads and writes folders for workers that can't see them. It keeps no state, so any call may be repeated."""

    def stamps(self, folder: str) -> dict[str, Stamp]:
        return list_files(Path(folder))

    def read(self, folder: str, spans: list[Span]) -> list[bytes]:
        return [_read_span(Path(folder), span) for span in spans]

    def write(
        self, folder: str, permit: str, removed: list[str], pieces: list[Piece]
    ) -> dict[str, Stamp | None]:
        """Removes some files or folders, and writes pieces. A file that is sent whole takes its name once it is whole.

        :param permit: A folder that exists while the sender's job counts, and holds its unfinished files. Without it,
            a node that comes back after its trial has gone on elsewhere would overwrite the newer files.
        :return: The stamp of each file that is now complete, and None for each that a piece did not fit.
        """
        if not os.path.isdir(permit):
            raise TransferError("its job has been given up")
        for name in removed:
            remove(Path(folder, name))
        outcomes: dict[str, Stamp | None] = {}
        for piece in pieces:
            target = Path(folder, piece.span.name)
            unfinished = Path(permit, f"{zlib.crc32(os.fsencode(piece.span.name)):08x}")
            path = target if piece.change.extends else unfinished
            if not _fits(piece, path):
                outcomes[piece.span.name] = None
                continue
            _write_piece(piece, path)
            if piece.span.end == piece.change.span.end:
                _finish(path, target, must_last=piece.span.name.startswith(_RESUME_STATE))
                outcomes[piece.span.name] = stamp_of(target)
        return outcomes


def _fits(piece: Piece, path: Path) -> bool:
    """Whether the piece is whole, and begins where the file ends."""
    span = piece.span
    if len(piece.content) != span.end - span.start:
        return False
    if span.start == piece.change.span.start:
        return piece.change.extends is None or piece.change.extends == stamp_of(path)
    stamp = stamp_of(path)
    return stamp is not None and stamp.size == span.start


def _write_piece(piece: Piece, path: Path) -> None:
    if piece.change.extends:
        unshare(path)
    with path.open("ab" if piece.span.start else "wb") as file:
        file.write(piece.content)


def _finish(path: Path, target: Path, must_last: bool) -> None:
    """Gives a complete file its name. What the journal is about to name must also last through a power cut."""
    if must_last:
        sync_to_disk(path)
    if path != target:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target, copy_function=_copy_to_other_disk)


def _copy_to_other_disk(source: str, target: str) -> None:
    shutil.copyfile(source, target)
    sync_to_disk(Path(target))


@dataclass(frozen=True)
class Twin:
    """A file as it was on both sides when they were last alike."""

    here: Stamp
    there: Stamp
    ending: int
    """The checksum of its last bytes."""


class FolderCopy:
    """A worker's copy of a folder that a server has.

    :param twins: By name, what an earlier job knew of the files that it has left in `path`.
    """

    def __init__(
        self, path: Path, server: Server, original: str, twins: dict[str, Twin] | None = None
    ) -> None:
        self.path = path
        self.twins = twins or {}
        self._server = server
        self._original = original

    def fetch(self, wanted: dict[str, Stamp], between_calls: Callable[[], None] = lambda: None) -> int:
        """Makes the copy hold just these files of the server's. Returns how many bytes that took.

        A file that is here already is kept if neither it nor the server's has been touched since they were alike.

        :param between_calls: May raise, to give the fetch up.
        """
        present = list_files(self.path)
        self.twins = {
            name: twin
            for name, twin in self.twins.items()
            if twin.here == present.get(name) and twin.there == wanted.get(name)
        }
        for name in present.keys() - self.twins.keys():
            (self.path / name).unlink()
        missing = [Span(name, 0, stamp.size) for name, stamp in wanted.items() if name not in self.twins]
        for spans in _batches(missing):
            between_calls()
            for span, content in zip(spans, self._server.read(self._original, spans), strict=True):
                if len(content) != span.end - span.start:
                    raise TransferError(f"{span.name} changed while it was fetched")
                (self.path / span.name).parent.mkdir(parents=True, exist_ok=True)
                with (self.path / span.name).open("ab") as file:
                    file.write(content)
        for name, stamp in list_files(self.path).items():
            self.twins[name] = Twin(stamp, wanted[name], self._ending(name, stamp.size))
        return sum(span.end for span in missing)

    def send(self, permit: str, replaced: Iterable[str] = ()) -> None:
        """Makes the server's folder take what was written or removed here since the last call.

        :param replaced: Folders of which the server is to keep nothing that it had.
        """
        refused = self._send_changes(permit, list(replaced))
        if refused:  # these now go whole
            refused = self._send_changes(permit, [])
        # Any other file is one that the user's code is still writing, and goes with the next call.
        if needed := [name for name in refused if name.startswith(_RESUME_STATE)]:
            raise TransferError(f"{needed[0]} changed while it was sent")

    def discard(self, name: str) -> None:
        """Removes a file or folder from the copy alone."""
        remove(self.path / name)
        self.twins = {
            other: twin for other, twin in self.twins.items() if not Path(other).is_relative_to(name)
        }

    def _send_changes(self, permit: str, replaced: list[str]) -> list[str]:
        """Returns the names of the files that the server has refused."""
        present = list_files(self.path)
        gone = [name for name in self.twins if name not in present]
        # No training removes these. Something has emptied the node's temp folder, and the server has the only copy.
        if lost := [name for name in gone if is_resume_state(Path(name).parts[0])]:
            raise TransferError(f"{lost[0]} has vanished from {self.path}")
        changes = {name: change for name in present if (change := self._change_of(name, present[name]))}
        endings = {name: self._ending(name, present[name].size) for name in changes}
        for name in [*gone, *changes]:
            self.twins.pop(name, None)
        if removed := [*replaced, *gone]:
            self._server.write(self._original, permit, removed, [])
        refused: list[str] = []
        for spans in _batches(change.span for change in changes.values()):
            pieces = [
                Piece(changes[span.name], span, self._read(span))
                for span in spans
                if span.name not in refused
            ]
            for name, stamp in self._server.write(self._original, permit, [], pieces).items():
                if stamp is None:
                    refused.append(name)
                else:
                    self.twins[name] = Twin(present[name], stamp, endings[name])
        return refused

    def _change_of(self, name: str, stamp: Stamp) -> Change | None:
        twin = self.twins.get(name)
        if twin is not None and twin.here == stamp:
            return None
        if twin is not None and self._has_only_grown(name, twin, stamp):
            return Change(Span(name, twin.here.size, stamp.size), extends=twin.there)
        return Change(Span(name, 0, stamp.size))

    def _has_only_grown(self, name: str, twin: Twin, stamp: Stamp) -> bool:
        may_grow = any(fnmatch.fnmatch(Path(name).name, pattern) for pattern in _GROWING)
        is_longer = stamp.inode == twin.here.inode and stamp.size > twin.here.size
        return may_grow and is_longer and self._ending(name, twin.here.size) == twin.ending

    def _ending(self, name: str, size: int) -> int:
        return zlib.crc32(self._read(Span(name, max(size - _BYTES_COMPARED, 0), size)))

    def _read(self, span: Span) -> bytes:
        with suppress(FileNotFoundError):  # a process of the user's may remove a file at any time
            return _read_span(self.path, span)
        return b""


def list_files(folder: Path) -> dict[str, Stamp]:
    """The stamp of each file below a folder, by its path from there."""
    stamps = {}
    for parent, _, names in os.walk(folder, onerror=_raise_if_disk_fails):
        for name in names:
            path = Path(parent, name)
            if path.is_file() and (stamp := stamp_of(path)):
                stamps[path.relative_to(folder).as_posix()] = stamp
    return stamps


def _raise_if_disk_fails(error: OSError) -> None:
    """`os.walk` would skip a folder that it can't read, whose files would then seem to have been removed."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError | PermissionError):
        raise error


def _read_span(folder: Path, span: Span) -> bytes:
    with (folder / span.name).open("rb") as file:
        file.seek(span.start)
        return file.read(span.end - span.start)


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    """Cuts long spans and gathers short ones, so that each batch has at most `BYTES_PER_CALL`."""
    batch: list[Span] = []
    size = 0
    for span in spans:
        for start in range(span.start, span.end, BYTES_PER_CALL) or [span.start]:
            part = replace(span, start=start, end=min(start + BYTES_PER_CALL, span.end))
            if size + part.end - part.start > BYTES_PER_CALL:
                yield batch
                batch = []
                size = 0
            batch.append(part)
            size += part.end - part.start
    if batch:
        yield batch
