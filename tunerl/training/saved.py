"""The state that a checkpoint holds for one training."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from tunerl.runs import migrate
from tunerl.runs.trial_store import Checkpoint
from tunerl.training.buffer_store import SavedBuffer, read_buffer
from tunerl.training.logs import HistoryRow, LogPosition
from tunerl.training.snapshots import Snapshot


@dataclass
class Progress:
    """A training's counters and best scores, which a checkpoint holds beside the model and its normaliser."""

    index: int = 0
    """The index of the last evaluation."""
    train_seconds: float = 0.0
    eval_seconds: float = 0.0
    seconds: float = 0.0
    """All its time so far: also that for opening envs and writing checkpoints."""
    last_evaluation_seconds: float = 0.0
    episode_seconds: float = 0.0
    """What one episode took in the last evaluation."""
    best_episode_seconds: float = 0.0
    """What one took in the best model's evaluation."""
    last_evaluation_ended: float = 0.0
    """On the clock of `seconds`."""
    logs: LogPosition | None = None
    episodes: int = 0
    kept_models: int = 0
    best_value: float | None = None
    """The best score so far, in the config's metric, which need not be the return."""
    best_excess: float = 0.0
    best_tiebreak: float = 0.0
    """The best model's standing by `search.require` and `search.then`."""
    best_episodes: int | None = None
    """On how many episodes that score rests. None stands for `eval.episodes`."""
    best_timesteps: int = 0
    best_mean_reward: float | None = None
    needs_buffer: bool = True
    """False once there is no replay buffer to go on with: the algorithm has none, or its training is over for good."""

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)))


@dataclass(frozen=True)
class SavedTraining:
    """One training's state, read from a checkpoint.

    It is held in memory, as Tune may remove its copy of a checkpoint as soon as that has been loaded.
    """

    current: Snapshot
    best: Snapshot
    progress: Progress
    buffer: SavedBuffer | None
    history: list[HistoryRow]
    """The rows of its logs, if the checkpoint itself holds them."""
    callbacks: bytes | None
    """The state of its callbacks, if it has any."""

    @classmethod
    def read(cls, checkpoint: Checkpoint, seed: int, buffer_file: Path) -> "SavedTraining":
        counters, rows = migrate.convert_progress(json.loads(checkpoint.progress(seed).read_bytes()))
        callbacks = checkpoint.callbacks(seed)
        return cls(
            current=Snapshot.read(checkpoint.current(seed)),
            best=Snapshot.read(checkpoint.best(seed)),
            progress=Progress(**counters),
            buffer=read_buffer(buffer_file),
            history=[HistoryRow(**row) for row in rows or []],
            callbacks=callbacks.read_bytes() if callbacks.exists() else None,
        )
