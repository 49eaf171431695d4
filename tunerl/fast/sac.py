"""SAC's update, where alpha is the entropy coefficient.

The actor draws u = mean + noise and acts with a = tanh(u), so log p = log Normal(u) - log(1 - a^2 + 1e-6).

- log alpha, if it is learned, minimises -log alpha mean(log p + target_entropy).
- The critics minimise the sum of mean((Q(s, a) - y)^2) / 2, where
  y = r + discount (min Q_target(s', a') - alpha log p(a')).
- The actor minimises mean(alpha log p - min Q(s, a)). With w = alpha / n, the derivative by u is
  -dQ/da (1 - a^2) / n + 2 w a (1 - a^2) / (1 - a^2 + 1e-6), and each kind of noise takes it from there.
"""

import math
from typing import Any

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from tunerl.fast import minibatches
from tunerl.fast.continuous import ContinuousLearner
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Mlp, Pass, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters
from tunerl.fast.sde import StateDependentNoise

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# With gSDE, SB3 recovers u from a after keeping a one float32 step away from -1 and 1.
_LARGEST_U = math.atanh(1 - 2.0**-23)


class _Draw:
    """Actions with independent noise: u = mean + std e. The network gives the mean and log std."""

    def __init__(self, run: Pass) -> None:
        self._run = run
        size = run.outputs.shape[1] // 2
        self._log_std = np.minimum(np.maximum(run.outputs[:, size:], LOG_STD_MIN), LOG_STD_MAX)
        self._standard = torch.randn(self._log_std.shape).numpy()
        self._noise = np.exp(self._log_std) * self._standard
        self.actions = _squash(run.outputs[:, :size] + self._noise)

    def log_probs(self) -> np.ndarray:
        return _squashed_log_probs(np.square(self._standard), self._log_std, self.actions)

    def backward(self, d_actions: np.ndarray, weight: float) -> None:
        """log Normal(u) = -e^2 / 2 - log std - a constant, which adds -w to the derivative by log std."""
        size, gradient = self.actions.shape[1], self._run.output_gradient
        slope = 1 - np.square(self.actions)
        gradient[:, :size] = d_u = slope * (d_actions + 2 * weight * self.actions / (slope + 1e-6))
        gradient[:, size:] = (d_u * self._noise - weight) * (self._run.outputs[:, size:] == self._log_std)
        self._run.backward()


class _SdeDraw:
    """Actions with gSDE's noise, whose gradient reaches log_std and the last hidden layer."""

    def __init__(self, run: Pass, sde: StateDependentNoise, mean_limit: float) -> None:
        self._run, self._sde = run, sde
        self._mean = np.minimum(np.maximum(run.outputs, -mean_limit), mean_limit)
        self._u = self._mean + sde.noise(run.latent)
        self.actions = _squash(self._u)

    def log_probs(self) -> np.ndarray:
        self._recovered = np.minimum(np.maximum(self._u, -_LARGEST_U), _LARGEST_U)
        self._variance = self._sde.variance(self._run.latent)
        self._offset = self._recovered - self._mean
        squares = np.square(self._offset) / self._variance
        return _squashed_log_probs(squares, 0.5 * np.log(self._variance), _squash(self._recovered))

    def backward(self, d_actions: np.ndarray, weight: float) -> None:
        """log Normal(u) = -(u - mean)^2 / (2 variance) - log(variance) / 2 - a constant."""
        run, slope = self._run, 1 - np.square(self.actions)
        pull = self._offset / self._variance
        d_recovered = weight * (2 * self.actions * slope / (slope + 1e-6) - pull)
        d_u = d_actions * slope + d_recovered * (self._u == self._recovered)
        d_variance = 0.5 * weight * (np.square(pull) - 1 / self._variance)
        run.output_gradient[...] = (d_u + weight * pull) * (run.outputs == self._mean)
        self._sde.backward(run.latent, d_variance, d_u)
        run.backward(self._sde.latent_gradient(run.latent, d_variance, d_u))


def _squash(u: np.ndarray) -> np.ndarray:
    """tanh, rounded correctly as NumPy's float32 one is not: near -1 and 1, log p depends on the last bit."""
    return np.tanh(u, dtype=np.float64).astype(np.float32)


