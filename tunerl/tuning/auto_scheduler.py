"""The default scheduler of the `auto` searcher: ASHA that weighs cost, and keeps an eye on the leaders' curves."""

from statistics import median

from tunerl.runs import ranking
from tunerl.runs.costs import CostModel
from tunerl.runs.early_results import is_too_early
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.methods import Asha
from tunerl.tuning.schedulers import AshaScheduler, like_results

# Up to so many times the leaders' cost, a trial is judged as any other.
_DEAR = 1.5
# As a share of the way from a usual first result to the best score.
_FAR_BEHIND = 0.1
# As a share of a training.
_LATEST_START = 0.7


def leaders_weight(leaders: list[Trial], costs: CostModel) -> float | None:
    """What the trials that lead cost. A config may cost as much without having to prove more."""
    return median(costs.weight(trial.candidate) for trial in leaders) if leaders else None


class AutoScheduler(AshaScheduler):
    """A smaller share of the dear trials passes a rung, and they are judged at the evaluations between too.

    A cheap trial gets no discount, or configs that hardly train would fill the search.
    """

    def __init__(self, options: Asha, evaluations: int) -> None:
        super().__init__(options, evaluations)
        self._grace = options.grace
        self._costs: CostModel | None = None

    def missed_cutoff(self, state: RunState, trial: Trial) -> float | None:
        if not self._grace <= trial.index < state.n_evaluations:
            return None
        rivals = state.rivals_of(trial)
        leaders = ranking.leaders(state, rivals)
        if len(leaders) < ranking.LEADERS and _may_learn_late(state, trial):
            return None
        if (cutoff := _missed_leaders_pace(state, trial, leaders)) is not None:
            return cutoff
        self._costs = CostModel.following(state, self._costs)
        usual = leaders_weight(leaders, self._costs)
        excess = 1 if usual is None else max(self._costs.weight(trial.candidate) / usual / _DEAR, 1)
        passing = (self._passing if trial.index in self._rungs else 1) / excess
        if passing == 1 or (cutoff := self._missed_quantile(state, trial, passing)) is None:
            return None
        return None if is_too_early(state, trial.index, rivals) else cutoff


def _may_learn_late(state: RunState, trial: Trial) -> bool:
    """Whether it is an opener, or a config of `try_first`, that is still at the level of random play.

    Until trials have completed, nothing shows whether a rival's early score is more than the luck of its first weights.
    """
    value, chance = trial.curve[-1].value, state.random_policy.get(state.metric.name)
    is_at_chance = chance is not None and (
        state.could_be_chance(value) or state.metric.reaches(chance, value)
    )
    return (
        is_at_chance
        and trial.index <= _LATEST_START * state.n_evaluations
        and (trial.params in state.openers or trial.candidate in state.first_candidates[1:])
    )


def _missed_leaders_pace(state: RunState, trial: Trial, leaders: list[Trial]) -> float | None:
    """A score well below what each of the leaders had after as many steps, if its last two results are worse still."""
    gain, theirs = state.metric.gain, like_results(trial, leaders)
    if len(theirs) < ranking.LEADERS or state.could_be_chance(leaders[-1].curve[-1].value):
        return None
    start = median(gain(other.curve[0].value) for other in state.rivals_of(trial) if other.curve)
    margin = _FAR_BEHIND * max(gain(leaders[0].curve[-1].value) - start, 0)
    least_gain = min(gain(point.value) for point in theirs.values()) - margin
    return gain(least_gain) if max(gain(point.value) for point in trial.curve[-2:]) < least_gain else None
