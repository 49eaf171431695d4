"""Warns of rollouts that are too long for a training's steps."""

import math

from tunerl.space.parameter_nodes import is_scheduled
from tunerl.space.space import Space
from tunerl.spec.config import TrainConfig
from tunerl.training.arguments import default_of

_DRAWS = 100
_FEW_ROLLOUTS = 4
_FAR_PAST = 1.2


def rollout_warnings(space: Space, baseline: TrainConfig, algorithm: type) -> list[str]:
    """Warns of rollouts that are too long for `total_timesteps`, in the baseline and in a sample of the space."""
    total = baseline.total_timesteps
    notes = []
    drawn = list(map(space.config, space.samples(_DRAWS)))
    key = "train_freq" if default_of(algorithm, "gae_lambda", None) is None else "n_steps"
    usual = default_of(algorithm, key, None)
    product = f"{key} * n_envs"
    baseline_rollout, *others = lengths = [_rollout(config, key, usual) for config in (baseline, *drawn)]
    furthest = max(others, key=lambda rollout: _true_steps(rollout, total), default=1)
    if baseline_rollout > total:
        whose = "The baseline's rollout" if drawn else "One rollout"
        notes.append(
            f"{whose} ({product.replace('*', 'x')} = {baseline_rollout:,}) is longer than total_timesteps "
            f"({total:,}), so training runs to {baseline_rollout:,} steps and is evaluated once."
        )
    if (steps := _true_steps(furthest, total)) > _FAR_PAST * total and furthest != baseline_rollout:
        notes.append(
            f"A trial with a rollout of {furthest:,} steps trains {steps:,} steps, where total_timesteps is {total:,}, "
            f"which gives it an edge. Add the constraint '{product} <= {max(total // 10, 1)}', "
            "or raise total_timesteps."
        )
    falling = [
        length
        for length, config in zip(lengths, (baseline, *drawn), strict=True)
        if _has_falling_rate(config)
    ]
    if falling and (rollouts := math.ceil(total / max(falling))) <= _FEW_ROLLOUTS:
        loss = "nothing is learnt" if rollouts == 1 else f"one of its {rollouts} rollouts is wasted"
        notes.append(
            f"hyperparams.learning_rate: a linear or cosine schedule is 0 at the last update, so with a rollout of "
            f"{max(falling):,} steps {loss}. Remove the schedule, shorten the rollout, or raise total_timesteps."
        )
    return notes


def _true_steps(rollout: int, total: int) -> int:
    return math.ceil(total / rollout) * rollout


def _has_falling_rate(config: TrainConfig) -> bool:
    rate = config.hyperparams.get("learning_rate")
    return is_scheduled(rate) and rate["schedule"] in ("linear", "cosine")  # type: ignore[index]


def _rollout(config: TrainConfig, key: str, usual: object) -> int:
    """The env steps from one round of updates to the next. 1 where that is not a fixed number."""
    steps = config.hyperparams.get(key, usual)
    if not isinstance(steps, int | float):
        return 1
    return max(int(steps) * config.env.n_envs, 1)
