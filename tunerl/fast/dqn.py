"""DQN's acting and update.

With e = Q(s, a) - (r + discount max Q_target(s', .)), the loss is the mean of Huber's function: e^2 / 2 where
|e| < 1, and |e| - 1/2 elsewhere. Its derivative by Q(s, a) is clip(e, -1, 1) / n.
"""

from typing import Any

import numpy as np

from tunerl.fast import minibatches
from tunerl.fast.compiler import kernel
from tunerl.fast.learner import Learner, require_finite
from tunerl.fast.mlp import Mlp, linear_layers
from tunerl.fast.parameters import Optimizer


class DqnLearner(Learner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        self._online = Mlp.alone(linear_layers(policy.q_net), policy.activation_fn)
        self._target = Mlp.alone(linear_layers(policy.q_net_target), policy.activation_fn)
        self._optimizer = Optimizer(self._online.parameters, policy.optimizer)
        self.shared += [self._online.parameters, self._target.parameters, self._optimizer]

    def predict(self, observations: np.ndarray) -> np.ndarray:
        actions = np.empty(len(observations), np.int64)
        require_finite(_best_actions(self._online(self.features(observations)).outputs, actions), "Q-values")
        return actions

    def explore(self, model: Any, action_noise: None) -> tuple[np.ndarray, np.ndarray]:
        """Epsilon-greedy actions, for the env and for the buffer. As in SB3, all envs explore at once."""
        if np.random.rand() < model.exploration_rate:
            actions = np.array([model.action_space.sample() for _ in range(model.n_envs)])
        else:
            actions = self.predict(model._last_obs)
        return actions, actions

    def update_target(self, tau: float) -> None:
        self._target.parameters.follow(self._online.parameters, tau)

    def train(self, model: Any, gradient_steps: int, batch_size: int = 100) -> None:
        model._update_learning_rate(model.policy.optimizer)
        losses = 0.0
        for _ in range(gradient_steps):
            batch = minibatches.sample(model, self, batch_size)
            run = self._online(batch.features)
            next_values = self._target(batch.next_features).outputs
            actions = batch.actions.astype(np.int64, copy=False)
            losses += _loss(
                run.outputs, next_values, actions, batch.rewards, batch.discounts, run.output_gradient
            )
            require_finite(losses, "loss")
            run.backward()
            self._optimizer.step(model.max_grad_norm)
        model._n_updates += gradient_steps
        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        model.logger.record("train/loss", losses / gradient_steps)


@kernel("f8(f4[:, :], i8[::1])")
def _best_actions(values: np.ndarray, actions: np.ndarray) -> float:
    """Returns the sum of the values."""
    checksum = 0.0
    for i in range(len(values)):
        actions[i] = 0
        for j in range(values.shape[1]):
            checksum += values[i, j]
            if values[i, j] > values[i, actions[i]]:
                actions[i] = j
    return checksum


@kernel("f8(f4[:, :], f4[:, :], i8[:, :], f4[::1], f4[::1], f4[:, :])")
def _loss(
    values: np.ndarray,
    next_values: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    d_values: np.ndarray,
) -> float:
    loss = 0.0
    for i in range(len(values)):
        best = next_values[i, 0]
        for j in range(values.shape[1]):
            if next_values[i, j] > best or np.isnan(next_values[i, j]):
                best = next_values[i, j]
        for j in range(values.shape[1]):
            d_values[i, j] = 0
            if j == actions[i, 0]:
                error = values[i, j] - (rewards[i] + discounts[i] * best)
                slope = 1.0 if error > 1 else -1.0 if error < -1 else error
                loss += slope * (error - 0.5 * slope)
                d_values[i, j] = slope / len(values)
    return loss / len(values)
