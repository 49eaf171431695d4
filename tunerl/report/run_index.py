"""The dashboard's index: finding the runs under a folder, and the row of each."""

import os
import time
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from tunerl.findings.ranking import Best
from tunerl.report.leaderboard_data import Cell
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import explain_label
from tunerl.report.wording import NOTHING, duration, number, shorten, trials_begun
from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState

# The result comes first, so that a phone shows it beside the run's name.
HEADS = (
    "Test score",
    "Verdict",
    "State",
    "Algorithm",
    "Env",
    "Metric",
    "Trials",
    "Search score",
    "Time",
    "Started",
)
# So that a dashboard on a home folder still answers at once.
_MOST_LEVELS = 4
_MOST_FOLDERS = 5000
_LONGEST_ENV_LABEL = 50
# Looking for new runs takes at most about 1% of the time.
_REST_FOR_EACH_SECOND_OF_LOOKING = 100


def is_run(path: Path) -> bool:
    return os.path.isfile(RunFolder(path).journal)


class RunFinder:
    """Remembers the runs under a folder, so that a page's polls need not walk through all its subfolders."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._runs: dict[str, Path] = {}
        self._next_look = 0.0

    def list_runs(self) -> dict[str, Path]:
        """The runs by name. The larger the folder, the longer a new run may take to show."""
        if time.monotonic() >= self._next_look:
            self._look()
        return {name: path for name, path in self._runs.items() if is_run(path)}

    def find(self, name: str) -> Path | None:
        """The run of this name, if there is one. Only a name that is not known yet starts a search."""
        path = self._runs.get(name)
        if path is None or not is_run(path):
            self._look()
        return self._runs.get(name)

    def _look(self) -> None:
        started = time.thread_time()
        self._runs = runs_in(self._root)
        self._next_look = time.monotonic() + _REST_FOR_EACH_SECOND_OF_LOOKING * (time.thread_time() - started)


def runs_in(root: Path) -> dict[str, Path]:
    """The runs in a folder and in those below it, linked ones too, by their relative paths. Each is listed once."""
    runs = {}
    seen = {root}
    level = [root]
    for _ in range(_MOST_LEVELS):
        below = islice((path for folder in level for path in _subfolders(folder)), _MOST_FOLDERS)
        level = []
        # A link such as `latest` comes last, so that a run that is here anyway keeps its own name.
        for path in sorted(below, key=lambda path: (path.is_symlink(), path)):
            if (real := path.resolve()) in seen:
                continue
            seen.add(real)
            if is_run(path):
                runs[path.relative_to(root).as_posix()] = path
            else:
                level.append(path)
    return runs


def _subfolders(folder: Path) -> list[Path]:
    try:
        return [path for path in folder.iterdir() if not path.name.startswith(".") and os.path.isdir(path)]
    except OSError:
        return []


def index_row(state: RunState, folder: RunFolder) -> dict[str, Any]:
    """A run's cells under `HEADS`, and whether it can be compared with another."""
    summary = RunSummary(state, folder.path)
    best = summary.best
    test = best.test if best else None
    delivers_one_model = state.is_race or state.experiment.kind == "training"
    test_score: float | None = None
    if test:
        test_score = test.mean
    elif best and best.agent and delivers_one_model:
        test_score = best.agent.mean
    search_score = best.search_score if best and state.is_search else None
    began = datetime.fromisoformat(state.header.created)
    direction = "higher" if state.metric.sign > 0 else "lower"
    objective = test.objective if test else None
    metric = f"{explain_label(state, objective)}, {direction} is better"

    def text_cell(text: str | None) -> Cell:
        return text or NOTHING, text

    def score_cell(score: float | None) -> Cell:
        if score is None:
            return NOTHING, None
        text = number(score)
        if state.listed_tasks:
            text += " scaled"
        return text, state.metric.gain(score)

    cells: dict[str, Cell] = {
        "Test score": score_cell(test_score),
        "Verdict": text_cell(summary.headline.label),
        "State": text_cell(state.status),
        "Algorithm": text_cell(_name_algorithms(state, best)),
        "Env": text_cell(shorten(state.experiment.env_label, _LONGEST_ENV_LABEL)),
        "Metric": text_cell(metric),
        "Trials": (trials_begun(state), summary.trial_states.total()),
        "Search score": score_cell(search_score),
        "Time": (duration(state.elapsed), state.elapsed),
        "Started": (f"{began:%Y-%m-%d %H:%M}", began.timestamp()),
    }
    return {"cells": {head: cells[head] for head in HEADS}, "is_tested": test is not None}


def _name_algorithms(state: RunState, best: Best | None) -> str:
    """Such as "sac (over ppo, td3)", where the scores are those of one algorithm among several."""
    if best is None or len(state.experiment.specs) == 1:
        return state.experiment.algo_label
    chosen = state.experiment.algo_of(best.params)
    others = [algo for algo in state.experiment.specs if algo != chosen]
    return f"{chosen} (over {', '.join(others)})"
