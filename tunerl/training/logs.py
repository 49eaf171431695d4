"""The files in which one training keeps its episodes, evaluations and progress."""

import csv
import io
import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from stable_baselines3.common.logger import Logger

from tunerl.runs.episodes import EPISODES_FILE
from tunerl.runs.folder import write_atomically
from tunerl.runs.records import Evaluation
from tunerl.training.episodes import Episode
from tunerl.training.evaluation import Score
from tunerl.training.tensorboard import TensorBoardOutput


@dataclass
class History:
    """What a checkpoint must hold for the logs to go on with no row lost or doubled."""

    evaluations: list[dict[str, Any]] = field(default_factory=list)
    returns: list[list[float]] = field(default_factory=list)
    lengths: list[list[int]] = field(default_factory=list)
    successes: list[list[bool]] = field(default_factory=list)
    progress: list[dict[str, Any]] = field(default_factory=list)
    episode_bytes: int = 0


class Logs:
    def __init__(self, folder: Path, seed: int, history: History, keep_episodes: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.history, self._folder, self._seed = history, folder, seed
        self.tensorboard = TensorBoardOutput(folder)
        self.logger = Logger(None, [self.tensorboard])
        self._interval = _Interval()
        self._episodes = (folder / EPISODES_FILE).open("ab") if keep_episodes else None
        if self._episodes is not None:
            self._episodes.truncate(min(history.episode_bytes, self._episodes.tell()))

    def add_training_episodes(self, by_env: list[list[Episode]], timesteps: int) -> None:
        for env, episodes in enumerate(by_env):
            self._interval.add(episodes)
            self._write_episodes(episodes, {"mode": "train", "env": env, "timesteps": timesteps})

    def add_evaluation(self, evaluation: Evaluation, score: Score) -> None:
        history, episodes = self.history, score.episodes
        self._write_episodes(episodes, {"mode": "eval", "timesteps": evaluation.timesteps})
        history.evaluations.append(asdict(evaluation))
        history.returns.append([episode.raw_return for episode in episodes])
        history.lengths.append([episode.length for episode in episodes])
        history.successes.append([bool(episode.success) for episode in episodes])
        totals = {"updates": evaluation.gradient_steps, "total_steps": evaluation.timesteps}
        history.progress.append(totals | self._interval.row())
        self._write_scalars(evaluation)
        self._write_npz()
        self._write_progress()
        self._interval = _Interval()

    def _write_episodes(self, episodes: list[Episode], common: dict[str, Any]) -> None:
        if self._episodes is None or not episodes:
            return
        rows = [
            {"seed": self._seed, **common, "return": e.raw_return, "length": e.length, "success": e.success}
            | {f"info/{key}": value if math.isfinite(value) else None for key, value in e.info.items()}
            for e in episodes
        ]
        self._episodes.write(("\n".join(map(json.dumps, rows)) + "\n").encode())
        self._episodes.flush()
        self.history.episode_bytes = self._episodes.tell()

    def _write_scalars(self, evaluation: Evaluation) -> None:
        interval = self._interval
        scalars = {
            "eval/mean_reward": evaluation.mean_reward,
            "eval/std_reward": evaluation.std_reward,
            "eval/mean_ep_length": evaluation.mean_length,
            "eval/success_rate": evaluation.success_rate,
            "time/fps": evaluation.steps_per_second,
            "rollout/ep_rew_mean": interval.total_return / interval.episodes if interval.episodes else None,
            "rollout/ep_len_mean": interval.total_length / interval.episodes if interval.episodes else None,
        } | {f"eval/info/{key}": value for key, value in evaluation.info.items()}
        for name, value in scalars.items():
            self.logger.record(name, value)
        self.logger.dump(evaluation.timesteps)

    def _write_npz(self) -> None:
        history, archive = self.history, io.BytesIO()
        arrays: dict[str, Any] = {"results": history.returns, "ep_lengths": history.lengths}
        if any(evaluation["success_rate"] is not None for evaluation in history.evaluations):
            arrays["successes"] = history.successes
        np.savez(archive, timesteps=[evaluation["timesteps"] for evaluation in history.evaluations], **arrays)
        write_atomically(self._folder / "evaluations.npz", archive.getvalue())

    def _write_progress(self) -> None:
        table = io.StringIO()
        writer = csv.DictWriter(table, list(self.history.progress[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history.progress)
        write_atomically(self._folder / "progress.csv", table.getvalue())

    def close(self) -> None:
        self.logger.close()
        if self._episodes is not None:
            self._episodes.close()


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
