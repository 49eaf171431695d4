"""Settles how many episodes a search's evaluations play, where its file leaves that open."""

from statistics import fmean

from tunerl.planning.evaluation_plan import count_early_episodes, plan_race_evaluations
from tunerl.preparation.timings import TaskCost
from tunerl.spec.experiment import Experiment
from tunerl.spec.model import Spec


def may_shorten_evaluations(spec: Spec) -> bool:
    """Whether the evaluations before the last may have fewer episodes.

    They may not if the file sets a number, if they are a part of the score, or if a population is ranked on each.
    """
    is_set = not spec.eval.model_fields_set.isdisjoint({"episodes", "early_episodes"})
    return not is_set and spec.search.objective == "final" and not spec.search.scheduler.changes_values


def with_early_episodes(experiment: Experiment, costs: list[list[TaskCost]]) -> Experiment:
    """For trainings of a number of steps. `costs` has those of a typical config, by algorithm and then by task."""
    spec = experiment.first
    if not may_shorten_evaluations(spec):
        return experiment
    training = fmean(sum(cost.train_seconds for cost in tasks) for tasks in costs)
    episode = fmean(sum(cost.longest_episode_seconds for cost in tasks) for tasks in costs)
    early = count_early_episodes(training, episode, spec.n_evaluations, spec.eval.episodes)
    return experiment if early == spec.eval.episodes else experiment.with_eval(early_episodes=early)


def with_race_evaluations(
    experiment: Experiment, costs: list[TaskCost], finalist_seconds: float
) -> tuple[Experiment, float]:
    """For a race by the clock, given each algorithm's costs. Also returns the seconds between evaluations."""
    options = experiment.settings.eval
    plan = plan_race_evaluations(
        finalist_seconds,
        fmean(cost.episode_seconds for cost in costs),
        fmean(cost.longest_episode_seconds for cost in costs),
        options.episodes if "episodes" in options.model_fields_set else None,
        options.early_episodes,
    )
    interval = plan.interval
    if options.every is not None:
        first = costs[0]
        interval = (
            options.every * first.train_seconds / first.preflight.spec.total_timesteps
            + first.evaluation_seconds
        )
    return experiment.with_eval(episodes=plan.episodes, early_episodes=plan.early_episodes), interval
