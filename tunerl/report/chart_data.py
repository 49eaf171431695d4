"""The data for the page's charts and tables, which its scripts draw. Every cell's text is worded here."""

from dataclasses import asdict
from typing import Any

from tunerl.findings import ranking
from tunerl.findings.insights import Fitness, fitness_by_trial
from tunerl.findings.outcomes import measures_by_name
from tunerl.findings.ranking import Best
from tunerl.report import leaderboard_data, steering_notes
from tunerl.report.axes import ticks
from tunerl.report.curve_data import count_points_per_curve, describe_curves, describe_envs
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import covers_all_envs
from tunerl.report.trained_values import TrainedValues
from tunerl.report.trial_details import result_rows, why_pruned
from tunerl.report.wording import (
    number,
    phase_label,
    phases_in_order,
    round_number,
    setting,
    shorten,
    winner_role,
)
from tunerl.runs.records import Exploit, Trial
from tunerl.runs.state import RunState
from tunerl.space.space import short_name
from tunerl.spec.criteria import WEIGHTS

Data = dict[str, Any]

_ERROR_LENGTH = 2000


def chart_data(summary: RunSummary, tracebacks: dict[str, str]) -> Data:
    state = summary.state
    best = summary.best
    measures = {trial.id: measures_by_name(state, trial) for trial in state.trials.values()}
    metrics = list(dict.fromkeys(name for by_name in measures.values() for name in by_name))
    # Each trial gets every metric, with None for those that it lacks.
    filled: dict[str, Data] = {
        trial_id: dict.fromkeys(metrics) | by_name for trial_id, by_name in measures.items()
    }
    return {
        "metric": state.settings.metric_label,
        "scoreLabel": "mean on the common scale" if state.listed_tasks else state.settings.metric_label,
        "sign": state.metric.sign,
        "envs": describe_envs(state, best),
        "winner": best.trial if best and state.is_search else None,
        "roles": {"winner": winner_role(state), "baseline": "baseline" if state.is_search else "config"},
        "phases": [(phase, f"{phase_label(state, phase)} phase") for phase in phases_in_order(state)],
        "columns": list(map(asdict, leaderboard_data.columns(state, metrics))),
        "axes": _parameter_axes(state),
        "trials": _trials(summary, filled),
        "tradeoff": _tradeoff(summary, metrics),
        "tracebacks": tracebacks,
        "test": _test(best),
        "race": _race(state),
    }


def _parameter_axes(state: RunState) -> list[Data]:
    """An axis for each parameter that the search varies."""
    return [
        {
            "label": short_name(name),
            "kind": parameter.distribution.kind,
            "ticks": ticks(parameter.distribution),
            "column": leaderboard_data.parameter_column(index),
        }
        for index, (name, parameter) in enumerate(state.space.parameters.items())
        if name in state.space.varied_parameters
    ]


def _tradeoff(summary: RunSummary, metrics: list[str]) -> Data | None:
    """The data for the chart of one metric against another: its possible and initial axes, and an export command."""
    state = summary.state
    if not (state.is_search and metrics):
        return None

    def first_of(names: list[str], besides: str | None = None) -> str:
        plain = {name: leaderboard_data.plain_name(state, name) for name in metrics if name != besides}
        return next((name for wanted in names for name in plain if plain[name] == wanted), metrics[0])

    y = first_of([state.metric.name])
    x = first_of([*state.criteria.further_names, WEIGHTS, "mean_length"], besides=y)
    commands = summary.commands
    placeholder = "TRIAL_ID_HERE"
    return {
        "keys": list(map(leaderboard_data.metric_column, metrics)),
        "x": leaderboard_data.metric_column(x),
        "y": leaderboard_data.metric_column(y),
        "hasLimits": bool(state.criteria.requirements),
        "command": commands.build("export", "--trial", placeholder, "--to", commands.beside(placeholder)),
        "placeholder": placeholder,
    }


