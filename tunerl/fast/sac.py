"""SAC's update, where alpha is the entropy coefficient.

The actor draws u = mean + noise and acts with a = tanh(u), so log p = log Normal(u) - log(1 - a^2 + 1e-6).

- log alpha, if it is learned, minimises -log alpha mean(log p + target_entropy).
- The critics minimise the sum of mean((Q(s, a) - y)^2) / 2, where
  y = r + discount (min Q_target(s', a') - alpha log p(a')).
- The actor minimises mean(alpha log p - min Q(s, a)). With w = alpha / n, the derivative by u is
  -dQ/da (1 - a^2) / n + 2 w a (1 - a^2) / (1 - a^2 + 1e-6), and each kind of noise takes it from there.
"""

import functools
import math
from typing import Any

import numpy as np
import torch
from stable_baselines3.sac.policies import LOG_STD_MAX, LOG_STD_MIN

from tunerl.fast import elementary
from tunerl.fast.compiler import bind, inlined, kernel
from tunerl.fast.continuous import ContinuousLearner, Critics
from tunerl.fast.encoder import Observations
from tunerl.fast.gradient_steps import GradientSteps, update_learning_rate
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Columns, Mlp, Pass, linear_layers, tensors_of
from tunerl.fast.pairs import pair
from tunerl.fast.parameters import Optimizer, Parameters
from tunerl.fast.program import Meter, Steps
from tunerl.fast.sde import StateDependentNoise
from tunerl.fast.tiles import use_widest_vectors

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
# With gSDE, SB3 recovers u from a after keeping a one float32 step away from -1 and 1.
_LARGEST_U = math.atanh(1 - 2.0**-23)
_LEAST_LOG_STD = np.float32(LOG_STD_MIN)
_MOST_LOG_STD = np.float32(LOG_STD_MAX)


class _GaussianSampler:
    """Samples actions with independent noise: u = mean + std e. The network gives the mean and log std.

    `sample` takes e from `block_noise[round_index]`, and fills `action_rows` and `log_probs`.
    """

    def __init__(
        self, run: Pass, action_rows: np.ndarray, block_noise: np.ndarray, round_index: np.ndarray
    ) -> None:
        self.run = run
        self._action_rows = action_rows
        self.log_probs = np.zeros(len(run.outputs), np.float32)
        self._noise_rows = np.zeros_like(action_rows)
        self.sample = bind(
            _squash_noise,
            run.output_rows,
            block_noise,
            round_index,
            self._noise_rows,
            action_rows,
            self.log_probs,
        )

    def backward_steps(self, d_action_rows: np.ndarray, alpha: np.ndarray) -> Steps:
        """Backpropagates the actor's loss, given its derivatives by the actions through each critic."""
        run = self.run
        arrays = run.output_rows, self._noise_rows, self._action_rows, d_action_rows, alpha
        return [bind(_chain_noise, *arrays, run.output_gradient_rows, len(self.log_probs)), run.backward]


class _Exploration:
    """Samples the actions for a batch of envs, with independent noise."""

    def __init__(self, run: Pass, n_actions: int) -> None:
        self._actions = Columns(len(run.outputs), n_actions)
        noise = torch.zeros(self._actions.table.shape, dtype=torch.float32)
        self._redraw = noise.normal_
        self._sampler = _GaussianSampler(run, self._actions.rows, noise.numpy()[None], np.zeros(1, np.int64))

    def sample(self) -> np.ndarray:
        self._redraw()
        self._sampler.sample()
        return self._actions.table.copy()


class _SdeSampler:
    """Samples actions as `_GaussianSampler` does, but with gSDE's noise.

    That noise depends on log_std and on the last hidden layer, so its gradient reaches both.
    """

    def __init__(self, run: Pass, actions: np.ndarray, sde: StateDependentNoise, mean_limit: float) -> None:
        self.run = run
        self.actions = actions
        self._sde = sde
        self._mean_limit = mean_limit
        self.log_probs = np.zeros(len(actions), np.float32)

    def sample(self) -> None:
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

    def backward_steps(self, d_action_rows: np.ndarray, alpha: np.ndarray) -> Steps:
        size, n_actions = self.actions.shape
        return [functools.partial(self._backward, d_action_rows.T[:size].reshape(size, -1, n_actions), alpha)]

    def _backward(self, d_actions: np.ndarray, alpha: np.ndarray) -> None:
        """Backpropagates the actor's loss through the actions, their log-probabilities and the noise.

        log Normal(u) = -(u - mean)^2 / (2 variance) - log(variance) / 2 - a constant.
        """
        run = self.run
        slope = 1 - np.square(self.actions)
        weight = float(alpha[0]) / len(slope)
        scaled_offset = self._offset / self._variance
        d_recovered = weight * (2 * self.actions * slope / (slope + 1e-6) - scaled_offset)
        d_u = d_actions.sum(axis=1) * slope + d_recovered * (self._u == self._recovered)
        d_variance = 0.5 * weight * (np.square(scaled_offset) - 1 / self._variance)
        run.output_gradient[...] = (d_u + weight * scaled_offset) * (run.outputs == self._mean)
        self._sde.backward(run.latent, d_variance, d_u)
        run.backward_with(self._sde.latent_gradient(run.latent, d_variance, d_u))


