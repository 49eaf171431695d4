"""Finds the nearly constant inputs that a policy does not use, by trying it without them.

Statistics can't tell a sensor's noise around a constant from a signal in small units, and a normaliser magnifies both.
The policy can: its actions follow the signal, and hardly change without the noise.
A rare event hardly changes the average action either, so only inputs that vary at most steps are tried.
"""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from tunerl.fast.encoder import map_parts, parts_of
from tunerl.training import muting
from tunerl.training.policy_runner import PolicyRunner

# An input is nearly constant if its deviation is below this, and below this share of the widest input's.
_NARROW = 0.005
# Without the unused inputs, actions may change by this share of how much they differ between observations.
_TOLERATED_CHANGE = 0.05
# An input varies at most steps if its median distance from its recent median is at least this share of its deviation.
# Gaussian noise has 0.67, and a rare event 0.
_LEAST_TYPICAL_DISTANCE = 0.5
_MOST_INPUTS_TRIED = 32

# The key of a part of the observation, and a flat index within that part.
Input = tuple[Any, int]


def find_narrow_inputs(normalizer: Any, kept: Collection[Any]) -> list[tuple[float, Any, int]]:
    """The deviation, key and flat index of the nearly constant inputs that may be muted, narrowest first."""
    deviations = {}
    for key, statistics in muting.statistics_of(normalizer).items():
        deviations[key] = np.where(muting.is_muted(statistics), 0, muting.true_deviation(statistics)).ravel()
    limit = _NARROW * min(max((values.max() for values in deviations.values()), default=0), 1)
    narrow = []
    for key, values in deviations.items():
        if key in kept:
            continue
        indices = np.flatnonzero((values > 0) & (values < limit)).tolist()
        narrow += [(values.item(index), key, index) for index in indices]
    return sorted(narrow, key=lambda entry: entry[0])[:_MOST_INPUTS_TRIED]


def mute_unused_inputs(runner: PolicyRunner, recent: Any, envs: VecEnv, kept: Collection[Any]) -> list[Input]:
    """Makes the runner's normaliser mute as many nearly constant inputs as leave its actions alike, and returns those.

    :param recent: The raw observations of the latest steps, as one batch with a row for each step and env.
    :param kept: The keys of the observation in which nothing is muted.
    """
    narrow = [
        entry
        for entry in find_narrow_inputs(runner.normalizer, kept)
        if _varies_often(runner, recent, *entry)
    ]
    if not narrow:
        return []
    actions = _act(runner, recent, envs)
    shuffled = np.random.default_rng(0).permutation(actions)
    tolerance = _TOLERATED_CHANGE * _distance(actions, shuffled)
    unused = []
    for _, key, index in narrow:
        before = runner.normalizer
        runner.normalizer = _with_one_muted(before, key, index, kept)
        if _distance(actions, _act(runner, recent, envs)) >= tolerance:
            runner.normalizer = before
        else:
            unused.append((key, index))
    return unused


def mute_again(runner: PolicyRunner, unused: Collection[Input], kept: Collection[Any]) -> None:
    """Mutes the inputs that were found unused earlier, as far as they are still nearly constant."""
    for _, key, index in find_narrow_inputs(runner.normalizer, kept):
        if (key, index) in unused:
            runner.normalizer = _with_one_muted(runner.normalizer, key, index, kept)


def _varies_often(runner: PolicyRunner, recent: Any, deviation: float, key: Any, index: int) -> bool:
    rows = parts_of(recent)[key].astype(np.float64)
    spread = np.median(np.abs(rows - np.median(rows, axis=0)), axis=0)
    if runner.normalize_stack:
        spread = np.concatenate([spread] * runner.frames, axis=-1)
    return bool(spread.flat[index] >= _LEAST_TYPICAL_DISTANCE * deviation)


def _with_one_muted(normalizer: Any, key: Any, index: int, kept: Collection[Any]) -> Any:
    mask = np.zeros(muting.statistics_of(normalizer)[key].var.shape, bool)
    mask.flat[index] = True
    return muting.with_muted_inputs(normalizer, {key: mask}, kept)


def _act(runner: PolicyRunner, recent: Any, envs: VecEnv) -> np.ndarray:
    """The action for each observation, with the steps before it as its older frames."""
    rows = len(next(iter(parts_of(recent).values())))
    runner.begin(rows, envs.observation_space)
    for age in reversed(range(runner.frames)):
        frame = map_parts(partial(np.roll, shift=age * envs.num_envs, axis=0), recent)
        actions = runner.act(frame, np.zeros(rows, bool), deterministic=True)
    return np.array(actions)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    if first.dtype.kind == "f":
        return float(np.abs(first - second).mean())
    return float((first != second).mean())
