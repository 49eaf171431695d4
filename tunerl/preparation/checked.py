"""An experiment that has passed its checks, with all that the first line of its journal needs."""

import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from tunerl.checks import machine
from tunerl.checks.memory import TrialBytes, trial_bytes
from tunerl.checks.preflight import Preflight
from tunerl.preparation.warm_start import in_turns, warm_openers
from tunerl.runs import events
from tunerl.runs.events import EarlierRun
from tunerl.runs.tasks import Task, Timing
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Params
from tunerl.spec.experiment import Experiment
from tunerl.spec.sharing import StepTiming


@dataclass(frozen=True)
class CheckedExperiment:
    """A checked experiment, with its first configs, warnings and automatic choices."""

    experiment: Experiment
    checked: dict[str, list[Preflight]]
    """The results of the preflight checks, by algorithm and then by env."""
    given: list[Params]
    """The baseline, and the configs to try first."""
    warm_start: list[EarlierRun]
    choices: list[str]
    notes: list[str]
    timings: list[Timing]
    evaluation_interval: float | None = None
    """In a race by the clock, the seconds from one evaluation to the next."""
    step_timings: dict[int, StepTiming] = field(default_factory=dict)
    """By task, for those whose envs may be stepped in several processes."""

    @property
    def expected_steps(self) -> dict[str, int]:
        """By algorithm, the steps of a whole trial. For a race with no limit on them, they are a forecast."""
        return {
            algo: sum(task.spec.total_timesteps for task in tasks) for algo, tasks in self.checked.items()
        }

    @property
    def on_each_env(self) -> list[Preflight]:
        """The first algorithm's preflight results, one for each env."""
        return next(iter(self.checked.values()))

    @property
    def first(self) -> Preflight:
        return self.on_each_env[0]

    @property
    def _warm_configs(self) -> list[Params]:
        """The earlier runs' configs that follow the given ones. With `auto` they are among the openers instead."""
        search = self.experiment.first.search
        earlier = [] if search.has_openers else in_turns(*(run.configs for run in self.warm_start))
        room = min(math.ceil(search.trials / 3), search.trials - len(self.given))
        return [params for params in earlier if params not in self.given][:room]

    @property
    def openers(self) -> list[Params]:
        """The configs that the `auto` searcher tries first, with the algorithms interleaved."""
        space = ExperimentSpace(self.experiment)
        if not self.experiment.first.search.has_openers:
            return []
        by_algo = [
            [space.of_algo(algo, params) for params in tasks[0].openers]
            for algo, tasks in self.checked.items()
        ]
        return warm_openers(self.warm_start, in_turns(*by_algo))

    @property
    def engine(self) -> tuple[str, str]:
        """The engine's name and the reason for it. If algorithms differ, the reason lists those of each."""
        engines = {algo: (tasks[0].engine, tasks[0].engine_reason) for algo, tasks in self.checked.items()}
        if len(set(engines.values())) == 1:
            return engines[self.experiment.first.algo]
        reasons = [f"{algo} on {name}: {why}" for algo, (name, why) in engines.items()]
        return self.first.engine, "; ".join(reasons)

    @property
    def memory(self) -> TrialBytes:
        sizes = [trial_bytes(preflight) for tasks in self.checked.values() for preflight in tasks]
        return TrialBytes(*map(max, zip(*sizes, strict=True)))

    @property
    def failure(self) -> str | None:
        """What an env raised under random actions."""
        return next((preflight.env.failure for preflight in self.on_each_env if preflight.env.failure), None)

    @property
    def may_give_success(self) -> bool:
        return all(preflight.env.may_give_success for preflight in self.on_each_env)

    @property
    def warnings(self) -> list[str]:
        """All warnings of the checks. One that applies to only some algorithms or envs names them."""
        names = self.experiment.listed_names or [""]
        places: dict[str, list[tuple[str, str]]] = {}
        for algo, tasks in self.checked.items():
            for name, preflight in zip(names, tasks, strict=True):
                for warning in preflight.warnings:
                    places.setdefault(warning, []).append((algo, name))
        notes = []
        for warning, where in places.items():
            algos = list(dict.fromkeys(algo for algo, _ in where))
            envs = list(dict.fromkeys(name for _, name in where))
            affected: list[str] = []
            if len(algos) < len(self.checked):
                affected += algos
            if len(envs) < len(names):
                affected += envs
            notes.append(f"For {', '.join(affected)}: {warning}" if affected else warning)
        if unknown := [task.name for task in self.tasks if task.scale.is_logarithmic]:
            notes.append(
                f"No goal is known for {', '.join(unknown)}, so scores there count on a logarithmic scale. "
                "Give each a score_range for a linear one."
            )
        return self.notes + notes

    @property
    def tasks(self) -> list[Task]:
        names: Sequence[str | None] = self.experiment.listed_names or [None]
        tasks = [preflight.make_task(name) for name, preflight in zip(names, self.on_each_env, strict=True)]
        return [replace(task, step_timing=self.step_timings.get(index)) for index, task in enumerate(tasks)]

    def make_header(self) -> events.Header:
        return events.Header(
            id=uuid.uuid4().hex,
            created=datetime.now().astimezone().isoformat(timespec="seconds"),
            experiment=self.experiment.to_journal(),
            tasks=self.tasks,
            baseline=self.given[0],
            engines={algo: tasks[0].engine for algo, tasks in self.checked.items()},
            versions=machine.versions(),
            hardware=machine.hardware(),
            timings=self.timings,
            trial_bytes=self.memory.used,
            warm_start=self.warm_start,
            choices=self.choices,
            evaluation_interval=self.evaluation_interval,
        )

    def make_queue(self) -> list[events.ConfigQueued]:
        """The configs that are tried before the searcher draws its own."""
        queue = [events.ConfigQueued(params=self.given[0], origin="baseline")]
        queue += [events.ConfigQueued(params=params, origin="try_first") for params in self.given[1:]]
        queue += [events.ConfigQueued(params=params, origin="warm_start") for params in self._warm_configs]
        return queue + [events.ConfigQueued(params=params, origin="opener") for params in self.openers]

    def make_first_event(self) -> events.Opened:
        search = self.experiment.settings.search
        return events.Opened(trials=search.trials, deadline=search.time_budget)
