"""What passes between the coordinator and a worker."""

from dataclasses import dataclass, field
from typing import Literal

from tunerl.runs.records import Evaluation, Phase


@dataclass(frozen=True)
class Job:
    """A worker's task: to train a trial from its last checkpoint until it ends or is stopped.

    The trial's values are passed separately, as Tune's config.
    """

    trial: str
    seeds: list[int]
    eval_seed: int
    folder: str
    phase: Phase | None = None
    pause_after: int | None = None
    """The evaluation after which the trial pauses and gives up its worker."""
    seconds_left: float | None = None
    first_result_by: float | None = None
    """The Unix time at which to force the first evaluation, even early, so that the run has an agent."""
    is_held_out: bool = False
    """Whether it is evaluated with `env.test_kwargs`."""


@dataclass(frozen=True)
class StepResult:
    """The result of training to the next evaluation. `stopped` and `blocked` are no fault of the trial."""

    outcome: Literal["evaluated", "stopped", "blocked", "diverged", "crashed", "timed_out"]
    error: str | None = None
    value: float = 0.0
    seconds: float = 0.0
    evaluations: list[Evaluation] = field(default_factory=list)
    engine: str | None = None
    engine_reason: str | None = None
    engine_warning: str | None = None
