"""Where things are in a run folder."""

from dataclasses import dataclass
from pathlib import Path

from tunerl.runs.trial_store import TrialStore


@dataclass(frozen=True)
class RunFolder:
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
        """What W&B and MLflow keep on this machine, unless the spec names another place."""
        return self.path / "trackers"

    def trial(self, trial_id: str) -> TrialStore:
        return TrialStore(self.path / "trials" / trial_id)
