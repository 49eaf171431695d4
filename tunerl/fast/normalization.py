"""A step of SB3's own VecNormalize, with its arithmetic in kernels."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from tunerl.fast.compiler import kernel
from tunerl.fast.encoder import Observations, parts_of

_NO_SHIFT = np.zeros(1)


def stepper(env: VecEnv) -> Callable[[np.ndarray], Any]:
    """`env.step`, or a quicker function with the same effect."""
    return functools.partial(_step, env) if type(env) is VecNormalize else env.step


def normalized(normalizer: Any, observations: Observations, update: bool = False) -> Observations:
    """A faster `normalizer.normalize_obs`. With `update`, the batch is first added to the running statistics."""
    if type(normalizer) is not VecNormalize:
        return normalizer.normalize_obs(observations)
    statistics = parts_of(normalizer.obs_rms) if normalizer.norm_obs else {}
    results: dict[Any, np.ndarray] = OrderedDict()
    for key, part in parts_of(observations).items():
        if key not in statistics:
            results[key] = part.copy()
            continue
        rows, own = part.astype(np.float64).reshape(len(part), -1), statistics[key]
        if update:
            _update(own, rows)
        scaled = np.empty(rows.shape, np.float32)
        _scale(rows, own.mean.ravel(), own.var.ravel(), normalizer.epsilon, normalizer.clip_obs, scaled)
        results[key] = scaled.reshape(part.shape)
    return results.get(None, results)


def _step(env: Any, actions: np.ndarray) -> tuple[Observations, np.ndarray, np.ndarray, list[dict[str, Any]]]:
    observations, rewards, dones, infos = env.venv.step(actions)
    env.old_obs, env.old_reward = observations, rewards
    observations = normalized(env, observations, env.training)

    if env.training:
        env.returns = env.returns * env.gamma + rewards
        _update(env.ret_rms, env.returns[:, None])
    rows, rewards = rewards.astype(np.float64)[:, None], rewards.astype(np.float32)
    if env.norm_reward:
        _scale(rows, _NO_SHIFT, np.array([env.ret_rms.var]), env.epsilon, env.clip_reward, rewards[:, None])

    if True in dones.tolist():
        for index in np.flatnonzero(dones):
            if "terminal_observation" in infos[index]:
                infos[index]["terminal_observation"] = env.normalize_obs(infos[index]["terminal_observation"])
        env.returns[dones] = 0
    return observations, rewards, dones, infos


def _update(statistics: RunningMeanStd, rows: np.ndarray) -> None:
    # New arrays, as in SB3: whoever kept the old ones has a snapshot.
    moments = np.array((statistics.mean, statistics.var), np.float64)
    _merge(rows, statistics.count, moments.reshape(2, -1))
    statistics.mean, statistics.var = moments[0], moments[1]
    statistics.count += len(rows)


@kernel("void(f8[:, :], f8, f8[:, ::1])")
def _merge(rows: np.ndarray, count: float, moments: np.ndarray) -> None:
    """Add rows, one at a time, to the mean and variance of `count` earlier ones (Welford's method)."""
    for i in range(len(rows)):
        share = 1 / (count + i + 1)
        for j in range(rows.shape[1]):
            deviation = rows[i, j] - moments[0, j]
            moments[0, j] += share * deviation
            moments[1, j] = (1 - share) * (moments[1, j] + share * deviation * deviation)


@kernel("void(f8[:, :], f8[::1], f8[::1], f8, f8, f4[:, :])")
def _scale(
    rows: np.ndarray, mean: np.ndarray, variance: np.ndarray, epsilon: float, limit: float, scaled: np.ndarray
) -> None:
    for j in range(rows.shape[1]):
        deviation = np.sqrt(variance[j] + epsilon)
        for i in range(len(rows)):
            value = (rows[i, j] - mean[j]) / deviation
            scaled[i, j] = limit if value > limit else -limit if value < -limit else value
