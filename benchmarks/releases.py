"""Runs the working tree or an earlier release from the same virtual environment."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).parents[1]
RELEASE_ONE = "b6b9cb9"


@contextmanager
def beside(commit: str) -> Iterator[dict[str, Path]]:
    """The folders that hold the package at that commit and in the working tree, by name."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", commit, "tunerl"])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield {commit: Path(folder), "now": REPOSITORY}


def start(tree: Path, *arguments: object) -> "subprocess.Popen[str]":
    """Python with that tree's tunerl, and with its standard error piped."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return subprocess.Popen(
        [sys.executable, "-P", *map(str, arguments)],
        env=variables | {"PYTHONPATH": str(tree)},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )
