"""The lines of the journal, one frozen dataclass for each kind. docs/code-map.md describes the format."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, ClassVar, Literal

from pydantic import TypeAdapter

from tunerl.formats import json_io
from tunerl.runs.records import Evaluation, Horizon, Origin, RunStatus, TrialState
from tunerl.runs.tasks import Task, Timing
from tunerl.secrecy.masking import mask_error
from tunerl.space.space import Params
from tunerl.spec.task import EnvBehaviour

FORMAT = 3
SearchEnd = Literal["trials", "target", "time_budget", "searcher", "stopper", "finish"]
# Why a run goes through its phases again: for more trials, more time, trials that run again, or only to finish a
# confirmation.
Reopening = Literal["trials", "time", "retry", "confirmation"]
_KINDS: dict[str, type["Event"]] = {}


class LaterFormatError(Exception):
    """A line was written by a later release. The argument is its format."""


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    """What a run records about an earlier run that it was warm-started from."""

    name: str
    trials: int
    search_seeds: list[int]
    """That run's `search.seed`, and those of the runs that it was warm-started from."""
    configs: list[Params]
    """That run's best configs, fitted into the new space."""


@dataclass(frozen=True, kw_only=True)
class Header:
    """The first line: all that is settled when a run is made."""

    format: int = FORMAT
    id: str | None = None
    """A unique id for the run, which stays the same if its folder is moved."""
    created: str
    experiment: dict[str, Any]
    tasks: list[Task]
    baseline: Params
    engines: dict[str, str]
    """The engine of each algorithm."""
    versions: dict[str, str] = field(default_factory=dict)
    hardware: dict[str, Any] = field(default_factory=dict)
    timings: list[Timing] = field(default_factory=list)
    trial_bytes: int = 0
    """The memory that a trial is expected to take at most."""
    warm_start: list[EarlierRun] = field(default_factory=list)
    choices: list[str] = field(default_factory=list)
    """Sentences on what `auto` chose for `algo` and `total_timesteps`, and why."""
    evaluation_interval: float | None = None
    """In a race by the clock, the seconds of a trial from one evaluation to the next."""
    kind: ClassVar[str] = "run"


@dataclass(frozen=True, kw_only=True)
class Event:
    """A line after the first. `Journal.record` sets `elapsed`, the time on the run's clock."""

    elapsed: float = 0.0

    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls.kind = kind
            _KINDS[kind] = cls


@dataclass(frozen=True, kw_only=True)
class TrialEvent(Event):
    trial: str


@dataclass(frozen=True, kw_only=True)
class Opened(Event, kind="opened"):
    """A command began."""

    trials: int
    deadline: float | None
    reopens: Reopening | None = None
    """Set if the command begins a new round."""
    is_only_retry: bool = False
    """Whether its time is meant for the `retried` trials alone."""
    format: int = FORMAT
    """The journal format of the lines that this command writes."""
    versions: dict[str, str] | None = None
    hardware: dict[str, Any] | None = None
    retried: list[str] = field(default_factory=list)
    """Ended trials that are to start again."""
    changed_envs: list[EnvBehaviour] | None = None
    """Each task's new behaviour, if one has changed and the user let the run go on."""
    checksums: dict[str, str] = field(default_factory=dict)
    """Of the code, the model and the libraries that shape this command's trainings, the env aside."""
    changed_code: list[str] = field(default_factory=list)
    """How those differ from the last command's, if the user let the run go on."""


@dataclass(frozen=True, kw_only=True)
class WorkersFound(Event, kind="workers"):
    count: int


@dataclass(frozen=True, kw_only=True)
class ConfigQueued(Event, kind="queued"):
    """A config is to be tried before the searcher draws its own."""

    params: Params
    origin: Origin


@dataclass(frozen=True, kw_only=True)
class Request(Event):
    """What a user has asked of a run that is under way."""

    request: str
    """A unique id, by which the sender finds it in the journal, and which keeps it from being followed twice."""
    by: str
    """The user's login name."""


@dataclass(frozen=True, kw_only=True)
class ConfigAdded(Request, kind="added"):
    """This config is to be the search's next trial, beyond those of `search.trials`."""

    params: Params


@dataclass(frozen=True, kw_only=True)
class StopRequested(Request, kind="stop_requested"):
    """This trial is to end, as soon as it has given its worker back."""

    trial: str


