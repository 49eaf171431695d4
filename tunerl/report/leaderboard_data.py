"""The columns and the cells of the page's leaderboard."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from tunerl.findings.insights import Fitness
from tunerl.report.several_envs import covers_all_envs, describe_scale, mark_partial
from tunerl.report.trained_values import TrainedValues
from tunerl.report.wording import NOTHING, duration, number, round_number
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.space.space import short_name
from tunerl.spec.values import is_number

# The text, and the value by which it is sorted and compared.
Cell = tuple[str, float | str | None]

_FITNESS_COLUMNS = {
    "strength": ("Strength", "Mean return over all evaluations, less that of a random policy"),
    "sample_efficiency": ("Sample eff.", "Higher when strength comes in fewer env steps"),
    "training_efficiency": ("Training eff.", "Higher when strength comes in fewer gradient steps"),
    "stability": ("Stability", "1 when strength never falls"),
    "consistency": ("Consistency", "1 when all seeds learn alike"),
    "steps_to_target": ("Steps to target", "Until the target, or the env's reward threshold, is reached"),
}


@dataclass(frozen=True)
class Column:
    key: str
    label: str
    help: str = ""
    group: Literal["result", "parameter", "metric", "fitness"] = "result"
    direction: int = -1
    """The direction of the first sort by this column, which puts the best or largest on top. 1 is ascending."""


def parameter_column(place: int) -> str:
    """The key of the column of the space's n-th parameter. It is short, as every trial repeats it."""
    return f"p{place}"


def metric_column(name: str) -> str:
    return f"m:{name}"


def _metric_columns(state: RunState, names: list[str]) -> list[Column]:
    model = "best model" if state.is_race or state.settings.search.objective == "best" else "last evaluation"
    metric_columns = []
    for name in names:
        direction = 1 if _prefers_low(state, name) else -1
        column = Column(metric_column(name), name, f"Of the trial's {model}", "metric", direction)
        metric_columns.append(column)
    return metric_columns


def _prefers_low(state: RunState, name: str) -> bool:
    return state.criteria.prefers_low(plain_name(state, name))


def plain_name(state: RunState, name: str) -> str:
    """A metric's name without that of its env."""
    return next(
        (
            name.removesuffix(f" on {t.name}")
            for t in state.listed_tasks.values()
            if name.endswith(f" on {t.name}")
        ),
        name,
    )


def columns(state: RunState, metrics: list[str]) -> list[Column]:
    """:param metrics: The names of the metrics that any trial has."""
    deciding_names = list(state.criteria.further_names)
    if state.listed_tasks:
        # With several envs the score is scaled, so the metric in each env's own units stands near it.
        deciding_names.append(state.metric.name)
    deciding = [name for name in metrics if plain_name(state, name) in deciding_names]
    best_first = -state.metric.sign
    score_help = "A search score is optimistic" if state.is_search else ""
    if state.listed_tasks:
        score_help = describe_scale(state)
    confirmed = "Mean score on the fresh seeds that all finalists have had"
    ranking = "Finalists by their confirmed score, then other completed trials"
    confirmation = [Column("confirmed", "Confirmed", confirmed, direction=best_first)]
    if state.is_race:
        ranking = "The winner, then the other finalists"
        confirmation = []
    return [
        Column("rank", "Rank", ranking, direction=1),
        Column("trial", "Trial", direction=1),
        Column("score", "Score", score_help, direction=best_first),
        Column("state", "State", direction=1),
        *confirmation,
        *_metric_columns(state, deciding),
        Column("steps", "Steps", "For each seed"),
        Column("time", "Time", "That workers spent on it. The filter takes it in seconds"),
        *(
            Column(parameter_column(place), short_name(key), key, "parameter")
            for place, key in enumerate(state.space.parameters)
        ),
        *_metric_columns(state, [name for name in metrics if name not in deciding]),
        *(Column(key, *words, "fitness") for key, words in _FITNESS_COLUMNS.items()),
    ]


def cells(
    state: RunState,
    trial: Trial,
    values: TrainedValues,
    rank: int | None,
    confirmed: float | None,
    fitness: Fitness,
    metrics: dict[str, float | None],
) -> dict[str, Cell]:
    """A trial's row, by the keys of the columns."""
    measures = {"rank": rank, "score": trial.score, "confirmed": confirmed}
    measures |= {key: getattr(fitness, key) for key in _FITNESS_COLUMNS}
    measures |= {metric_column(name): value for name, value in metrics.items()}
    row: dict[str, Cell] = {key: (number(value), round_number(value)) for key, value in measures.items()}
    if not covers_all_envs(trial):
        row["score"] = mark_partial(trial, number(trial.score)), None
    row["trial"] = trial.id, int(trial.id)
    row["state"] = trial.state.replace("_", " "), trial.state
    row["steps"] = f"{trial.timesteps:,}", trial.timesteps
    row["time"] = duration(trial.total_seconds), round_number(trial.total_seconds)
    for place, parameter in enumerate(state.space.parameters.values()):
        applies = parameter.algo in (None, state.algo_of(trial))
        text = values.text(parameter.name) if applies else NOTHING
        row[parameter_column(place)] = text, _sort_value(trial.params.get(parameter.name), text)
    return row


def _sort_value(value: Any, text: str) -> float | str | None:
    if text == NOTHING:
        return None
    return value if is_number(value) and math.isfinite(value) else text
