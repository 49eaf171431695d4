"""Takes the files that belong to one moment of a journal, while the run goes on.

The run deletes a checkpoint as soon as the journal names a later one, which may be long before an upload ends. So
each changed file first gets a hard link in a folder of its own, which is quick. If the journal has meanwhile moved on
for a trial, that trial's files are taken again.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path, PurePosixPath

from tunerl.export.layout import EXPORT_FILES, METRICS_FILE
from tunerl.files import remove
from tunerl.mirror.claiming import BEFORE_THE_JOURNAL
from tunerl.mirror.layout import JOURNAL, is_copied
from tunerl.mirror.ledger import STAGING, TOP, Ledger
from tunerl.runs import buffer_file, events
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import JournalReader
from tunerl.runs.records import Trial
from tunerl.runs.trial_store import is_resume_state

_REPLAY_BUFFER = "resume-replay-*"
_GROWING = (_REPLAY_BUFFER, "*.jsonl", "*.log", "events.out.*", "progress.csv", "result.json")
# How long the run may take to move an ended trial's best model out of its checkpoint.
_SECONDS_TO_SETTLE = 2.0
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Taken:
    """A file as it was at the snapshot."""

    name: str
    path: Path
    """Where it can be read, whatever the run has done with the name since."""
    length: int
    modified: int
    inode: int
    is_final: bool = False
    """Whether it is to be plain in the mirror, without tails."""

    @property
    def may_grow(self) -> bool:
        return any(fnmatchcase(PurePosixPath(self.name).name, pattern) for pattern in _GROWING)


@dataclass
class Changes:
    """How a run's files differ from its mirror's."""

    files: list[Taken] = field(default_factory=list)
    outdated: list[str] = field(default_factory=list)
    """The files that the mirror can do without, once it has the snapshot's journal."""
    outdated_folders: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Snapshot:
    journal: Taken
    changes: Changes


