"""Whether the winner was still learning when its steps ran out."""

from statistics import fmean, stdev

from tunerl.findings import ranking
from tunerl.findings.chance import could_be_chance
from tunerl.runs.state import RunState

_LEAST_EVALUATIONS = 6
# The rise over the last third, as a share of the whole gain. One curve alone is noisier, and must show more.
_RISE = 0.1
_RISE_OF_ONE_SEED = 0.25


def rising_tasks(state: RunState) -> list[int]:
    """The indices of the envs on which the winner's curves are still clearly rising at the end."""
    winner = next(iter(ranking.rank_trials(state)), None)
    if winner is None or winner.state != "completed" or state.settings.search.scheduler.changes_values:
        return []
    trials = ranking.surest_trials(state, winner)
    rising = []
    for index, task in enumerate(state.tasks):
        curves = [trial.values_on(index) for trial in trials]
        if _rises(state, curves, task.chance):
            rising.append(index)
    return rising


def _rises(state: RunState, curves: list[list[float]], chance: float | None) -> bool:
    if (length := min(map(len, curves))) < _LEAST_EVALUATIONS:
        return False
    gain = state.metric.gain
    width = max(length // 5, 1)
    middle = round(0.7 * length)
    ends = [fmean(curve[-width:]) for curve in curves]
    rises = [
        gain(end - fmean(curve[middle - width : middle])) for end, curve in zip(ends, curves, strict=True)
    ]
    starts = [fmean(curve[0] for curve in curves), *([] if chance is None else [chance])]
    whole = gain(fmean(ends)) - min(map(gain, starts))
    if len(rises) == 1:
        return rises[0] > _RISE_OF_ONE_SEED * whole > 0 and not could_be_chance(state, ends[0])
    return whole > 0 and fmean(rises) > max(_RISE * whole, 2 * stdev(rises) / len(rises) ** 0.5)
