"""Folds a normaliser's statistics into a policy's first layers, so that the model takes raw observations."""

import re
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd

# The attribute in which a folded model saves the statistics, as plain lists, so that `init_from` can unfold it.
STATISTICS = "folded_statistics"
# The linear layers of SB3's MLP policies that observations go into. A critic's has the action in its last columns.
_FIRST_LAYER = re.compile(
    r"(mlp_extractor\.(policy|value)_net|(q|quantile)_net(_target)?\.\w+"
    r"|actor(_target)?\.(latent_pi|mu)|critic(_target)?\.qf\d+)\.0"
)
# The largest acceptable rounding error, in standard deviations of the observation.
_TOLERATED_ROUNDING = 0.02
# Nearer to 0, the statistics can't tell a constant from a blurred observation.
_FAR_FROM_ZERO = 1e4


def loses_precision(statistics: RunningMeanStd) -> bool:
    """Whether observations lie so far from 0 that a network's float32 blurs the differences between them."""
    size, start = np.abs(statistics.mean), RunningMeanStd()
    # SB3's statistics start from a little weight at 0, which far from 0 makes up most of their variance.
    variance = statistics.var - start.count * size**2 / statistics.count
    rounding = np.finfo(np.float32).eps * size
    is_blurred, is_constant = (
        (rounding / _TOLERATED_ROUNDING) ** 2 > variance,
        (rounding / 10) ** 2 > variance,
    )
    return bool(np.any(is_blurred & ~is_constant & (size > _FAR_FROM_ZERO)))


def fold(policy: torch.nn.Module, mean: Any, deviation: Any) -> None:
    """Changes a policy that takes (observation - mean) / deviation, in place, into one that takes the observation."""
    mean, deviation = (torch.from_numpy(np.array(each, np.float64).ravel()) for each in (mean, deviation))
    modules = dict(policy.named_modules())
    if "actor.latent_pi" in modules:  # then `mu` is the last layer, and not the whole actor as in TD3
        modules.pop("actor.mu.0", None)
    for name, layer in modules.items():
        if isinstance(layer, torch.nn.Linear) and _FIRST_LAYER.fullmatch(name):
            weight = layer.weight.data[:, : len(mean)]
            weight.copy_(weight.cpu().double() / deviation)
            layer.bias.data.copy_(layer.bias.data.cpu().double() - weight.cpu().double() @ mean)


def unfold(policy: torch.nn.Module, mean: Any, deviation: Any) -> None:
    """Undoes `fold`, so that the policy takes normalised observations again."""
    mean, deviation = np.array(mean), np.array(deviation)
    fold(policy, -mean / deviation, 1 / deviation)