@dataclass(frozen=True, kw_only=True)
class FinishRequested(Request, kind="finish_requested"):
    """The search phase is to end, as soon as it has something to deliver."""


@dataclass(frozen=True, kw_only=True)
class TrialCreated(TrialEvent, kind="trial"):
    """A trial was created. `records.Trial` describes the fields."""

    phase: str
    params: Params
    seeds: list[int]
    eval_seed: int
    horizon: Horizon
    candidate: str | None = None
    origin: Origin | None = None
    source: str | None = None
    repeat: int = 0
    test: int = 0
    replays: bool = False
    """Whether it follows the schedule of its source, a member of a population. `params` are then the last values."""


@dataclass(frozen=True, kw_only=True)
class HorizonChanged(TrialEvent, kind="horizon"):
    """A trial is to train for longer, or less long. One that had completed in a race goes on."""

    horizon: Horizon


@dataclass(frozen=True, kw_only=True)
class Started(TrialEvent, kind="started"):
    """A worker took the trial."""


@dataclass(frozen=True, kw_only=True)
class Evaluated(TrialEvent, kind="evaluated"):
    """A result, its checkpoint and the state that the scheduler left the trial in."""

    state: TrialState
    checkpoint: str | None
    value: float
    seconds: float
    evaluations: list[Evaluation]
    """One evaluation for each seed that is training."""
    engine: str | None
    engine_reason: str | None
    cutoff: float | None = None
    """The cutoff that the trial missed, if a built-in scheduler pruned it."""
    gpu: str | None = None
    """The name of the GPU that it trained on."""


@dataclass(frozen=True, kw_only=True)
class Saved(TrialEvent, kind="saved"):
    """A checkpoint was made between two evaluations."""

    checkpoint: str | None
    steps: int
    """The steps trained since the last evaluation."""
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Paused(TrialEvent, kind="paused"):
    """The trial's worker stopped training it, and it waits to be resumed."""


@dataclass(frozen=True, kw_only=True)
class Died(TrialEvent, kind="died"):
    """Its worker died, or its training raised an exception in a race. The trial will be tried again."""

    error: str
    is_crash: bool = False
    """Whether it was an exception."""


@dataclass(frozen=True, kw_only=True)
class Recovered(TrialEvent, kind="recovered"):
    """A trial that had ended as crashed may go on from its checkpoint."""


@dataclass(frozen=True, kw_only=True)
class Restarted(TrialEvent, kind="restarted"):
    """The trial starts again from scratch, and its earlier results are discarded."""

    is_automatic: bool = False
    """Whether this is the second try that a fresh seed gets at once, after a crash or a timeout."""


@dataclass(frozen=True, kw_only=True)
class Ended(TrialEvent, kind="ended"):
    """The trial ended other than at an evaluation."""

    state: TrialState
    error: str | None = None
    weights: int | None = None
    """The size of its model, if that is too large for `search.require`."""


@dataclass(frozen=True, kw_only=True)
class GaveUp(Event, kind="gave_up"):
    """These trials failed alike, which stopped the search."""

    trials: list[str]


@dataclass(frozen=True, kw_only=True)
class Takeover:
    """`trial` goes on from the donor's model, with new values."""

    trial: str
    donor: str
    params: Params
    checkpoint: str | None
    candidate: str | None = None


@dataclass(frozen=True, kw_only=True)
class Generation(Event, kind="generation"):
    """A population was ranked after evaluation `index`."""

    index: int
    exploits: list[Takeover] = field(default_factory=list)


@dataclass(frozen=True)
class Cut:
    """A point in a race: once the trials have had evaluation `after`, only the best `keep` go on."""

    after: int
    keep: int


@dataclass(frozen=True, kw_only=True)
class RacePlanned(Event, kind="race_planned"):
    """A race begins with so many trials. One that passes all cuts has so many evaluations, and seconds."""

    entrants: int
    cuts: list[Cut]
    evaluations: int
    seconds: float | None = None
    final_seconds: float | None = None
    """The time that is kept for after the last cut, however late the cuts before it are."""


@dataclass(frozen=True, kw_only=True)
class LeadersChosen(Event, kind="leaders_chosen"):
    """These trials of a race go on, the most promising first. The others wait."""

    trials: list[str]
    cuts_made: int


