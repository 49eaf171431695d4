"""The option `--verbose`, which every command takes."""

import logging
from typing import Annotated

import typer


def _show_debug_lines(wanted: bool) -> None:
    logger = logging.getLogger("tunerl")
    if wanted and not logger.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)


Verbose = Annotated[
    bool,
    typer.Option("--verbose", callback=_show_debug_lines, help="Show tunerl's debug lines, and Ray's own."),
]
