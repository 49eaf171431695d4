"""Scores an export again."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from tunerl.export.folder import Export
from tunerl.training.bundle import metrics_of
from tunerl.training.evaluation import Evaluator
from tunerl.training.isolation import compute_settings
from tunerl.training.probe import check_env_arguments


def score_export(
    export: Export,
    episodes: int,
    seed: int,
    on_step: Callable[[VecEnv], None] | None = None,
    **env_kwargs: Any,
) -> dict[str, Any]:
    config = export.config
    with export.code.entered(), export.origin.locating(), compute_settings(config.resources.threads):
        check_env_arguments(config)
        with closing(Evaluator.of(config, export.code, **env_kwargs)) as evaluator:
            return metrics_of(evaluator.score(export.actor(), episodes, seed, on_step), seed, config)
