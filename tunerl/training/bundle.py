"""Writes an export folder: a model that plain SB3 loads, its config, its score, and how to use it."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from tunerl.runs.folder import remove
from tunerl.runs.state import EXPORT_FORMAT
from tunerl.spec import yaml_io
from tunerl.spec.code import Code
from tunerl.spec.model import Spec
from tunerl.spec.seeds import DEFAULT_EVAL_SEED, scoring_seed
from tunerl.training.bundle_readme import readme
from tunerl.training.evaluation import Evaluator, Score
from tunerl.training.snapshots import Snapshot

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.json"


def metrics_of(score: Score, seed: int, config: Spec) -> dict[str, Any]:
    return score.summary() | {
        "episodes": len(score.episodes),
        "returns": [episode.raw_return for episode in score.episodes],
        "lengths": [episode.length for episode in score.episodes],
        "seed": seed,
        "deterministic": config.eval.deterministic,
    }


def write_bundle(
    folder: Path, snapshot: Snapshot, config: Spec, code: Code, about: dict[str, Any]
) -> dict[str, Any]:
    """Makes or replaces the whole folder at once. Returns its metrics, into which `about` goes."""
    partial = folder.with_name(f".{folder.name}.partial")
    remove(partial)
    try:
        metrics = fill_bundle(partial, snapshot, config, code, about)
        remove(folder)
        os.replace(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return metrics


def fill_bundle(
    folder: Path, snapshot: Snapshot, config: Spec, code: Code, about: dict[str, Any]
) -> dict[str, Any]:
    # The model is written first: should the env fail now, the training is not lost with it.
    snapshot.write(folder)
    code.copy_carried(config, folder)
    (folder / CONFIG_FILE).write_text(yaml_io.dump(_config_data(config, code, folder)), encoding="utf-8")
    seed = scoring_seed(DEFAULT_EVAL_SEED if config.eval.seed is None else config.eval.seed)
    with closing(Evaluator.of(config, code)) as evaluator:
        score = evaluator.score(snapshot.actor(config), config.eval.episodes, seed)
    metrics = {"format": EXPORT_FORMAT} | metrics_of(score, seed, config) | about
    (folder / METRICS_FILE).write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
    (folder / "README.md").write_text(readme(config, metrics), encoding="utf-8")
    return metrics


def _config_data(config: Spec, code: Code, folder: Path) -> dict[str, Any]:
    """All that decides what `train` makes, and nothing that only a search reads."""
    data = config.to_data()
    data["root"] = code.roots_from(folder)
    data["eval"]["every"] = config.eval_every
    data["search"] = {"metric": config.search.metric, "mode": config.search.mode}
    data["resources"].pop("max_concurrent", None)
    return {key: value for key, value in data.items() if key not in ("constraints", "baseline", "confirm")}
