"""Decides which trials stop early, with Tune's schedulers.

Tune's own restore forgets what a scheduler knew. Here a new one is told every result in the journal.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule, TrialScheduler

from tunerl.runs.state import RunState
from tunerl.spec.model import Asha, Median


@dataclass(frozen=True)
class _Handle:
    """All that these schedulers need of a trial. A trial may be several Tune trials in turn."""

    trial_id: str


class _EarlyRungs:
    """Tells when a rung of ASHA comes too soon, as the trials that would pass it are no better than chance.

    A policy often gets worse before it gets better. Such a rung would keep the configs that hardly train, and
    TPE would draw ever more of them.
    """

    def __init__(self, state: RunState, options: Asha) -> None:
        self._state, passing = state, 1 / options.reduction_factor
        self._quantile = 1 - passing if state.spec.search.mode == "max" else passing
        self._results: dict[int, list[float]] = {rung: [] for rung in options.rungs(state.spec.n_evaluations)}

    def spares(self, index: int, value: float) -> bool:
        """Takes each result once."""
        if (earlier := self._results.get(index)) is None:
            return False
        too_soon = bool(earlier) and self._state.could_be_chance(float(np.quantile(earlier, self._quantile)))
        earlier.append(value)
        return too_soon


class EarlyStopping:
    def __init__(self, state: RunState) -> None:
        options, self._last = state.spec.search.scheduler, state.spec.n_evaluations
        common: dict[str, Any] = {"time_attr": "index", "metric": "value", "mode": state.spec.search.mode}
        self._rule: Any = None
        self._early_rungs: _EarlyRungs | None = None
        if isinstance(options, Asha) and options.grace < self._last:
            self._early_rungs = _EarlyRungs(state, options)
            self._rule = ASHAScheduler(
                max_t=self._last,
                grace_period=options.grace,
                reduction_factor=options.reduction_factor,
                **common,
            )
        elif isinstance(options, Median):
            common["min_time_slice"] = math.inf  # else it pauses trials while it has too few to compare
            self._rule = MedianStoppingRule(
                grace_period=options.grace,
                min_samples_required=options.min_trials,
                **common,
            )
        self._told: dict[str, int] = {}
        results = [(point, trial.id) for trial in state.in_phase("search") for point in trial.curve]
        for point, trial_id in sorted(results, key=lambda result: result[0].elapsed):
            self.should_stop(trial_id, point.index, point.value)

    def should_stop(self, trial_id: str, index: int, value: float) -> bool:
        # An evaluation comes twice if its worker died before the checkpoint was safe.
        if self._rule is None or index <= self._told.get(trial_id, 0):
            return False
        handle = _Handle(trial_id)
        if trial_id not in self._told:
            self._rule.on_trial_add(None, handle)
        self._told[trial_id] = index
        if index == self._last:
            return False
        # The median rule refuses to hear again of a trial that it stopped, but only the journal can stop one.
        getattr(self._rule, "_stopped_trials", set()).clear()
        decision = self._rule.on_trial_result(None, handle, {"index": index, "value": value})
        spared = self._early_rungs is not None and self._early_rungs.spares(index, value)
        return decision == TrialScheduler.STOP and not spared
