"""Whether results are better than those of a random policy."""

from statistics import fmean

from tunerl.runs.records import Trial
from tunerl.runs.state import RunState

# The margin by which a result must beat the random policy's score, in standard errors of that score. A trial's result
# is as noisy, and comes from other episodes.
_CLEAR_OF_CHANCE = 3
# The gap that counts as a tie, as a share of the leader's `size_of_result`.
TIE = 0.01


def size_of_result(state: RunState, gain: float) -> float:
    """The amount beside which a difference from this result is small or large. It is 0 if random play has no score.

    That is the result's lead over random play, or its distance from zero if that is less. Random orders may cost a
    shop a million, and good ones 12,000. A cost of 20,000 is then no tie, though both have 99% of that lead.

    :param gain: The result, turned so that larger is better.
    """
    if state.chance is None:
        return 0
    lead = max(gain - state.metric.gain(state.chance), 0)
    return min(lead, abs(gain))


def could_be_chance(state: RunState, value: float) -> bool:
    """Whether a result is not clearly better than the random policy's score.

    Always False if that score is unknown or has no variance.
    """
    error = fmean([task.scale.apply(task.scale.zero + task.chance_error) for task in state.tasks])
    if state.chance is None or error == 0:
        return False
    return state.metric.gain(value - state.chance) <= _CLEAR_OF_CHANCE * error


def has_learnt(state: RunState, trial: Trial) -> bool:
    """Whether any of the trial's results is clearly better than the random policy's score."""
    best = state.metric.best(point.value for point in trial.curve)
    return not could_be_chance(state, best) and best != state.chance


def nothing_has_learnt(state: RunState) -> bool:
    """Whether search trials have completed, and none is clearly better than the random policy."""
    scores = state.completed_scores
    return bool(scores) and all(could_be_chance(state, score) for score in scores)
