"""The words and tables for a run on several envs, which has a score on each and their mean on a common scale."""

from dataclasses import dataclass

from tunerl.analysis.scales import LOG_UNITS
from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import SeedScores
from tunerl.report.wording import NOTHING, interval_cell, number, own_score_label, winner_role
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState

Rows = list[list[str]]


@dataclass(frozen=True)
class EnvScores:
    """The table of a run's result on each env, in that env's own units."""

    title: str
    rows: Rows
    """The first holds the heads."""


def describe_scale(state: RunState) -> str:
    """The one sentence that explains the common scale."""
    goal = "a solved task"
    if any(task.scale.is_logarithmic for task in state.tasks):
        goal += " (or for far better play, where no goal is known)"
    return (
        "To combine the envs, their scores are averaged on a common scale, "
        f"from 0 for random play to {state.metric.sign} for {goal}."
    )


def explain_label(state: RunState, objective: str | None = None) -> str:
    """What a score is, in a few words. A scaled one comes with the ends of its scale."""
    label = state.experiment.score_label(objective)
    if not state.listed_tasks:
        return label
    return f"{label} (0 is random play, {state.metric.sign} a solved task)"


def covers_all_envs(trial: Trial) -> bool:
    """Whether the trial has come to the last env. If not, its score can't be set beside those that have."""
    return not trial.curve or trial.tasks_reached == trial.n_tasks


def mark_partial(trial: Trial, score: str) -> str:
    """A trial's score as text, with how many envs it is from if those are not all."""
    if covers_all_envs(trial) or score == NOTHING:
        return score
    return f"{score} on {trial.tasks_reached} of {trial.n_tasks} envs"


def score_on_env(state: RunState, trial: Trial, task: int) -> float | None:
    """A trial's score on one env, in that env's units. None if it has not come that far."""
    values = trial.values_on(task)
    if not values:
        return None
    return state.scoring(state.is_held_out(trial)).score_of(values)


def make_env_scores(state: RunState, best: Best | None) -> EnvScores | None:
    """None unless the file lists envs and the run has a result. A config is never compared with itself."""
    if best is None or not state.listed_tasks:
        return None
    name = "Baseline" if best.is_baseline else winner_role(state).capitalize()
    if best.test is None:
        trial = state.trials[best.trial]
        rows = [
            [task.name, number(score_on_env(state, trial, index))]
            for index, task in state.listed_tasks.items()
        ]
        return EnvScores(f"On each env: search scores in {own_score_label(state)}", [["Env", name], *rows])

    title = f"On each env: test scores in {own_score_label(state, best.test.objective)}, with 95% intervals"
    if best.is_baseline:
        rows = [[env, _scores_cell(result.test)] for env, result in best.by_env.items()]
        return EnvScores(title, [["Env", name], *rows])
    rows = [
        [env, _scores_cell(result.test), _scores_cell(result.baseline), result.verdict or NOTHING]
        for env, result in best.by_env.items()
    ]
    return EnvScores(title, [["Env", name, "Baseline", "Verdict"], *rows])


def _scores_cell(side: SeedScores | None) -> str:
    if side is None:
        return NOTHING
    return number(side.mean) if side.all_tie else interval_cell(side.interval)


def scale_rows(state: RunState) -> Rows:
    """A table of the scores that mark the common scale on each env, with a header row. Empty for a single env."""
    rows = []
    for task in state.listed_tasks.values():
        scale = task.scale
        span = scale.unit * LOG_UNITS if scale.is_logarithmic else scale.unit
        goal = number(scale.zero + state.metric.gain(span))
        if scale.is_logarithmic:
            goal += " (log)"
        rows.append([task.name, number(scale.zero), goal])
    if not rows:
        return []
    return [["Env", "Counts as 0", f"Counts as {state.metric.sign}"], *rows]
