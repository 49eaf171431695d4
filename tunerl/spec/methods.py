"""The options of searchers, schedulers and stoppers: a built-in one by name, or any class by import path."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, model_serializer

from tunerl.errors import suggest
from tunerl.spec.problems import show
from tunerl.spec.section import Section
from tunerl.spec.values import Count, Number, lower_case

SEARCHERS = ("auto", "tpe", "random", "grid")
SCHEDULERS = ("asha", "auto", "median", "pbt", "pb2", "none")
# With a factor nearer to 1, listing the rungs gets very slow, and they prune almost nothing.
LEAST_REDUCTION_FACTOR = 1.001


class Method(Section):
    """A searcher, scheduler or stopper: its name and its options."""

    name: str

    @property
    def label(self) -> str:
        """Its name in messages and in the report."""
        return self.name

    @property
    def options(self) -> dict[str, Any]:
        return self.model_dump(exclude={"name"})


class Auto(Method):
    name: Literal["auto"] = "auto"


class Tpe(Method):
    name: Literal["tpe"]
    startup_trials: Count = 10
    """Trials drawn at random before the model takes over."""


class Random(Method):
    name: Literal["random"]


class Grid(Method):
    name: Literal["grid"]


class SchedulerMethod(Method):
    """The base of the schedulers' options."""

    changes_values: ClassVar[bool] = False
    """Whether a trial's values change while it trains, so that its model is not that of one config."""
    default_trials: ClassVar[int | None] = None

    def rungs(self, evaluations: int) -> list[int]:
        """The evaluations at which trials are compared, where there is a fixed list of them."""
        return []


class Asha(SchedulerMethod):
    """Asynchronous successive halving (ASHA), which prunes weak trials at fixed evaluations."""

    name: Literal["asha", "auto"] = "asha"
    grace: Count = 2
    """Evaluations before a trial can be stopped."""
    reduction_factor: Annotated[Number, Field(gt=1)] = 3
    """About one in this many trials passes each rung."""

    def rungs(self, evaluations: int) -> list[int]:
        """The evaluations at which ASHA compares trials: grace x factor^k, rounded up, before the last evaluation."""
        rungs = set()
        rung = float(self.grace)
        # Rounded first, as 10 x 1.1 is a little above 11.
        while rung < evaluations and (index := math.ceil(round(rung, 9))) < evaluations:
            rungs.add(index)
            rung *= self.reduction_factor
        return sorted(rungs)


class Median(SchedulerMethod):
    """The median stopping rule, which prunes trials that do worse than the median of the others."""

    name: Literal["median"]
    grace: Count = 2
    """Evaluations before a trial can be stopped."""
    min_trials: Count = 3
    """Other trials needed for a median."""


class Population(SchedulerMethod):
    """Population-based training: PBT or PB2."""

    changes_values = True
    default_trials = 8

    name: Literal["pbt", "pb2"]
    interval: Count = 1
    """Evaluations between exploits."""
    quantile: Annotated[Number, Field(gt=0, le=0.5)] = 0.25
    """The share of the population that is replaced, and the share that is copied."""


class NoScheduler(SchedulerMethod):
    name: Literal["none"]


class ImportedClass(SchedulerMethod):
    """A searcher, scheduler or stopper given by import path: `{class: module.Class, argument: value, ...}`."""

    name: Literal["class"]
    path: str
    arguments: dict[str, Any]

    @property
    def label(self) -> str:
        return self.path.replace(":", ".").rpartition(".")[2]

    @property
    def options(self) -> dict[str, Any]:
        return self.arguments

    @model_serializer
    def _as_written(self) -> dict[str, Any]:
        return {"class": self.path, **self.arguments}


def _accept_names(*names: str) -> BeforeValidator:
    """A validator that accepts a name, an import path, or a mapping with `name` or `class`.

    The first of `names` is the default.
    """

    def as_mapping(value: Any) -> Any:
        if isinstance(value, Section):
            return value
        options = value if isinstance(value, dict) else {"name": "none" if value in (None, False) else value}
        key = "class" if "class" in options else "name"
        name = options.get(key, names[0] if names else None)
        if isinstance(name, str) and ("." in name or ":" in name):
            return {
                "name": "class",
                "path": name,
                "arguments": {k: v for k, v in options.items() if k != key},
            }
        if key == "class" or not names:
            raise ValueError("needs a class's import path. Write {class: module.Class, argument: value}.")
        if lower_case(name) not in names:
            raise ValueError(f"unknown name. {suggest(name, names)} Or write {{class: module.Class}}.")
        if names == SEARCHERS and lower_case(name) == "auto" and "startup_trials" in options:
            line = f"searcher: {{name: tpe, startup_trials: {show(options['startup_trials'])}}}"
            raise ValueError(f"startup_trials is an option of tpe, not of the searcher auto. Write `{line}`.")
        return options | {"name": lower_case(name)}

    return BeforeValidator(as_mapping)


SearcherChoice = Annotated[
    Auto | Tpe | Random | Grid | ImportedClass, Field(discriminator="name"), _accept_names(*SEARCHERS)
]
SchedulerChoice = Annotated[
    Asha | Median | Population | NoScheduler | ImportedClass,
    Field(discriminator="name"),
    _accept_names(*SCHEDULERS),
]
StopperChoice = Annotated[ImportedClass, _accept_names()]
