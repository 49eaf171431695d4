"""The files in which one training keeps its episodes, evaluations and progress."""

import csv
import io
import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypedDict

import numpy as np
from stable_baselines3.common.logger import Logger

from tunerl.envs.episode_wrappers import Episode
from tunerl.files import whole_lines, write_atomically
from tunerl.formats import json_io
from tunerl.runs.records import Evaluation
from tunerl.runs.trial_store import EPISODES_FILE
from tunerl.spec.metric import info_metric
from tunerl.training.evaluation import Score
from tunerl.training.tensorboard import TensorBoardOutput

# An .npz can't be appended to. Rewriting it only when it has grown by this fraction keeps the cost linear.
_GROWTH_BETWEEN_ARCHIVES = 0.05


@dataclass(frozen=True)
class HistoryRow:
    """The logged data of one evaluation."""

    index: int
    timesteps: int
    returns: list[float]
    lengths: list[int]
    successes: list[bool]
    success_known: bool
    progress: dict[str, Any]
    """The evaluation's row of progress.csv."""
    episode_bytes: int
    """The size of episodes.jsonl after this evaluation."""


class LogPosition(TypedDict):
    """How far the logs had come at a checkpoint, which may lie between two evaluations."""

    episode_bytes: int
    interval: dict[str, Any]


def read_history(file: Path, last_index: int) -> list[HistoryRow]:
    """Reads the history rows up to evaluation `last_index`.

    Reading stops at a damaged line without an error, as a log is no reason to fail a trial.
    """
    rows = []
    with suppress(ValueError, TypeError):
        for line in whole_lines(file):
            rows.append(HistoryRow(**json.loads(line)))
    return [row for row in rows if row.index <= last_index]


