"""TensorBoard events of one training, with env steps as the axis of every curve."""

import json
import time
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from stable_baselines3.common.logger import KVWriter
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.summary import hparams

from tunerl.spec.distributions import is_number


class TensorBoardOutput(KVWriter):
    """An output for SB3's logger. It writes at once, where a SummaryWriter would start a thread."""

    def __init__(self, folder: Path) -> None:
        # The suffix keeps a trial that resumes within the same second from overwriting its earlier file.
        self._writer = EventsWriter(str(folder / "events"), f".{time.time_ns()}")

    def write(self, key_values: dict[str, Any], key_excluded: dict[str, Any], step: int = 0) -> None:
        values = [
            Summary.Value(tag=k, simple_value=float(v)) for k, v in key_values.items() if isinstance(v, Real)
        ]
        self._write(Summary(value=values), step)

    def write_params(self, params: Mapping[str, Any]) -> None:
        """For the HParams tab, which has no place for a list or a mapping unless it is text."""
        shown = {k: v if is_number(v) or isinstance(v, str) else json.dumps(v) for k, v in params.items()}
        _, session_start, _ = hparams(shown, {})
        self._write(session_start, 0)

    def _write(self, summary: Summary, step: int) -> None:
        self._writer.write_event(Event(wall_time=time.time(), step=step, summary=summary))
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
