"""The action distributions of PPO and A2C, over the outputs of the actor.

`start_rollout` returns the array that `sample` fills, step by step. `sample` and `mode` return actions for
the env. `score` gives the log-probability of each action and the mean entropy. `backward` follows `score`,
and takes the loss's derivative by each log-probability and by each sample's entropy.
"""

import math
from typing import Any

import numpy as np
import torch

from tunerl.fast.compiler import kernel
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Pass
from tunerl.fast.parameters import Parameters
from tunerl.fast.sde import StateDependentNoise

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Categorical:
    """p = softmax(z).  d log p[a] / dz = onehot(a) - p.  dH / dz = -p (log p + H)."""

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        self._uniform = np.random.random((n_steps, n_envs))
        self._actions = np.zeros((n_steps, n_envs), np.int64)
        return self._actions[..., None]

    def sample(self, run: Pass, step: int) -> np.ndarray:
        require_finite(_draw_categories(run.outputs, self._uniform, step, self._actions), "actions")
        return self._actions[step]

    def mode(self, run: Pass) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        return run.outputs.argmax(axis=1)

    def score(self, run: Pass, actions: np.ndarray) -> tuple[np.ndarray, float]:
        log_probs = np.empty(len(actions), np.float32)
        self._terms = np.empty((2, *run.outputs.shape), np.float32)
        return log_probs, _score_categories(run.outputs, actions, log_probs, self._terms)

    def backward(self, run: Pass, d_log_probs: np.ndarray, d_entropy: float) -> None:
        _chain(self._terms, d_log_probs, d_entropy, run.output_gradient)
        run.backward()


class Gaussian:
    """With z = (a - mean) / std:  d log p / d mean = z / std,  d log p / d log std = z^2 - 1.

    dH / d log std = 1.
    """

    def __init__(self, policy: Any, parameters: Parameters) -> None:
        self._space = policy.action_space
        self._bounds = np.array([self._space.low.ravel(), self._space.high.ravel()], np.float32)
        self.log_std = parameters.part(parameters.values, policy.log_std)
        self._log_std_gradient = parameters.part(parameters.gradients, policy.log_std)
        # Read at each step, as a callback may anneal it.
        self._log_scale = self.log_std.ravel()

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        actions = self._allocate(n_steps, n_envs)
        actions[...] = torch.randn(actions.shape).numpy()
        return actions

    def _allocate(self, n_steps: int, n_envs: int) -> np.ndarray:
        # A step's row of `_actions` holds its noise until `sample` scales it and adds the mean.
        self._actions, self._clipped = np.zeros((2, n_steps, n_envs, self._bounds.shape[1]), np.float32)
        self._env_actions = self._clipped.reshape(n_steps, n_envs, *self._space.shape)
        self._is_float32 = self._space.dtype == np.float32
        return self._actions

    def sample(self, run: Pass, step: int) -> np.ndarray:
        require_finite(
            _shift_and_clip(run.outputs, self._log_scale, self._bounds, step, self._actions, self._clipped),
            "actions",
        )
        return self._env_actions[step] if self._is_float32 else self._clip(self._actions[step])

    def mode(self, run: Pass) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        return self._clip(np.ascontiguousarray(run.outputs))

    def _clip(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(
            np.maximum(actions.reshape(-1, *self._space.shape), self._space.low), self._space.high
        )

    def score(self, run: Pass, actions: np.ndarray) -> tuple[np.ndarray, float]:
        return self._score(run, actions, self.log_std[None])

    def _score(self, run: Pass, actions: np.ndarray, log_std: np.ndarray) -> tuple[np.ndarray, float]:
        log_probs = np.empty(len(actions), np.float32)
        self._terms = np.empty((2, *actions.shape), np.float32)
        return log_probs, _score_gaussian(run.outputs, log_std, actions, log_probs, self._terms)

    def backward(self, run: Pass, d_log_probs: np.ndarray, d_entropy: float) -> None:
        _chain_gaussian(
            self._terms, d_log_probs, d_entropy, run.output_gradient, self._log_std_gradient[None]
        )
        run.backward()


class StateDependentGaussian(Gaussian):
    """A Gaussian with gSDE's variance, through which, as in SB3, no gradient reaches the hidden layers."""

    def __init__(self, policy: Any, parameters: Parameters) -> None:
        super().__init__(policy, parameters)
        self._sde = StateDependentNoise(policy, parameters)
        self._log_scale = np.zeros(self._bounds.shape[1], np.float32)  # Its noise comes scaled.

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        self._period = sde_sample_freq if sde_sample_freq > 0 else n_steps
        return self._allocate(n_steps, n_envs)

    def sample(self, run: Pass, step: int) -> np.ndarray:
        if step % self._period == 0:
            self._sde.redraw(len(run.latent))
        self._actions[step] = self._sde.noise(run.latent)
        return super().sample(run, step)

    def score(self, run: Pass, actions: np.ndarray) -> tuple[np.ndarray, float]:
        self._variance = self._sde.variance(run.latent)
        return self._score(run, actions, 0.5 * np.log(self._variance))

    def backward(self, run: Pass, d_log_probs: np.ndarray, d_entropy: float) -> None:
        d_log_std = np.zeros_like(self._variance)
        _chain_gaussian(self._terms, d_log_probs, d_entropy, run.output_gradient, d_log_std)
        self._sde.backward(run.latent, 0.5 * d_log_std / self._variance)
        run.backward()


@kernel("f8(f4[:, :], f8[:, ::1], i8, i8[:, ::1])")
def _draw_categories(logits: np.ndarray, uniform: np.ndarray, step: int, actions: np.ndarray) -> float:
    """Invert each row's cumulative distribution. Returns the sum of the logits."""
    checksum = 0.0
    for i in range(len(logits)):
        largest = logits[i, 0]
        for j in range(logits.shape[1]):
            largest = logits[i, j] if logits[i, j] > largest else largest
            checksum += logits[i, j]
        remaining = 0.0
        for j in range(logits.shape[1]):
            remaining += math.exp(logits[i, j] - largest)
        remaining *= uniform[step, i]
        for j in range(logits.shape[1]):
            actions[step, i] = j
            remaining -= math.exp(logits[i, j] - largest)
            if remaining < 0:
                break
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[::1], f4[:, :, ::1])")
def _score_categories(
    logits: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, terms: np.ndarray
) -> float:
    """`terms` gets the derivatives by the logits: of the log-probability, and of the entropy."""
    entropies = 0.0
    for i in range(len(logits)):
        largest = logits[i, 0]
        for j in range(logits.shape[1]):
            largest = logits[i, j] if logits[i, j] > largest else largest
        total = weighted = 0.0
        for j in range(logits.shape[1]):
            terms[0, i, j] = math.exp(logits[i, j] - largest)
            total += terms[0, i, j]
            weighted += terms[0, i, j] * (logits[i, j] - largest)
        log_total = math.log(total)
        entropy = log_total - weighted / total
        for j in range(logits.shape[1]):
            probability, log_prob = terms[0, i, j] / total, logits[i, j] - largest - log_total
            terms[0, i, j] = -probability
            terms[1, i, j] = -probability * (log_prob + entropy)
            if j == actions[i, 0]:
                terms[0, i, j] += 1
                log_probs[i] = log_prob
        entropies += entropy
    return entropies / len(logits)


