"""Texts and tables about a study's algorithms and envs, shared by the terminal and the report page."""

from tunerl.analysis.scales import LOG_UNITS
from tunerl.report.wording import NOTHING, interval_cell, number
from tunerl.runs import ranking
from tunerl.runs.ranking import Best
from tunerl.runs.seed_scores import SeedScores
from tunerl.runs.state import RunState
from tunerl.spec.cost import CostEstimate
from tunerl.spec.study import Study

Rows = list[list[str]]


def steps_text(study: Study) -> str:
    """The steps of a whole trial, as text."""

    def of(algo: str) -> str:
        return " + ".join(f"{spec.total_timesteps:,}" for spec in study.specs[algo])

    if len(set(map(of, study.specs))) == 1:
        return f"{of(study.first.algo)} steps"
    return ", ".join(f"{of(algo)} steps with {algo}" for algo in study.specs)


def plan_lines(study: Study, trials: int) -> list[str]:
    lines = CostEstimate.of(study.at_its_longest, trials).describe()
    is_simple = not study.env_names and len(set(map(study.steps_of, study.specs))) == 1
    return lines if is_simple else [f"a trial {steps_text(study)}", *lines]


def algo_rows(state: RunState) -> Rows:
    """A table of each algorithm's best trial, with a header row. Empty if there is one algorithm."""
    if len(state.study.specs) == 1:
        return []
    confirmed = ranking.confirmed_scores(state)
    rows = [["Algorithm", "Steps", "Trials", "Best trial", "Search score", "Confirmed"]]
    for algo, trial in ranking.best_of_each_algo(state).items():
        tried = sum(state.algo_of(each) == algo for each in state.in_phase("search"))
        best = [trial.id, number(trial.score), number(confirmed.get(trial.id))] if trial else [NOTHING] * 3
        rows.append([algo, f"{state.study.steps_of(algo):,}", f"{tried:,}", *best])
    return rows


def env_rows(state: RunState, best: Best | None) -> Rows:
    """A table of each env's scale and test result, with a header row. Empty if `env` is not a list."""

    def scores(side: SeedScores | None) -> str:
        if side is None or side.all_tie:
            return number(side.mean if side else None)
        return interval_cell(side.interval)

    rows = [["Env", "Counts as 0", f"Counts as {state.metric.sign}", "Winner", "Baseline", "Verdict"]]
    for env in state.envs:
        scale, test = env.scale, best and best.by_env[env.name]
        goal = number(scale.zero + state.metric.gain(scale.unit * (LOG_UNITS if scale.is_logarithmic else 1)))
        sides = [scores(test.test), scores(test.baseline), test.verdict or NOTHING] if test else [NOTHING] * 3
        rows.append([env.name, number(scale.zero), goal + (" (log)" if scale.is_logarithmic else ""), *sides])
    return rows if state.envs else []