def _race(state: RunState) -> Data | None:
    """The data for the chart of a race, apart from the trials' curves. Times are minutes on the run's clock."""
    if not state.is_race:
        return None
    end = state.deadline if state.status == "running" and state.has_deadline else state.elapsed
    agent_marker: Data | None = None
    if (exported := state.exported) is not None and (agent := exported.agent) is not None:
        curve = state.trials[exported.trial].curve
        if saved := [point for point in curve if point.timesteps == agent.timesteps]:
            agent_marker = asdict(agent) | {
                "x": round_number(saved[-1].elapsed / 60),
                "trial": exported.trial,
            }
    return {"minutes": round_number(end / 60), "agent": agent_marker}


def _trials(summary: RunSummary, measures: dict[str, dict[str, Any]]) -> list[Data]:
    state = summary.state
    ordered = summary.standings + [trial for trial in state.trials.values() if trial.phase != "search"]
    confirmed = ranking.confirmed_scores(state)
    fitness = fitness_by_trial(state)
    points = count_points_per_curve(ordered)
    candidates = {trial.candidate for trial in ordered}
    values = {candidate: TrainedValues(state, candidate.params) for candidate in candidates}

    def described(trial: Trial) -> Data:
        trained = values[trial.candidate]
        rank = summary.ranks.get(trial.id)
        cells = leaderboard_data.cells(
            state, trial, trained, rank, confirmed.get(trial.id), fitness[trial.id], measures[trial.id]
        )
        stop = steering_notes.stop_command(state, trial, summary.commands)
        return {
            "cells": cells,
            "curves": describe_curves(state, trial, points),
            "settings": trained.rows(),
            "fitness": _fitness(fitness[trial.id]),
            "stopCommand": stop,
        }

    return [_identity(state, trial) | described(trial) for trial in ordered]


def _identity(state: RunState, trial: Trial) -> Data:
    values = state.space.by_key(trial.params)
    return {
        "id": trial.id,
        "phase": trial.phase,
        "state": trial.state,
        "source": trial.source,
        "algo": state.algo_of(trial),
        "baseline": ranking.is_baseline(state, trial) and state.is_search,
        # A score from only the first envs does not belong on one axis with the others.
        "score": round_number(trial.score) if covers_all_envs(trial) else None,
        "misses": bool(trial.curve) and trial.curve[-1].score_excess > 0,
        # A trial that was stopped early is no fair point in a trade-off. In a race, any trial's model is.
        "isComparable": trial.phase == "search" and (trial.state == "completed" or state.is_race),
        "endedAt": trial.ended_at,
        "error": trial.error and shorten(trial.error, _ERROR_LENGTH),
        "whyPruned": why_pruned(state, trial),
        "isAdded": trial.origin == "added",
        "steering": steering_notes.explain_trial(state, trial),
        "cutoff": None if state.listed_tasks else round_number(trial.cutoff),
        "facts": result_rows(state, trial),
        "places": _axis_positions(state, values),
        "exploits": [_describe_exploit(trial, exploit) for exploit in trial.exploits],
    }


def _axis_positions(state: RunState, values: dict[str, Any]) -> list[float | None]:
    """A config's position on each parameter's axis, from 0 to 1. None for a value that is absent or out of range."""
    positions: list[float | None] = []
    for key, parameter in state.space.varied_parameters.items():
        if key in values and values[key] in parameter.distribution:
            positions.append(round(parameter.distribution.to_unit(values[key]), 4))
        else:
            positions.append(None)
    return positions


def _describe_exploit(trial: Trial, exploit: Exploit) -> Data:
    return {
        "x": exploit.timesteps,
        "y": round_number(trial.curve[exploit.index - 1].value),
        "donor": exploit.donor,
        "settings": ", ".join(
            f"{short_name(name)} {setting(value)}" for name, value in exploit.params.items()
        ),
    }


def _fitness(fitness: Fitness) -> list[tuple[str, str]]:
    if fitness == Fitness():
        return []
    return [(name.replace("_", " ").capitalize(), number(value)) for name, value in vars(fitness).items()]


def _test(best: Best | None) -> list[Data]:
    if best is None:
        return []
    sides = {"winner": None if best.is_baseline else best.test, "baseline": best.baseline}
    return [
        {
            "role": role,
            "seeds": side.counted_seeds,
            "scores": side.counted,
            "failed": [seed in side.failed_seeds for seed in side.counted_seeds],
            **asdict(side.interval),
        }
        for role, side in sides.items()
        if side
    ]
