"""Compares runs and sets of seeds. That needs neither Ray nor torch."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tunerl.api.options import PathLike, local_path, unused_folder
from tunerl.caller import option
from tunerl.errors import InputError
from tunerl.files import whole_or_nothing, write_atomically
from tunerl.findings.compare_entries import Entry
from tunerl.findings.compare_runs import MOST_ENTRIES, Compared, build_comparison
from tunerl.report import comparison_tables as tables


def compare(
    *folders: PathLike | Iterable[PathLike], names: Sequence[str] | None = None, to: PathLike | None = None
) -> Compared:
    """Compares the test scores of runs, and of folders that `train(..., seeds=N)` made.

    :param folders: Two or more paths or `Run`s, one by one or in a list.
    :param names: One for each folder. By default, the folders' own.
    :param to: A new or empty folder for the figures and the tables.
    :return: What `tunerl compare --json` prints.
    :raises InputError: If a folder has no test scores, or an argument can't be used.
    """
    listed = (
        folder for group in folders for folder in ([group] if isinstance(group, str | os.PathLike) else group)
    )
    paths = [local_path(folder, "folders").resolve() for folder in listed]
    if not 2 <= len(paths) <= MOST_ENTRIES:
        raise InputError(f"compare takes from 2 to {MOST_ENTRIES} folders, and was given {len(paths)}.")
    if twice := next((path for path in paths if paths.count(path) > 1), None):
        raise InputError(f"{twice} is named twice. Name each folder once.")
    target = None if to is None else unused_folder(to, "to")
    entries = list(map(Entry.read, _names(paths, names), paths))
    result = build_comparison(entries)
    if target is not None:
        with whole_or_nothing(target):
            _write(result, entries, target)
    return result


def _names(paths: list[Path], given: Sequence[str] | None) -> list[str]:
    if given is None:
        folder_names = [path.name for path in paths]
        return (
            folder_names
            if len(set(folder_names)) == len(folder_names)
            else [os.path.relpath(p, os.path.commonpath(paths)) for p in paths]
        )
    names = [given] if isinstance(given, str) else list(map(str, given))
    if len(names) != len(paths) or len(set(names)) < len(names) or not all(map(str.strip, names)):
        raise InputError(
            f"{option('names')}: give {len(paths)} different names, one for each folder, and not: {', '.join(names)}."
        )
    return names


def _write(result: Compared, entries: list[Entry], folder: Path) -> None:
    from tunerl.report.comparison_figures import write_figures  # Matplotlib is slow to import

    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {
        "table.csv": tables.entries_as_csv,
        "pairs.csv": tables.pairs_as_csv,
        "table.md": tables.as_markdown,
        "table.tex": tables.as_latex,
    }.items():
        write_atomically(folder / name, text(result))
    result["warnings"] += write_figures(entries, folder)
    result["files"] = sorted(map(str, folder.iterdir()))
