"""What passes between the driver and a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Job:
    """A trial, from its last checkpoint until it ends or is stopped. One Tune trial runs one job."""

    trial: str
    config: dict[str, Any]
    params: dict[str, Any]
    seeds: list[int]
    eval_seed: int
    index: int
    """The last evaluation that the trial has behind it."""
    checkpoint: str | None
    pause_after: int | None
    seconds_left: float | None
    run: str
    root: str
    shipped: bool
    """Whether Ray has copied `root` to the worker's directory."""
    search_path: list[str]
    stop_file: str
    """The worker drops the job as soon as this file exists."""

    @property
    def folder(self) -> Path:
        return Path(self.run) / "trials" / self.trial

    @property
    def hang_file(self) -> Path:
        """Where a worker that could not be interrupted leaves its stack, as it ends itself."""
        return self.folder / "hang.txt"


@dataclass(frozen=True)
class Report:
    """The result of one step. `stopped` and `blocked` are no fault of the trial, which stays pending."""

    outcome: Literal["evaluated", "stopped", "blocked", "diverged", "crashed", "timed_out"]
    error: str | None = None
    value: float = 0.0
    seconds: float = 0.0
    evaluations: list[dict[str, Any]] = field(default_factory=list)
    engine: str | None = None
    engine_reason: str | None = None

    @property
    def index(self) -> int:
        return self.evaluations[0]["index"]
