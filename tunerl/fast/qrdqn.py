"""QR-DQN's update. The network gives each quantile of each action, and an action's value is their mean.

The targets are r + discount times the target network's quantiles of its own best action in s'. The loss, from
`quantiles`, is summed over the quantiles of the action taken, and averaged over targets and samples.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tunerl.fast.dqn import DqnLearner
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Pass
from tunerl.fast.quantiles import QuantileLoss


class QrDqnLearner(DqnLearner):
    networks = "quantile_net", "quantile_net_target"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._n_quantiles = model.policy.n_quantiles

    def action_values(self, outputs: np.ndarray) -> np.ndarray:
        """The sum of each action's quantiles, which ranks the actions as their mean does."""
        return np.add.reduce(outputs.reshape(len(outputs), self._n_quantiles, -1), axis=1)

    def loss(self, batch: Minibatch, online: Pass, target: Pass) -> Callable[[], float]:
        size, count = batch.size, self._n_quantiles
        regression, samples = QuantileLoss(size, count, 1, count), np.arange(size)
        quantiles, gradient, next_quantiles = (
            table.reshape(size, count, -1)
            for table in (online.outputs, online.output_gradient, target.outputs)
        )

        def loss() -> float:
            taken, best = batch.actions[:, 0].astype(np.int64), next_quantiles.sum(axis=1).argmax(axis=1)
            regression.quantiles[...] = quantiles[samples, :, taken]
            following = next_quantiles[samples, :, best]
            regression.targets[...] = batch.rewards[:, None] + batch.discounts[:, None] * following
            value = regression(1 / (size * count))
            gradient[...] = 0
            gradient[samples, :, taken] = regression.gradient
            return value

        return loss
