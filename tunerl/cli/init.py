"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tunerl.api.options import local_path
from tunerl.cli.verbose import Verbose


def init(
    env: Annotated[
        str,
        typer.Argument(metavar="ENV", help="A Gymnasium id, module:Id, or module:function for your own env."),
    ],
    algo: Annotated[
        str | None,
        typer.Option("--algo", metavar="A", help="The algorithm. By default, one that suits the env."),
    ] = None,
    from_zoo: Annotated[
        Path | None,
        typer.Option(
            "--from-zoo", metavar="FILE", help="Search around the env's entry in this RL Zoo recipe file."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out",
            "-o",
            metavar="SPACE",
            help="The file to write. By default, named after env and algorithm.",
        ),
    ] = None,
    verbose: Verbose = False,
) -> None:
    """Write a commented space file to start from."""
    from tunerl.scaffold.space_file import write_space

    path = write_space(env, algo=algo, from_zoo=from_zoo, out=out and local_path(out, "out"))
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("# Note: "):
            typer.echo(line.removeprefix("# "), err=True)
    typer.echo(f"Wrote {path}. Next: tunerl check {shlex.quote(str(path))}")
