"""Measurements that are kept as they finish, so that a long benchmark can be stopped and continued."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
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
    """The processor's name, and its widest vector instructions. A virtual machine hides the model's number."""
    from torch.backends.cpu import get_cpu_capability

    from tunerl.checks import machine

    return f"{machine.hardware()['cpu']}, {get_cpu_capability()}"


def spread(values: list[float], digits: int = 0) -> str:
    return f"{sum(values) / len(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
