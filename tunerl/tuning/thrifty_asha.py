"""ASHA as the `auto` searcher uses it: a dear trial must earn its place."""

from statistics import median

from tunerl.runs import ranking
from tunerl.runs.costs import CostModel
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.methods import Asha
from tunerl.tuning.schedulers import AshaScheduler, Decision

# Up to so many times the leaders' cost, a trial is judged as any other.
_DEAR = 1.5
_LEADERS = 3


def leaders_weight(state: RunState, costs: CostModel) -> float | None:
    """What the trials that lead cost. A config may cost as much without having to prove more."""
    leaders = [trial for trial in ranking.leaderboard(state)[:_LEADERS] if trial.state == "completed"]
    return median(costs.weight(trial.candidate) for trial in leaders) if leaders else None


class ThriftyAsha(AshaScheduler):
    """A smaller share of the dear trials passes a rung, and they are judged at the evaluations between too.

    A cheap trial gets no discount, or configs that hardly train would fill the search.
    """

    def __init__(self, options: Asha, evaluations: int) -> None:
        super().__init__(options, evaluations)
        self._grace = options.grace
        self._costs: CostModel | None = None

    def decide(self, state: RunState, trial: Trial) -> Decision:
        if trial.index < self._grace:
            return "running"
        self._costs = CostModel.following(state, self._costs)
        usual = leaders_weight(state, self._costs)
        excess = 1 if usual is None else max(self._costs.weight(trial.candidate) / usual / _DEAR, 1)
        if trial.index in self._rungs:
            return self._judged(state, trial, self._passing / excess)
        return self._judged(state, trial, 1 / excess) if excess > 1 else "running"
