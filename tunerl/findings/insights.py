"""Diagnostics from a run's trials: fitness measures, parameter importance, and ranges to widen."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean, median_high

from tunerl.analysis import fitness
from tunerl.analysis.edges import Edge, crowded_edges
from tunerl.analysis.importance import parameter_importance, trials_needed
from tunerl.findings import delivery, ranking
from tunerl.findings.chance import could_be_chance
from tunerl.findings.early_results import is_too_early
from tunerl.runs.records import Evaluation, Trial
from tunerl.runs.state import RunState
from tunerl.space.distributions import Distribution
from tunerl.space.space import Params

_SOONER = 0.85


@dataclass(frozen=True)
class Fitness:
    """One trial's diagnostics, which docs/method.md defines. None stands for undefined."""

    strength: float | None = None
    max_strength: float | None = None
    final_strength: float | None = None
    sample_efficiency: float | None = None
    training_efficiency: float | None = None
    stability: float | None = None
    consistency: float | None = None
    steps_to_target: float | None = None
    seconds_to_target: float | None = None


def fitness_by_trial(state: RunState) -> dict[str, Fitness]:
    """The fitness measures of every trial, by id."""
    repeats = defaultdict(list)
    for trial in state.trials.values():
        if (
            trial.source
            and trial.state == "completed"
            and not state.is_held_out(trial)
            and trial.candidate == state.trials[trial.source].candidate
        ):
            repeats[trial.source].append(trial)
    return {trial.id: _fitness(state, trial, repeats[trial.id]) for trial in state.trials.values()}


def _fitness(state: RunState, trial: Trial, repeats: list[Trial]) -> Fitness:
    marks = _group(trial.evaluations, "index")
    # The measures are in one env's returns.
    if not marks or state.listed_tasks:
        return Fitness()

    def over_seeds(name: str) -> list[float]:
        return [fmean([getattr(evaluation, name) for evaluation in mark]) for mark in marks]

    returns, steps, seconds = map(over_seeds, ("mean_reward", "timesteps", "train_seconds"))
    search = state.settings.search
    goal = state.reward_threshold
    values = returns
    sign = 1
    if search.target is not None:
        goal = search.target
        values = [point.value for point in trial.curve]
        sign = state.metric.sign
    speed = Fitness(
        steps_to_target=None if goal is None else fitness.cost_to_reach(goal, values, steps, sign),
        seconds_to_target=None if goal is None else fitness.cost_to_reach(goal, values, seconds, sign),
    )
    # In a slow env, the random policy may not have ended an episode in the time that it had.
    # And its return says nothing of a held-out split.
    if (floor := state.tasks[0].random_return) is None or state.is_held_out(trial):
        return speed
    strengths = [value - floor for value in returns]
    seeds = _group(trial.evaluations, "seed")
    if len(seeds) == 1 and len(repeats) > 1:
        seeds = [repeat.evaluations for repeat in repeats]
    return replace(
        speed,
        strength=fmean(strengths),
        max_strength=max(strengths),
        final_strength=strengths[-1],
        sample_efficiency=fitness.efficiency(strengths, steps),
        training_efficiency=fitness.efficiency(strengths, over_seeds("gradient_steps")),
        stability=fitness.stability(strengths),
        consistency=fitness.consistency([[e.mean_reward - floor for e in seed] for seed in seeds]),
    )


def head_start(state: RunState, winner: Trial) -> tuple[float, float, float] | None:
    """A score level, and the median steps that the winner's and the baseline's test seeds take to reach it.

    The level is the target, or the env's reward threshold, or else the baseline's own test score. None unless the
    winner is there clearly sooner, and None where the steps run on from task to task.
    """
    if len(state.tasks) > 1:
        return None
    tests = ranking.winner_tests(state, winner), ranking.baseline_tests(state)
    sides = [[trial for trial in side if trial.ended and not trial.is_lost] for side in tests]
    scores = [trial.score for trial in sides[1] if trial.score is not None]
    threshold = state.reward_threshold if state.metric.name == "mean_reward" else None
    levels = [state.settings.search.target, threshold]
    if scores and not could_be_chance(state, fmean(scores)):
        levels.append(fmean(scores))
    for level in levels:
        if level is None:
            continue
        steps, baseline_steps = (
            median_high([_steps_to(state, trial, level) for trial in side] or [math.inf]) for side in sides
        )
        if math.isfinite(steps):
            return (level, steps, baseline_steps) if steps <= _SOONER * baseline_steps else None
    return None