class Snapshots:
    """Follows a run's journal, and takes a snapshot on request. Each is valid until the next is taken.

    :param mirrored_lines: How many of the journal's lines the mirror has.
    :param on_progress: Called now and then during a long look at the files.
    """

    def __init__(
        self, run: Path, ledger: Ledger, mirrored_lines: int, on_progress: Callable[[], None]
    ) -> None:
        self._folder = RunFolder(run)
        self._ledger = ledger
        self._on_progress = on_progress
        self._reader = JournalReader(self._folder)
        self._length = 0
        self._mirrored_lines = mirrored_lines
        self._staging = run / STAGING
        self._numbers = count()
        self._trial_ids: dict[str, str] = {}
        """By the trial's folder, as the ledger names its parts."""
        self._moved_on: set[str] = set()
        """The parts for which the journal has lines that the mirror lacks."""
        self._read_journal()
        self._busy = set(self._trial_ids)
        """The other parts whose files may have changed. A run may have too many trials to look at all each time."""

    def has_news(self) -> bool:
        """Whether the journal has grown since the last snapshot that was copied."""
        entry = self._ledger.get(JOURNAL)
        return entry is None or bool(self._moved_on) or self._folder.journal.stat().st_size != entry.length

    def take_beginning(self) -> Snapshot:
        """The least that is a run: the journal up to the start of its first command, and what that needs."""
        self.discard()
        length = 0
        with self._folder.journal.open("rb") as file:
            for line in file:
                length += len(line)
                if events.parse_line(line).get("event") == events.Opened.kind:
                    break
        names = [name for name in os.listdir(self._folder.path) if name.startswith(BEFORE_THE_JOURNAL)]
        files = [taken for name in names if (taken := self._take_file(name, is_final=False))]
        return Snapshot(self._take_journal(length, is_final=False), Changes(files))

    def take(self, *, of_all: bool = False, is_final: bool = False) -> Snapshot:
        """The run as it is now.

        :param of_all: Whether to look at the trials too that have long ended.
        :param is_final: Whether the files that have tails are to be uploaded whole.
        """
        self.discard()
        self._read_journal()
        by_part: dict[str, Changes] = {}
        to_take = {TOP, *self._moved_on, *(self._trial_ids if of_all else self._busy)}
        while to_take:
            for part in sorted(to_take, reverse=True):
                by_part[part] = self._take_part(part, is_final)
                self._on_progress()
            to_take = self._read_journal()
        changes = Changes()
        for part, of_part in by_part.items():
            changes.files += of_part.files
            changes.outdated += of_part.outdated
            changes.outdated_folders += of_part.outdated_folders
            trial = self._trial_of(part)
            if of_part.files or of_part.outdated or (trial is not None and trial.state == "running"):
                self._busy.add(part)
            else:
                self._busy.discard(part)
        return Snapshot(self._take_journal(self._length, is_final), changes)

    def note_copied(self) -> None:
        """Call this once the mirror has all of the last snapshot."""
        self._moved_on.clear()
        self.discard()

    def discard(self) -> None:
        remove(self._staging)

    def _read_journal(self) -> set[str]:
        """Applies the journal's new lines, and returns the parts whose files those may change."""
        with self._folder.journal.open("rb") as file:
            file.seek(self._length)
            *lines, _ = file.read().split(b"\n")
        self._length += sum(len(line) + 1 for line in lines)
        parts = set()
        for event in self._reader.read(lines):
            self._on_progress()
            touched = self._parts_touched_by(event)
            if self._reader.line_number > self._mirrored_lines:
                parts.update(touched)
        self._moved_on |= parts
        return parts

    def _parts_touched_by(self, event: events.Event) -> list[str]:
        if isinstance(event, events.TrialEvent):
            return [self._part_of_trial(event.trial)]
        if isinstance(event, events.Generation):
            return [self._part_of_trial(exploit.trial) for exploit in event.exploits]
        return [TOP] if isinstance(event, events.Exported | events.Closed) else []

    def _part_of_trial(self, trial_id: str) -> str:
        part = TOP if self._folder.is_flat else f"trials/{trial_id}"
        self._trial_ids[part] = trial_id
        return part

    def _trial_of(self, part: str) -> Trial | None:
        return self._reader.state.trials[self._trial_ids[part]] if part in self._trial_ids else None

    def _take_journal(self, length: int, is_final: bool) -> Taken:
        # The run does not force every line onto the disk. After a power cut, a mirror with a line that the folder
        # has lost would look as if the run had gone on elsewhere.
        with self._folder.journal.open("rb") as file:
            os.fsync(file.fileno())
            status = os.fstat(file.fileno())
        return Taken(JOURNAL, self._folder.journal, length, status.st_mtime_ns, status.st_ino, is_final)

    def _take_part(self, part: str, is_final: bool) -> Changes:
        trial = self._trial_of(part)
        if trial is not None:
            self._wait_until_settled(trial)
        names = set(self._walk(part, part))
        changes = Changes()
        for name in sorted(names):
            if taken := self._take_if_changed(name, self._is_final(name, trial, is_final)):
                changes.files.append(taken)
        for name in self._ledger.names_in(part):
            if name in names or name == JOURNAL:
                continue
            first, _, rest = _within(part, name).partition("/")
            if self._is_outdated(name, part):
                changes.outdated.append(name)
                if rest and is_resume_state(first):
                    changes.outdated_folders.append(name.removesuffix(f"/{rest}"))
        changes.files += self._take_seals_of_exports(changes, names)
        return changes

    def _is_final(self, name: str, trial: Trial | None, is_last_snapshot: bool) -> bool:
        if fnmatchcase(PurePosixPath(name).name, _REPLAY_BUFFER):
            # It may be huge, and whoever has pressed Ctrl-C does not want to wait for it.
            return is_last_snapshot and self._reader.state.status == "finished"
        return is_last_snapshot or (trial is not None and not trial.keeps_checkpoint)

    def _wait_until_settled(self, trial: Trial) -> None:
        """Waits while the run clears an ended trial's checkpoint, as its best model is then between two places."""
        checkpoint = self._folder.trial(trial.id).checkpoint(trial)
        if checkpoint is None or trial.keeps_checkpoint:
            return
        deadline = time.monotonic() + _SECONDS_TO_SETTLE
        while checkpoint.path.exists() and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _walk(self, part: str, folder: str) -> Iterator[str]:
        """The names of the files in a folder of this part that belong in the mirror. Links are left out."""
        try:
            entries = list(os.scandir(self._folder.path / folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        for entry in entries:
            name = f"{folder}/{entry.name}" if folder else entry.name
            if name in (JOURNAL, "trials") or not is_copied(name) or self._is_spent(name, part):
                continue
            if entry.is_dir(follow_symlinks=False):
                yield from self._walk(part, name)
            elif entry.is_file(follow_symlinks=False):
                yield name

    def _is_spent(self, name: str, part: str) -> bool:
        """Whether this is resume state that the journal does not name: an earlier checkpoint, or one to come."""
        first = _within(part, name).partition("/")[0]
        trial = self._trial_of(part)
        if trial is None or not is_resume_state(first):
            return False
        if first == trial.checkpoint:
            # A command that was killed may have left an ended trial's best model in there.
            return not (trial.keeps_checkpoint or (self._folder.path / part / first).exists())
        is_checkpoint = "." not in first
        return is_checkpoint or trial.checkpoint is None or not trial.keeps_checkpoint

    def _is_outdated(self, name: str, part: str) -> bool:
        """Whether the mirror should lose a file that the snapshot lacks.

        Only the journal can call for that. What a user or a failing disk has removed stays in the mirror, as does
        what anyone else has put there.
        """
        trial = self._trial_of(part)
        if trial is not None and is_resume_state(_within(part, name).partition("/")[0]):
            return self._is_spent(name, part)
        entry = self._ledger.get(name)
        if part not in self._moved_on or entry is None or not entry.is_known:
            return False
        path = PurePosixPath(name)
        return trial is not None or (path.name in EXPORT_FILES and path.parts[0] in ("best", "winner"))

    def _take_if_changed(self, name: str, is_final: bool) -> Taken | None:
        entry = self._ledger.get(name)
        if entry is not None and not (is_final and entry.tails):
            try:
                status = (self._folder.path / name).stat()
            except FileNotFoundError:
                return None
            if (status.st_size, status.st_mtime_ns) == (entry.length, entry.modified):
                return None
        return self._take_file(name, is_final)

    def _take_seals_of_exports(self, changes: Changes, names: set[str]) -> list[Taken]:
        """The `metrics.json` of each export that changes. It is written again, though it be the same."""
        changed = {taken.name for taken in changes.files}
        seals = set(map(seal_of, [*changed, *changes.outdated])) & (names - changed)
        return [taken for name in seals if name and (taken := self._take_file(name, is_final=False))]

    def _take_file(self, name: str, is_final: bool) -> Taken | None:
        """Returns None if the file has gone, or has nothing whole in it yet."""
        source = self._folder.path / name
        path = self._staging / str(next(self._numbers))
        self._staging.mkdir(exist_ok=True)
        try:
            inode = _link_or_copy(source, path)
        except FileNotFoundError:
            return None
        status = path.stat()
        length = status.st_size
        if fnmatchcase(source.name, _REPLAY_BUFFER) and buffer_file.has_checksums(path):
            # A segment that is being added still lacks its header.
            if not (segments := buffer_file.whole_segments(path, verify=False)):
                return None
            length = segments[-1].end
        return Taken(name, path, length, status.st_mtime_ns, inode, is_final)


def seal_of(name: str) -> str | None:
    """For a file that may be an export's, the name of the file without which that export does not count."""
    path = PurePosixPath(name)
    return str(path.with_name(METRICS_FILE)) if path.name in EXPORT_FILES else None


def _within(part: str, name: str) -> str:
    return name.removeprefix(f"{part}/")


def _link_or_copy(source: Path, target: Path) -> int:
    """Returns the source's inode number."""
    try:
        os.link(source, target)
    except FileNotFoundError:
        raise
    except OSError:  # the file system has no hard links
        inode = source.stat().st_ino
        shutil.copy2(source, target)
        return inode
    return target.stat().st_ino
