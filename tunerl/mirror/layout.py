"""What a mirror holds: the run's files under their own names, and a hidden folder.

    journal.jsonl, space.yaml, trials/, best/, ...
    .mirror/leases/<number>-<token>                   one for each command that has written the mirror
    .mirror/tails/<file>/<offset>-<checksum>-<number>  what was added to a growing file

An object store can't append, and to upload a growing file anew each time would take quadratic traffic. So its new
end becomes a tail, named by where it begins, by the checksum of all that comes before it, and by its writer's lease.
A tail of an earlier file of that name thus fits nowhere. As a command ends, it uploads such files whole again.
Replay buffers may be huge, so they keep their tails unless the run has finished. A local folder gets no tails.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tunerl.mirror.store import PARTIAL_FILE, Store

JOURNAL = "journal.jsonl"
OWN_FOLDER = ".mirror"
LEASES = f"{OWN_FOLDER}/leases"
_TAILS = f"{OWN_FOLDER}/tails"
_TAIL = re.compile(
    rf"{re.escape(_TAILS)}/(?P<file>.+)/(?P<offset>\d+)-(?P<checksum>[\da-f]{{8}})-(?P<lease>\d+)"
)
# The best model of a single training. All other hidden names are locks, scratch space, or the user's own.
_HIDDEN_BUT_COPIED = ".best"


def is_copied(name: str) -> bool:
    """Whether a file or folder of a run belongs in its mirror. No such name leads outside the run's folder."""
    parts = name.split("/")
    if parts[0] == "trackers":
        return (
            False  # a tracker's database can't be copied while it is open, and the journal can fill it again
        )
    if parts[0] == _HIDDEN_BUT_COPIED:
        parts = parts[1:]
    is_scratch = any(part[:1] in ("", ".") or part.endswith((".partial", "__pycache__")) for part in parts)
    return not is_scratch and name.isprintable()


def tails_folder(name: str) -> str:
    return f"{_TAILS}/{name}"


def tail_name(name: str, offset: int, checksum: int, lease: int) -> str:
    return f"{tails_folder(name)}/{offset:012}-{checksum:08x}-{lease}"


@dataclass(frozen=True)
class Tail:
    name: str
    offset: int
    size: int
    checksum: int
    lease: int


class Contents:
    """A listing of the run's files in a mirror."""

    def __init__(self, store: Store) -> None:
        self._store = store
        store.on_long_wait()
        listed = store.sizes()
        self.sizes = {name: size for name, size in listed.items() if is_copied(name)}
        """The size of each file, without its tails."""
        self.leftovers = [name for name in listed if PARTIAL_FILE.search(name)]
        """The temporary files of writes that were cut off."""
        self.tails: dict[str, list[Tail]] = defaultdict(list)
        for name, size in listed.items():
            if match := _TAIL.fullmatch(name):
                tail = Tail(name, int(match["offset"]), size, int(match["checksum"], 16), int(match["lease"]))
                self.tails[match["file"]].append(tail)

    def size_of(self, name: str) -> int:
        return self.sizes[name] + sum(tail.size for tail in self.tails.get(name, []))

    def read(self, name: str) -> Iterator[bytes]:
        """A file's content, with the tails that fit it."""
        # Of two that begin at the same place, that of the later lease stands.
        by_lease = sorted(self.tails.get(name, []), key=lambda tail: tail.lease)
        tails = {(tail.offset, tail.checksum): tail.name for tail in by_lease}
        length = 0
        checksum = 0
        piece: str | None = name
        while piece is not None:
            for chunk in self._store.read(piece):
                length += len(chunk)
                checksum = zlib.crc32(chunk, checksum)
                yield chunk
            piece = tails.pop((length, checksum), None)

    def read_journal(self) -> bytes:
        """The journal's whole lines, or nothing if it has not arrived."""
        content = b"".join(self.read(JOURNAL)) if JOURNAL in self.sizes else b""
        return content[: content.rfind(b"\n") + 1]
