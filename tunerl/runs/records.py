"""The records that make up a run: trials, their configs and their evaluations."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, Literal

from tunerl.space.space import Params
from tunerl.spec.criteria import WEIGHTS, measures_of
from tunerl.spec.metric import METRICS, Metric

PHASES = ("search", "confirm", "test")
# Why a config is tried before the searcher is asked.
Origin = Literal["baseline", "try_first", "warm_start", "opener", "added"]
# A stopped trial was ended by a user. Unlike a pruned one it has no score, and says nothing of its config.
TrialState = Literal[
    "pending", "running", "completed", "pruned", "stopped", "diverged", "crashed", "timed_out"
]
RunStatus = Literal["running", "finished", "interrupted", "failed"]
# These may be the machine's doing, and so say nothing of the config. A divergence is the config's own.
LOST_STATES = ("crashed", "timed_out")
FAILED_STATES = ("diverged", *LOST_STATES)
# The fields that a trial has from its creation, and keeps when it restarts.
PLACE_IN_RUN = ("phase", "seeds", "eval_seed", "horizon", "origin", "source", "repeat", "test")


@dataclass(frozen=True, slots=True)
class Evaluation:
    """One seed's result at one evaluation. Counts and times are totals since its training began."""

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
    episodes: int | None = None
    """How many episodes it played. This field and the following are None in runs of formats 1 and 2."""
    training_return: float | None = None
    """The mean return of the training episodes that have ended since the evaluation before, if any have."""
    best_value: float | None = None
    """The search's metric for the training's best model so far."""
    best_timesteps: int | None = None
    """The steps after which that model was saved."""
    best_excess: float = 0.0
    best_tiebreak: float = 0.0
    """That model's standing by `search.require` and `search.then`, as `Criteria` works them out."""
    weights: int | None = None
    """The parameters that the model needs in order to act."""

    @property
    def measures(self) -> dict[str, float]:
        return measures_of({name: getattr(self, name) for name in (*METRICS, WEIGHTS, "info")})

    def value(self, metric: Metric) -> float | None:
        return self.info.get(metric.info_key) if metric.info_key else getattr(self, metric.name)


def mean_measures(evaluations: Iterable[Evaluation]) -> dict[str, float]:
    """The mean of each metric that all of these evaluations have."""
    results = [evaluation.measures for evaluation in evaluations]
    if len(results) < 2:
        return results[0] if results else {}
    names = [name for name in results[0] if all(name in result for result in results)]
    return {name: fmean(result[name] for result in results) for name in names}


@dataclass(frozen=True)
class Candidate:
    """A config: a point of the space, or in a population a schedule of points that ends in this one.

    A run has one id for each distinct set of values. Two candidates are equal if their whole schedules are.
    """

    id: str
    params: Params = field(compare=False)
    earlier: tuple[tuple[int, "Candidate"], ...] = ()
    """The values before the last ones, in order, each with the last evaluation that they lead up to."""

    @property
    def constant(self) -> "Candidate":
        """The config that has its last values from the start."""
        return replace(self, earlier=())

    def changed_to(self, values: "Candidate", after: int) -> "Candidate":
        """The schedule that follows this one up to evaluation `after`, and then has these values."""
        if values.id == self.id:
            return self
        return replace(values, earlier=(*self.earlier, (after, self.constant)))

    def at(self, index: int) -> "Candidate":
        """The values that lead up to evaluation `index`."""
        return next((values for last, values in self.earlier if index <= last), self)

    def next_change(self, index: int) -> int | None:
        """The first evaluation past `index` after which the values change."""
        return next((last for last, _ in self.earlier if last > index), None)


@dataclass(frozen=True, slots=True)
class Horizon:
    """How long a trial trains if nothing stops it. Its schedules span this.

    `Horizon([50_000], 10)` is 50,000 steps with ten evaluations. With `seconds=60` as well, the training ends after
    50,000 steps or a minute, whichever comes first.
    """

    steps: list[int]
    """For each task, the steps of one seed."""
    evaluations: int
    """How often it is evaluated on each task."""
    seconds: float | None = None
    """The time for one seed on one task, with its evaluations."""
    evaluates_by_clock: bool = True
    """Whether the evaluations are also spread over `seconds`, and not only over the steps."""
    evaluation_share: float = 0.5
    """Evaluations by the clock are put off where they would take more than this share of the time."""
    plays_all_episodes: bool = False
    """Whether `eval.early_episodes` is set aside, as a decision rests on the trial's next score."""
    may_grow: bool = False
    """Whether a later command may lengthen it, as in a race. A trial that reaches it then keeps its checkpoint."""


