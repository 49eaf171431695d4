"""Writes an export folder: a model that plain SB3 loads, its config, its score, and how to use it."""

import math
import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from tunerl.envs.info import InfoRules
from tunerl.export.layout import CONFIG_FILE, EXPORT_FORMAT, METRICS_FILE, README_FILE
from tunerl.export.readme import readme
from tunerl.export.sampled_actions import find_gain
from tunerl.files import partial_of, remove
from tunerl.formats import json_io, yaml_io
from tunerl.runs.trial_store import NORMALIZER_FILE
from tunerl.spec.config import TrainConfig
from tunerl.spec.criteria import WEIGHTS, measures_of
from tunerl.spec.references import shareable
from tunerl.spec.seeds import scoring_seed
from tunerl.spec.task import EnvBehaviour
from tunerl.training.evaluation import Evaluator, Score
from tunerl.training.loop import KeepModel
from tunerl.training.model_size import count_acting_weights
from tunerl.training.snapshots import Snapshot
from tunerl.usercode.code_root import CodeRoot


def metrics_of(score: Score, seed: int, config: TrainConfig) -> dict[str, Any]:
    summary = score.summary()
    rules = InfoRules.of(config)
    return summary | {
        "episodes": len(score.episodes),
        "returns": [episode.raw_return for episode in score.episodes],
        "lengths": [episode.length for episode in score.episodes],
        "seed": seed,
        "info_reducers": {key: rules.reduction(key) for key in summary["info"]},
        "deterministic": config.eval.deterministic,
    }


def meets_requirements(metrics: dict[str, Any], config: TrainConfig) -> bool:
    """Whether a model with these metrics, its `weights` among them, keeps to `search.require`."""
    return config.criteria.excess(measures_of(metrics)) <= 0


def write_export(
    folder: Path,
    snapshot: Snapshot,
    config: TrainConfig,
    code: CodeRoot,
    about: dict[str, Any],
    tries_sampling: bool = False,
) -> dict[str, Any]:
    """Writes an export to `folder`, replacing the files of any earlier one. Returns its metrics, including `about`.

    :param tries_sampling: Whether to find out if the model does far better with sampled actions.
    """
    partial = workspace_of(folder)
    remove(partial)
    try:
        metrics = _fill_export(partial, folder, snapshot, config, code, about, tries_sampling)
        _move_into(folder, partial)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return metrics


def workspace_of(folder: Path) -> Path:
    """Where an export is put together. That is within a folder that exists, whose parent may not be writable."""
    return folder / ".export.partial" if folder.is_dir() else partial_of(folder)


def _move_into(folder: Path, written: Path) -> None:
    """Moves a finished export into `folder`.

    A folder without `metrics.json` is not an export, so that file is removed first and moved in last.
    """
    if not folder.exists():
        os.replace(written, folder)
        return
    for name in (METRICS_FILE, NORMALIZER_FILE):
        (folder / name).unlink(missing_ok=True)
    for path in sorted(written.iterdir(), key=lambda path: path.name == METRICS_FILE):
        if path.is_file():
            shutil.move(path, folder / path.name)


def describe_episodes(behaviour: EnvBehaviour, config: TrainConfig) -> dict[str, bool | None]:
    """The entries of an export's metrics that say whether its episodes vary, and whether a seed repeats them."""
    varies = behaviour.varies if config.eval.deterministic else True
    return {"episodes_vary": varies, "episodes_repeat": behaviour.repeats}


def _fill_export(
    folder: Path,
    destination: Path,
    snapshot: Snapshot,
    config: TrainConfig,
    code: CodeRoot,
    about: dict[str, Any],
    tries_sampling: bool,
) -> dict[str, Any]:
    """Writes the export's files into `folder`, from where they will move to `destination`. Returns the metrics."""
    snapshot = snapshot.exported(config)
    about = about | {"needs_vecnormalize": snapshot.normalizer is not None}
    snapshot.write(folder)
    code.copy_carried(config, folder)
    config_data = shareable(config).to_file() | {"root": code.roots_from(destination)}
    (folder / CONFIG_FILE).write_text(yaml_io.dump(config_data), encoding="utf-8")
    seed = scoring_seed(config.eval.seed)
    runner = snapshot.runner(config)
    with closing(Evaluator.of(config.held_out(), code)) as evaluator:
        score = evaluator.score(runner, config.eval.episodes, seed)
    if tries_sampling and (gain := find_gain(config.held_out(), code, runner, score, seed)):
        about["better_when_sampled"] = gain
    metrics = {"format": EXPORT_FORMAT} | metrics_of(score, seed, config) | about
    metrics[WEIGHTS] = count_acting_weights(runner.model, config.eval.deterministic)
    if config.require:
        metrics["meets_requirements"] = meets_requirements(metrics, config)
    if config.metric.name != "mean_reward":
        metrics["metric_values"] = list(filter(math.isfinite, score.by_episode(config.metric)))
    (folder / METRICS_FILE).write_text(json_io.dumps_strict(metrics, indent=2) + "\n", encoding="utf-8")
    (folder / README_FILE).write_text(readme(shareable(config), metrics, runner), encoding="utf-8")
    return metrics


def model_keeper(config: TrainConfig, code: CodeRoot, is_timed: bool = False) -> KeepModel:
    """A function that writes each model that `log.checkpoint_every` asks for as an export."""

    def keep(folder: Path, snapshot: Snapshot, steps: int) -> None:
        trained = config.with_steps(steps) if is_timed else config
        write_export(folder, snapshot, trained, code, {"timesteps": steps})

    return keep
