"""A trial's resume points.

resume-0003/  current/<seed>/   the model and normaliser after evaluation 3
              best/<seed>/      those of the best evaluation so far
              progress-<seed>.json
              checksums.json
resume-replay-<seed>.pkl        the replay buffer, which is saved less often
"""

import json
import os
import shutil
import zlib
from pathlib import Path

from tunerl.runs.folder import RunFolder, remove
from tunerl.runs.records import Trial

_CHECKSUMS = "checksums.json"


def replay_file(trial_folder: Path, seed: int) -> Path:
    return trial_folder / f"resume-replay-{seed}.pkl"


def _files(checkpoint: Path) -> list[Path]:
    return [path for path in checkpoint.rglob("*") if path.is_file()]


def _checksums(checkpoint: Path) -> dict[str, int]:
    files = (path for path in _files(checkpoint) if path.name != _CHECKSUMS)
    return {path.relative_to(checkpoint).as_posix(): zlib.crc32(path.read_bytes()) for path in files}


def seal(checkpoint: Path) -> None:
    (checkpoint / _CHECKSUMS).write_text(json.dumps(_checksums(checkpoint)))


def is_whole(checkpoint: Path) -> bool:
    try:
        return json.loads((checkpoint / _CHECKSUMS).read_bytes()).items() <= _checksums(checkpoint).items()
    except (OSError, ValueError):
        return False


def adopt(written: Path, trial_folder: Path, name: str) -> None:
    """Moves a finished checkpoint into place, and onto the disk, before the journal may name it."""
    for path in _files(written):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    remove(trial_folder / name)
    shutil.move(written, trial_folder / name)


def hand_over(folder: RunFolder, donor: Trial, trial: Trial) -> str:
    """Makes a checkpoint with the donor's models and the trial's own record. Returns its name."""
    own_folder, donors_folder = folder.trial(trial.id), folder.trial(donor.id)
    mixed = folder.scratch / f"exploit-{trial.id}"
    remove(mixed)
    shutil.copytree(own_folder / str(trial.checkpoint), mixed, ignore=shutil.ignore_patterns("current"))
    for seed, donors_seed in zip(trial.seeds, donor.seeds, strict=True):
        source = donors_folder / str(donor.checkpoint) / "current" / str(donors_seed)
        shutil.copytree(source, mixed / "current" / str(seed))
        if replay_file(donors_folder, donors_seed).exists():
            shutil.copyfile(replay_file(donors_folder, donors_seed), replay_file(own_folder, seed))
    seal(mixed)
    name = f"{trial.checkpoint}-from-{donor.id}"
    adopt(mixed, own_folder, name)
    return name