@dataclass(frozen=True, slots=True)
class Point:
    """A trial's result at one evaluation. Counts run on from task to task."""

    index: int
    timesteps: int
    value: float
    """The search's metric on the run's scale: the mean of this result and the scores on any earlier tasks."""
    elapsed: float
    """When the result came, on the run's clock."""
    seconds: float
    """The time that workers have spent on the trial so far."""
    candidate: Candidate
    """The config that the trial was training with."""
    task: int
    """The index of the task that was evaluated."""
    task_value: float
    """The result in that task's own units, as the mean over the trial's seeds."""
    score: float
    """The trial's score if it ended here."""
    excess: float = 0.0
    """Above 0 if this result misses a limit of `search.require`."""
    score_excess: float = 0.0
    """The same for the results that make `score`, on all tasks so far."""
    tiebreak: float = 0.0
    """The value of those results by `search.then`. Larger is better."""


@dataclass(frozen=True)
class Exploit:
    """An exploit step of PBT: after evaluation `index`, a trial copied the donor's model and changed its values."""

    index: int
    timesteps: int
    donor: str
    candidate: Candidate

    @property
    def params(self) -> Params:
        return self.candidate.params


@dataclass
class Trial:
    """One config's trainings within one phase. Tasks are trained in turn, and each task's seeds in lockstep."""

    id: str
    phase: str
    first_candidate: Candidate
    seeds: list[int]
    """The training seeds: equally many for each task, in the order of the tasks."""
    eval_seed: int
    horizon: Horizon
    origin: Origin | None = None
    """For a config that the searcher did not choose, why it was tried."""
    source: str | None = None
    """After the search phase, the search trial whose config this one repeats."""
    repeat: int = 0
    """Which of its phase's fresh seeds it trains on, counted from 0."""
    test: int = 0
    """For a test trial, which of the run's tests it belongs to, counted from 0."""
    state: TrialState = "pending"
    curve: list[Point] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    score: float | None = None
    """The trial's score. None unless it is completed or pruned."""
    error: str | None = None
    engine: str | None = None
    engine_reason: str | None = None
    gpu: str | None = None
    """The name of the GPU that it last trained on."""
    checkpoint: str | None = None
    """The name of the checkpoint folder to resume from, within the trial's folder."""
    steps_since_evaluation: int = 0
    """How far that checkpoint lies beyond the last evaluation."""
    seconds: float = 0.0
    """The time that workers spent on it up to that checkpoint."""
    deaths: int = 0
    """How often its worker has died since that checkpoint. In a race, crashes count too."""
    restarted: bool = False
    """Whether a resume or a damaged checkpoint has made it start again."""
    was_completed: bool = False
    """Whether it had completed in a race, before a resume gave it more time."""
    retries: int = 0
    """How often it has started again after it crashed or timed out."""
    stopped_early: bool = False
    """Whether a scheduler or a stopper ended it, and not its steps, a callback or the end of the search."""
    cutoff: float | None = None
    """The cutoff that it missed, if a built-in scheduler pruned it."""
    started_at: float = 0.0
    """On the run's clock: when a worker last took it."""
    busy_since: float = 0.0
    """The same, or the time of its last checkpoint if that was later."""
    lost_seconds: float = 0.0
    """Worker time that led to no checkpoint, as a failure or an abrupt stop came first."""
    ended_at: float | None = None
    """When it ended, on the run's clock, which stands still between a stop and a resume."""
    exploits: list[Exploit] = field(default_factory=list)
    weights: int | None = None
    """The parameters that its model needs in order to act, once that has been built."""

    @property
    def is_too_large(self) -> bool:
        """Whether a limit on `weights` has ended it before any training."""
        return self.state == "pruned" and self.weights is not None and not self.curve

    @property
    def last_measures(self) -> dict[str, float]:
        """Every metric of its last evaluation, as the mean over its seeds, and its weights."""
        size = {} if self.weights is None else {WEIGHTS: self.weights}
        return mean_measures(self.evaluations[-self.width :]) | size

    @property
    def candidate(self) -> Candidate:
        """The config that leads to its model. Only a member of a population ever changes it."""
        return self.exploits[-1].candidate if self.exploits else self.first_candidate

    @property
    def params(self) -> Params:
        return self.candidate.params

    @property
    def n_tasks(self) -> int:
        return len(self.horizon.steps)

    @property
    def n_evaluations(self) -> int:
        """The index of its last evaluation, if it trains to the end."""
        return self.horizon.evaluations * self.n_tasks

    @property
    def planned_steps(self) -> int:
        """The most steps that one seed trains, over all tasks."""
        return sum(self.horizon.steps)

    @property
    def width(self) -> int:
        """The number of seeds that the trial trains on each task."""
        return len(self.seeds) // self.n_tasks

    @property
    def tasks_reached(self) -> int:
        """On how many tasks it has a model, or will have its first."""
        return self.curve[-1].task + 1 if self.curve else 1

    def task_at(self, index: int) -> int:
        """The task of evaluation `index`, which counts from 1."""
        return (index - 1) // self.horizon.evaluations

    def seeds_on(self, task: int) -> list[int]:
        return self.seeds[task * self.width : (task + 1) * self.width]

    def values_on(self, task: int) -> list[float]:
        """Its results on one task, in that task's units."""
        return [point.task_value for point in self.curve if point.task == task]

    def spent(self, seconds: Literal["train_seconds", "eval_seconds"]) -> float:
        """The seconds of training or of evaluation so far: the mean over seeds, summed over tasks."""
        totals: dict[int, float] = {}
        for evaluation in reversed(self.evaluations):
            totals.setdefault(evaluation.seed, getattr(evaluation, seconds))
            if len(totals) == self.tasks_reached * self.width:
                break
        return sum(totals.values()) / self.width

    @property
    def saved_steps(self) -> int:
        """The steps from which it would go on, per seed."""
        return self.timesteps + self.steps_since_evaluation

    @property
    def progress(self) -> float:
        """The share of its horizon that lies behind its checkpoint. It is 1 once the trial has ended."""
        if self.ended:
            return 1.0
        share = self.saved_steps / self.planned_steps
        if self.horizon.seconds:
            share = max(share, self.seconds / (self.horizon.seconds * len(self.seeds)))
        return min(share, 1.0)

    @property
    def total_seconds(self) -> float:
        """All the time that workers spent on it."""
        return self.seconds + self.lost_seconds

    @property
    def reach(self) -> float:
        """The last evaluation reached, for ranking. Infinite for any completed trial, even one that a stopper ended."""
        return math.inf if self.state == "completed" else self.index

    @property
    def ended(self) -> bool:
        return self.state not in ("pending", "running")

    @property
    def has_dropped_out(self) -> bool:
        """Whether it has failed, or a user has stopped it."""
        return self.error is not None or self.state == "stopped"

    @property
    def may_go_on(self) -> bool:
        """Whether it may train further from its checkpoint, now or with a longer horizon."""
        has_steps_left = self.timesteps < self.planned_steps
        return not self.ended or (self.state == "completed" and self.horizon.may_grow and has_steps_left)

    @property
    def can_recover(self) -> bool:
        """Whether it has crashed in a race by the clock, so that a retry goes on from its checkpoint."""
        is_racing = self.horizon.may_grow and self.horizon.seconds is not None
        return self.state == "crashed" and is_racing and bool(self.curve)

    @property
    def keeps_checkpoint(self) -> bool:
        return self.may_go_on or self.can_recover

    @property
    def is_lost(self) -> bool:
        """Whether it has crashed or timed out, and no retry has ended since."""
        return self.state in LOST_STATES or (self.retries > 0 and not self.ended)

    def recovered(self) -> "Trial":
        """The same trial with its results, as it was before it crashed."""
        return replace(self, state="pending", error=None, deaths=0, ended_at=None)

    def afresh(self, is_automatic: bool) -> "Trial":
        """The same trial with no results, for a restart. A member of a population keeps only its last values."""
        return Trial(
            self.id,
            first_candidate=self.candidate.constant if self.exploits else self.candidate,
            restarted=self.restarted or not is_automatic,
            retries=self.retries + (self.state in LOST_STATES),
            lost_seconds=self.total_seconds,
            **{name: getattr(self, name) for name in PLACE_IN_RUN},
        )

    @property
    def failure_kind(self) -> tuple[str, str]:
        """A key that is equal for trials that failed the same way. Numbers in the error are ignored."""
        first_line = (self.error or "").strip().partition("\n")[0]
        return self.state, re.sub(r"0x[0-9a-f]+|-?\d[\d,.]*(e[-+]?\d+)?", "#", first_line)

    @property
    def index(self) -> int:
        """The last evaluation that it reached."""
        return self.curve[-1].index if self.curve else 0

    @property
    def timesteps(self) -> int:
        """The steps at its last evaluation, per seed."""
        return self.curve[-1].timesteps if self.curve else 0

    @property
    def area(self) -> float:
        """The normalised area under the learning curve: the mean of its values."""
        return fmean([point.value for point in self.curve])

    def to_json(self) -> dict[str, Any]:
        names = ("id", "phase", "state", "params", "seeds", "timesteps", "score", "error", "source")
        return {name: getattr(self, name) for name in (*names, "engine", "engine_reason")} | {
            "metrics": self.last_measures
        }
