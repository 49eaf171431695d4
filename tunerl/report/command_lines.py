"""Builds the `tunerl` commands that the terminal and the page offer."""

import os
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self


def format_path(path: Path) -> str:
    """A path for display: relative to the current folder if it lies within it."""
    if path.is_relative_to(Path.cwd()):
        return str(path.relative_to(Path.cwd()))
    return str(path)


@dataclass(frozen=True)
class CommandLines:
    """How a reader names a run and calls tunerl. The default program suits a page, which may be read anywhere."""

    run: Path
    program: tuple[str, ...] = ("tunerl",)

    @classmethod
    def for_this_shell(cls, path: Path) -> Self:
        """Commands that the user can paste here and now, whether or not their virtual environment is active."""
        return cls(Path(format_path(path)), _find_program())

    def path(self, *within: str) -> str:
        """The run's folder, or a place within it, in a form that can't be taken for an option."""
        text = str(self.run.joinpath(*within))
        return f"./{text}" if text.startswith("-") else text

    def beside(self, suffix: str) -> str:
        """A name for a new folder next to the run's."""
        if not self.run.name:  # the run is the current folder
            return f"../{Path.cwd().name}-{suffix}"
        return f"{self.path()}-{suffix}"

    def build(self, name: str, *options: str, within: str = "") -> str:
        """The command `name` on the run's folder, or on the place `within` it."""
        return shlex.join([*self.program, name, self.path(within), *options])


def _find_program() -> tuple[str, ...]:
    scripts = Path(sys.executable).parent
    if not (scripts / "tunerl").exists():
        return sys.executable, "-m", "tunerl"
    if str(scripts) in os.environ.get("PATH", "").split(os.pathsep):
        return ("tunerl",)
    return (format_path(scripts / "tunerl"),)
