"""A run as two tables: one of trials, and one of evaluations."""

import json
from dataclasses import fields
from typing import Any

import pandas as pd

from tunerl.files import whole_lines, write_atomically
from tunerl.findings.insights import Fitness, fitness_by_trial
from tunerl.findings.outcomes import measures_by_name
from tunerl.findings.ranking import rank_trials
from tunerl.formats.csv_text import as_csv
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import Evaluation
from tunerl.runs.state import RunState
from tunerl.runs.trial_store import EPISODES_FILE
from tunerl.spec.metric import Metric, info_metric

Row = dict[str, Any]
_EPISODE_COLUMNS = ("trial", "seed", "mode", "env", "timesteps", "return", "length", "success")
_FITNESS = [field.name for field in fields(Fitness)]
_NOT_MEASURES = (
    "index",
    "seed",
    "info",
    "best_value",
    "best_timesteps",
    "best_excess",
    "best_tiebreak",
    "weights",
)
_MEASURES = [field.name for field in fields(Evaluation) if field.name not in _NOT_MEASURES]


def trials_table(state: RunState) -> pd.DataFrame:
    """A row for each trial of every phase. `rank` orders the completed search trials, from 1."""
    columns, rows = _trial_rows(state)
    numbers = dict.fromkeys(("score", *_FITNESS), "float64")
    return pd.DataFrame(rows, columns=columns).astype(numbers | {"rank": "Int64"})


def evaluations_table(state: RunState) -> pd.DataFrame:
    """A row for each trial, seed and evaluation."""
    columns, rows = _evaluation_rows(state)
    return pd.DataFrame(rows, columns=columns).astype(
        dict.fromkeys(("success_rate", "episodes", "training_return"), "float64")
    )


def episodes_table(folder: RunFolder, state: RunState) -> pd.DataFrame:
    """A row for each episode that the trials wrote under `log.info`."""
    rows = [
        {"trial": trial_id} | json.loads(line)
        for trial_id in state.trials
        for path in sorted(folder.trial(trial_id).path.rglob(EPISODES_FILE))
        for line in whole_lines(path)
    ]
    table = pd.DataFrame(rows)
    return table.reindex(columns=[*_EPISODE_COLUMNS, *sorted(set(table.columns) - set(_EPISODE_COLUMNS))])


def write_tables(folder: RunFolder, state: RunState) -> None:
    write_atomically(folder.path / "trials.csv", as_csv(*_trial_rows(state)))
    write_atomically(folder.path / "evaluations.csv", as_csv(*_evaluation_rows(state)))


def _trial_rows(state: RunState) -> tuple[list[str], list[Row]]:
    trials = state.trials.values()
    # A baseline may set values that are not searched.
    searched = (parameter.name for parameter in state.space.parameters.values())
    parameters = dict.fromkeys([*searched, *(name for t in trials for name in t.params)])
    ranks = {trial.id: rank for rank, trial in enumerate(rank_trials(state), 1)}
    fitness = fitness_by_trial(state)
    # With several envs, the last evaluation is of one of them only.
    measures = {t.id: measures_by_name(state, t) if state.listed_tasks else t.last_measures for t in trials}
    metrics = dict.fromkeys(name for of_trial in measures.values() for name in of_trial)
    first = ("phase", "state", "source", "score", "timesteps", "seconds", "seeds")
    last = ("engine", "error")
    rows = [
        {"trial": trial.id, "rank": ranks.get(trial.id)}
        | {name: getattr(trial, name) for name in (*first, *last)}
        | {"seconds": trial.total_seconds}
        | ({"envs": trial.tasks_reached if trial.curve else 0} if state.listed_tasks else {})
        | trial.params
        | measures[trial.id]
        | vars(fitness[trial.id])
        for trial in trials
    ]
    # A trial that stopped before the last env has a score from fewer envs.
    envs = ["envs"] if state.listed_tasks else []
    return ["trial", "rank", *first, *envs, *parameters, *metrics, *_FITNESS, *last], rows


def _evaluation_rows(state: RunState) -> tuple[list[str], list[Row]]:
    rows = [
        {"trial": trial.id, "phase": trial.phase, "seed": evaluation.seed, "evaluation": evaluation.index}
        | {"env": state.tasks[trial.task_at(evaluation.index)].name}
        | {name: getattr(evaluation, name) for name in _MEASURES}
        | {info_metric(key): value for key, value in evaluation.info.items()}
        for trial in state.trials.values()
        for evaluation in trial.evaluations
    ]
    info = sorted({name for row in rows for name in row if Metric(name).info_key})
    return [
        "trial",
        "phase",
        "seed",
        "evaluation",
        *(["env"] if state.listed_tasks else []),
        *_MEASURES,
        *info,
    ], rows
