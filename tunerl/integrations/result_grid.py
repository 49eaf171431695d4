"""A run as Tune's `ResultGrid`, built from the journal."""

from typing import Any

import pandas as pd
from ray.tune import ResultGrid

from tunerl.execution import ray_internals
from tunerl.findings import ranking
from tunerl.integrations.trial_views import TrialView
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.runs.tune_results import results_of


class _FinishedView(TrialView):
    """A trial with all its results, and its best model as its checkpoint."""

    def __init__(self, trial: Trial, folder: RunFolder, state: RunState) -> None:
        super().__init__(trial, folder)
        results = results_of(trial, state.metric)
        self.frame = pd.json_normalize(results, sep="/")
        for result in results or [{"config": trial.params, "phase": trial.phase}]:
            self.update_last_result(result)
        if not trial.ended and trial.state != "running":
            self.set_status(self.PAUSED if trial.curve else self.PENDING)
        if trial.evaluations:
            # A result has room for one checkpoint, so with several envs it is the first env's.
            on_first_task = [result for result in trial.evaluations if trial.task_at(result.index) == 0]
            gain = state.metric.gain
            peak = max(reversed(on_first_task), key=lambda result: gain(result.value(state.metric) or 0))
            if model := folder.trial(trial.id).best_model(trial, peak.seed):
                ray_internals.set_checkpoint(self, model, self.last_result)


def result_grid(folder: RunFolder, state: RunState, trials: list[Trial]) -> ResultGrid:
    """Builds a `ResultGrid` of these trials, whose best result by default is the run's winner."""
    views = {trial.id: _FinishedView(trial, folder, state) for trial in trials}
    winner = next((views.get(trial.id) for trial in ranking.rank_trials(state)), None)

    class Analysis(ray_internals.analysis_of_frames()):  # type: ignore[misc]
        def get_best_trial(
            self, metric: str | None = None, mode: str | None = None, *args: Any, **kwargs: Any
        ) -> Any:
            """With no metric named, the run's winner. Tune would take the best last result, of a pruned trial too."""
            if metric is None and mode is None and winner is not None:
                return winner
            return super().get_best_trial(metric, mode, *args, **kwargs)

    # Tune takes the folder from a path that ends so. It reads no such file when it is given the trials.
    path = str(folder.path / "experiment.json")
    analysis = Analysis(
        path, trials=list(views.values()), default_metric=state.metric.name, default_mode=state.metric.mode
    )
    return ResultGrid(analysis)
