"""TD3's update. DDPG is TD3 with one critic, no delay and no target noise.

Each critic minimises mean((Q(s, a) - y)^2), where y = r + discount min Q_target(s', a') and
a' = clip(actor_target(s') + clipped noise, -1, 1).

Every `policy_delay` updates the actor minimises -mean(Q1(s, a)) with a = tanh(u), whose derivative by the
network's output u is -dQ1/da (1 - a^2) / n. Then both targets follow.
"""

from typing import Any

import numpy as np

from tunerl.fast import elementary
from tunerl.fast.compiler import bind, kernel
from tunerl.fast.continuous import ContinuousLearner, Critics
from tunerl.fast.encoder import Observations
from tunerl.fast.gradient_steps import GradientSteps, update_learning_rate
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass
from tunerl.fast.parameters import Optimizer
from tunerl.fast.tiles import use_widest_vectors

_ONE = np.float32(1)


class Td3Learner(ContinuousLearner):
    """Does the acting and the update of TD3 and DDPG, whose losses are at the top of this module."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        self.actor = Mlp.from_modules([policy.actor], policy.activation_fn)
        self.target_actor = Mlp.from_modules([policy.actor_target], policy.activation_fn)
        self._actor_optimizer = Optimizer(self.actor.parameters, policy.actor.optimizer)
        self.shared += [self.actor.parameters, self.target_actor.parameters, self._actor_optimizer]
        self._noise_std_and_limit = np.zeros(2, np.float32)
        self._updates: dict[int, GradientSteps] = {}

    def act(self, observations: Observations, deterministic: bool) -> np.ndarray:
        return np.tanh(self.forward(self.actor, observations, explores=not deterministic).outputs)

    def _new_update(self, size: int) -> GradientSteps:
        batch = Minibatch(self.encoder, self.n_actions, size)
        update = GradientSteps(batch, n_draws=1)
        actor = Pass(self.actor, batch.current)
        target_actor = Pass(self.target_actor, batch.next)
        critics = Critics(self, batch, self.first_critic)
        # The critics' losses are shared with SAC, whose entropy term is zero here.
        no_log_probs = np.zeros(size, np.float32)
        update.steps += [
            target_actor.forward,
            bind(_squash, target_actor.output_rows, batch.next_action_rows, size),
            bind(
                _add_noise,
                update.noise[0],
                update.round_index,
                self._noise_std_and_limit,
                batch.next_action_rows,
            ),
            *critics.critic_update_steps(no_log_probs, divisor=1),
            update.when_due,
            actor.forward,
            bind(_squash, actor.output_rows, batch.action_rows, size),
            *critics.actor_loss_steps(no_log_probs),
            bind(_chain_squash, batch.action_rows, critics.d_action_rows, actor.output_gradient_rows, size),
            actor.backward,
            self._actor_optimizer.apply,
            self.update_target_critics,
            self.target_actor.parameters.bind_polyak_update(self.actor.parameters, self.tau),
        ]
        return update

    def train(self, model: Any, gradient_steps: int, batch_size: int = 100) -> None:
        if batch_size not in self._updates:
            self._updates[batch_size] = self._new_update(batch_size)
        learning_rate = update_learning_rate(model)
        self._actor_optimizer.prepare(learning_rate=learning_rate)
        self.critic_optimizer.prepare(learning_rate=learning_rate)
        self.tau[0] = model.tau
        self._noise_std_and_limit[:] = model.target_policy_noise, model.target_noise_clip

        self._updates[batch_size].run(model, gradient_steps, model._n_updates + 1, model.policy_delay)

        model._n_updates += gradient_steps
        record = model.logger.record
        record("train/n_updates", model._n_updates, exclude="tensorboard")
        if (actor_loss := self.actor_loss.take_mean()) is not None:
            record("train/actor_loss", actor_loss)
        record("train/critic_loss", self.critic_loss.take_mean())


@kernel("void(f4[:, ::1], f4[:, ::1], i8)")
def _squash(outputs: np.ndarray, actions: np.ndarray, size: int) -> None:
    use_widest_vectors(())
    for j in range(len(actions)):
        for i in range(size):
            actions[j, i] = elementary.tanh(outputs[j, i])


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8)")
def _chain_squash(actions: np.ndarray, d_actions: np.ndarray, d_outputs: np.ndarray, size: int) -> None:
    """Backpropagates through a = tanh(u), whose derivative is 1 - a^2."""
    for j in range(len(actions)):
        for i in range(size):
            d_outputs[j, i] = d_actions[j, i] * (_ONE - actions[j, i] * actions[j, i])


@kernel("void(f4[:, :, ::1], i8[::1], f4[::1], f4[:, ::1])")
def _add_noise(
    block_noise: np.ndarray, round_index: np.ndarray, std_and_limit: np.ndarray, actions: np.ndarray
) -> None:
    """Does target policy smoothing: a = clip(a + clip(std e, -limit, limit), -1, 1), for standard normal e."""
    standard = block_noise[round_index[0]]
    std = std_and_limit[0]
    limit = std_and_limit[1]
    for j in range(len(actions)):
        for i in range(len(standard)):
            action = actions[j, i] + min(max(standard[i, j] * std, -limit), limit)
            action = _ONE if action > _ONE else action
            actions[j, i] = -_ONE if action < -_ONE else action