@dataclass(frozen=True, kw_only=True)
class SearchEnded(Event, kind="search_ended"):
    reason: SearchEnd


@dataclass(frozen=True, kw_only=True)
class SearchReopened(Event, kind="search_reopened"):
    """The phases are done before the time is, so a new round begins."""


@dataclass(frozen=True, kw_only=True)
class FinalistsChosen(Event, kind="finalists_chosen"):
    """These search trials may win, best first, and confirmation has so many trainings to choose among them."""

    trials: list[str]
    confirmations: int


@dataclass(frozen=True, kw_only=True)
class FinalistsRanked(Event, kind="finalists_ranked"):
    """One more fresh seed has ended for the finalists in `trained`."""

    trained: list[str]
    order: list[str]
    """All finalists, best first."""
    dropped: list[str]
    """The finalists that are out from now on."""


@dataclass(frozen=True, kw_only=True)
class ConfirmationEnded(Event, kind="confirmation_ended"):
    """Confirmation has chosen a trial. `is_short` says that the time budget made it smaller than usual."""

    trial: str
    is_short: bool


@dataclass(frozen=True, kw_only=True)
class TestPlanned(Event, kind="test_planned"):
    """The run's test number `test` trains this trial's config and the baseline on so many seeds."""

    trial: str
    test: int
    seeds: int


@dataclass(frozen=True, kw_only=True)
class WinnerChosen(Event, kind="winner_chosen"):
    """This trial is the run's winner, and the score to quote is that of test number `test`."""

    trial: str
    test: int


@dataclass(frozen=True, kw_only=True)
class Warned(Event, kind="warning"):
    message: str


@dataclass(frozen=True, kw_only=True)
class AgentScore:
    """One model's mean in the search's metric, with its 95% interval, on episodes that did not choose it."""

    mean: float
    low: float
    high: float
    episodes: int
    timesteps: int
    """The steps that the model had trained."""


@dataclass(frozen=True, kw_only=True)
class Exported(Event, kind="exported"):
    """`best/` now holds this trial's model for this seed, which scored `mean_reward` there."""

    trial: str
    seed: int
    mean_reward: float
    winner: str
    """The search trial whose config that model has."""
    by_env: dict[str, float] = field(default_factory=dict)
    """With several envs, the `mean_reward` of each env's export. The other fields describe the first export."""
    set_aside: str | None = None
    """The run's winner, if it tested worse than the baseline. It is in `winner/`, and `best/` has the baseline."""
    agent: AgentScore | None = None
    """That model's score. None with several envs."""
    race_score: float | None = None
    """In a race, its score on the episodes that chose it, which a later model must beat to take its place."""
    measures: list[dict[str, float]] = field(default_factory=list)
    """For each env, every metric of the exported model on its fresh episodes, and its weights."""


@dataclass(frozen=True, kw_only=True)
class Closed(Event, kind="closed"):
    """The command ended in good order."""

    state: RunStatus
    error: str | None = None


def to_line(event: Event | Header) -> bytes:
    first = {"format": event.format} if isinstance(event, Header) else {}
    return json_io.dumps(first | {"event": event.kind} | _mask(asdict(event))).encode() + b"\n"


def parse_line(line: bytes) -> dict[str, Any]:
    """A line's fields. Raises LaterFormatError, or for a damaged line ValueError or TypeError."""
    data = json_io.loads(line.decode())
    if not isinstance(data, dict):
        raise TypeError("a line must be an object")
    if "format" in data and data["format"] > FORMAT:
        raise LaterFormatError(data["format"])
    return data


def to_header(data: dict[str, Any]) -> Header:
    return _adapter(Header).validate_python(data)


def to_event(data: dict[str, Any]) -> Event:
    """The event for a line's fields, without any unknown ones. Raises ValueError, KeyError or TypeError."""
    return _adapter(_KINDS[data["event"]]).validate_python(_mask(data))


def _mask(fields: dict[str, Any]) -> dict[str, Any]:
    """A line's fields, without the secrets that an error or a warning may repeat."""
    texts = [name for name in ("error", "message", "engine_reason") if isinstance(fields.get(name), str)]
    return fields | {name: mask_error(fields[name]) for name in texts}


def read_event(line: bytes) -> Event:
    return to_event(parse_line(line))


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
