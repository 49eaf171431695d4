"""One run in a comparison: its test scores, and what they are scores of."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean

from tunerl.caller import action, option
from tunerl.errors import InputError
from tunerl.findings import outcomes, ranking
from tunerl.findings.same_task import ScoredTask
from tunerl.findings.seed_scores import SeedScores, worst_on_task
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.space.space import Params
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import show

OTHER_BEHAVIOUR = "the envs behave differently"


@dataclass(frozen=True)
class Entry:
    """One run in a comparison: a search's winner on its test seeds, or a set of seeds."""

    name: str
    path: Path
    state: RunState
    scores: SeedScores
    trials: list[Trial]
    """The completed trials behind `scores`."""
    by_env: dict[str, SeedScores]
    """With several envs, its scores in their own units."""

    @classmethod
    def read(cls, name: str, path: Path) -> "Entry":
        on_seeds = f"Use {action('train')} with {option('seeds')}"
        is_bare_export = (path / "metrics.json").is_file() and not RunFolder(path).journal.exists()
        if is_bare_export or RunFolder(path).is_flat:
            raise InputError(f"{path} is one model, and settings are compared over seeds. {on_seeds} on it.")
        state = read_run(path)
        if (best := ranking.best(state)) is None or best.test is None:
            advice = f"{on_seeds} on its best/." if state.status == "finished" else "Let it finish first."
            raise InputError(f"{path} has no test scores from two or more seeds. {advice}")
        tests = ranking.winner_tests(state, state.trials[best.trial])
        by_env = {env: comparison.test for env, comparison in best.by_env.items() if comparison.test}
        return cls(
            name, path, state, best.test, [trial for trial in tests if trial.state == "completed"], by_env
        )

    def scores_on(self, task: int) -> SeedScores:
        """Its scores on one task, in that task's own units."""
        return self.by_env.get(self.state.tasks[task].name, self.scores)

    def mismatch(self, other: "Entry") -> str | None:
        """Why its scores can't be compared with those of `other`, or None if they can."""
        if not self.has_tasks_of(other):
            return "the envs differ"
        if self.metric != other.metric:
            return "the metrics differ"
        for task, index in zip(other._tasks, self._matching_tasks(other) or [], strict=True):
            if task.behaves_otherwise(self._tasks[index]):
                return OTHER_BEHAVIOUR
        return None

    def has_tasks_of(self, other: "Entry") -> bool:
        return self._matching_tasks(other) is not None

    def _matching_tasks(self, other: "Entry") -> list[int] | None:
        """For each task of `other`, the index of the same task here. None unless the two have the same tasks."""
        unmatched = dict(enumerate(self._tasks))
        matches = []
        for wanted in other._tasks:
            index = next((index for index, task in unmatched.items() if task.is_same_as(wanted)), None)
            if index is None:
                return None
            del unmatched[index]
            matches.append(index)
        return None if unmatched else matches

    def on_scales_of(self, other: "Entry") -> "Entry":
        """This entry, with its scores on the scales of a run that has the same tasks and metric.

        Each run measures the random policy itself, so two runs of the same envs have slightly different scales.
        """
        scores = self.scores
        if other is self or not scores.strata:
            return self
        strata = []
        worst = []
        for task, index in zip(other.state.tasks, self._matching_tasks(other) or [], strict=True):
            worst.append(task.scale.apply(worst_on_task(self.state, index)))
            stratum = []
            for seed, whole, score in zip(
                scores.seeds, scores.scores, self.scores_on(index).scores, strict=True
            ):
                if whole is not None and score is not None:
                    stratum.append(task.scale.apply(score))
                elif seed not in scores.lost_seeds:
                    stratum.append(worst[-1])
            strata.append(stratum)

        means = dict(zip(scores.counted_seeds, map(fmean, zip(*strata, strict=True)), strict=True))
        seen = [*means.values(), *(other.scores.extremes or ())]
        rescaled = replace(
            scores,
            scores=[None if seed in scores.failed_seeds else means[seed] for seed in scores.seeds],
            failed_as=None if scores.failed_as is None else fmean(worst),
            strata=strata,
            extremes=(min(seen), max(seen)),
            limits=other.scores.limits,
            chance=other.scores.chance,
            goal=other.scores.goal,
        )
        return replace(self, scores=rescaled)

    @property
    def missed_limits(self) -> list[str]:
        """The limits of its own `search.require` that its seeds miss in the mean, on any env."""
        by_task = outcomes.config_measures(self.state, self.trials)
        missed = (limit.text for measures in by_task for limit in self.state.criteria.missed(measures))
        return list(dict.fromkeys(missed))

    @property
    def timesteps(self) -> int:
        return round(fmean(trial.timesteps for trial in self.trials))

    @property
    def search_trials(self) -> int:
        """The number of search trials, including those of the runs that it was warm-started from."""
        trials = self.state.n_search_trials if self.state.is_search else 0
        return trials + sum(run.trials for run in self.state.header.warm_start)

    @property
    def metric(self) -> str:
        direction = ", lower is better" if self.state.metric.mode == "min" else ""
        return self.state.experiment.score_label(self.scores.objective) + direction

    @cached_property
    def _tasks(self) -> list[ScoredTask]:
        configs = self._configs(self.trials[0].params)
        baselines = self._configs(self.state.baseline.params)
        return list(map(ScoredTask, configs, baselines, self.state.tasks))

    def _configs(self, params: Params) -> list[TrainConfig]:
        return [space.config(params) for space in self.state.space.on_each_env(params)]

    @property
    def task(self) -> str:
        """A description of the envs and evaluation settings that decide what the scores mean."""
        return " and ".join(sorted(_describe(task.config) for task in self._tasks))


def _describe(config: TrainConfig) -> str:
    arguments = dict(sorted(config.env.held_out_kwargs.items()))
    parts = [
        config.env.label,
        *(
            show(part, 1000)
            for part in (arguments, config.env.evaluation_wrappers, config.env.evaluation_vec_wrappers)
            if part
        ),
    ]
    if config.env.reward_from:
        parts.append(f"reward from {config.env.reward_from}")
    if not config.eval.deterministic:
        parts.append("sampled actions")
    if config.eval.max_episode_steps:
        parts.append(f"cut at {config.eval.max_episode_steps} steps")
    return " ".join(parts)