def _steps_to(state: RunState, trial: Trial, level: float) -> float:
    values = [point.value for point in trial.curve]
    steps = [point.timesteps for point in trial.curve]
    reached = fitness.cost_to_reach(level, values, steps, state.metric.sign)
    return math.inf if reached is None else reached


def _group(evaluations: Iterable[Evaluation], key: str) -> list[list[Evaluation]]:
    groups = defaultdict(list)
    for evaluation in evaluations:
        groups[getattr(evaluation, key)].append(evaluation)
    return list(groups.values())


def _evidence(state: RunState, past: int = -1) -> tuple[dict[str, Distribution], list[Params], list[float]]:
    """The space, the ended trials' draws, and their ranks, in which trials that did alike tie.

    A pruned trial's score is from fewer steps than a completed one's, so only the order can be compared.
    `past` leaves out the trials that ended at this evaluation or before.
    """
    distributions = {name: parameter.distribution for name, parameter in state.space.parameters.items()}
    if state.settings.search.scheduler.changes_values:
        return distributions, [], []
    standings = ranking.evidence(state)
    for name in _stopped_too_early(state):
        del standings[name]
    standings = {name: key for name, key in standings.items() if state.trials[name].index > past}
    rank = {key: float(place) for place, key in enumerate(sorted(set(standings.values())))}
    return (
        distributions,
        [state.space.by_key(state.trials[name].params) for name in standings],
        list(map(rank.__getitem__, standings.values())),
    )


def _stopped_too_early(state: RunState) -> list[str]:
    """The ids of trials pruned so early that their rank is luck. The `auto` scheduler prunes none that early."""
    if state.settings.search.scheduler.name == "auto":
        return []
    pruned = [trial for trial in state.in_phase("search") if trial.state == "pruned" and trial.curve]
    judged = {(state.algo_of(trial), trial.index): trial for trial in pruned}
    early = {
        place
        for place, trial in judged.items()
        if is_too_early(state, trial.index, list(state.rivals_of(trial, state.in_phase("search"))))
    }
    return [trial.id for trial in pruned if (state.algo_of(trial), trial.index) in early]


def importance(state: RunState) -> dict[str, float] | None:
    """Each parameter's share of importance by its full name, largest first. For None, see `why_no_importance`."""
    return parameter_importance(*_evidence(state))


def why_no_importance(state: RunState) -> str:
    """A sentence for the user on why `importance` is None."""
    distributions, draws, _ = _evidence(state)
    if state.settings.search.scheduler.changes_values:
        return "The members of a population copy each other, so importance can't be measured."
    if len(distributions) < 2:
        return "Importance compares parameters, so it needs two or more of them."
    if len(draws) < trials_needed(len(distributions)) and (early := _stopped_too_early(state)):
        return (
            f"{len(early)} trials were stopped before their results told good from bad, which leaves too few. "
            "Use the scheduler auto, or a larger grace."
        )
    if len(draws) < (needed := trials_needed(len(distributions))):
        return f"Importance needs {needed} ended trials for this space, and this run has {len(draws)}."
    return "The trials differ too little, or too much by chance, to tell which parameters mattered."


def crowded_ranges(state: RunState) -> list[Edge]:
    """The ends of parameter ranges near which the best trials cluster."""
    # The order of the trials that the first rung stopped is mostly noise, which can drown a trend among the others.
    pasts = [*state.settings.search.scheduler.rungs(state.experiment.n_evaluations)[:1], -1]
    delivered = delivery.choose_trial_to_deliver(state)
    winner = None if delivered is None else state.space.by_key(delivered.params)
    edges = (edge for past in pasts for edge in crowded_edges(*_evidence(state, past), winner))
    return list({edge.name: edge for edge in edges}.values())
