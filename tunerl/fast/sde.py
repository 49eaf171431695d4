"""Generalised state-dependent exploration (gSDE), for PPO, A2C and SAC.

With h the actor's last hidden layer and S = exp(log_std), an action's noise is h E, where the matrix
E ~ Normal(0, S^2) is kept for several steps. Its variance is therefore h^2 S^2, plus 1e-6.
"""

from typing import Any

import numpy as np
import torch

from tunerl.fast.parameters import Parameters


class StateDependentNoise:
    """gSDE's exploration matrices, with the noise, variance and gradients that follow from them."""

    def __init__(self, policy: Any, parameters: Parameters) -> None:
        self._distribution = policy.action_dist
        self._log_std = parameters.part(parameters.values, policy.log_std)
        self._gradient = parameters.part(parameters.gradients, policy.log_std)

    def redraw(self, n_envs: int) -> None:
        """Draws one common E and one for each env, as `reset_noise` does, and gives the policy the same."""
        std = np.exp(self._log_std)
        common = torch.randn(std.shape)
        separate = torch.randn(n_envs, *std.shape)
        self._distribution.exploration_mat = common
        self._distribution.exploration_matrices = separate
        self._common = common.numpy()
        self._separate = separate.numpy()
        self._common *= std
        self._separate *= std

    def noise(self, latent: np.ndarray) -> np.ndarray:
        if len(latent) == 1 or len(latent) != len(self._separate):
            return latent @ self._common
        return np.einsum("el,ela->ea", latent, self._separate)

    def variance(self, latent: np.ndarray) -> np.ndarray:
        return np.square(latent) @ np.exp(2 * self._log_std) + 1e-6

    def backward(self, latent: np.ndarray, d_variance: np.ndarray, d_noise: np.ndarray | None = None) -> None:
        """Sets the gradient of log_std. `d_noise` is for noise that was made with the common E."""
        self._gradient[...] = 2 * np.exp(2 * self._log_std) * (np.square(latent).T @ d_variance)
        if d_noise is not None:
            self._gradient += self._common * (latent.T @ d_noise)

    def latent_gradient(self, latent: np.ndarray, d_variance: np.ndarray, d_noise: np.ndarray) -> np.ndarray:
        """The loss's derivative by h, through the variance and the noise: 2 h (d_variance (S^2)^T) + d_noise E^T."""
        # Transposed, so that the products come out in the memory order of `latent`. With a single action
        # they are outer products, which `dot` hands to BLAS and `@` does not.
        through_variance = np.dot(2 * np.exp(2 * self._log_std), d_variance.T) * latent.T
        return (through_variance + np.dot(self._common, d_noise.T)).T
