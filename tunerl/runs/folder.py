"""Where things are in a run folder."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from tunerl.runs.records import Trial


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader, or a crash, meets the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content.encode("utf-8", "replace") if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def lock(self) -> Path:
        return self.path / ".lock"

    @property
    def scratch(self) -> Path:
        """Tune's own storage, which no later command needs."""
        return self.path / ".tune"

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def trial(self, trial_id: str) -> Path:
        return self.path / "trials" / trial_id

    def best_model(self, trial: Trial, seed: int) -> Path | None:
        """The folder with the model from this seed's best evaluation so far."""
        folder = self.trial(trial.id)
        places = (folder / "best" / str(seed), folder / (trial.checkpoint or "") / "best" / str(seed))
        return next((place for place in places if place.is_dir()), None)

    def tidy(self, trial: Trial) -> None:
        """Removes the resume state that the journal no longer names. Safe to repeat after a crash."""
        folder = self.trial(trial.id)
        if trial.restarted and not trial.curve:
            remove(folder / "best")
        if trial.ended and trial.checkpoint and (folder / trial.checkpoint / "best").is_dir():
            (folder / trial.checkpoint / "best").rename(folder / "best")
        for path in folder.glob("resume-*"):
            if trial.ended or trial.checkpoint is None or (path.is_dir() and path.name != trial.checkpoint):
                remove(path)