def _squashed_log_probs(squares: np.ndarray, log_std: np.ndarray, actions: np.ndarray) -> np.ndarray:
    terms = -0.5 * squares - log_std - np.log(1 - np.square(actions) + 1e-6)
    return terms.sum(axis=1) - _LOG_SQRT_2PI * actions.shape[1]


class SacLearner(ContinuousLearner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        actor = model.policy.actor
        self._use_sde = actor.use_sde
        self._mean_limit = actor.clip_mean if actor.use_sde and actor.clip_mean > 0 else math.inf
        if actor.use_sde:
            stack = linear_layers(actor.latent_pi, actor.mu)
            parameters = Parameters([*tensors_of(stack), actor.log_std])
            self.sde = StateDependentNoise(actor, parameters)
        else:
            stack = [*linear_layers(actor.latent_pi), [actor.mu, actor.log_std]]
            parameters = Parameters(tensors_of(stack))
        self._actor = Mlp(parameters, stack, actor.activation_fn)
        # The same weights, with activations of its own: those for s must outlast the pass for s'.
        self._next_actor = Mlp(parameters, stack, actor.activation_fn)
        self._actor_optimizer = Optimizer(parameters, actor.optimizer)
        self.shared += [parameters, self._actor_optimizer]
        if model.ent_coef_optimizer is not None:
            self._log_alpha = Parameters([model.log_ent_coef])
            self._alpha_optimizer = Optimizer(self._log_alpha, model.ent_coef_optimizer)
            self.shared += [self._log_alpha, self._alpha_optimizer]

    def _draw(self, run: Pass) -> _Draw | _SdeDraw:
        return _SdeDraw(run, self.sde, self._mean_limit) if self._use_sde else _Draw(run)

    def act(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        run = self._actor(features)
        if not deterministic:
            return self._draw(run).actions
        if self._use_sde:
            return np.tanh(np.clip(run.outputs, -self._mean_limit, self._mean_limit))
        return np.tanh(run.outputs[:, : run.outputs.shape[1] // 2])

    def train(self, model: Any, gradient_steps: int, batch_size: int = 64) -> None:
        learns_alpha = model.ent_coef_optimizer is not None
        optimizers = [model.actor.optimizer, model.critic.optimizer]
        model._update_learning_rate([*optimizers, model.ent_coef_optimizer] if learns_alpha else optimizers)
        alphas = alpha_losses = actor_losses = critic_losses = 0.0
        for gradient_step in range(gradient_steps):
            batch = minibatches.sample(model, self, batch_size)
            if self._use_sde:
                self.sde.redraw(1)
            draw = self._draw(self._actor(batch.features))
            mean_log_prob = float(draw.log_probs().sum()) / batch_size

            if learns_alpha:
                log_alpha = self._log_alpha.values[0]
                alpha = float(np.exp(log_alpha))
                self._log_alpha.gradients[0] = slope = -(mean_log_prob + model.target_entropy)
                alpha_losses += float(log_alpha) * slope
                self._alpha_optimizer.step()
            else:
                alpha = model.ent_coef_tensor.item()
            alphas += alpha

            following = self._draw(self._next_actor(batch.next_features))
            next_values = self.target_critics.smallest(batch.next_features, following.actions)
            critic_losses += self.fit_critics(batch, next_values - alpha * following.log_probs(), weight=0.5)

            loss, d_actions = self.value_gradient(batch.features, draw.actions, len(self.critics.networks))
            actor_losses += alpha * mean_log_prob + loss
            require_finite(actor_losses, "actor's loss")
            draw.backward(d_actions, alpha / batch_size)
            self._actor_optimizer.step()
            if gradient_step % model.target_update_interval == 0:
                self.target_critics.parameters.follow(self.critics.parameters, model.tau)

        model._n_updates += gradient_steps
        record = model.logger.record
        record("train/n_updates", model._n_updates, exclude="tensorboard")
        record("train/ent_coef", alphas / gradient_steps)
        record("train/actor_loss", actor_losses / gradient_steps)
        record("train/critic_loss", critic_losses / gradient_steps)
        if learns_alpha:
            record("train/ent_coef_loss", alpha_losses / gradient_steps)