def _squash(u: np.ndarray) -> np.ndarray:
    """tanh, correctly rounded to float32. NumPy's is not, and near -1 and 1 log p depends on the last bit."""
    return np.tanh(u, dtype=np.float64).astype(np.float32)


class SacLearner(ContinuousLearner):
    """Does SAC's acting and update, whose losses are at the top of this module. TQC replaces `critics_class`."""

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
        self._learns_alpha = model.ent_coef_optimizer is not None
        self._target_entropy = np.zeros(1)
        self._mean_alpha = Meter("entropy coefficient")
        self._alpha_loss = Meter("entropy coefficient's loss")
        self._explorations: dict[Pass, _Exploration] = {}
        self._updates: dict[int, GradientSteps] = {}

    def act(self, observations: Observations, deterministic: bool) -> np.ndarray:
        run = self.forward(self._actor, observations, explores=not deterministic)
        if self._use_sde:
            mean = np.minimum(np.maximum(run.outputs, -self._mean_limit), self._mean_limit)
            return _squash(mean if deterministic else mean + self.sde.noise(run.latent))
        if deterministic:
            return np.tanh(run.outputs[:, : self.n_actions])
        if run not in self._explorations:
            self._explorations[run] = _Exploration(run, self.n_actions)
        return self._explorations[run].sample()

    def _new_update(self, size: int) -> GradientSteps:
        """Lists the steps of one gradient step: the critics' update, the actor's, alpha's, and then the targets'."""
        batch = Minibatch(self.encoder, self.n_actions, size)
        update = GradientSteps(batch, n_draws=0 if self._use_sde else 2)
        run = Pass(self._actor, batch.current)
        next_run = Pass(self._actor, batch.next)
        sampler: _GaussianSampler | _SdeSampler
        next_sampler: _GaussianSampler | _SdeSampler
        if self._use_sde:
            sampler = _SdeSampler(run, batch.actions, self.sde, self._mean_limit)
            next_sampler = _SdeSampler(next_run, batch.next_actions, self.sde, self._mean_limit)
            update.steps.append(functools.partial(self.sde.redraw, 1))
        else:
            sampler = _GaussianSampler(run, batch.action_rows, update.noise[0], update.round_index)
            next_sampler = _GaussianSampler(
                next_run, batch.next_action_rows, update.noise[1], update.round_index
            )
        critics = self.critics_class(self, batch)

        if self._learns_alpha:
            update.steps.append(self._mean_alpha.of(bind(_find_alpha, self._log_alpha.values, self.alpha)))
        update.steps += [
            pair([run.forward], [next_run.forward]),
            next_sampler.sample,
            *critics.critic_update_steps(next_sampler.log_probs, divisor=2),
        ]
        # SB3 draws these actions first. They are the same here, where the critics are done with the minibatch's own.
        update.steps += [sampler.sample, *critics.actor_loss_steps(sampler.log_probs)]
        update.steps += [
            *sampler.backward_steps(critics.d_action_rows, self.alpha),
            self._actor_optimizer.apply,
        ]
        if self._learns_alpha:
            arrays = (
                self._log_alpha.values,
                sampler.log_probs,
                self._target_entropy,
                self._log_alpha.gradients,
            )
            update.steps += [self._alpha_loss.of(bind(_alpha_loss, *arrays)), self._alpha_optimizer.apply]
        update.steps += [update.when_due, self.update_target_critics]
        return update

    def train(self, model: Any, gradient_steps: int, batch_size: int = 64) -> None:
        if batch_size not in self._updates:
            self._updates[batch_size] = self._new_update(batch_size)
        learning_rate = update_learning_rate(model)
        self._actor_optimizer.prepare(learning_rate=learning_rate)
        self.critic_optimizer.prepare(learning_rate=learning_rate)
        if self._learns_alpha:
            self._alpha_optimizer.prepare(learning_rate=learning_rate)
            self._target_entropy[0] = model.target_entropy
        else:
            self.alpha[0] = model.ent_coef_tensor.item()
        self.tau[0] = model.tau

        self._updates[batch_size].run(model, gradient_steps, period=model.target_update_interval)

        model._n_updates += gradient_steps
        record = model.logger.record
        record("train/n_updates", model._n_updates, exclude="tensorboard")
        record("train/ent_coef", self._mean_alpha.take_mean() if self._learns_alpha else self.alpha.item())
        record("train/actor_loss", self.actor_loss.take_mean())
        record("train/critic_loss", self.critic_loss.take_mean())
        if self._learns_alpha:
            record("train/ent_coef_loss", self._alpha_loss.take_mean())


