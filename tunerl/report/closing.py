"""The last lines of a finished run: what it delivered, its score, how sure that is, and one next step.

    Better than the baseline. On 10 fresh seeds the winner is ahead by 1,012, too far to be luck.

    Winner: trial 0028, out of 66 trials in 1 min 22 s
    Score:  -174.6 (95% interval -366.2 to -120.7), against -1,187 for the baseline
    Agent:  demo/best (return -160.2 on fresh episodes)
    ...

They fit 15 rows of 100 columns. What has no room is left to the report and to `status`.
"""

import math
import textwrap
from dataclasses import dataclass
from enum import IntEnum

from rich.cells import cell_len

from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import SeedScores
from tunerl.findings.test_result import Comparison
from tunerl.report.export_note import describe_export
from tunerl.report.limits import describe_limits
from tunerl.report.next_steps import export_places
from tunerl.report.race_wording import agent_score_text
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import score_on_env
from tunerl.report.terminal_board import tally
from tunerl.report.verdict import env_caveats, failed_seeds, score_text
from tunerl.report.winner_history import describe_changes, describe_tests
from tunerl.report.wording import (
    algo_name,
    count,
    duration,
    number,
    own_score_label,
    scoring_episode,
    shorten,
)
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import FAILED_STATES
from tunerl.runs.state import RunState

COLUMNS = 100
# With the empty line that sets the summary off from the progress, that makes 15.
ROWS = 14
_LABEL_WIDTH = 8
_MOST_ENVS = 4
_MOST_ROWS_OF_A_COMMAND = 3
_LONGEST_ENV_NAME = 24


class _Priority(IntEnum):
    """The priority of a part. If the lines don't fit, the last part of the lowest priority is dropped first."""

    OPTIONAL = 0
    NOTE = 1
    FACT = 2
    ESSENTIAL = 3


@dataclass(frozen=True, eq=False)
class _Part:
    lines: list[str]
    priority: _Priority = _Priority.ESSENTIAL


def closing(state: RunState, folder: RunFolder) -> list[str]:
    """The lines printed when a run finishes."""
    summary = RunSummary(state, folder.path)
    result = [_Part(_verdict(summary)), _Part([""], _Priority.OPTIONAL)]
    if (best := summary.best) is not None:
        result += [*_winner(summary, best), *_scores(state, best), *_exports(summary, best)]
    notes = [_Part(_paragraph(note, 2, "Note:"), _Priority.NOTE) for note in _list_notes(summary)]
    next_step = _next_step(summary)

    parts = result + notes
    while True:
        notes_left_out = sum(note not in parts for note in notes)
        lines = [line for part in parts for line in part.lines]
        lines += [_report_line(summary, notes_left_out), *next_step]
        least_needed = min(reversed(parts), key=lambda part: part.priority)
        if count_rows(lines) <= ROWS or least_needed.priority is _Priority.ESSENTIAL:
            return lines
        parts.remove(least_needed)


def count_rows(lines: list[str]) -> int:
    """The rows that these lines take on a terminal. A path or a command is never broken, so a long one takes more."""
    return sum(max(math.ceil(cell_len(line) / COLUMNS), 1) for line in lines)


def _add_label(label: str, text: str) -> str:
    return f"{label:<{_LABEL_WIDTH}}{text}"


def _paragraph(text: str, most_rows: int, label: str | None = None) -> list[str]:
    first_indent = "" if label is None else _add_label(label, "")
    return textwrap.wrap(
        text,
        COLUMNS,
        initial_indent=first_indent,
        subsequent_indent=" " * len(first_indent),
        break_long_words=False,
        break_on_hyphens=False,
        max_lines=most_rows,
        placeholder=" ...",
    )


def _verdict(summary: RunSummary) -> list[str]:
    """The headline and its evidence. A missed limit, and a baseline in the winner's place, come before them."""
    headline = f"{summary.headline.text}."
    misses = summary.missed_limits
    verdict = [headline, summary.evidence]
    if summary.headline.is_about_a_miss:
        misses = [headline, *misses]
        verdict = [summary.evidence]
    export_notes = describe_export(summary.state, lambda name: f"{name}/", is_brief=True)
    paragraphs = [misses, export_notes, verdict]
    return [line for sentences in paragraphs for line in _paragraph(" ".join(sentences), 2)]


def _is_baseline_exported_instead(state: RunState) -> bool:
    return state.exported is not None and state.exported.set_aside is not None


def _winner(summary: RunSummary, best: Best) -> list[_Part]:
    state = summary.state
    time = duration(state.elapsed)
    if state.experiment.kind == "training":
        return []
    if not state.is_search:
        return [_Part([_add_label("Seeds:", f"{tally(summary)}, in {time}")], _Priority.FACT)]
    if _is_baseline_exported_instead(state):
        return []
    # A race keeps its earlier agent if that one's trial had to start again, and no trial has beaten it since.
    winner = best.exported if state.is_race and best.exported else best
    roles = ["the baseline"] if winner.is_baseline else []
    if len(state.experiment.specs) > 1:
        roles.append(algo_name(state.experiment.algo_of(winner.params)))
    name = f"trial {winner.trial}"
    if roles:
        name += f" ({', '.join(roles)})"
    trials = count(summary.trial_states.total(), "trial")
    return [_Part([_add_label("Winner:", f"{name}, out of {trials} in {time}")], _Priority.FACT)]


