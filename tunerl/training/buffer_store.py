"""Keeps the filled part of a replay buffer on disk, for a trial that may have to resume."""

import pickle
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer

SavedBuffer = dict[str, Any]
_SHARE_OF_TRAINING_TIME = 0.05


class BufferStore:
    """Saves a replay buffer to a file beside the checkpoints.

    The file is not part of a checkpoint, so it may be older than the latest one.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._next_save_at = 0.0

    def save(self, buffer: Any, train_seconds: float, force: bool) -> None:
        """Saves the buffer if a save is due, or if `force` is set.

        A save is due once training since the last one has taken twenty times as long as the save is expected to.
        """
        if not force and train_seconds < self._next_save_at:
            return
        started = time.perf_counter()
        partial = self._path.with_suffix(".partial")
        write_buffer(buffer, partial)
        partial.replace(self._path)
        # A buffer that is still filling will cost more the next time.
        expected = (time.perf_counter() - started) * (1 if buffer.full else 2)
        self._next_save_at = train_seconds + expected / _SHARE_OF_TRAINING_TIME


def write_buffer(buffer: Any, path: Path) -> None:
    arrays = {name: array[: buffer.size() + 1] for name, array in _arrays(buffer).items()}
    state = {"arrays": arrays, "pos": buffer.pos, "full": buffer.full}
    state["episode_starts"] = getattr(buffer, "_current_ep_start", None)
    with path.open("wb") as file:
        pickle.dump(state, file, protocol=5)


def read_buffer(path: Path) -> SavedBuffer | None:
    """Reads a saved buffer. Returns None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return pickle.load(file)
    except (OSError, EOFError, pickle.UnpicklingError):
        return None


def refill(buffer: Any, saved: SavedBuffer) -> None:
    """Copies saved transitions into a new buffer, and ends the episodes that were under way."""
    for name, array in _arrays(buffer).items():
        array[: len(saved["arrays"][name])] = saved["arrays"][name]
    buffer.pos, buffer.full = saved["pos"], saved["full"]
    if saved["episode_starts"] is not None:
        buffer._current_ep_start = saved["episode_starts"]
    end_open_episodes(buffer)


def bytes_of_row(buffer: Any) -> int:
    return sum(array[:1].nbytes for array in _arrays(buffer).values())


def _arrays(buffer: Any) -> dict[tuple[str, Any], np.ndarray]:
    """Every array with a row for each transition, those of Dict observations included."""
    found = {}
    for name, value in vars(buffer).items():
        for key, array in value.items() if isinstance(value, dict) else [(None, value)]:
            if isinstance(array, np.ndarray) and array.shape[:2] == (buffer.buffer_size, buffer.n_envs):
                found[name, key] = array
    return found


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
