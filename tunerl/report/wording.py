"""Formats numbers and settings as text, for both the terminal and the report page."""

import json
import math

from tunerl.analysis.intervals import Interval
from tunerl.runs.records import PHASES, Horizon
from tunerl.runs.state import RunState
from tunerl.runs.tasks import Task
from tunerl.space.space import short_name
from tunerl.spec.experiment import Experiment
from tunerl.spec.metric import objective_suffix

NOTHING = "\N{EN DASH}"


def number(value: float | None) -> str:
    """A score or a measure, to about four digits."""
    if value is None or not math.isfinite(value):
        return NOTHING
    if 999.95 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    value = value + 0.0  # turns -0.0 into 0.0
    text = f"{value:.4g}" if abs(value) >= 10 else _significant(value, 3)
    return _short_exponent(text)


def round_number(value: float | None) -> float | None:
    """A number for a chart: six digits, and None for what JSON can't hold."""
    if value is None or not math.isfinite(value):
        return None
    return float(f"{value:.6g}")


def setting(value: object) -> str:
    """A parameter's value, much as a space file would hold it, to three digits."""
    if isinstance(value, str):
        return value
    if not isinstance(value, float) or not math.isfinite(value):
        return json.dumps(value, ensure_ascii=False)
    if 0.9 < value < 1:
        # What counts in a discount is its distance from 1, so 0.9997 must not become 1.
        decimals = 1 - math.floor(math.log10(1 - value))
        return f"{value:.{decimals}f}".rstrip("0")
    if 100 <= abs(value) < 1e12:
        return f"{value:.0f}"
    return _short_exponent(_significant(value, 3))


def settings(params: dict[str, object]) -> str:
    return ", ".join(f"{short_name(name)}={setting(value)}" for name, value in params.items())


def _significant(value: float, digits: int) -> str:
    if 0 < abs(value) < 0.001:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):g}e{exponent}"
    return f"{value:.{digits}g}"


def _short_exponent(text: str) -> str:
    return text.replace("e-0", "e-").replace("e+", "e")


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if round(seconds) < 60:
        return f"{round(seconds)} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))


def count(amount: int, noun: str) -> str:
    ending = "" if amount == 1 else "s"
    return f"{amount:,} {noun}{ending}"


def horizon_text(horizon: Horizon) -> str:
    """How long a training is meant to be, such as "50,000 steps" or "2 min 00 s"."""
    if horizon.seconds is not None:
        return duration(horizon.seconds)
    return " + ".join(f"{steps:,}" for steps in horizon.steps) + " steps"


def in_metric(state: RunState, objective: str | None = None) -> str:
    """The suffix for a score, such as " in success_rate". Empty for the usual one, a final mean return."""
    label = own_score_label(state, objective)
    is_usual = label == "mean_reward"
    if state.listed_tasks:
        return " on the common scale" if is_usual else f" on the common scale of {label}"
    return "" if is_usual else f" in {label}"


def own_score_label(state: RunState, objective: str | None = None) -> str:
    """The label of a score on one env, such as "mean_reward at the best evaluation".

    `objective` defaults to that of the search.
    """
    return state.settings.metric_label + objective_suffix(objective or state.settings.search.objective)


def winner_role(state: RunState) -> str:
    """What to call the best trial. Until the run has finished, another may still overtake it."""
    return "winner" if state.status == "finished" else "leader"


def algo_name(algo: str) -> str:
    """An algorithm's display name, such as "PPO". An import path stays as it is."""
    return algo if ":" in algo else algo.upper()


def on_task(task: Task) -> str:
    """The suffix for a result on this task, such as " on cartpole". Empty if the file gives the task no name."""
    return f" on {task.name}" if task.is_listed else ""


def phases_in_order(state: RunState) -> list[str]:
    """The phases that have trials: the built-in ones in their order, and then any others."""
    begun = state.phases
    return [phase for phase in dict.fromkeys([*PHASES, *begun]) if phase in begun]


def phase_label(state: RunState, phase: str) -> str:
    return phase.replace("_", " ").capitalize() if state.is_search else "All"


def trial_limit(state: RunState) -> str:
    """The suffix for a count of search trials, such as " of 50". Empty if only time limits the search."""
    return "" if state.is_open_ended else f" of {state.total_trials:,}"


def trials_begun(state: RunState) -> str:
    """The count of search trials as every page shows it, such as "6 of 16"."""
    return f"{len(state.in_phase('search')):,}{trial_limit(state)}"


def warm_start(state: RunState) -> str:
    runs = ", ".join(
        f"{count(len(run.configs), 'config')} from {run.name}" for run in state.header.warm_start
    )
    if not any(run.search_seeds for run in state.header.warm_start):
        return runs  # an Optuna study has no seeds to avoid
    return f"{runs}; search.seed is {state.settings.search.seed}, so that all seeds are new"


def shorten(text: str, most: int) -> str:
    """Cuts the middle out of a text of over `most` characters. An error may have its point at either end."""
    if len(text) <= most:
        return text
    half = most // 2
    return min(text, f"{text[:half]} [...] {text[-half:]}", key=len)


def with_interval(interval: Interval) -> str:
    return "{} (95% interval {} to {})".format(*interval_numbers(interval))


def interval_cell(interval: Interval) -> str:
    return "{} ({} to {})".format(*interval_numbers(interval))


def interval_numbers(interval: Interval) -> list[str]:
    """The mean and both ends, with more digits where the usual ones would hide the interval's width."""
    values = interval.mean, interval.low, interval.high
    texts = [number(value) for value in values]
    margin = interval.high - interval.mean
    are_distinct = len(set(texts)) == len(texts)
    if are_distinct or not 1e-9 * abs(interval.mean) < margin < math.inf:
        return texts
    decimals = max(1 - math.floor(math.log10(margin)), 0)
    return [f"{value:,.{decimals}f}" for value in values]


def scoring_episode(experiment: Experiment) -> str:
    """What to call an episode on which an export was scored."""
    return "fresh episode" if experiment.has_fresh_episodes else "replayed episode"
