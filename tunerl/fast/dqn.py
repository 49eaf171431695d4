"""DQN's acting and update.

With e = Q(s, a) - (r + discount max Q_target(s', .)), the loss is the mean of Huber's function: e^2 / 2 where
|e| < 1, and |e| - 1/2 elsewhere. Its derivative by Q(s, a) is clip(e, -1, 1) / n.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.encoder import Observations
from tunerl.fast.learner import Learner, require_finite
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass
from tunerl.fast.parameters import Optimizer


class DqnLearner(Learner):
    # The policy's names for its two networks.
    networks = "q_net", "q_net_target"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        self._online, self._target = (
            Mlp.alone([getattr(policy, name)], policy.activation_fn) for name in self.networks
        )
        self._optimizer = Optimizer(self._online.parameters, policy.optimizer)
        self.shared += [self._online.parameters, self._target.parameters, self._optimizer]
        self.update_target = self._target.parameters.following(self._online.parameters)
        self._updates: dict[int, tuple[Minibatch, Pass, Pass, Callable[[], float]]] = {}

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def loss(self, batch: Minibatch, online: Pass, target: Pass) -> Callable[[], float]:
        """A function that returns the loss of these passes, and sets the online one's output gradient."""
        arrays = online.outputs, target.outputs, batch.actions, batch.rewards, batch.discounts
        return bind(_loss, *arrays, online.output_gradient)

    def predict(self, observations: Observations) -> np.ndarray:
        values = self.action_values(self.forward(self._online, observations).outputs)
        actions = np.empty(len(values), np.int64)
        require_finite(_best_actions(values, actions), "Q-values")
        return actions

    def explore(self, model: Any, action_noise: None) -> tuple[np.ndarray, np.ndarray]:
        """Epsilon-greedy actions, for the env and for the buffer. As in SB3, all envs explore at once."""
        if np.random.rand() < model.exploration_rate:
            actions = np.array([model.action_space.sample() for _ in range(model.n_envs)])
        else:
            actions = self.predict(model._last_obs)
        return actions, actions

    def train(self, model: Any, gradient_steps: int, batch_size: int = 100) -> None:
        model._update_learning_rate(model.policy.optimizer)
        if batch_size not in self._updates:
            batch = Minibatch(self.encoder, 1, batch_size)
            online, target = Pass(self._online, batch.current), Pass(self._target, batch.following)
            self._updates[batch_size] = batch, online, target, self.loss(batch, online, target)
        batch, online, target, loss = self._updates[batch_size]
        losses = 0.0
        for _ in range(gradient_steps):
            batch.draw(model)
            online.forward()
            target.forward()
            losses += loss()
            require_finite(losses, "loss")
            online.backward()
            self._optimizer.step(np.inf if model.max_grad_norm is None else model.max_grad_norm)
        model._n_updates += gradient_steps
        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        model.logger.record("train/loss", losses / gradient_steps)


@kernel("f8(f4[:, :], i8[::1])")
def _best_actions(values: np.ndarray, actions: np.ndarray) -> float:
    """Writes the greedy actions to `actions`. Returns the sum of the values, to detect NaN."""
    checksum = 0.0
    for i in range(len(values)):
        actions[i] = 0
        for j in range(values.shape[1]):
            checksum += values[i, j]
            if values[i, j] > values[i, actions[i]]:
                actions[i] = j
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[:, :], f4[::1], f4[::1], f4[:, :])")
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
