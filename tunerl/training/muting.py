"""Mutes inputs in a normaliser: whatever value a muted input has, the network gets 0.

A normaliser divides each input by its deviation in training. For a constant that is about 0.0001, so a change of 0.01
would reach weights that have learnt nothing as a change of 100. A muted input has a vast variance instead, which needs
nothing but SB3's own VecNormalize.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from tunerl.fast.encoder import parts_of

# A flag for each input, by the key of a Dict observation or under the key None.
Masks = Mapping[Any, np.ndarray]
# Finite, as SB3 multiplies by the deviation to restore a last observation, and its root fits a float32.
MUTED_VARIANCE = 1e50
# Further updates shrink a muted variance, but never this far.
_LEAST_MUTED_VARIANCE = 1e40
# Once normalised, an input whose spread is below this share of the widest input's is rounding noise.
_FAINT = 0.002
# Stands in for the widest spread where no input varies.
_LEAST_WIDEST = 1e-3


def is_muted(statistics: RunningMeanStd) -> np.ndarray:
    return statistics.var >= _LEAST_MUTED_VARIANCE


def statistics_of(normalizer: VecNormalize | None) -> dict[Any, RunningMeanStd]:
    """The statistics of each part of the observation that is normalised."""
    if normalizer is None or not normalizer.norm_obs:
        return {}
    return parts_of(normalizer.obs_rms)


def true_deviation(statistics: RunningMeanStd) -> np.ndarray:
    """The standard deviation of the observations alone.

    SB3's statistics start from a little weight at mean 0 and variance 1, which is all the variance that a constant has.
    """
    start = RunningMeanStd().count
    seen = max(statistics.count - start, start)
    squares = statistics.var * statistics.count - start
    squares = squares - start * statistics.mean**2 * statistics.count / seen
    return np.sqrt(np.maximum(squares, 0) / seen)


def with_muted_inputs(
    normalizer: VecNormalize, steady: Masks | None = None, kept: Collection[Any] = ()
) -> VecNormalize:
    """A copy of the normaliser that mutes the `steady` inputs, and all that its statistics show to be constant.

    :param kept: The keys of the observation in which nothing is muted.
    """
    result = object.__new__(type(normalizer))
    vars(result).update(vars(normalizer))
    statistics = {key: running.copy() for key, running in statistics_of(normalizer).items()}
    spreads = {}
    for key, running in statistics.items():
        spread = true_deviation(running) / np.sqrt(running.var + normalizer.epsilon)
        spreads[key] = np.where(is_muted(running) | (steady or {}).get(key, False), 0, spread)
    widest = max([_LEAST_WIDEST, *(spread.max() for spread in spreads.values())])
    for key, running in statistics.items():
        if key not in kept:
            running.var = np.where(spreads[key] < _FAINT * widest, MUTED_VARIANCE, running.var)
    if statistics:
        vars(result)["obs_rms"] = statistics.get(None, statistics)
    return result


def unmuted_variance(statistics: RunningMeanStd) -> np.ndarray:
    """The variance from which to train on. A muted input starts from 1, as in a new normaliser."""
    return np.where(is_muted(statistics), 1.0, statistics.var)
