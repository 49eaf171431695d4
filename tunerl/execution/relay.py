"""The actor through which workers on other nodes reach the driver's disk and clock.

It is a process of its own on the driver's node, so no file passes through the driver's loop or memory. The driver
starts it when the first such worker turns up, and it ends with the driver.
"""

import os
import time
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tunerl.errors import cause_of, is_disk_full
from tunerl.execution.file_transfer import FolderServer, Piece, Span, TransferError
from tunerl.runs.file_stamps import Stamp, stamp_of

_CALLS_AT_A_TIME = 8


class RunFolderFullError(TransferError):
    """The run folder's disk is full, so no trial can go on."""


class _RelayActor(FolderServer):
    def now(self) -> float:
        return time.time()

    def existing(self, paths: list[str]) -> list[str]:
        return [path for path in paths if os.path.exists(path)]

    def stamps_of(self, paths: list[str]) -> dict[str, Stamp]:
        return {path: stamp for path in paths if os.path.isfile(path) and (stamp := stamp_of(Path(path)))}


def start_relay(name: str, node: str) -> Any:
    """Starts the actor, and returns its handle. If its process is killed, Ray starts another and repeats the calls."""
    actor: Any = ray.remote(_RelayActor)
    return actor.options(
        name=name,
        num_cpus=0,
        max_concurrency=_CALLS_AT_A_TIME,
        max_restarts=-1,
        max_task_retries=-1,
        scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
    ).remote()


class Relay:
    """A worker's side of the relay. Each call waits for its answer, and raises TransferError if it fails."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._actor: Any = None

    def stamps(self, folder: str) -> dict[str, Stamp]:
        return self._call("stamps", folder)

    def read(self, folder: str, spans: list[Span]) -> list[bytes]:
        return self._call("read", folder, spans)

    def write(
        self, folder: str, permit: str, removed: list[str], pieces: list[Piece]
    ) -> dict[str, Stamp | None]:
        return self._call("write", folder, permit, removed, pieces)

    def existing(self, paths: list[str]) -> list[str]:
        """Those of these paths that exist on the driver's node."""
        return self._call("existing", paths)

    def stamps_of(self, paths: list[str]) -> dict[str, Stamp]:
        """The stamps of those of these paths that are files on the driver's node."""
        return self._call("stamps_of", paths)

    def clock_lead(self) -> float:
        """How many seconds this node's clock is ahead of the driver's, to within the time that an answer travels."""
        drivers_time = self._call("now")
        return time.time() - drivers_time

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            self._actor = self._actor or ray.get_actor(self._name)
            return ray.get(getattr(self._actor, method).remote(*arguments))
        except RayTaskError as error:
            if is_disk_full(error.cause):
                raise RunFolderFullError(str(error.cause)) from None
            raise TransferError(cause_of(error.cause)) from None
        except (RayError, ValueError) as error:  # the latter if Ray knows no such actor
            raise TransferError(cause_of(error)) from None
