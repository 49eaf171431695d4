"""The dashboard's page that compares runs: the tables of `tunerl compare`, and the learning curves."""

import shlex
from pathlib import Path
from typing import Any

from tunerl.errors import InputError
from tunerl.findings.compare_entries import Entry
from tunerl.findings.compare_runs import MOST_ENTRIES, build_comparison
from tunerl.report.comparison_curves import curve_of, panels
from tunerl.report.comparison_tables import caption, list_tables
from tunerl.report.wording import round_number


def comparison_content(runs: dict[str, Path]) -> dict[str, Any]:
    """The data of the page that compares these runs, given by name. Raises InputError if they can't be compared."""
    if not 2 <= len(runs) <= MOST_ENTRIES:
        raise InputError(f"Choose from 2 to {MOST_ENTRIES} runs to compare.")
    entries = [Entry.read(name, path) for name, path in runs.items()]
    result = build_comparison(entries)
    return {
        "tables": list_tables(result),
        "caption": caption(result),
        "warnings": result["warnings"],
        "command": shlex.join(["tunerl", "compare", *map(str, runs.values()), "--to", "comparison"]),
        "panels": [
            {
                "title": title,
                "metric": " or ".join(
                    dict.fromkeys(entries[number].state.settings.metric_label for number, _ in curves)
                ),
                "curves": [_curve(entries[number], number, task) for number, task in curves],
            }
            for title, curves in panels(entries).items()
        ],
    }


def _curve(entry: Entry, number: int, task: int) -> dict[str, Any]:
    curve = curve_of(entry, task)
    scores = {
        end: [round_number(getattr(score, end)) for score in curve.scores] for end in ("mean", "low", "high")
    }
    return {"name": entry.name, "number": number, "steps": curve.steps, "seconds": curve.seconds} | scores