def _scores(state: RunState, best: Best) -> list[_Part]:
    objective = best.test.objective if best.test else best.objective
    label = own_score_label(state, "final" if state.is_race else objective)
    unit = "" if label == "mean_reward" else f" in {label}"
    if state.is_race and best.agent is not None:
        episodes = count(best.agent.episodes, scoring_episode(state.experiment))
        text = f"{agent_score_text(best.agent)}{unit} on {episodes}"
        return [_Part(_paragraph(text, 2, "Score:"))]
    if not state.listed_tasks:
        text = _describe_score(state, best, best, best.search_score, unit)
        return [_Part(_paragraph(text, 2, "Score:"))]
    return _scores_by_env(state, best, unit)


def _scores_by_env(state: RunState, best: Best, unit: str) -> list[_Part]:
    """A line for each of the first envs. A metric other than the return is named once, above them."""
    names = [shorten(task.name, _LONGEST_ENV_NAME) for task in state.tasks[:_MOST_ENVS]]
    width = max(map(len, names))
    texts = []
    for index, name in enumerate(names):
        search_score = score_on_env(state, state.trials[best.trial], index)
        score = _describe_score(state, best, best.by_env[state.tasks[index].name], search_score, "")
        texts.append(f"{name:<{width}}  {score}")
    if len(state.tasks) > _MOST_ENVS:
        texts[-1] = f"and {len(state.tasks) - _MOST_ENVS + 1} more envs, in the report"

    first = _paragraph(texts[0], 2, "" if unit else "Score:")
    if unit:
        first.insert(0, _add_label("Score:", unit.strip()))
    others = [line for text in texts[1:] for line in _paragraph(text, 2, "")]
    return [_Part(first), _Part(others, _Priority.FACT)]


def _describe_score(
    state: RunState, best: Best, result: Comparison, search_score: float | None, unit: str
) -> str:
    """The score of the config that was exported, on one env, and then that of its rival."""
    exported: SeedScores | None = result.test
    rival = None if best.is_baseline else result.baseline
    rival_name = "the baseline"
    if _is_baseline_exported_instead(state) and rival is not None:
        exported, rival = rival, exported
        rival_name = f"trial {best.trial}"
    if exported is None:
        where = "in the search, which is optimistic" if state.is_search else "on one seed"
        return f"{number(search_score)}{unit} {where}"
    if rival is None:
        return f"{score_text(exported)}{unit} on {count(len(exported.counted), 'fresh seed')}"
    return f"{score_text(exported)}{unit}, against {number(rival.mean)} for {rival_name}"


def _exports(summary: RunSummary, best: Best) -> list[_Part]:
    state = summary.state
    commands = summary.commands
    places = export_places(state, state.trials[best.trial])
    if len(places) > 1:
        return [_Part([_add_label("Agent:", f"{commands.path('best')}, with a folder for each env")])]
    agent = commands.path(places[0])
    if state.exported is not None and not state.is_race:
        whose = "the baseline; " if _is_baseline_exported_instead(state) else ""
        mean_reward = number(state.exported.mean_reward)
        agent += f" ({whose}return {mean_reward} on {scoring_episode(state.experiment)}s)"
    config = _add_label("Config:", commands.path(places[0], "config.yaml"))
    return [_Part([_add_label("Agent:", agent)]), _Part([config], _Priority.OPTIONAL)]


def _list_notes(summary: RunSummary) -> list[str]:
    """The notes and caveats on the result, the most important first."""
    state = summary.state
    best = summary.best
    notes = [*summary.shortfalls, *describe_changes(state, summary.folder, lambda name: f"{name}/")]
    if best is not None:
        notes += failed_seeds(best, "baseline" if state.is_search else "config")
    notes += env_caveats(state)
    if limits := describe_limits(state, best):
        notes.append(" ".join(limits))
    if state.warnings:
        notes.append(f"The run gave {count(len(state.warnings), 'warning')}, which the report repeats.")
    if failed := [trial for trial in state.trials.values() if trial.state in FAILED_STATES]:
        notes.append(f"{count(len(failed), 'trial')} failed. Trial {failed[0].id}: {failed[0].error}")
    return notes + describe_tests(state) + summary.edge_warnings + summary.requests


def _report_line(summary: RunSummary, notes_left_out: int) -> str:
    more = f" (with {count(notes_left_out, 'more note')})" if notes_left_out else ""
    return _add_label("Report:", summary.commands.path(summary.folder.report.name) + more)


def _next_step(summary: RunSummary) -> list[str]:
    step = summary.first_step
    if step is None:
        return []
    title = f"{step.title}:"
    command = step.code.splitlines()[0]  # there may be one for each env
    if count_rows([_add_label("", command)]) > _MOST_ROWS_OF_A_COMMAND:
        title = f"{shorten(step.title, 60)}. This shows how:"
        command = summary.commands.build("status")
    return [*_paragraph(title, 1, "Next:"), _add_label("", command)]
