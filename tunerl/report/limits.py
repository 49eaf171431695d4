"""Whether the limits of `search.require` are met, in words, and the table of outcomes beside the score."""

from collections.abc import Sequence

from tunerl.findings import outcomes, ranking
from tunerl.findings.ranking import Best
from tunerl.report.wording import NOTHING, count, number, on_task, scoring_episode, winner_role
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.criteria import Measures


def is_nothing_feasible(state: RunState, best: Best) -> bool:
    """Whether the winner is only the nearest config: it missed the limits in the run, and its agent does too."""
    _, by_task = _surest_measures(state, state.trials[best.trial])
    return not best.meets_requirements and outcomes.excess_of(state, by_task) > 0


def has_baseline_missed(state: RunState) -> bool:
    """Whether the baseline misses a limit in the mean of its test seeds, and is not itself the winner."""
    winner = ranking.winner(state)
    if winner is None or ranking.is_baseline(state, winner):
        return False
    by_task = outcomes.config_measures(state, ranking.baseline_tests(state))
    return outcomes.excess_of(state, by_task) > 0


def describe_miss(state: RunState, best: Best | None) -> list[str]:
    """The sentences that come before all others, if the limits are not met."""
    if best is None or not state.criteria.requirements:
        return []
    if state.is_search and is_nothing_feasible(state, best):
        winner = state.trials[best.trial]
        _, by_task = _surest_measures(state, winner)
        misses = _misses(state, by_task)
        if any(trial.curve[-1].score_excess <= 0 for trial in ranking.rank_trials(state)):
            return [f"The winner met search.require in the search, but not on fresh seeds: it has {misses}."]
        so_far = "" if state.status == "finished" else " so far"
        return [f"No config meets search.require{so_far}. The nearest is trial {winner.id}, with {misses}."]
    if best.meets_requirements is False and state.exported is not None:
        misses = _misses(state, state.exported.measures)
        return [f"The agent misses search.require on {scoring_episode(state.experiment)}s: it has {misses}."]
    return []


def describe_miss_of_settings(state: RunState, best: Best | None) -> list[str]:
    """A sentence for an agent that keeps to the limits, where the mean of its config's test seeds does not."""
    if best is None or not best.meets_requirements or best.test is None:
        return []
    winner = outcomes.config_measures(state, ranking.winner_tests(state, state.trials[best.trial]))
    if outcomes.excess_of(state, winner) <= 0:
        return []
    seeds = "test seeds" if state.is_search else "seeds"
    misses = _misses(state, winner)
    return [f"The agent meets search.require, but its settings do not on average: the {seeds} have {misses}."]


def describe_limits(state: RunState, best: Best | None) -> list[str]:
    """The sentences that follow the score: that the agent keeps to the limits, and that the baseline does not."""
    if best is None or not state.criteria.requirements:
        return []
    sentences = []
    if best.meets_requirements:
        sentences.append(f"The agent meets search.require on {scoring_episode(state.experiment)}s.")
    if state.is_search and not best.is_baseline:
        baseline = outcomes.config_measures(state, ranking.baseline_tests(state))
        if outcomes.excess_of(state, baseline) > 0:
            sentences.append(f"The baseline misses search.require, with {_misses(state, baseline)}.")
    return sentences


def _misses(state: RunState, by_task: Sequence[Measures]) -> str:
    """The missed limits as text, such as "info/energy 9.5 (the limit is info/energy <= 5)".

    If several envs have a miss, only the first is given in detail.
    """
    missing = [
        (task, measures)
        for task, measures in zip(state.tasks, by_task, strict=False)
        if state.criteria.missed(measures)
    ]
    if not missing:
        return ""
    (task, measures), *others = missing
    parts = []
    for limit in state.criteria.missed(measures):
        values = " and ".join(_describe_measure(name, measures) for name in limit.names)
        parts.append(f"{values}{on_task(task)} (the limit is {limit.text})")
    if others:
        parts.append(f"misses on {count(len(others), 'more env')}")
    return ", and ".join(parts)


def _describe_measure(name: str, measures: Measures) -> str:
    if name not in measures:
        return f"no {name}"
    return f"{name} {number(measures[name])}"


def _surest_measures(state: RunState, trial: Trial) -> tuple[str, list[Measures]]:
    """The phase with the most reliable results for a trial's config, and its metrics there for each task."""
    trials = [trial] if state.is_race else ranking.surest_trials(state, trial)
    if by_task := outcomes.config_measures(state, trials):
        return trials[0].phase, by_task
    if not trial.curve:
        return trial.phase, []
    return trial.phase, [outcomes.scored_measures(state, trial)]


def outcome_rows(state: RunState, best: Best | None) -> list[list[str]]:
    """The table of outcomes, with its header row first.

    Its rows are the success rate and the metrics of `require` and `then`. Its columns are agent, winner and baseline.
    """
    if best is None or not state.is_search:
        return []
    sides: dict[str, list[Measures]] = {}
    if state.exported is not None:
        sides[f"Agent ({scoring_episode(state.experiment)}s)"] = list(state.exported.measures)
    best_role = "Baseline" if best.is_baseline else winner_role(state).capitalize()
    configs = {best_role: state.trials[best.trial]}
    if not best.is_baseline:
        configs["Baseline"] = state.in_phase("search")[0]
    for role, trial in configs.items():
        phase, by_task = _surest_measures(state, trial)
        seeds = {"search": "search", "confirm": "confirmation", "test": "test seeds"}.get(phase, phase)
        sides[f"{role} ({seeds})"] = by_task
    sides = {head: by_task for head, by_task in sides.items() if by_task}
    names = state.criteria.further_names
    has_successes = any("success_rate" in measures for by_task in sides.values() for measures in by_task)
    if has_successes and (names or state.metric.name != "success_rate"):
        names = list(dict.fromkeys(["success_rate", *names]))
    rows = []
    for name in names:
        for index, task in enumerate(state.tasks):
            row = [name + on_task(task)]
            for by_task in sides.values():
                measures: Measures = by_task[index] if index < len(by_task) else {}
                row.append(_cell(state, name, measures))
            rows.append(row)
    return [["Outcome", *sides], *rows] if rows else []


def _cell(state: RunState, name: str, measures: Measures) -> str:
    if name not in measures:
        return NOTHING
    text = number(measures[name])
    if any(name in limit.names for limit in state.criteria.missed(measures)):
        text += " (misses)"
    return text
