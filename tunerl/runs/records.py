"""What a run consists of."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Literal

from tunerl.spec.model import Search
from tunerl.spec.space import Params

Phase = Literal["search", "confirm", "test"]
TrialState = Literal["pending", "running", "completed", "pruned", "diverged", "crashed", "timed_out"]
RunStatus = Literal["running", "finished", "interrupted", "failed"]
FAILED_STATES = ("diverged", "crashed", "timed_out")


@dataclass(frozen=True, slots=True)
class Evaluation:
    """One seed's result at one mark. Counts and times are totals since its training began."""

    index: int
    seed: int
    timesteps: int
    gradient_steps: int
    train_seconds: float
    eval_seconds: float
    steps_per_second: float
    mean_reward: float
    std_reward: float
    mean_length: float
    success_rate: float | None = None
    cut_episodes: int = 0
    info: dict[str, float] = field(default_factory=dict)

    def metric(self, name: str) -> float | None:
        return self.info.get(name.removeprefix("info/")) if name.startswith("info/") else getattr(self, name)


@dataclass(frozen=True, slots=True)
class Point:
    """A trial's result at one mark: `value` is the search's metric, as the mean over its seeds."""

    index: int
    timesteps: int
    value: float
    elapsed: float


@dataclass(frozen=True)
class Exploit:
    """After evaluation `index`, a trial took over the donor's model and went on with `params`."""

    index: int
    timesteps: int
    donor: str
    params: Params


@dataclass
class Trial:
    id: str
    phase: Phase
    params: Params
    seeds: list[int]
    eval_seed: int
    source: str | None = None
    """In the confirm and test phases, the search trial whose config this one repeats."""
    state: TrialState = "pending"
    curve: list[Point] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    score: float | None = None
    """Only a completed or pruned trial has one."""
    error: str | None = None
    engine: str | None = None
    engine_reason: str | None = None
    checkpoint: str | None = None
    """The folder, within the trial's own, from which it would go on."""
    deaths: int = 0
    """How often its worker died under it."""
    restarted: bool = False
    seconds: float = 0.0
    """Time that workers spent on it."""
    ended_at: float | None = None
    """On the run's clock, which stands still between a stop and a resume."""
    first_params: Params = field(default_factory=dict)
    exploits: list[Exploit] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return self.state not in ("pending", "running")

    @property
    def index(self) -> int:
        """The last evaluation that it reached."""
        return self.curve[-1].index if self.curve else 0

    @property
    def timesteps(self) -> int:
        """For each seed."""
        return self.curve[-1].timesteps if self.curve else 0

    @property
    def area(self) -> float:
        """The area under its curve, with one mark as the unit of width and the whole width as 1."""
        return fmean(point.value for point in self.curve)

    def to_json(self) -> dict[str, Any]:
        names = ("id", "phase", "state", "params", "seeds", "timesteps", "score", "error", "source")
        return {name: getattr(self, name) for name in (*names, "engine", "engine_reason")}


def score_curve(values: list[float], search: Search) -> float:
    if search.objective == "best":
        return max(values) if search.mode == "max" else min(values)
    return values[-1] if search.objective == "final" else fmean(values)
