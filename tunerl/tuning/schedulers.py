"""Decides which search trials stop early."""

from statistics import fmean, median
from typing import Literal

import numpy as np

from tunerl.runs.events import Event
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.methods import Asha, Median

# The state that a result leaves a trial in. A completed one can win, and a pruned one can't.
Decision = Literal["running", "pruned", "completed"]


class Scheduler:
    """Judges each result of the search phase. This one stops nothing.

    One that reads only the state needs no more. One with a memory of its own keeps that in `observe`.
    """

    def decide(self, state: RunState, trial: Trial) -> Decision:
        """`trial.curve[-1]` is the new result, which `state` does not have yet. A last one completes the trial."""
        return "running"

    def ends_search(self) -> bool:
        """Whether the whole search phase should end. It does so once a trial has completed."""
        return False

    def observe(self, event: Event, state: RunState) -> None:
        """Called with each event: first with those of earlier commands, then with new ones."""


class AshaScheduler(Scheduler):
    """Asynchronous successive halving: at each rung, a trial must be among the best of those that came before."""

    def __init__(self, options: Asha, evaluations: int) -> None:
        self._rungs, self._passing = set(options.rungs(evaluations)), 1 / options.reduction_factor

    def decide(self, state: RunState, trial: Trial) -> Decision:
        if trial.index not in self._rungs:
            return "running"
        gain = state.metric.gain
        earlier = [values[-1] for values in _others_up_to(state, trial, first=trial.index)]
        if not earlier:
            return "running"
        cutoff = gain(float(np.quantile(list(map(gain, earlier)), 1 - self._passing)))
        # A policy often gets worse before it gets better. A cutoff that a random policy meets would keep the
        # configs that hardly train, and TPE would draw ever more of them.
        is_kept = state.could_be_chance(cutoff) or state.metric.reaches(trial.curve[-1].value, cutoff)
        return "running" if is_kept else "pruned"


class MedianScheduler(Scheduler):
    """The median stopping rule: a trial's best result must reach the median of the others' running means."""

    def __init__(self, options: Median) -> None:
        self._options = options

    def decide(self, state: RunState, trial: Trial) -> Decision:
        means = [fmean(values) for values in _others_up_to(state, trial, first=self._options.grace)]
        if len(means) < self._options.min_trials:
            return "running"
        best = state.metric.best(point.value for point in trial.curve)
        return "running" if state.metric.reaches(best, median(means)) else "pruned"


def _others_up_to(state: RunState, trial: Trial, first: int) -> list[list[float]]:
    """For each other trial that has come as far: its values from evaluation `first` to the trial's latest."""
    curves = (
        other.curve
        for other in state.in_phase("search")
        if other.id != trial.id and other.index >= trial.index
    )
    stretches = (
        [p.value for p in curve[first - 1 : trial.index] if p.index <= trial.index] for curve in curves
    )
    return [values for values in stretches if values]
