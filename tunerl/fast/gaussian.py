"""The distributions of PPO and A2C over continuous actions.

With z = (a - mean) / std:  d log p / d mean = z / std,  d log p / d log std = z^2 - 1,  dH / d log std = 1.
"""

import math
from typing import Any

import numpy as np
import torch

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.distribution import Distribution, Scorer
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Pass
from tunerl.fast.parameters import Parameters
from tunerl.fast.sde import StateDependentNoise

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Gaussian(Distribution):
    """Independent normal actions, with a standard deviation that is a parameter."""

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

    def sample(self, run: Pass, step: int, masks: Any = None) -> np.ndarray:
        checksum = _shift_and_clip(
            run.outputs, self._log_scale, self._bounds, self._actions, self._clipped, step
        )
        require_finite(checksum, "actions")
        return self._env_actions[step] if self._is_float32 else self._clip(self._actions[step])

    def mode(self, run: Pass, masks: Any = None) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        return self._clip(np.ascontiguousarray(run.outputs))

    def _clip(self, actions: np.ndarray) -> np.ndarray:
        return np.minimum(
            np.maximum(actions.reshape(-1, *self._space.shape), self._space.low), self._space.high
        )

    def scorer(self, run: Pass, actions: np.ndarray, masks: np.ndarray) -> Scorer:
        return _GaussianScorer(run, actions, self.log_std[None], self._log_std_gradient[None])


class _GaussianScorer(Scorer):
    def __init__(self, run: Pass, actions: np.ndarray, log_std: np.ndarray, d_log_std: np.ndarray) -> None:
        super().__init__(run)
        terms = np.zeros((2, *actions.T.shape), np.float32)
        self.score = bind(_score_gaussian, run.outputs, log_std, actions, self.log_probs, terms)
        self.backward = bind(
            _chain_gaussian, terms, self.d_log_probs, self.d_entropy, run.output_gradient, d_log_std
        )


class StateDependentGaussian(Gaussian):
    """A Gaussian with gSDE's variance, through which, as in SB3, no gradient reaches the hidden layers."""

    def __init__(self, policy: Any, parameters: Parameters) -> None:
        super().__init__(policy, parameters)
        self._sde = StateDependentNoise(policy, parameters)
        self._log_scale = np.zeros(self._bounds.shape[1], np.float32)  # Its noise comes scaled.

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        self._period = sde_sample_freq if sde_sample_freq > 0 else n_steps
        return self._allocate(n_steps, n_envs)

    def sample(self, run: Pass, step: int, masks: Any = None) -> np.ndarray:
        if step % self._period == 0:
            self._sde.redraw(len(run.latent))
        self._actions[step] = self._sde.noise(run.latent)
        return super().sample(run, step)

    def scorer(self, run: Pass, actions: np.ndarray, masks: np.ndarray) -> Scorer:
        return _StateDependentScorer(run, actions, self._sde)


class _StateDependentScorer(_GaussianScorer):
    """Scores as a Gaussian with a log std for each sample, and passes that one's gradient on to gSDE's parameters."""

    def __init__(self, run: Pass, actions: np.ndarray, sde: StateDependentNoise) -> None:
        self._latent = run.latent
        self._sde = sde
        self._log_std, self._d_log_std = np.zeros((2, *actions.shape), np.float32)
        super().__init__(run, actions, self._log_std, self._d_log_std)
        self._score_gaussian = self.score
        self._chain_gaussian = self.backward
        self.score = self._score
        self.backward = self._backward

    def _score(self) -> float:
        self._variance = self._sde.variance(self._latent)
        self._log_std[...] = 0.5 * np.log(self._variance)
        return self._score_gaussian()

    def _backward(self) -> None:
        self._chain_gaussian()
        self._sde.backward(self._latent, 0.5 * self._d_log_std / self._variance)


@kernel("f8(f4[:, :], f4[::1], f4[:, ::1], f4[:, :, ::1], f4[:, :, ::1], i8)")
def _shift_and_clip(
    means: np.ndarray,
    log_scale: np.ndarray,
    bounds: np.ndarray,
    actions: np.ndarray,
    clipped: np.ndarray,
    step: int,
) -> float:
    """Scales a step's noise and adds the means. Returns the sum of the actions before clipping, to detect NaN."""
    checksum = 0.0
    for j in range(means.shape[1]):
        scale = math.exp(log_scale[j])
        for i in range(len(means)):
            action = actions[step, i, j] * scale + means[i, j]
            actions[step, i, j] = action
            checksum += action
            action = bounds[0, j] if action < bounds[0, j] else action
            clipped[step, i, j] = bounds[1, j] if action > bounds[1, j] else action
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[:, :], f4[::1], f4[:, :, ::1])")
def _score_gaussian(
    means: np.ndarray, log_std: np.ndarray, actions: np.ndarray, log_probs: np.ndarray, terms: np.ndarray
) -> float:
    """Fills `log_probs`, and returns the mean entropy.

    `terms` gets the log-probability's derivatives by the mean and by log std. `log_std` has a row for each sample, or
    one for all.
    """
    entropies = 0.0
    for i in range(len(means)):
        log_probs[i] = 0
    for j in range(means.shape[1]):
        log_scale = precision = 0.0
        for i in range(len(means)):
            if i < len(log_std):
                log_scale = log_std[i, j]
                precision = math.exp(-log_std[i, j])
            z = (actions[i, j] - means[i, j]) * precision
            log_probs[i] -= 0.5 * z * z + log_scale + _LOG_SQRT_2PI
            entropies += 0.5 + log_scale + _LOG_SQRT_2PI
            terms[0, j, i] = z * precision
            terms[1, j, i] = z * z - 1
    return entropies / len(means)


@kernel("void(f4[:, :, ::1], f4[::1], f4[::1], f4[:, :], f4[:, :])")
def _chain_gaussian(
    terms: np.ndarray,
    d_log_probs: np.ndarray,
    d_entropy: np.ndarray,
    d_means: np.ndarray,
    d_log_std: np.ndarray,
) -> None:
    """Writes the loss's derivatives by the means and by log std. `d_log_std` has a row per sample, or one for all."""
    for j in range(d_means.shape[1]):
        total = 0.0
        for i in range(len(d_means)):
            d_means[i, j] = d_log_probs[i] * terms[0, j, i]
            d_sample = d_log_probs[i] * terms[1, j, i] + d_entropy[0]
            total += d_sample
            if len(d_log_std) > 1:
                d_log_std[i, j] = d_sample
        if len(d_log_std) == 1:
            d_log_std[0, j] = total
