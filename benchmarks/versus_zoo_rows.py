"""The rows of versus_zoo.py: their tasks, sizes and names, and the file that keeps what was measured."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
EVALUATIONS = 10
EPISODES = 5
RETRAINING_SEEDS = 10
Record = dict[str, Any]
TASKS = {"cartpole": "CartPole-v1", "pendulum": "Pendulum-v1", "lunarlander": "LunarLander-v3"}
_SIZES = ("cartpole:30x30000", "pendulum:12x40000", "lunarlander:12x40000")
FULL_RUN = ("time:cartpole:6x30000", *(f"{part}:{size}" for part in ("time", "agent") for size in _SIZES))
SEARCHES = {"time": ("zoo", "tunerl", "sb3"), "agent": ("zoo", "budget")}


@dataclass(frozen=True, order=True)
class Size:
    """A search, whichever tool runs it. Both parts share the Zoo's search of one size and repeat."""

    task: str
    trials: int
    steps: int
    repeat: int

    @property
    def env(self) -> str:
        return TASKS[self.task]

    def __str__(self) -> str:
        return f"{self.task}:{self.trials}x{self.steps}:{self.repeat}"


def parse_row(text: str) -> tuple[str, Size]:
    found = re.fullmatch(rf"(time|agent):({'|'.join(TASKS)}):([1-9]\d*)x([1-9]\d*)(?::(\d+))?", text)
    if not found:
        raise SystemExit(
            f"{text}: write time|agent:{'|'.join(TASKS)}:TRIALSxSTEPS[:REPEAT], "
            "such as agent:pendulum:12x40000:1."
        )
    part, task, trials, steps, repeat = found.groups()
    return part, Size(task, int(trials), int(steps), int(repeat or 0))


class Results:
    """One JSON line for each finished measurement. A later line replaces an earlier one of the same thing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = path.read_text().splitlines() if path.exists() else []
        self.records: list[Record] = [json.loads(line) for line in lines]

    def add(self, size: Size, kind: str, record: Record) -> None:
        self.records.append({"size": vars(size), "kind": kind} | record)
        with self.path.open("a") as file:
            file.write(json.dumps(self.records[-1]) + "\n")

    def sizes(self) -> list[Size]:
        return sorted({Size(**record["size"]) for record in self.records})

    def _of(self, size: Size, kind: str) -> list[Record]:
        return [record for record in self.records if (record["size"], record["kind"]) == (vars(size), kind)]

    def search(self, size: Size, kind: str) -> Record | None:
        found = self._of(size, kind)
        if kind == "budget":
            # A search that was given the time of an older Zoo search says nothing about the present one.
            zoo = self.search(size, "zoo")
            found = [record for record in found if zoo and record["budget"] == zoo["seconds"]]
        return found[-1] if found else None

    def retrained(self, size: Size, winner: Record) -> dict[int, float | None]:
        """Scores by the seed's number. None stands for a training that diverged."""
        return {r["number"]: r["score"] for r in self._of(size, "retrain") if r["winner"] == winner}
