"""SAC's update, where alpha is the entropy coefficient.

The actor draws u = mean + noise and acts with a = tanh(u), so log p = log Normal(u) - log(1 - a^2 + 1e-6).

- log alpha, if it is learned, minimises -log alpha mean(log p + target_entropy).
- The critics minimise the sum of mean((Q(s, a) - y)^2) / 2, where
  y = r + discount (min Q_target(s', a') - alpha log p(a')).
- The actor minimises mean(alpha log p - min Q(s, a)). With w = alpha / n, the derivative by u is
  -dQ/da (1 - a^2) / n + 2 w a (1 - a^2) / (1 - a^2 + 1e-6), and each kind of noise takes it from there.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from tunerl.fast.compiler import bind, inlined, kernel
from tunerl.fast.continuous import ContinuousLearner, Critics
from tunerl.fast.encoder import Observations
from tunerl.fast.learner import require_finite
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters
from tunerl.fast.sde import StateDependentNoise

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# With gSDE, SB3 recovers u from a after keeping a one float32 step away from -1 and 1.
_LARGEST_U = math.atanh(1 - 2.0**-23)
_LEAST_LOG_STD, _MOST_LOG_STD = np.float32(LOG_STD_MIN), np.float32(LOG_STD_MAX)


class _Draw:
    """Samples actions with independent noise: u = mean + std e. The network gives the mean and log std."""

    def __init__(self, run: Pass, actions: np.ndarray) -> None:
        self.run, self.actions = run, actions
        self.log_probs = np.zeros(len(actions), np.float32)
        standard = torch.zeros(actions.shape, dtype=torch.float32)
        self._redraw, self._noise = standard.normal_, standard.numpy()
        self._squash = bind(_squash_noise, run.outputs, self._noise, actions, self.log_probs)

    def sample(self) -> float:
        """Fills `actions` and `log_probs`, and returns the mean log-probability."""
        self._redraw()
        return self._squash()

    def connect(self, d_actions: np.ndarray) -> None:
        """Sets the array from which `backward` reads the derivatives by the actions."""
        run = self.run
        self._chain = bind(
            _chain_noise, run.outputs, self._noise, self.actions, d_actions, run.output_gradient
        )

    def backward(self, weight: float) -> None:
        self._chain(weight)
        self.run.backward()


class _SdeDraw:
    """`_Draw` with gSDE's noise, whose gradient reaches log_std and the last hidden layer."""

    def __init__(self, run: Pass, actions: np.ndarray, sde: StateDependentNoise, mean_limit: float) -> None:
        self.run, self.actions, self._sde, self._mean_limit = run, actions, sde, mean_limit
        self.log_probs = np.zeros(len(actions), np.float32)

    def sample(self) -> float:
        run = self.run
        self._mean = np.minimum(np.maximum(run.outputs, -self._mean_limit), self._mean_limit)
        self._u = self._mean + self._sde.noise(run.latent)
        self.actions[...] = _squash(self._u)
        self._recovered = np.minimum(np.maximum(self._u, -_LARGEST_U), _LARGEST_U)
        self._variance = self._sde.variance(run.latent)
        self._offset = self._recovered - self._mean
        slope = 1 - np.square(_squash(self._recovered))
        terms = np.square(self._offset) / self._variance + np.log(self._variance) + 2 * np.log(slope + 1e-6)
        self.log_probs[...] = -0.5 * terms.sum(axis=1) - _LOG_SQRT_2PI * terms.shape[1]
        return float(self.log_probs.sum()) / len(terms)

    def connect(self, d_actions: np.ndarray) -> None:
        self._d_actions = d_actions.reshape(len(d_actions), -1, self.actions.shape[1])

    def backward(self, weight: float) -> None:
        """Backpropagates the actor's loss through the actions, their log-probabilities and the noise.

        log Normal(u) = -(u - mean)^2 / (2 variance) - log(variance) / 2 - a constant.
        """
        run, slope = self.run, 1 - np.square(self.actions)
        pull = self._offset / self._variance
        d_recovered = weight * (2 * self.actions * slope / (slope + 1e-6) - pull)
        d_u = self._d_actions.sum(axis=1) * slope + d_recovered * (self._u == self._recovered)
        d_variance = 0.5 * weight * (np.square(pull) - 1 / self._variance)
        run.output_gradient[...] = (d_u + weight * pull) * (run.outputs == self._mean)
        self._sde.backward(run.latent, d_variance, d_u)
        run.backward_with(self._sde.latent_gradient(run.latent, d_variance, d_u))


def _squash(u: np.ndarray) -> np.ndarray:
    """tanh, correctly rounded to float32. NumPy's is not, and near -1 and 1 log p depends on the last bit."""
    return np.tanh(u, dtype=np.float64).astype(np.float32)


class _Update(NamedTuple):
    """The arrays and passes for gradient steps at one batch size."""

    batch: Minibatch
    draw: _Draw | _SdeDraw
    next_draw: _Draw | _SdeDraw
    critics: Critics


