"""The keys under `search` and `confirm` in a space file."""

from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, WrapValidator, model_validator

from tunerl.secrecy.literals import is_reference
from tunerl.spec.criteria import WEIGHTS, Criteria, read_requirements
from tunerl.spec.methods import Asha, Auto, SchedulerChoice, SearcherChoice, StopperChoice
from tunerl.spec.metric import Metric, Mode
from tunerl.spec.section import Section
from tunerl.spec.values import (
    Count,
    Duration,
    MetricName,
    Number,
    Reference,
    Seed,
    Word,
    check_metric_name,
    lower_case,
    one_or_more,
)

MAX_TRIALS = 100_000
MOST_TRIED_FIRST = 100
MOST_REQUIREMENTS = 100
MAX_SEEDS = 1000
Goal = Literal["agent", "settings"]
Objective = Literal["final", "best", "mean"]


def _check_metric_or_weights(name: Any) -> str:
    if name == WEIGHTS:
        return name
    return check_metric_name(name)


class Then(Section):
    """The metric that decides among configs which can't be told apart on the first."""

    metric: Annotated[str, WrapValidator(lambda name, _: _check_metric_or_weights(name))]
    """As `search.metric`, or `weights`."""
    mode: Annotated[Mode, Word] = "max"
    """Whether a high or a low value is good. For `weights`, a low one by default."""

    @model_validator(mode="before")
    @classmethod
    def _with_usual_mode(cls, data: Any) -> Any:
        if isinstance(data, str):
            data = {"metric": data}
        if isinstance(data, dict) and data.get("metric") == WEIGHTS:
            return {"mode": "min"} | data
        return data


Requirements = Annotated[list[str] | None, Field(max_length=MOST_REQUIREMENTS), one_or_more(str)]


def make_criteria(metric: Metric, require: list[str] | None, then: Then | None) -> Criteria:
    tiebreak = None if then is None else Metric(then.metric, then.mode)
    return Criteria(metric, read_requirements(tuple(require or ())), tiebreak)


class OptunaStudy(Section):
    """An Optuna study to start warm from."""

    optuna: str | Reference
    """The study's storage: a database's URL, or the path of an SQLite file or a journal file."""
    study: str | None = None
    """The study's name. It may be left out if the storage holds only one."""


def _warm_starts(value: Any) -> Any:
    sources = value if isinstance(value, list) else [value]
    for source in sources:
        storage = source.get("optuna") if isinstance(source, dict) else source
        if not (isinstance(storage, str | OptunaStudy) or is_reference(storage)):
            raise ValueError("must be a run's folder, or a study such as {optuna: zoo.db, study: ppo}.")
    return sources


class Search(Section):
    """The search phase: its budget, searcher, scheduler and metric."""

    goal: Annotated[Goal, Word] = "settings"
    """`agent`: the best single model, and the default with `total_timesteps: auto`. `settings`: the best config."""
    trials: Annotated[Count, Field(le=MAX_TRIALS)] = 40
    """Trials in the search phase, the baseline among them. With a time budget, by default as many as fit."""
    time_budget: Duration | None = None
    """The time limit for the whole command, confirmation included."""
    searcher: SearcherChoice = Auto()
    """How the next config is chosen."""
    scheduler: SchedulerChoice = Asha()
    """How weak trials are stopped or replaced. By default `auto` with that searcher, and else `asha`."""
    stopper: StopperChoice | None = None
    """A Tune Stopper, which may end a trial, or the search phase, early."""
    metric: MetricName = "mean_reward"
    """mean_reward, success_rate, mean_length or info/<key>."""
    mode: Annotated[Mode, Word] = "max"
    """Whether a high or a low metric is good."""
    require: Requirements = None
    """Limits that the winner must meet, such as "info/energy <= 5". They name metrics, or `weights`."""
    then: Then | None = None
    """The metric that decides among configs which can't be told apart on the first."""
    objective: Annotated[Objective, Word] = "final"
    """Which of a trial's evaluations make its score."""
    target: Number | None = None
    """A score that ends the search phase once a completed trial reaches it."""
    seeds_per_trial: Annotated[Count, Field(le=100)] = 1
    """Seeds that each trial trains in lockstep. Their mean is its result."""
    seed: Seed = 0
    """The seed from which all other seeds derive."""
    trial_timeout: Duration | None = None
    """The time limit for one trial. A trial that has worked this long is ended."""
    try_first: Annotated[list[dict[str, Any]], Field(max_length=MOST_TRIED_FIRST), one_or_more(dict)] = []
    """Configs that follow the baseline, each written as `baseline` is."""
    warm_start: Annotated[list[str | OptunaStudy], BeforeValidator(_warm_starts)] = []
    """Earlier runs and Optuna studies, whose best configs this search begins with."""

    @model_validator(mode="after")
    def _auto_goes_with_auto(self) -> Self:
        if "scheduler" in self.model_fields_set or (self.searcher.name != "auto" and self.goal != "agent"):
            return self
        return self.model_copy(update={"scheduler": Asha(name="auto")})

    def score_of(self, values: list[float]) -> float:
        """Reduces the evaluations of one training to its score: the final, the best or the mean."""
        if self.objective == "final":
            return values[-1]
        if self.objective == "best":
            return Metric(self.metric, self.mode).best(values)
        return fmean(values)

    @property
    def has_openers(self) -> bool:
        """Whether the `auto` searcher proposes the configs. A population is drawn at random."""
        return self.searcher.name == "auto" and not self.scheduler.changes_values


def _or_auto(count: Any) -> WrapValidator:
    """A validator that accepts `auto` or a count. They are checked apart, so a bad number gets a numeric error."""
    number: TypeAdapter[int] = TypeAdapter(count)

    def validate(value: Any, _: Any) -> int | str:
        if lower_case(value) == "auto":
            return "auto"
        return number.validate_python(value)

    return WrapValidator(validate)


_Seeds = Annotated[Count, Field(le=MAX_SEEDS)]
_TestSeeds = Annotated[Count, Field(ge=2, le=MAX_SEEDS)]


class Confirm(Section):
    """The confirm and test phases, which choose the winner and score it on fresh seeds."""

    top: Annotated[Count | Literal["auto"], _or_auto(Count)] = "auto"
    """The number of finalists: completed configs that are trained again. `auto` goes by the budget."""
    seeds: Annotated[_Seeds | Literal["auto"], _or_auto(_Seeds)] = "auto"
    """Fresh seeds for each finalist. `auto` goes by the budget, and drops clear losers on the way."""
    test_seeds: Annotated[_TestSeeds | Literal["auto"], _or_auto(_TestSeeds)] = "auto"
    """Further seeds for the winner and for the baseline. `auto` takes 5 to 20, by what they cost."""
