"""The driver's side of the jobs that train on other nodes. On one machine it has nothing to do."""

import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tunerl.execution.assignment import Arrival, Assignment
from tunerl.execution.node_scratch import SECONDS_UNTIL_REMOVAL, take_remains
from tunerl.execution.relay import start_relay
from tunerl.files import remove
from tunerl.runs.file_stamps import stamp_of
from tunerl.runs.trial_store import TrialStore


class Remains:
    """The stack and the last output of a dead worker, on their way from its node to the trial's folder."""

    def __init__(self, assignment: Assignment, node: str) -> None:
        self._store = TrialStore(Path(assignment.folder))
        output = stamp_of(self._store.output)
        known_sizes = {self._store.hang.name: 0, self._store.output.name: output.size if output else 0}
        place = NodeAffinitySchedulingStrategy(node, soft=False)
        task = ray.remote(take_remains).options(num_cpus=0, max_retries=0, scheduling_strategy=place)
        self._answer = task.remote(assignment.command, assignment.id, known_sizes)
        self._deadline = time.monotonic() + SECONDS_UNTIL_REMOVAL

    def collect(self) -> bool:
        """Writes them if they have come. Returns False while they still may. It never waits."""
        ready, _ = ray.wait([self._answer], timeout=0)
        if not ready:
            return time.monotonic() > self._deadline
        with suppress(RayError, OSError):  # the node is gone too, or the disk is full
            for name, content in ray.get(self._answer).items():
                with (self._store.path / name).open("ab") as file:
                    file.write(content)
        return True


class OtherNodes:
    """Runs the relay, lets workers with disks of their own write through it, and knows where trials have paused."""

    def __init__(self) -> None:
        self._relay: Any = None
        self._nodes: dict[str, str] = {}
        """By the id of a Tune trial whose worker has a disk of its own, that worker's node."""
        self._homes: dict[str, str] = {}
        """By the id of one of our trials, the node that may have a copy of its folder."""
        self._copies: Counter[str] = Counter()
        """How many of those each node has."""

    def admit(self, assignment: Assignment, arrival: Arrival) -> None:
        if self._relay is None:
            self._relay = start_relay(assignment.command, assignment.driver_node)
        if arrival.has_own_disk:
            self._nodes[assignment.id] = arrival.node
            Path(assignment.permit).mkdir()

    def has_own_disk(self, tune_id: str) -> bool:
        return tune_id in self._nodes

    def release(self, assignment: Assignment) -> None:
        """Notes that a job is over, so that its worker can write no more."""
        trial = assignment.job.trial
        if (old_home := self._homes.pop(trial, None)) is not None:
            self._copies[old_home] -= 1
        if (node := self._nodes.get(assignment.id)) is not None:
            remove(Path(assignment.permit))
            self._homes[trial] = node
            self._copies[node] += 1

    def ask_for_remains(self, assignment: Assignment) -> Remains | None:
        """For a job whose worker has died. None if that worker wrote straight into the run folder."""
        if (node := self._nodes.get(assignment.id)) is None:
            return None
        remove(Path(assignment.permit))
        return Remains(assignment, node)

    def forget(self, tune_id: str) -> None:
        self._nodes.pop(tune_id, None)

    def choose_worker(self, trial: str, idle: list[str]) -> int:
        """The position of the idle Tune trial whose worker suits a trial best.

        That is one on the trial's own node, or else on the node to which the fewest others may want to return.
        A trial never waits for its own node: on another node, it fetches its files from the run folder.
        """
        home = self._homes.get(trial)

        def merit(position: int) -> tuple[bool, int, int]:
            node = self._nodes.get(idle[position], "")
            return node == home, -self._copies[node], position

        return max(range(len(idle)), key=merit)

    def close(self) -> None:
        if self._relay is not None:
            ray.kill(self._relay)
            self._relay = None