@kernel("f8(f4[::1], f8[::1])")
def _find_alpha(log_alpha: np.ndarray, alpha: np.ndarray) -> float:
    alpha[0] = math.exp(log_alpha[0])
    return alpha[0]


@kernel("f8(f4[::1], f4[::1], f8[::1], f4[::1])")
def _alpha_loss(
    log_alpha: np.ndarray, log_probs: np.ndarray, target_entropy: np.ndarray, d_log_alpha: np.ndarray
) -> float:
    """Returns the loss of log alpha, and writes its derivative."""
    total = 0.0
    for i in range(len(log_probs)):
        total += log_probs[i]
    d_log_alpha[0] = slope = -(total / len(log_probs) + target_entropy[0])
    return log_alpha[0] * slope


@inlined
def _slope(action: np.float32) -> float:
    """1 - a^2, with the square rounded to float32 as in torch. A fused or reordered sum would differ near -1 and 1."""
    return 1 - np.float64(action * action)


@kernel("void(f4[:, ::1], f4[:, :, ::1], i8[::1], f4[:, ::1], f4[:, ::1], f4[::1])")
def _squash_noise(
    outputs: np.ndarray,
    block_noise: np.ndarray,
    round_index: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
) -> None:
    """Fills `actions` and `log_probs`, and `noise` with std e."""
    use_widest_vectors(())
    standard = block_noise[round_index[0]]
    n_actions = len(actions)
    for i in range(len(log_probs)):
        log_probs[i] = -_LOG_SQRT_2PI * n_actions
    for j in range(n_actions):
        for i in range(len(log_probs)):
            noise[j, i] = standard[i, j]
        # Several short loops overlap their work better than one long one.
        for i in range(len(log_probs)):
            log_std = outputs[n_actions + j, i]
            log_std = _LEAST_LOG_STD if log_std < _LEAST_LOG_STD else log_std
            log_std = _MOST_LOG_STD if log_std > _MOST_LOG_STD else log_std
            log_probs[i] -= 0.5 * noise[j, i] * noise[j, i] + log_std
            noise[j, i] *= np.float32(elementary.exp(log_std))
        for i in range(len(log_probs)):
            actions[j, i] = elementary.tanh(outputs[j, i] + noise[j, i])
        for i in range(len(log_probs)):
            log_probs[i] -= elementary.log(np.float32(_slope(actions[j, i]) + 1e-6))


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], f8[::1], f4[:, ::1], i8)")
def _chain_noise(
    outputs: np.ndarray,
    noise: np.ndarray,
    actions: np.ndarray,
    d_actions: np.ndarray,
    alpha: np.ndarray,
    d_outputs: np.ndarray,
    size: int,
) -> None:
    """Writes the derivatives of the actor's loss by the mean and by log std to `d_outputs`.

    log Normal(u) = -e^2 / 2 - log std - a constant, which adds -w to the derivative by log std.
    """
    use_widest_vectors(())
    n_actions = len(actions)
    weight = alpha[0] / size
    for j in range(n_actions):
        d_means = d_outputs[j]
        d_log_stds = d_outputs[n_actions + j]
        for i in range(size):
            d_means[i] = 2 * weight * actions[j, i] / (_slope(actions[j, i]) + 1e-6)
        for row in range(j, len(d_actions), n_actions):
            for i in range(size):
                d_means[i] += d_actions[row, i]
        for i in range(size):
            d_means[i] = d_u = d_means[i] * _slope(actions[j, i])
            log_std = outputs[n_actions + j, i]
            d_log_std = d_u * noise[j, i] - weight
            d_log_stds[i] = d_log_std if (log_std >= _LEAST_LOG_STD) & (log_std <= _MOST_LOG_STD) else 0
