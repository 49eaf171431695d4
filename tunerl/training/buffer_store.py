"""Keeps a replay buffer on disk, for a trial that may pause or have to resume.

The file is a series of pickled segments. The first has all filled rows, and each later one the rows that have changed
since. So a pause costs as much as the training before it has added, however large the buffer is.
"""

import pickle
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

from tunerl.runs import buffer_file

Segment = dict[str, Any]
_SHARE_OF_TRAINING_TIME = 0.05
# The file is written anew once it holds this many times the buffer's rows.
_MOST_ROWS_IN_FILE = 1.5


@dataclass(frozen=True)
class SavedBuffer:
    """The whole segments of a file."""

    segments: list[Segment]
    size: int | None
    """The length of the file, or None if no segment can be added to it, as after a torn end."""


class BufferStore:
    """Saves one model's replay buffer to a file beside the checkpoints.

    The file is not part of a checkpoint, so it may be a little older or newer than the latest one.

    :param saved: What the file holds, if the model's buffer was filled from it.
    """

    def __init__(self, path: Path, model: Any, saved: SavedBuffer | None = None) -> None:
        self._path = path
        self._model = model
        self._next_save_at = 0.0
        self._rows_in_file = 0
        self._file_size = saved.size if saved else None
        if saved is not None and saved.size is not None:
            self._rows_in_file = sum(map(_count_rows, saved.segments))
            self._note_saved()
            # Ending the open episodes has changed rows since they were read, so compare with the file's.
            for name, column in self._saved_columns.items():
                _fill(column, name, saved)

    def save(self, train_seconds: float, force: bool) -> None:
        """Saves the buffer if `force` is set, or if training has since taken twenty times as long as the last save."""
        if not force and train_seconds < self._next_save_at:
            return
        started = time.perf_counter()
        buffer = self._model.replay_buffer
        steps = self._model.num_timesteps
        # If the file has been removed or cut since the last save, the new rows alone would pass for the buffer.
        is_as_left = self._path.exists() and self._path.stat().st_size == self._file_size
        rows = self._changed_rows() if is_as_left else None
        if rows is not None and self._rows_in_file + len(rows) <= _MOST_ROWS_IN_FILE * buffer.size():
            _append(self._path, _make_segment(buffer, rows) | {"rows": rows}, steps)
            self._rows_in_file += len(rows)
        else:
            partial = self._path.with_suffix(".partial")
            write_buffer(buffer, partial, steps)
            partial.replace(self._path)
            self._rows_in_file = buffer.size()
        self._file_size = self._path.stat().st_size
        self._note_saved()
        self._next_save_at = train_seconds + (time.perf_counter() - started) / _SHARE_OF_TRAINING_TIME

    def _note_saved(self) -> None:
        buffer = self._model.replay_buffer
        self._saved_position = buffer.pos
        self._saved_steps = self._model.num_timesteps
        self._saved_columns = {
            name: array[: buffer.size() + 1].copy()
            for name, array in _arrays(buffer).items()
            if array.ndim == 2 and array.dtype != object
        }

    def _changed_rows(self) -> np.ndarray:
        """The rows that were added since the last save, and the older ones in which a single number has changed.

        HER, for one, writes an episode's length into all its rows when it ends.
        """
        buffer = self._model.replay_buffer
        added = min((self._model.num_timesteps - self._saved_steps) // buffer.n_envs, buffer.buffer_size)
        is_changed = np.zeros(buffer.buffer_size, dtype=bool)
        # A reset ends the episode in the row before, and `optimize_memory_usage` writes into the row after.
        is_changed[(self._saved_position + np.arange(-1, added + 1)) % buffer.buffer_size] = True
        arrays = _arrays(buffer)
        for name, before in self._saved_columns.items():
            is_changed[: len(before)] |= (arrays[name][: len(before)] != before).any(axis=1)
        return np.flatnonzero(is_changed[: buffer.size() + 1])


def _make_segment(buffer: Any, rows: slice | np.ndarray) -> Segment:
    return {
        "arrays": {name: array[rows] for name, array in _arrays(buffer).items()},
        "pos": buffer.pos,
        "full": buffer.full,
        "episode_starts": getattr(buffer, "_current_ep_start", None),
    }


def _count_rows(segment: Segment) -> int:
    return max(map(len, segment["arrays"].values()), default=0)


def _append(path: Path, segment: Segment, steps: int) -> None:
    buffer_file.append(path, steps, lambda file: pickle.dump(segment, file, protocol=5))


def write_buffer(buffer: Any, path: Path, steps: int = 0) -> None:
    """Writes all filled rows, as a file of one segment."""
    buffer_file.create(path)
    _append(path, _make_segment(buffer, slice(buffer.size() + 1)), steps)


def read_buffer(path: Path) -> SavedBuffer | None:
    """Reads a saved buffer, up to any torn end. Returns None if the file is missing, or has no whole segment."""
    if path.is_file() and not buffer_file.has_checksums(path):
        return _read_plain_pickles(path)
    # The coordinator has verified the file as far as its checkpoint needs it. A save after that may have been torn,
    # and in a Tuner of the user's own the last segment is the only one.
    extents = buffer_file.whole_segments(path, verify=False)
    if extents and not buffer_file.is_intact(path, extents[-1]):
        extents.pop()
    if not extents:
        return None
    segments = []
    with path.open("rb") as file:
        for extent in extents:
            file.seek(extent.start)
            segments.append(pickle.load(file))
    size = path.stat().st_size
    return SavedBuffer(segments, size if size == extents[-1].end else None)


def _read_plain_pickles(path: Path) -> SavedBuffer | None:
    segments = []
    with suppress(Exception), path.open("rb") as file:  # A damaged pickle can raise anything.
        while file.peek(1):
            segments.append(pickle.load(file))
    return SavedBuffer(segments, None) if segments else None


def _fill(array: np.ndarray, name: tuple[str, Any], saved: SavedBuffer) -> None:
    for segment in saved.segments:
        array[segment.get("rows", slice(_count_rows(segment)))] = segment["arrays"][name]


def refill(buffer: Any, saved: SavedBuffer) -> None:
    """Copies saved transitions into a new buffer, and ends the episodes that were under way."""
    for name, array in _arrays(buffer).items():
        _fill(array, name, saved)
    latest = saved.segments[-1]
    buffer.pos = latest["pos"]
    buffer.full = latest["full"]
    if latest["episode_starts"] is not None:
        buffer._current_ep_start = latest["episode_starts"]
    end_open_episodes(buffer)


def _arrays(buffer: Any) -> dict[tuple[str, Any], np.ndarray]:
    """Every array with a row for each transition, those of Dict observations included."""
    arrays = {}
    for name, value in vars(buffer).items():
        for key, array in value.items() if isinstance(value, dict) else [(None, value)]:
            if isinstance(array, np.ndarray) and array.shape[:2] == (buffer.buffer_size, buffer.n_envs):
                arrays[name, key] = array
    return arrays


def end_open_episodes(buffer: Any) -> None:
    """Marks the buffer's unfinished episodes as truncated, for when the envs are reset.

    Otherwise n-step returns and hindsight goals would run on into the next episode.
    """
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings(action="ignore"):
            buffer.truncate_last_trajectory()
    elif buffer.size() and buffer.handle_timeout_termination:
        still_open = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, still_open] = buffer.timeouts[buffer.pos - 1, still_open] = 1
