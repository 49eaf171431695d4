"""An experiment: the resolved settings of a run, with one spec for each algorithm on each task."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, Self

from tunerl.secrecy.literals import remember_secrets
from tunerl.spec.criteria import Criteria
from tunerl.spec.metric import Metric, objective_suffix
from tunerl.spec.model import Eval, Resources, SearchLog, Spec
from tunerl.spec.search_keys import Confirm, Search

ALGO = "algo"
Data = dict[str, Any]
# What `search`, `train --seeds` and `train` make.
Kind = Literal["search", "seeds", "training"]
# The top-level keys that the checks may fill in. They may also fill in keys of `env`.
_SETTLED_KEYS = ("hyperparams", "constraints")


class SharedSettings(Protocol):
    """The part of a spec that is the same for every algorithm and every task."""

    name: str
    search: Search
    confirm: Confirm | Literal[False]
    eval: Eval
    resources: Resources
    log: SearchLog

    @property
    def metric(self) -> Metric: ...

    @property
    def criteria(self) -> Criteria: ...

    @property
    def metric_label(self) -> str: ...

    @property
    def drops_losers(self) -> bool: ...

    @property
    def n_evaluations(self) -> int: ...


@dataclass(frozen=True)
class Experiment:
    """What a run trains: one or more algorithms, on one or more tasks.

    A task is an env with its arguments. Most experiments have one algorithm and one task, and so a single spec.
    """

    specs: dict[str, list[Spec]]
    """The specs by algorithm (the baseline's first), then by task."""
    listed_names: list[str] = field(default_factory=list)
    """The names that the file gives its envs, if `env` is a list."""
    searches_algo: bool = False
    file: Data | None = None
    """The file's data, or None if the single spec says it all."""
    kind: Kind = "search"

    @classmethod
    def of(cls, spec: Spec, kind: Kind = "search") -> Self:
        return cls({spec.algo: [spec]}, kind=kind)

    @classmethod
    def from_journal(cls, data: Data) -> Self:
        remember_secrets(data)  # whoever reads a run may also come to show its errors
        specs = {algo: list(map(Spec.model_validate, specs)) for algo, specs in data["specs"].items()}
        return cls(specs, data["listed_names"], data["searches_algo"], data["file"], data["kind"])

    def to_journal(self) -> Data:
        specs = {algo: [spec.to_data() for spec in specs] for algo, specs in self.specs.items()}
        return vars(self) | {"specs": specs}

    @property
    def settings(self) -> SharedSettings:
        return self.first

    @property
    def is_race(self) -> bool:
        """Whether it is a search for the best single agent."""
        return self.kind == "search" and self.settings.search.goal == "agent"

    @property
    def has_fresh_episodes(self) -> bool:
        """Whether an export is scored on other episodes than chose it. A sequential env always begins with the same."""
        return all(spec.env.test_kwargs or not spec.env.sequential for spec in self.on_each_env)

    @property
    def task_names(self) -> list[str]:
        return self.listed_names or [self.first.env.label]

    @property
    def first(self) -> Spec:
        return self.on_each_env[0]

    @property
    def on_each_env(self) -> list[Spec]:
        """The first algorithm's spec on each env."""
        return next(iter(self.specs.values()))

    @property
    def every_spec(self) -> list[Spec]:
        return [spec for specs in self.specs.values() for spec in specs]

    @property
    def algo_label(self) -> str:
        return " or ".join(self.specs)

    @property
    def env_label(self) -> str:
        return ", ".join(self.task_names)

    @property
    def metric_label(self) -> str:
        return ("scaled " if self.listed_names else "") + self.first.metric_label

    def score_label(self, objective: str | None = None) -> str:
        """What a score is: the metric, and unless that is the final one, which evaluation. By default, the search's."""
        return self.metric_label + objective_suffix(objective or self.settings.search.objective)

    @property
    def n_evaluations(self) -> int:
        """The number of evaluations in a whole trial, which trains on the envs one after another."""
        return self.first.n_evaluations * len(self.on_each_env)

    def algo_of(self, params: Data) -> str:
        return params.get(ALGO, self.first.algo)

    def steps_of(self, algo: str) -> int:
        """The env steps of a whole trial of this algorithm, summed over the envs, for one seed."""
        return sum(spec.total_timesteps for spec in self.specs[algo])

    @property
    def most_steps(self) -> int:
        """The steps of the longest whole trial, for one seed."""
        return max(map(self.steps_of, self.specs))

    def to_data(self) -> Data:
        """What a file would hold that describes this experiment."""
        return self.first.to_data() if self.file is None else copy.deepcopy(self.file)

    def with_shared(self, **keys: Any) -> Self:
        """A copy with new values for `root`, `confirm` or `search` in every spec. Each keeps its own `try_first`."""

        def changed(spec: Spec) -> Spec:
            search = keys.get("search", spec.search).model_copy(update={"try_first": spec.search.try_first})
            return spec.model_copy(update=keys | {"search": search})

        experiment = replace(
            self, specs={algo: list(map(changed, specs)) for algo, specs in self.specs.items()}
        )
        if self.file is None:
            return experiment
        first = experiment.first.to_data()
        first["search"]["try_first"] = (self.file.get("search") or {}).get("try_first") or []
        return replace(experiment, file=self.file | {key: first[key] for key in keys})

    def with_eval(self, **keys: Any) -> Self:
        """A copy with new values for these keys of `eval`, in every spec."""

        def changed(spec: Spec) -> Spec:
            return spec.model_copy(update={"eval": spec.eval.model_copy(update=keys)})

        specs = {algo: list(map(changed, specs)) for algo, specs in self.specs.items()}
        if self.file is None:
            return replace(self, specs=specs)
        return replace(self, specs=specs, file=self.file | {"eval": (self.file.get("eval") or {}) | keys})

    def with_specs(self, specs: dict[str, list[Spec]]) -> Self:
        """A copy with these specs in place of its own. What they add, such as a built-in space, goes into `file`."""
        if self.file is None:
            return replace(self, specs=specs)
        file = self.to_data()
        for algo, after in specs.items():
            algo_section = file.setdefault("per_algo", {}).setdefault(algo, {})
            for task, (old, new) in enumerate(zip(self.specs[algo], after, strict=True)):
                before = old.to_data()
                now = new.to_data()
                algo_section |= {key: now[key] for key in _SETTLED_KEYS if now.get(key) != before.get(key)}
                added = {key: value for key, value in now["env"].items() if before["env"].get(key) != value}
                if registrations := added.pop("registrations", None):
                    env_section = file["env"][task] if self.listed_names else file["env"]
                    env_section["registrations"] = registrations
                if added:
                    algo_section["env"] = (algo_section.get("env") or {}) | added
        return replace(self, specs=specs, file=file)
