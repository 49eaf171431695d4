"""What the commands print on standard output."""

import ctypes
import os
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console

from tunerl.api.results import Checked, Scored, Trained
from tunerl.findings.compare_runs import Compared
from tunerl.formats import json_io
from tunerl.report import summary
from tunerl.report.closing import COLUMNS
from tunerl.report.command_lines import format_path
from tunerl.report.comparison_tables import caption, list_tables
from tunerl.report.limits import describe_limits
from tunerl.report.run_summary import RunSummary
from tunerl.report.terminal_board import board, printable, tally
from tunerl.report.text_tables import as_text
from tunerl.report.wording import count, duration, number, trials_begun
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.state import RunState
from tunerl.space.space import short_name
from tunerl.spec.metric import Metric, info_metric

_MOST_ROWS = 50
_MOST_SCORE_LINES = 6


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Sends what an env prints, from native code too, to standard error."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)


def print_json(document: Mapping[str, Any]) -> None:
    print(json_io.dumps_strict(document, indent=2))


def print_lines(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def print_status(state: RunState, folder: RunFolder) -> None:
    run = RunSummary(state, folder.path)
    experiment = state.experiment
    heading = f"{state.settings.name}: {experiment.algo_label} on {experiment.env_label}, "
    heading += f"{state.status} after {duration(state.elapsed)}"
    if run.seconds_left is not None:
        heading += f", about {duration(run.seconds_left)} left"
    print_lines(heading)
    if run.standings and experiment.kind != "training":
        _print_standings(run)
    if run.requests:
        print_lines("", *summary.describe_steering(run))
    print_lines("", *summary.result(run))
    if state.error:
        print_lines(state.error)
    if account := summary.account(run):
        print_lines("", *account)
    if advice := summary.advice(run):
        print_lines("", *advice)


def _print_standings(run: RunSummary) -> None:
    state = run.state
    trials = run.standings
    print_lines(f"Trials: {trials_begun(state)} ({tally(run)})", "")
    running = [
        trial for trial in state.trials.values() if trial.phase != "search" and trial.state == "running"
    ]
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as table:
        console.print(board(state, trials[:_MOST_ROWS] + running))
    print(*map(str.rstrip, table.get().splitlines()), sep="\n")
    if len(trials) > _MOST_ROWS:
        print_lines(f"... and {len(trials) - _MOST_ROWS} more, which --json lists.")


def print_check(checked: Checked) -> None:
    first, *rest = checked["plan"]
    least, most = map(duration, checked["estimated_seconds_range"])
    spread = "" if least == most else f" ({least} to {most})"
    chance = ", ".join(f"{name} {number(value)}" for name, value in checked["random_policy"].items())
    print_lines(
        f"Env:       {checked['env']}",
        f"  sees     {' '.join(checked['observation_space'].split())[:200]}",
        f"  acts     {' '.join(checked['action_space'].split())[:200]}",
        f"  random   {chance or 'no episode ended in the time given'}",
        f"Algorithm: {checked['algo']}",
        *(f"  chosen   {choice}" for choice in checked["choices"]),
        f"Engine:    {checked['engine']} ({checked['engine_reason']})",
        *([f"Metric:    {checked['metric']}"] if checked["metric"] != "mean_reward" else []),
        f"Searched:  {', '.join(map(short_name, checked['parameters'])) or 'nothing'}",
        f"Plan:      {first}",
        *(f"           {line}" for line in rest),
        f"Time:      about {duration(checked['estimated_seconds'])}{spread}, "
        f"with {count(checked['workers'], 'trial')} at a time",
        f"           one training of the baseline takes about {duration(checked['seconds_per_training'])}",
        f"Memory:    about {checked['trial_memory_bytes'] / 1e9:,.1f} GB for each trial, without the env's own, "
        f"of {checked['machine_memory_bytes'] / 1e9:,.1f} GB",
        f"Disk:      about {checked['estimated_bytes'] / 1e6:,.1f} MB",
    )
    print_warnings(checked["warnings"])


def print_comparison(compared: Compared) -> None:
    for table in list_tables(compared):
        print_lines(*as_text(table), "")
    print_lines(
        *textwrap.wrap(caption(compared), 100),
        *(f"Wrote {format_path(Path(f))}" for f in compared["files"]),
    )


def print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)


def print_training(trained: Trained, place: str) -> None:
    """The last lines of a single training. Like those of a search, they fit 15 rows."""
    path = Path(trained["path"])
    run = RunSummary(read_run(path), path)
    scores = score_lines(trained["metrics"])
    if len(scores) > _MOST_SCORE_LINES:
        scores[_MOST_SCORE_LINES - 1 :] = [f"and {len(scores) - _MOST_SCORE_LINES + 1} more, in metrics.json"]
    misses = textwrap.wrap(" ".join(run.missed_limits), COLUMNS, max_lines=2, placeholder=" ...")
    print_lines(
        *misses,
        *scores,
        *describe_limits(run.state, run.best),
        f"Exported to {place}",
        "This is one seed, and another may score very differently. To train five:",
        f"  {run.commands.build('train', '--seeds', '5')}",
    )


def score_lines(metrics: Scored) -> list[str]:
    lines = [
        f"Return {number(metrics['mean_reward'])} +- {number(metrics['std_reward'])} over "
        f"{count(metrics['episodes'], 'episode')} of mean length {number(metrics['mean_length'])}"
    ]
    if metrics["success_rate"] is not None:
        lines.append(f"Success rate {metrics['success_rate']:.0%}")
    if metrics["cut_episodes"]:
        lines.append(f"{count(metrics['cut_episodes'], 'episode')} cut at eval.max_episode_steps")
    if "meets_requirements" in metrics:
        lines.append(f"{'Meets' if metrics['meets_requirements'] else 'Misses'} search.require")
    reducers = metrics.get("info_reducers", {})
    return lines + [
        f"{Metric(info_metric(key)).label(reducers)} {number(v)}" for key, v in metrics["info"].items()
    ]
