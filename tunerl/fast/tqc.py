"""TQC's update: SAC's, with critics that give quantiles.

The target critics' quantiles are pooled and the largest dropped. Each of the rest gives a target, as min Q does in SAC.
The critics minimise the mean of the loss in `quantiles`, and the actor maximises the mean of all their quantiles.
"""

from typing import Any

import numpy as np

from tunerl.fast.compiler import kernel
from tunerl.fast.continuous import Critics
from tunerl.fast.quantiles import QuantileLoss
from tunerl.fast.sac import SacLearner


class QuantileCritics(Critics):
    """TQC's critics, which replace SAC's losses with those over quantiles."""

    _regression: QuantileLoss | None = None

    def _critic_loss(self, model: Any, alpha: float, weight: float) -> float:
        critic, batch = model.critic, self._batch
        kept = critic.quantiles_total - model.top_quantiles_to_drop_per_net * critic.n_critics
        if self._regression is None or self._regression.targets.shape[1] != kept:
            self._regression = QuantileLoss(batch.size, critic.n_quantiles, critic.n_critics, kept)
        regression, pooled = self._regression, np.ascontiguousarray(self._target.outputs.T)
        _move_largest_last(pooled, len(pooled) - kept)
        regression.targets.T[...] = batch.rewards + batch.discounts * (
            pooled[:kept] - alpha * self._next_log_probs
        )
        regression.quantiles[...] = self._online.outputs
        loss = regression(1 / (regression.quantiles.size * kept))
        self._online.output_gradient[...] = regression.gradient
        return loss

    def _actor_loss(self) -> float:
        quantiles = self._judges.outputs
        self._judges.output_gradient[...] = -1 / quantiles.size
        return -float(quantiles.sum()) / quantiles.size


class TqcLearner(SacLearner):
    critics_class = QuantileCritics


@kernel("void(f4[:, ::1], i8)")
def _move_largest_last(rows: np.ndarray, count: int) -> None:
    """Moves the `count` largest values of each column to the last rows. The order of the others does not matter.

    It runs `count` rounds of a bubble sort, on whole rows at a time.
    """
    for last in range(len(rows) - 1, len(rows) - 1 - count, -1):
        for row in range(last):
            upper, lower = rows[row], rows[row + 1]
            for i in range(len(upper)):
                first, second = upper[i], lower[i]
                upper[i], lower[i] = (second, first) if first > second else (first, second)
