"""What the trials of a race have shown: whose model is the best, and whether the task is solved."""

import math
from dataclasses import replace

from tunerl.findings.chance import TIE, size_of_result
from tunerl.findings.outcomes import level_of_tie, promise_of_point
from tunerl.runs.records import Evaluation, Point, Trial
from tunerl.runs.state import RunState
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.criteria import Standing
from tunerl.spec.score_range import score_range

# So many evaluations in a row must solve the task, as one may be luck.
_SOLVED_IN_A_ROW = 3


def peak(state: RunState, trial: Trial) -> float:
    """The trial's best result so far, luck included. Larger is better."""
    return max(
        (state.metric.gain(promise_of_point(state, point)) for point in trial.curve), default=-math.inf
    )


def standing_of(state: RunState, trial: Trial) -> Standing:
    """That of the trial's best model."""
    last = trial.curve[-1]
    return Standing.of(state.metric.gain(last.score), last.score_excess, last.tiebreak)


def has_all_episodes(state: RunState, evaluation: Evaluation) -> bool:
    return evaluation.episodes in (None, state.settings.eval.episodes)


def is_fully_scored(state: RunState, trial: Trial) -> bool:
    """Whether the trial's best model has played all of `eval.episodes`. After one such evaluation it always has."""
    return any(has_all_episodes(state, evaluation) for evaluation in trial.evaluations)


def distinct_models(state: RunState, trial: Trial) -> list[tuple[Point, Evaluation]]:
    """The last evaluation of each of the trial's models, in order, with the return of the training that led to it.

    A model is evaluated more than once if a rollout or a warm-up passes several evaluation steps. That it scores the
    same each time says nothing of the training.
    """
    counts_updates = state.algo_of(trial) in ALGORITHMS  # a user's own algorithm may not
    by_model: dict[int, tuple[Point, Evaluation]] = {}
    for point, evaluation in zip(trial.curve, trial.evaluations, strict=True):
        model = evaluation.gradient_steps if counts_updates else evaluation.timesteps
        if model in by_model and evaluation.training_return is None:
            _, earlier = by_model[model]
            evaluation = replace(evaluation, training_return=earlier.training_return)
        by_model[model] = point, evaluation
    return list(by_model.values())


def has_solved(state: RunState, trial: Trial) -> bool:
    """Whether the trial has reached `search.target`, or a score that no further training can better.

    An env's reward threshold is no such score, as good agents go far beyond many of them. But a trial that gives the
    very same score again and again, at or above the threshold, has met the env's ceiling.
    """
    latest = distinct_models(state, trial)[-_SOLVED_IN_A_ROW:]
    values = [point.value for point, _ in latest if point.excess <= 0]
    if len(values) < _SOLVED_IN_A_ROW:
        return False
    metric = state.metric
    goals = [state.target]
    # At the ceiling, `search.then` still leaves something to race for.
    if state.criteria.then is None:
        goals.append(metric.best(score_range(state.experiment.first)))
        if len(set(values)) == 1 and metric.name == "mean_reward":
            goals.append(state.reward_threshold)
    return any(goal is not None and all(metric.reaches(value, goal) for value in values) for goal in goals)


def competitors(state: RunState) -> list[Trial]:
    """The trials whose models can win.

    One that a user has stopped can only if no other has a model, or if it has won already. Otherwise more time could
    deliver a worse agent.
    """
    trials = [trial for trial in state.in_phase("search") if trial.curve]
    last_winner = state.winners[-1].trial if state.winners else None
    return [trial for trial in trials if trial.state != "stopped" or trial.id == last_winner] or trials


def best_agent(state: RunState) -> Trial | None:
    """The trial with the best model, or None before any has been evaluated.

    Models that have played all of `eval.episodes` are compared on those. A trial that has diverged, or that the time
    has cut off, may have had only short evaluations, whose best is partly luck. It wins only if that beats the same
    luck of all the others, and it never replaces a winner that has played all episodes. Only the trials that meet
    `search.require` take part, or else the nearest.
    """
    trials = competitors(state)
    nearest = max((standing_of(state, trial).nearness for trial in trials), default=0)
    trials = [trial for trial in trials if standing_of(state, trial).nearness == nearest]
    scored = [trial for trial in trials if is_fully_scored(state, trial)]
    luckiest = max(scored + trials, key=lambda trial: peak(state, trial), default=None)
    scored_ids = {trial.id for trial in scored}
    has_scored_winner = bool(state.winners) and state.winners[-1].trial in scored_ids
    if luckiest is None or not (luckiest.id in scored_ids or has_scored_winner):
        return luckiest
    scores = {trial.id: state.metric.gain(trial.curve[-1].score) for trial in scored}
    least = min(max(scores.values()) - tie_margin(state), level_of_tie(state, scored))
    tied = [trial for trial in scored if scores[trial.id] >= least]
    return max(tied, key=lambda trial: (trial.curve[-1].tiebreak, trial.seconds))


def tie_margin(state: RunState) -> float:
    """How far a model may trail another and still win, for having trained longer.

    The best of many models is a little ahead by luck alone. Once a race has a winner there is no such margin, so that
    more time never gives a lower score.
    """
    if state.winners:
        return 0
    best = max((peak(state, trial) for trial in state.in_phase("search")), default=-math.inf)
    return TIE * size_of_result(state, best)


def steps_to_repeat(trial: Trial) -> int:
    """The steps with which a training by steps does what this trial of a race did.

    One that ended early still had most of its learning rate. A rate that falls to 0 makes up for that with more steps:
    up to twice as many, for the same sum of rates.
    """
    share_done = trial.saved_steps / trial.planned_steps
    if trial.horizon.seconds is not None:
        share_done = max(share_done, trial.seconds / trial.horizon.seconds)
    if trial.index == trial.n_evaluations:
        share_done = 1
    return min(round(trial.saved_steps * (2 - min(share_done, 1))), trial.planned_steps)
