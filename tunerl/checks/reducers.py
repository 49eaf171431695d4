"""Tells from random play how a key of the step infos is best reduced to one number for each episode."""

import re

import numpy as np

from tunerl.envs.info import InfoRules
from tunerl.spec.metric import automatic_reduction

_EVERY_KEY = InfoRules(auto=True)
# A value that changes by less than this fraction per step is taken for a state, not a per-step amount to sum.
_SMALL_CHANGE = 0.2


def fitting_reducers(episodes: list[list[dict[str, float]]]) -> dict[str, str]:
    keys = sorted({key for infos in episodes for info in infos for key in info if _EVERY_KEY.reduction(key)})
    series = {
        key: [np.array([info[key] for info in infos if key in info]) for infos in episodes] for key in keys
    }
    return {key: _fitting(key, [episode for episode in series[key] if len(episode) > 2]) for key in keys}


def _fitting(key: str, episodes: list[np.ndarray]) -> str:
    if not episodes:
        return automatic_reduction(key)
    values = np.concatenate(episodes)
    changes = np.concatenate([np.diff(episode) for episode in episodes])
    if not np.isfinite(values).all() or not changes.any() or set(values) <= {0, 1}:
        return automatic_reduction(key)
    is_running_total = (changes >= 0).all() or (changes <= 0).all()
    # A term of the reward is meant to be summed, however smooth it is.
    is_reward_term = "reward" in key.lower() and not re.search("total|cum|episode|sum", key.lower())
    carries_over = not is_reward_term and np.abs(changes).mean() < _SMALL_CHANGE * np.abs(values).mean()
    return "last" if is_running_total or carries_over else automatic_reduction(key)
