"""A trial's evaluations as Tune's results: flat dicts of plain metrics."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from tunerl.files import whole_lines, write_atomically
from tunerl.formats import json_io
from tunerl.runs import events
from tunerl.runs.folder import RunFolder
from tunerl.runs.listener import Listener
from tunerl.runs.records import Evaluation, Trial
from tunerl.runs.state import RunState
from tunerl.spec.metric import Metric, info_metric

Result = dict[str, Any]
_MEASURES = (
    "mean_reward",
    "std_reward",
    "mean_length",
    "success_rate",
    "steps_per_second",
    "train_seconds",
    "eval_seconds",
)
# The numbers that a searcher, scheduler or stopper can ask for, beside info/<key>.
RESULT_NAMES = (
    *_MEASURES,
    "best_mean_reward",
    "cut_episodes",
    "gradient_steps",
    "timesteps_total",
    "evaluation",
    "score",
    "training_iteration",
    "time_total_s",
    "time_this_iter_s",
)


def metrics_of(parts: Sequence[Evaluation], metric: Metric, value: float, best_mean_reward: float) -> Result:
    """One evaluation of a trial, as the mean over its parts. `value` is that of the search's metric."""
    columns: dict[str, list[float | None]] = {
        name: [getattr(part, name) for part in parts] for name in _MEASURES
    }
    keys = sorted({key for part in parts for key in part.info})
    columns |= {info_metric(key): [part.info.get(key) for part in parts] for key in keys}
    known = {name: [cell for cell in column if cell is not None] for name, column in columns.items()}
    return {name: fmean(values) for name, values in known.items() if values} | {
        metric.name: value,
        "best_mean_reward": best_mean_reward,
        "cut_episodes": sum(part.cut_episodes for part in parts),
        "gradient_steps": round(fmean(part.gradient_steps for part in parts)),
        "timesteps_total": round(fmean(part.timesteps for part in parts)),
        "evaluation": parts[0].index,
    }


def result_of(trial: Trial, metric: Metric, position: int = -1) -> Result:
    """The result at a position of the trial's curve, with the fields that Tune adds to a trainable's."""
    position = position % len(trial.curve)
    width = trial.width
    point = trial.curve[position]
    so_far = trial.evaluations[: (position + 1) * width]
    best = fmean(max(e.mean_reward for e in so_far if e.seed == last.seed) for last in so_far[-width:])
    return metrics_of(so_far[-width:], metric, point.value, best) | {
        "score": point.score,
        "timesteps_total": point.timesteps,
        "training_iteration": point.index,
        "time_total_s": round(point.seconds, 4),
        "time_this_iter_s": round(point.seconds - (trial.curve[position - 1].seconds if position else 0), 4),
        "done": point is trial.curve[-1] and trial.state in ("completed", "pruned", "stopped"),
        "trial_id": trial.id,
        "phase": trial.phase,
        "config": point.candidate.params,
    }


def results_of(trial: Trial, metric: Metric) -> list[Result]:
    return [result_of(trial, metric, position) for position in range(len(trial.curve))]


def write_tune_files(folder: RunFolder, state: RunState) -> None:
    """Writes `params.json` and `result.json` for each trial whose files are missing or behind the journal."""
    for trial in state.trials.values():
        store = folder.trial(trial.id)
        is_current = store.tune_params.exists() and len(whole_lines(store.tune_results)) == len(trial.curve)
        if not (is_current and trial.ended):
            _write(folder, trial, state.metric)


def _write(folder: RunFolder, trial: Trial, metric: Metric) -> None:
    store = folder.trial(trial.id)
    store.path.mkdir(parents=True, exist_ok=True)
    write_atomically(store.tune_params, json_io.dumps_strict(trial.params, indent=2))
    write_atomically(
        store.tune_results,
        "".join(f"{json_io.dumps_strict(result)}\n" for result in results_of(trial, metric)),
    )


class TuneFiles(Listener):
    """Keeps Tune's two files of each trial up to date."""

    label = "Writing params.json and result.json"

    def start(self, folder: RunFolder, state: RunState) -> None:
        self._folder = folder
        write_tune_files(folder, state)

    def on_event(self, event: events.Event, state: RunState) -> None:
        if isinstance(event, events.TrialCreated | events.Restarted):
            _write(self._folder, state.trials[event.trial], state.metric)
        elif isinstance(event, events.Evaluated):
            with self._folder.trial(event.trial).tune_results.open("a") as file:
                print(json_io.dumps_strict(result_of(state.trials[event.trial], state.metric)), file=file)
        elif isinstance(event, events.Generation):
            for exploit in event.exploits:
                write_atomically(
                    self._folder.trial(exploit.trial).tune_params,
                    json_io.dumps_strict(exploit.params, indent=2),
                )
