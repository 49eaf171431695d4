"""QR-DQN's update. The network gives each quantile of each action, and an action's value is their mean.

The targets are r + discount times the target network's quantiles of its own best action in s'. The loss, from
`quantiles`, is summed over the quantiles of the action taken, and averaged over targets and samples.
"""

from typing import Any

import numpy as np

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.dqn import DqnLearner
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Columns, Pass
from tunerl.fast.program import Steps
from tunerl.fast.quantiles import quantile_loss


class QrDqnLearner(DqnLearner):
    networks = "quantile_net", "quantile_net_target"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._n_quantiles = model.policy.n_quantiles

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        """The sum of each action's quantiles, which ranks the actions as their mean does."""
        return np.add.reduce(outputs.reshape(len(outputs), self._n_quantiles, -1), axis=1)

    def loss_steps(self, batch: Minibatch, online: Pass, target: Pass) -> Steps:
        quantiles, targets, gradient = (Columns(batch.size, self._n_quantiles).rows for _ in range(3))
        values = Columns(batch.size, len(online.output_rows) // self._n_quantiles).rows
        actions = batch.action_rows[0, : batch.size]
        n_targets = np.array([self._n_quantiles], np.int64)
        loss = quantile_loss(quantiles, targets, gradient, n_targets, batch.size, 1, averages_quantiles=False)
        return [
            bind(_find_targets, target.output_rows, batch.rewards, batch.discounts, values, targets),
            bind(_pick_taken, online.output_rows, actions, quantiles),
            self.loss.of(loss),
            bind(_spread_taken, gradient, actions, online.output_gradient_rows),
        ]


# In a network's outputs, row `quantile * n_actions + action` has that quantile of that action.


@kernel("void(f4[:, ::1], f4[::1], f4[::1], f4[:, ::1], f4[:, ::1])")
def _find_targets(
    outputs: np.ndarray, rewards: np.ndarray, discounts: np.ndarray, values: np.ndarray, targets: np.ndarray
) -> None:
    """Fills `targets` from the target network's outputs. `values` is room for the sum of each action's quantiles."""
    n_actions = len(values)
    for row in range(len(outputs)):
        sums = values[row % n_actions]
        addends = outputs[row]
        for i in range(len(rewards)):
            sums[i] = addends[i] if row < n_actions else sums[i] + addends[i]
    for i in range(len(rewards)):
        best = 0
        for action in range(1, n_actions):
            if values[action, i] > values[best, i] or np.isnan(values[action, i]):
                best = action
        for quantile in range(len(targets)):
            targets[quantile, i] = rewards[i] + discounts[i] * outputs[quantile * n_actions + best, i]


@kernel("void(f4[:, ::1], f4[::1], f4[:, ::1])")
def _pick_taken(outputs: np.ndarray, actions: np.ndarray, quantiles: np.ndarray) -> None:
    """Copies the quantiles of the action that each sample took."""
    n_actions = len(outputs) // len(quantiles)
    for row in range(len(outputs)):
        quantile, action = divmod(row, n_actions)
        for i in range(len(actions)):
            earlier = quantiles[quantile, i]
            candidate = outputs[row, i]
            quantiles[quantile, i] = candidate if actions[i] == np.float32(action) else earlier


@kernel("void(f4[:, ::1], f4[::1], f4[:, ::1])")
def _spread_taken(gradient: np.ndarray, actions: np.ndarray, d_outputs: np.ndarray) -> None:
    """Gives the gradient to the quantiles of the action that each sample took, and zero to the others."""
    n_actions = len(d_outputs) // len(gradient)
    for row in range(len(d_outputs)):
        quantile, action = divmod(row, n_actions)
        for i in range(len(actions)):
            d_outputs[row, i] = gradient[quantile, i] * np.float32(actions[i] == np.float32(action))
