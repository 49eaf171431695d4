"""Minibatches from SB3's replay buffers, as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from tunerl.fast.learner import Learner


class Batch(NamedTuple):
    """Transitions whose target is `rewards + discounts * value of next_features`."""

    features: np.ndarray
    actions: np.ndarray
    next_features: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray  # Zero where the episode terminated.


def sample(model: Any, learner: Learner, size: int) -> Batch:
    """The transitions that `model.replay_buffer.sample` would draw."""
    buffer, normalizer = model.replay_buffer, model._vec_normalize_env
    if type(buffer) is ReplayBuffer and not buffer.optimize_memory_usage:
        rows = np.random.randint(0, buffer.size(), size)
        if buffer.n_envs > 1:
            rows = rows * buffer.n_envs + np.random.randint(0, buffer.n_envs, size)
        before = buffer.observations.reshape(-1, *buffer.obs_shape).take(rows, axis=0)
        after = buffer.next_observations.reshape(-1, *buffer.obs_shape).take(rows, axis=0)
        actions = buffer.actions.reshape(-1, buffer.action_dim).take(rows, axis=0)
        rewards = buffer.rewards.take(rows)
        discounts = (buffer.dones.take(rows) <= buffer.timeouts.take(rows)) * np.float32(model.gamma)
        if normalizer is not None:
            before, after = normalizer.normalize_obs(before), normalizer.normalize_obs(after)
            rewards = normalizer.normalize_reward(rewards).astype(np.float32)
    else:
        drawn = buffer.sample(size, env=normalizer)
        before, after, actions = (
            drawn.observations.numpy(),
            drawn.next_observations.numpy(),
            drawn.actions.numpy(),
        )
        gamma = model.gamma if drawn.discounts is None else drawn.discounts.numpy()
        rewards = drawn.rewards.numpy().astype(np.float32).ravel()
        discounts = ((1 - drawn.dones.numpy()) * gamma).astype(np.float32).ravel()
    return Batch(learner.features(before), actions, learner.features(after), rewards, discounts)
