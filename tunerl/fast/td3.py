"""TD3's update. DDPG is TD3 with one critic, no delay and no target noise.

Each critic minimises mean((Q(s, a) - y)^2), where y = r + discount min Q_target(s', a') and
a' = clip(actor_target(s') + clipped noise, -1, 1).

Every `policy_delay` updates the actor minimises -mean(Q1(s, a)) with a = tanh(u), whose derivative by the
network's output u is -dQ1/da (1 - a^2) / n. Then both targets follow.
"""

from typing import Any

import numpy as np
import torch

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.continuous import ContinuousLearner, Critics
from tunerl.fast.encoder import Observations
from tunerl.fast.learner import require_finite
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass
from tunerl.fast.parameters import Optimizer


class _Update:
    """The arrays and passes for gradient steps at one batch size."""

    def __init__(self, learner: "Td3Learner", size: int) -> None:
        self.batch = batch = Minibatch(learner.encoder, learner.n_actions, size)
        self.actor, self._target_actor = (
            Pass(learner.actor, batch.current),
            Pass(learner.target_actor, batch.following),
        )
        self.critics = Critics(learner, batch, np.zeros(size, np.float32), learner.first_critic)
        noise = torch.zeros(batch.actions.shape, dtype=torch.float32)
        self._redraw, self._add_noise = noise.normal_, bind(_add_noise, noise.numpy(), batch.next_actions)

    def choose_next_actions(self, std: float, limit: float) -> None:
        self._target_actor.forward()
        np.tanh(self._target_actor.outputs, out=self.batch.next_actions)
        self._redraw()
        self._add_noise(std, limit)


class Td3Learner(ContinuousLearner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        self.actor = Mlp.alone([policy.actor], policy.activation_fn)
        self.target_actor = Mlp.alone([policy.actor_target], policy.activation_fn)
        self._actor_optimizer = Optimizer(self.actor.parameters, policy.actor.optimizer)
        self._update_target_actor = self.target_actor.parameters.following(self.actor.parameters)
        self.shared += [self.actor.parameters, self.target_actor.parameters, self._actor_optimizer]
        self._updates: dict[int, _Update] = {}

    def act(self, observations: Observations, deterministic: bool) -> np.ndarray:
        return np.tanh(self.forward(self.actor, observations).outputs)

    def train(self, model: Any, gradient_steps: int, batch_size: int = 100) -> None:
        model._update_learning_rate([model.actor.optimizer, model.critic.optimizer])
        if batch_size not in self._updates:
            self._updates[batch_size] = _Update(self, batch_size)
        update = self._updates[batch_size]
        actor, critics = update.actor, update.critics
        actor_losses, critic_losses = [], []
        for _ in range(gradient_steps):
            model._n_updates += 1
            update.batch.draw(model)
            update.choose_next_actions(model.target_policy_noise, model.target_noise_clip)
            critic_losses.append(critics.fit(model, alpha=0, weight=1))

            if model._n_updates % model.policy_delay == 0:
                actor.forward()
                actions = np.tanh(actor.outputs)
                actor_losses.append(critics.judge(actions))
                require_finite(actor_losses[-1], "actor's loss")
                actor.output_gradient[...] = critics.d_actions * (1 - actions * actions)
                actor.backward()
                self._actor_optimizer.step()
                self.update_target_critics(model.tau)
                self._update_target_actor(model.tau)

        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        if actor_losses:
            model.logger.record("train/actor_loss", sum(actor_losses) / len(actor_losses))
        model.logger.record("train/critic_loss", sum(critic_losses) / gradient_steps)


@kernel("void(f4[:, ::1], f4[:, :], f4, f4)")
def _add_noise(standard: np.ndarray, actions: np.ndarray, std: float, limit: float) -> None:
    for j in range(actions.shape[1]):
        for i in range(len(actions)):
            noise = standard[i, j] * std
            action = actions[i, j] + (limit if noise > limit else -limit if noise < -limit else noise)
            actions[i, j] = 1 if action > 1 else -1 if action < -1 else action