class SacLearner(ContinuousLearner):
    critics_class = Critics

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
        self._actor = Mlp(parameters, [stack], actor.activation_fn)
        self._actor_optimizer = Optimizer(parameters, actor.optimizer)
        self.shared += [parameters, self._actor_optimizer]
        if model.ent_coef_optimizer is not None:
            self._log_alpha = Parameters([model.log_ent_coef])
            self._alpha_optimizer = Optimizer(self._log_alpha, model.ent_coef_optimizer)
            self.shared += [self._log_alpha, self._alpha_optimizer]
        self._acting: dict[Pass, _Draw] = {}
        self._updates: dict[int, _Update] = {}

    def act(self, observations: Observations, deterministic: bool) -> np.ndarray:
        run = self.forward(self._actor, observations)
        if self._use_sde:
            mean = np.minimum(np.maximum(run.outputs, -self._mean_limit), self._mean_limit)
            return _squash(mean if deterministic else mean + self.sde.noise(run.latent))
        if deterministic:
            return np.tanh(run.outputs[:, : self.n_actions])
        if run not in self._acting:
            self._acting[run] = _Draw(run, np.zeros((len(run.outputs), self.n_actions), np.float32))
        self._acting[run].sample()
        return self._acting[run].actions.copy()

    def _draw(self, run: Pass, actions: np.ndarray) -> _Draw | _SdeDraw:
        return _SdeDraw(run, actions, self.sde, self._mean_limit) if self._use_sde else _Draw(run, actions)

    def _update(self, size: int) -> _Update:
        if size not in self._updates:
            batch = Minibatch(self.encoder, self.n_actions, size)
            draw = self._draw(Pass(self._actor, batch.current), np.zeros_like(batch.actions))
            next_draw = self._draw(Pass(self._actor, batch.following), batch.next_actions)
            critics = self.critics_class(self, batch, next_draw.log_probs)
            draw.connect(critics.d_actions)
            self._updates[size] = _Update(batch, draw, next_draw, critics)
        return self._updates[size]

    def train(self, model: Any, gradient_steps: int, batch_size: int = 64) -> None:
        learns_alpha = model.ent_coef_optimizer is not None
        optimizers = [model.actor.optimizer, model.critic.optimizer]
        model._update_learning_rate([*optimizers, model.ent_coef_optimizer] if learns_alpha else optimizers)
        batch, draw, next_draw, critics = self._update(batch_size)
        alphas = alpha_losses = actor_losses = critic_losses = 0.0
        for gradient_step in range(gradient_steps):
            batch.draw(model)
            if self._use_sde:
                self.sde.redraw(1)
            draw.run.forward()
            mean_log_prob = draw.sample()

            if learns_alpha:
                log_alpha = self._log_alpha.values[0]
                alpha = float(np.exp(log_alpha))
                self._log_alpha.gradients[0] = slope = -(mean_log_prob + float(model.target_entropy))
                alpha_losses += float(log_alpha) * slope
                self._alpha_optimizer.step()
            else:
                alpha = model.ent_coef_tensor.item()
            alphas += alpha

            next_draw.run.forward()
            next_draw.sample()
            critic_losses += critics.fit(model, alpha, weight=0.5)

            actor_losses += alpha * mean_log_prob + critics.judge(draw.actions)
            require_finite(actor_losses, "actor's loss")
            draw.backward(alpha / batch_size)
            self._actor_optimizer.step()
            if gradient_step % model.target_update_interval == 0:
                self.update_target_critics(model.tau)

        model._n_updates += gradient_steps
        record = model.logger.record
        record("train/n_updates", model._n_updates, exclude="tensorboard")
        record("train/ent_coef", alphas / gradient_steps)
        record("train/actor_loss", actor_losses / gradient_steps)
        record("train/critic_loss", critic_losses / gradient_steps)
        if learns_alpha:
            record("train/ent_coef_loss", alpha_losses / gradient_steps)


@inlined
def _slope(action: np.float32) -> float:
    """1 - a^2, with the square rounded to float32 as in torch. A fused or reordered sum would differ near -1 and 1."""
    return 1 - np.float64(action * action)


@kernel("f8(f4[:, :], f4[:, ::1], f4[:, :], f4[::1])")
def _squash_noise(
    outputs: np.ndarray, noise: np.ndarray, actions: np.ndarray, log_probs: np.ndarray
) -> float:
    """Fills `actions` and `log_probs`, and returns the mean log-probability.

    `noise` must be standard normal, and is scaled by std in place.
    """
    total, n_actions = 0.0, actions.shape[1]
    for i in range(len(actions)):
        log_prob = -_LOG_SQRT_2PI * n_actions
        for j in range(n_actions):
            log_std = outputs[i, n_actions + j]
            log_std = _LEAST_LOG_STD if log_std < _LEAST_LOG_STD else log_std
            log_std = _MOST_LOG_STD if log_std > _MOST_LOG_STD else log_std
            log_prob -= 0.5 * noise[i, j] * noise[i, j] + log_std
            noise[i, j] *= math.exp(log_std)
            # tanh, in double precision for the reason that `_squash` gives.
            action = np.float32(1 - 2 / (math.exp(2 * np.float64(outputs[i, j] + noise[i, j])) + 1))
            actions[i, j] = action
            log_prob -= math.log(np.float32(_slope(action) + 1e-6))
        log_probs[i] = log_prob
        total += log_prob
    return total / len(actions)


@kernel("void(f4[:, :], f4[:, ::1], f4[:, :], f4[:, :], f4[:, :], f4)")
def _chain_noise(
    outputs: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    d_actions: np.ndarray,
    d_outputs: np.ndarray,
    weight: float,
) -> None:
    """Writes the derivatives of the actor's loss by the mean and by log std to `d_outputs`.

    log Normal(u) = -e^2 / 2 - log std - a constant, which adds -w to the derivative by log std.
    """
    n_actions = actions.shape[1]
    for j in range(n_actions):
        for i in range(len(actions)):
            action, log_std = actions[i, j], outputs[i, n_actions + j]
            d_action = (weight + weight) * action / (_slope(action) + 1e-6)
            for column in range(j, d_actions.shape[1], n_actions):
                d_action += d_actions[i, column]
            d_outputs[i, j] = d_u = d_action * _slope(action)
            is_free = _LEAST_LOG_STD <= log_std <= _MOST_LOG_STD
            d_outputs[i, n_actions + j] = d_u * noise[i, j] - weight if is_free else 0
