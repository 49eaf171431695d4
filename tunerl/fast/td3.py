"""TD3's update. DDPG is TD3 with one critic, no delay and no target noise.

Each critic minimises mean((Q(s, a) - y)^2), where y = r + discount min Q_target(s', a') and
a' = clip(actor_target(s') + clipped noise, -1, 1).

Every `policy_delay` updates the actor minimises -mean(Q1(s, a)) with a = tanh(u), whose derivative by the
network's output u is -dQ1/da (1 - a^2) / n. Then both targets follow.
"""

from typing import Any

import numpy as np
import torch

from tunerl.fast import minibatches
from tunerl.fast.continuous import ContinuousLearner
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Mlp, linear_layers
from tunerl.fast.parameters import Optimizer


class Td3Learner(ContinuousLearner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        self._actor = Mlp.alone(linear_layers(policy.actor), policy.activation_fn)
        self._target_actor = Mlp.alone(linear_layers(policy.actor_target), policy.activation_fn)
        self._actor_optimizer = Optimizer(self._actor.parameters, policy.actor.optimizer)
        self.shared += [self._actor.parameters, self._target_actor.parameters, self._actor_optimizer]

    def act(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        return np.tanh(self._actor(features).outputs)

    def train(self, model: Any, gradient_steps: int, batch_size: int = 100) -> None:
        model._update_learning_rate([model.actor.optimizer, model.critic.optimizer])
        actor_losses, critic_losses = [], []
        for _ in range(gradient_steps):
            model._n_updates += 1
            batch = minibatches.sample(model, self, batch_size)
            noise = torch.randn(batch.actions.shape).numpy() * np.float32(model.target_policy_noise)
            next_actions = np.tanh(self._target_actor(batch.next_features).outputs)
            next_actions += _clip(noise, model.target_noise_clip)
            next_values = self.target_critics.smallest(batch.next_features, _clip(next_actions, 1))
            critic_losses.append(self.fit_critics(batch, next_values, weight=1))

            if model._n_updates % model.policy_delay == 0:
                run = self._actor(batch.features)
                actions = np.tanh(run.outputs)
                loss, d_actions = self.value_gradient(batch.features, actions, n_critics=1)
                require_finite(loss, "actor's loss")
                actor_losses.append(loss)
                run.output_gradient[...] = d_actions * (1 - actions * actions)
                run.backward()
                self._actor_optimizer.step()
                self.target_critics.parameters.follow(self.critics.parameters, model.tau)
                self._target_actor.parameters.follow(self._actor.parameters, model.tau)

        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        if actor_losses:
            model.logger.record("train/actor_loss", sum(actor_losses) / len(actor_losses))
        model.logger.record("train/critic_loss", sum(critic_losses) / gradient_steps)


def _clip(values: np.ndarray, limit: float) -> np.ndarray:
    """`np.clip(values, -limit, limit)`, whose checks take longer than the work on a minibatch."""
    return np.minimum(np.maximum(values, -limit), limit)
