"""Scores an export again."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from gymnasium.spaces import flatdim
from stable_baselines3.common.vec_env import VecEnv

from tunerl.caller import option
from tunerl.checks.env_arguments import check_env_arguments
from tunerl.checks.probe import Prober
from tunerl.checks.safeguards import SafeguardFinder
from tunerl.errors import InputError
from tunerl.export.folder import Export
from tunerl.export.writing import meets_requirements, metrics_of
from tunerl.spec.criteria import WEIGHTS
from tunerl.training.evaluation import Evaluator
from tunerl.training.isolation import compute_settings


def score_export(
    export: Export,
    episodes: int,
    seed: int,
    on_step: Callable[[VecEnv], None] | None = None,
    **env_kwargs: Any,
) -> dict[str, Any]:
    """Plays `episodes` episodes with the export's model on its held-out env, and returns their metrics."""
    config = export.config
    with export.code.entered(), export.origin.locating(), compute_settings(config.resources.threads):
        check_env_arguments(config)
        with closing(Evaluator.of(config.held_out(), export.code, None, **env_kwargs)) as evaluator:
            metrics = metrics_of(evaluator.score(export.runner(), episodes, seed, on_step), seed, config)
    if config.require:
        with_size = metrics | {WEIGHTS: export.metrics.get(WEIGHTS)}
        metrics["meets_requirements"] = meets_requirements(with_size, config)
    return metrics


def with_safe_env(export: Export) -> Export:
    """The export with the keys that its changed env needs in order to be scored rightly."""
    config = export.config
    with export.code.entered(), export.origin.locating():
        check_env_arguments(config)
        safeguards = SafeguardFinder(config.held_out(), export.code, config.env.vec_env != "subproc").find()
    cap = safeguards.episode_cap or config.eval.max_episode_steps
    return replace(export, config=config.changed(env=safeguards.keys, eval={"max_episode_steps": cap}))


def check_model_fits(export: Export) -> None:
    """Checks that a changed env passes the env checks, and that its observations and actions still fit the model."""
    config = export.config
    runner = export.runner()
    with export.code.entered(), export.origin.locating():
        check_env_arguments(config)
        env = Prober(export.code).probe(config.held_out())
    inputs = flatdim(runner.model.observation_space) // config.env.frames
    if flatdim(env.observation_space) != inputs:
        raise InputError(
            f"{option('overrides')}: the env now gives {flatdim(env.observation_space):,} numbers in an "
            f"observation, and the model takes {inputs:,}. Leave out what changes that."
        )
    env_actions = env.action_space
    model_actions = runner.model.action_space
    if type(env_actions) is not type(model_actions) or flatdim(env_actions) != flatdim(model_actions):
        raise InputError(
            f"{option('overrides')}: the env's actions are now {env_actions}, and the model's are {model_actions}. "
            "Leave out what changes that."
        )