class Logs:
    """Writes one training's logs: episodes.jsonl, progress.csv, evaluations.npz and TensorBoard events.

    It continues from the `earlier` rows and `position`, and drops whatever its files hold beyond them. Each row is also
    appended to `history_file`, from which a resumed training gets its earlier rows.
    """

    def __init__(
        self,
        folder: Path,
        seed: int,
        keep_episodes: bool,
        earlier: list[HistoryRow],
        history_file: Path | None,
        position: LogPosition | None = None,
        env_name: str | None = None,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._seed = seed
        self._history_file = history_file
        # TensorBoard names a curve after its folder.
        self.tensorboard = TensorBoardOutput(folder / (env_name or ""))
        self.logger = Logger(str(folder), [self.tensorboard])
        if not position:
            episode_bytes = earlier[-1].episode_bytes if earlier else 0
            position = {"episode_bytes": episode_bytes, "interval": {}}
        self._interval = _Interval(**position["interval"])
        self._episodes = (folder / EPISODES_FILE).open("ab") if keep_episodes else None
        if self._episodes is not None:
            self._episodes.truncate(min(position["episode_bytes"], self._episodes.tell()))
            self._episodes.seek(0, io.SEEK_END)
        self._rows = list(earlier)
        self._archived = 0
        self._progress_file = folder / "progress.csv"
        self._archive = folder / "evaluations.npz"
        if history_file is not None:
            write_atomically(history_file, _history_text(earlier))
        if earlier:
            write_atomically(self._progress_file, _progress_text(earlier, header=True))
        else:
            self._progress_file.unlink(missing_ok=True)
            self._archive.unlink(missing_ok=True)

    @property
    def last_timesteps(self) -> int:
        """The steps at the last evaluation."""
        return self._rows[-1].timesteps if self._rows else 0

    @property
    def training_return(self) -> float | None:
        """The mean return of the training episodes that have ended since the last evaluation, if any have."""
        interval = self._interval
        return interval.total_return / interval.episodes if interval.episodes else None

    @property
    def position(self) -> LogPosition:
        episode_bytes = self._episodes.tell() if self._episodes else 0
        return {"episode_bytes": episode_bytes, "interval": asdict(self._interval)}

    def add_training_episodes(self, by_env: list[list[Episode]], timesteps: int) -> None:
        for env, episodes in enumerate(by_env):
            self._interval.add(episodes)
            self._write_episodes(episodes, {"mode": "train", "env": env, "timesteps": timesteps})

    def add_evaluation(self, evaluation: Evaluation, score: Score) -> None:
        episodes = score.episodes
        self._write_episodes(episodes, {"mode": "eval", "timesteps": evaluation.timesteps})
        totals = {"updates": evaluation.gradient_steps, "total_steps": evaluation.timesteps}
        row = HistoryRow(
            index=evaluation.index,
            timesteps=evaluation.timesteps,
            returns=[episode.raw_return for episode in episodes],
            lengths=[episode.length for episode in episodes],
            successes=[bool(episode.success) for episode in episodes],
            success_known=evaluation.success_rate is not None,
            progress=totals | self._interval.row(),
            episode_bytes=self._episodes.tell() if self._episodes else 0,
        )
        _append(self._progress_file, _progress_text([row], header=not self._rows))
        if self._history_file is not None:
            _append(self._history_file, _history_text([row]))
        self._rows.append(row)
        self._write_scalars(evaluation)
        if len(self._rows) >= self._archived * (1 + _GROWTH_BETWEEN_ARCHIVES):
            self.write_archive()
        self._interval = _Interval()

    def _write_episodes(self, episodes: list[Episode], common: dict[str, Any]) -> None:
        if self._episodes is None or not episodes:
            return
        rows = [{"seed": self._seed, **common, **_episode_fields(episode)} for episode in episodes]
        text = "\n".join(map(json_io.dumps_strict, rows)) + "\n"
        self._episodes.write(text.encode())
        self._episodes.flush()

    def _write_scalars(self, evaluation: Evaluation) -> None:
        interval = self._interval
        scalars = {
            "eval/mean_reward": evaluation.mean_reward,
            "eval/std_reward": evaluation.std_reward,
            "eval/mean_ep_length": evaluation.mean_length,
            "eval/success_rate": evaluation.success_rate,
            "time/fps": evaluation.steps_per_second,
            "rollout/ep_rew_mean": evaluation.training_return,
            "rollout/ep_len_mean": interval.total_length / interval.episodes if interval.episodes else None,
        } | {f"eval/info/{key}": value for key, value in evaluation.info.items()}
        for name, value in scalars.items():
            self.logger.record(name, value)
        self.logger.dump(evaluation.timesteps)

    def write_archive(self) -> None:
        """Brings evaluations.npz up to date."""
        rows = self._rows
        archive = io.BytesIO()
        if len(rows) == self._archived:
            return
        arrays: dict[str, Any] = {"results": _as_table([row.returns for row in rows])}
        arrays["ep_lengths"] = _as_table([row.lengths for row in rows])
        if any(row.success_known for row in rows):
            arrays["successes"] = _as_table([row.successes for row in rows])
        np.savez(archive, timesteps=[row.timesteps for row in rows], **arrays)
        write_atomically(self._archive, archive.getvalue())
        self._archived = len(rows)

    def close(self) -> None:
        if self.logger.name_to_value:  # what a callback has recorded since the last evaluation
            self.logger.dump(self.last_timesteps)
        self.logger.close()
        if self._episodes is not None:
            self._episodes.close()
        self.write_archive()


def _episode_fields(episode: Episode) -> dict[str, Any]:
    """An episode's fields in episodes.jsonl. An info value that is not finite is written as null."""
    fields: dict[str, Any] = {
        "return": episode.raw_return,
        "length": episode.length,
        "success": episode.success,
    }
    for key, value in episode.info.items():
        fields[info_metric(key)] = value if math.isfinite(value) else None
    return fields


def _as_table(rows: list[list[Any]]) -> list[list[Any]]:
    """The rows padded to one length, with NaN for the episodes that a shorter evaluation did not play."""
    width = max(map(len, rows))
    return [row + [math.nan] * (width - len(row)) for row in rows]


def _append(file: Path, text: str) -> None:
    with file.open("a", encoding="utf-8") as stream:
        stream.write(text)


def _history_text(rows: list[HistoryRow]) -> str:
    return "".join(f"{json.dumps(vars(row))}\n" for row in rows)


def _progress_text(rows: list[HistoryRow], header: bool) -> str:
    table = io.StringIO()
    writer = csv.DictWriter(table, list(rows[0].progress), lineterminator="\n")
    if header:
        writer.writeheader()
    writer.writerows(row.progress for row in rows)
    return table.getvalue()


@dataclass
class _Interval:
    """The training episodes since the last evaluation, over all envs."""

    episodes: int = 0
    total_return: float = 0.0
    total_length: int = 0
    success_known: bool = False
    success_lengths: list[int] = field(default_factory=list)

    def add(self, episodes: list[Episode]) -> None:
        for episode in episodes:
            self.episodes += 1
            self.total_return += episode.raw_return
            self.total_length += episode.length
            self.success_known |= episode.success is not None
            if episode.success:
                self.success_lengths.append(episode.length)

    def row(self) -> dict[str, Any]:
        lengths = self.success_lengths
        return {
            "episodes": self.episodes,
            "successes": len(lengths) if self.success_known else None,
            "success_steps_mean": fmean(lengths) if lengths else None,
            "success_steps_std": stdev(lengths) if len(lengths) > 1 else None,
            "success_steps_min": min(lengths, default=None),
            "success_steps_max": max(lengths, default=None),
        }
