"""Scores an export again."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from tunerl.checks.env_arguments import check_env_arguments
from tunerl.export.folder import Export
from tunerl.export.writing import metrics_of
from tunerl.training.evaluation import Evaluator
from tunerl.training.isolation import compute_settings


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
        with closing(Evaluator.of(config, export.code, None, **env_kwargs)) as evaluator:
            return metrics_of(evaluator.score(export.runner(), episodes, seed, on_step), seed, config)
