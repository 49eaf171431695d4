"""Times a few configs before a run, so that its cost model starts from this machine's speed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tunerl.checks.gpu_warnings import timed_gpu_warnings
from tunerl.checks.measuring import Measurement, measure
from tunerl.checks.preflight import Preflight
from tunerl.planning.costs import CostModel
from tunerl.planning.work import work_of
from tunerl.preparation.progress import with_progress
from tunerl.runs.tasks import Timing
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Params, Space
from tunerl.spec.experiment import Experiment
from tunerl.usercode.code_root import CodeRoot

_DRAWS = 60


@dataclass(frozen=True)
class TaskCost:
    """What one config takes on one task: measured if there was time for that, and else computed."""

    preflight: Preflight
    params: Params
    measured: Measurement | None

    @property
    def train_seconds(self) -> float:
        if self.measured is None:
            return usual_costs(self.preflight).train_seconds(self.params)
        return self.measured.train_seconds

    def with_steps_of(self, preflight: Preflight) -> "TaskCost":
        """The same cost, for a spec that differs in its steps."""
        if self.measured is None:
            return TaskCost(preflight, typical_config(preflight), None)
        seconds = self.train_seconds * preflight.spec.total_timesteps / self.preflight.spec.total_timesteps
        return replace(self, preflight=preflight, measured=replace(self.measured, train_seconds=seconds))

    @property
    def episode_growth(self) -> float:
        """How many times longer than those that were timed the episodes of a trained policy can be."""
        steps = self.measured.episode_steps if self.measured else self.preflight.make_task().episode_steps
        return max((self.preflight.env.step_limit or 0) / steps, 1)

    @property
    def evaluation_seconds(self) -> float:
        """For one evaluation, whose episodes are midway, on a logarithmic scale, to the longest that they can be."""
        untrained = usual_costs(self.preflight).evaluation_seconds()
        if self.measured is not None:
            untrained = self.measured.evaluation_seconds
        return untrained * math.sqrt(self.episode_growth)

    @property
    def episode_seconds(self) -> float:
        """For one such episode."""
        return self.evaluation_seconds / self.preflight.spec.eval.episodes

    @property
    def longest_episode_seconds(self) -> float:
        return self.episode_seconds * math.sqrt(self.episode_growth)


def usual_costs(preflight: Preflight) -> CostModel:
    """The cost model of one algorithm on one task, on a usual machine."""
    space = ExperimentSpace(Experiment.of(preflight.spec))
    return CostModel(space, [preflight.make_task()], {preflight.spec.algo: preflight.engine})


def likely_configs(preflight: Preflight) -> list[Params]:
    """Configs like those that the search will try, the cheapest first."""
    configs = preflight.openers or Space(preflight.spec).samples(_DRAWS) or [preflight.baseline]
    return sorted(configs, key=usual_costs(preflight).train_seconds)


def typical_config(preflight: Preflight) -> Params:
    # A race has few entrants, so its first opener says more than the many that it never reaches.
    if preflight.spec.search.goal == "agent" and preflight.openers:
        return preflight.openers[0]
    configs = likely_configs(preflight)
    return configs[len(configs) // 2]


def time_config(
    tasks: list[Preflight], params: Params, code: CodeRoot, seconds: float, say: Callable[[str], None] | None
) -> list[TaskCost]:
    """Times one config on each task, within `seconds` in all."""
    return [
        TaskCost(preflight, params, measure(preflight, params, code, seconds / len(tasks), say))
        for preflight in with_progress(tasks, f"Timing {tasks[0].spec.algo}", say)
    ]


def timing_warnings(costs: list[TaskCost]) -> list[str]:
    """What the user should know of these timings."""
    if not costs:
        return []
    return timed_gpu_warnings(
        costs[0].preflight.spec, [cost.measured.gpu_share for cost in costs if cost.measured]
    )


def make_timing(costs: list[TaskCost], evaluations: int) -> Timing:
    """The timing of a whole training with so many evaluations on each task."""
    works = [work_of(Space(cost.preflight.spec), cost.params, cost.preflight.env.kind) for cost in costs]
    return Timing(
        algo=costs[0].preflight.spec.algo,
        work=[float(sum(counts)) for counts in zip(*works, strict=True)],
        train_seconds=sum(cost.train_seconds for cost in costs),
        eval_seconds=evaluations * sum(cost.evaluation_seconds for cost in costs),
        thread_saving=min(cost.measured.thread_saving if cost.measured else 0.0 for cost in costs),
    )
