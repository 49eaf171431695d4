"""What the benchmarks share: results that are kept so that a long one can be continued, and the cells of tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import Any

RESULTS = Path(__file__).parents[1] / "results"


class Kept:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.found: dict[str, Any] = (
            dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
        )

    def get(self, key: str, measure: Callable[[], Any]) -> Any:
        if key not in self.found:
            self.found[key] = measure()
            with self._path.open("a") as file:
                print(json.dumps([key, self.found[key]]), file=file)
            print(key, self.found[key], file=sys.stderr, flush=True)
        return self.found[key]


def timed_search(space: dict[str, Any], folder: Path, more_variables: dict[str, str] | None = None) -> float:
    """The seconds of `tunerl search`, from outside. The run is `folder / "run"`."""
    (folder / "space.yaml").write_text(json.dumps(space))
    command = [sys.executable, "-m", "tunerl", "search", folder / "space.yaml", "--out", folder / "run"]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    done = subprocess.run(command, env=variables | (more_variables or {}), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    return round(time.perf_counter() - started, 1)


def processor() -> str:
    """The processor's name and generation, such as "AMD EPYC, znver4". A virtual machine hides the model's number."""
    from llvmlite.binding import get_host_cpu_name

    from tunerl.checks import machine

    return f"{machine.hardware()['cpu']}, {get_host_cpu_name()}"


def spread(values: list[float], digits: int = 0) -> str:
    """The mean, and the range."""
    return with_range(fmean(values), values, f",.{digits}f")


def with_range(figure: float, values: Sequence[float], form: str) -> str:
    """A figure, and the range of the values that it sums up, as in "1.5 (1.2 to 1.9)"."""
    return f"{figure:{form}} ({min(values):{form}} to {max(values):{form}})"


def median_and_range(values: Sequence[float], form: str) -> str:
    return with_range(median(values), values, form)


def ratio_of_best(ours: Sequence[float], theirs: Sequence[float], form: str) -> str:
    """The ratio of two sides' best speeds, and its range over the rounds in which they took turns."""
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    return with_range(max(ours) / max(theirs), ratios, form)
