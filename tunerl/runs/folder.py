"""Where things are in a run folder."""

from dataclasses import dataclass
from pathlib import Path

from tunerl.runs.trial_store import TrialStore


@dataclass(frozen=True)
class RunFolder:
    """A run's folder, and the paths within it."""

    path: Path

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def space(self) -> Path:
        return self.path / "space.yaml"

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

    @property
    def trackers(self) -> Path:
        """The folder for the local files of W&B and MLflow, unless the spec names another place."""
        return self.path / "trackers"

    def trial(self, trial_id: str) -> TrialStore:
        return TrialStore(self.path / "trials" / trial_id)