@kernel("void(f4[:, :, ::1], f4[::1], f4, f4[:, :])")
def _chain(terms: np.ndarray, d_log_probs: np.ndarray, d_entropy: float, d_logits: np.ndarray) -> None:
    for j in range(d_logits.shape[1]):
        for i in range(len(d_logits)):
            d_logits[i, j] = d_log_probs[i] * terms[0, i, j] + d_entropy * terms[1, i, j]


@kernel("f8(f4[:, :], f4[::1], f4[:, ::1], i8, f4[:, :, ::1], f4[:, :, ::1])")
def _shift_and_clip(
    means: np.ndarray,
    log_scale: np.ndarray,
    bounds: np.ndarray,
    step: int,
    actions: np.ndarray,
    clipped: np.ndarray,
) -> float:
    """Scale a step's noise and add the means. Returns the sum of the actions before clipping."""
    checksum = 0.0
    for i in range(len(means)):
        for j in range(means.shape[1]):
            action = actions[step, i, j] * math.exp(log_scale[j]) + means[i, j]
            actions[step, i, j] = action
            checksum += action
            action = bounds[0, j] if action < bounds[0, j] else action
            clipped[step, i, j] = bounds[1, j] if action > bounds[1, j] else action
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[:, :], f4[::1], f4[:, :, ::1])")
def _score_gaussian(
    means: np.ndarray, log_std: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, terms: np.ndarray
) -> float:
    """`terms` gets the log-probability's derivatives by the mean and by log std, which may have one row."""
    entropies = 0.0
    for i in range(len(means)):
        log_probs[i] = 0
    for j in range(means.shape[1]):
        log_scale = precision = 0.0
        for i in range(len(means)):
            if i < len(log_std):
                log_scale, precision = log_std[i, j], math.exp(-log_std[i, j])
            z = (actions[i, j] - means[i, j]) * precision
            log_probs[i] -= 0.5 * z * z + log_scale + _LOG_SQRT_2PI
            entropies += 0.5 + log_scale + _LOG_SQRT_2PI
            terms[0, i, j] = z * precision
            terms[1, i, j] = z * z - 1
    return entropies / len(means)


@kernel("void(f4[:, :, ::1], f4[::1], f4, f4[:, :], f4[:, :])")
def _chain_gaussian(
    terms: np.ndarray, d_log_probs: np.ndarray, d_entropy: float, d_means: np.ndarray, d_log_std: np.ndarray
) -> None:
    """Adds to `d_log_std`, which has a row for each sample or one for all."""
    for i in range(len(d_means)):
        row = i if i < len(d_log_std) else 0
        for j in range(d_means.shape[1]):
            d_means[i, j] = d_log_probs[i] * terms[0, i, j]
            d_log_std[row, j] += d_log_probs[i] * terms[1, i, j] + d_entropy
