"""A step of SB3's own VecNormalize, with its arithmetic in kernels."""

import functools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from tunerl.fast.compiler import inlined, kernel
from tunerl.fast.encoder import Observations, parts_of


def stepper(env: VecEnv) -> Callable[[np.ndarray], Any]:
    """`env.step`, or a quicker function with the same effect."""
    return functools.partial(_step, env) if type(env) is VecNormalize else env.step


def normalize_observations(normalizer: Any, observations: Observations, update: bool = False) -> Observations:
    """A faster `normalizer.normalize_obs`. With `update`, the batch is first added to the running statistics."""
    if type(normalizer) is not VecNormalize:
        return normalizer.normalize_obs(observations)
    if normalizer.norm_obs and not isinstance(normalizer.obs_rms, dict):
        return _normalize_part(normalizer, normalizer.obs_rms, observations, update)
    statistics = parts_of(normalizer.obs_rms) if normalizer.norm_obs else {}
    results: dict[Any, np.ndarray] = OrderedDict()
    for key, part in parts_of(observations).items():
        if key in statistics:
            results[key] = _normalize_part(normalizer, statistics[key], part, update)
        else:
            results[key] = part.copy()
    return results.get(None, results)


def _normalize_part(
    normalizer: Any, statistics: RunningMeanStd, part: np.ndarray, update: bool
) -> np.ndarray:
    # New arrays, as in SB3: whoever kept the old ones has a snapshot.
    mean = statistics.mean.astype(np.float64, "C")
    variance = statistics.var.astype(np.float64, "C")
    scaled = np.empty(part.shape, np.float32)
    _normalize(
        part.astype(np.float64, "C").ravel(), mean.ravel(), variance.ravel(), scaled.ravel(),
        float(statistics.count), float(normalizer.epsilon), float(normalizer.clip_obs), bool(update),
    )  # fmt: skip
    if update:
        statistics.mean = mean
        statistics.var = variance
        statistics.count += len(part)
    return scaled


def _scale_rewards(env: Any, rewards: np.ndarray) -> np.ndarray:
    """Scales a step's rewards. In training, it first adds them to the returns, and those to their statistics."""
    statistics = env.ret_rms
    returns = env.returns.astype(np.float64)
    scaled = np.empty(len(rewards), np.float32)
    mean, variance = _normalize_rewards(
        rewards.astype(np.float64), returns, scaled, float(statistics.mean), float(statistics.var),
        float(statistics.count), float(env.gamma), float(env.epsilon), float(env.clip_reward), bool(env.training),
    )  # fmt: skip
    if env.training:
        env.returns = returns
        statistics.mean = np.float64(mean)
        statistics.var = np.float64(variance)
        statistics.count += len(rewards)
    return scaled if env.norm_reward else rewards.astype(np.float32)


def _step(env: Any, actions: np.ndarray) -> tuple[Observations, np.ndarray, np.ndarray, list[dict[str, Any]]]:
    observations, rewards, dones, infos = env.venv.step(actions)
    env.old_obs = observations
    env.old_reward = rewards
    observations = normalize_observations(env, observations, env.training)
    rewards = _scale_rewards(env, rewards)

    if True in dones.tolist():
        for index in np.flatnonzero(dones):
            if "terminal_observation" in infos[index]:
                infos[index]["terminal_observation"] = env.normalize_obs(infos[index]["terminal_observation"])
        env.returns[dones] = 0
    return observations, rewards, dones, infos


@inlined
def _update_moments(mean: float, variance: float, value: float, share: float) -> tuple[float, float]:
    """The mean and variance with one more value, which is this share of them all (Welford's method)."""
    deviation = value - mean
    return mean + share * deviation, (1 - share) * (variance + share * deviation * deviation)


@inlined
def _clip(value: float, limit: float) -> float:
    return limit if value > limit else -limit if value < -limit else value


@kernel("void(f8[::1], f8[::1], f8[::1], f4[::1], f8, f8, f8, b1)")
def _normalize(
    values: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    scaled: np.ndarray,
    count: float,
    epsilon: float,
    limit: float,
    update: bool,
) -> None:
    """Scales a batch to clip((x - mean) / sqrt(variance + epsilon), -limit, limit), as VecNormalize does.

    The observations lie one after another in `values`. With `update`, they are first added to the mean and the
    variance, which so far cover `count` observations.
    """
    width = len(mean)
    for i in range(len(values) // width if update else 0):
        observation = values[i * width :]
        share = 1 / (count + i + 1)
        for j in range(width):
            mean[j], variance[j] = _update_moments(mean[j], variance[j], observation[j], share)
    for j in range(width):
        deviation = np.sqrt(variance[j] + epsilon)
        for index in range(j, len(values), width):
            scaled[index] = _clip((values[index] - mean[j]) / deviation, limit)


@kernel("UniTuple(f8, 2)(f8[::1], f8[::1], f4[::1], f8, f8, f8, f8, f8, f8, b1)")
def _normalize_rewards(
    rewards: np.ndarray,
    returns: np.ndarray,
    scaled: np.ndarray,
    mean: float,
    variance: float,
    count: float,
    gamma: float,
    epsilon: float,
    limit: float,
    update: bool,
) -> tuple[float, float]:
    """Fills `scaled`, and returns the new mean and variance of the returns."""
    for i in range(len(rewards) if update else 0):
        returns[i] = returns[i] * gamma + rewards[i]
        mean, variance = _update_moments(mean, variance, returns[i], 1 / (count + i + 1))
    for i in range(len(rewards)):
        scaled[i] = _clip(rewards[i] / np.sqrt(variance + epsilon), limit)
    return mean, variance
