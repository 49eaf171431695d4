"""TQC's update: SAC's, with critics that give quantiles.

The target critics' quantiles are pooled and the largest dropped. Each of the rest gives a target, as min Q does in SAC.
The critics minimise the mean of the loss in `quantiles`, and the actor maximises the mean of all their quantiles.
"""

from typing import Any

import numpy as np

from tunerl.fast.compiler import Bound, bind, kernel
from tunerl.fast.continuous import Critics
from tunerl.fast.program import Steps
from tunerl.fast.quantiles import quantile_loss
from tunerl.fast.sac import SacLearner
from tunerl.fast.tiles import use_widest_vectors


class QuantileCritics(Critics):
    """TQC's critics, which replace SAC's losses with those over quantiles."""

    _learner: "TqcLearner"

    def _critic_loss_steps(self, next_log_probs: np.ndarray, divisor: int) -> Steps:
        learner = self._learner
        batch = self._batch
        online = self._online
        pooled = self._target.output_rows
        n_kept = learner.n_kept
        loss = quantile_loss(
            online.output_rows, pooled, online.output_gradient_rows, n_kept, batch.size, len(learner.critics.shapes),
            averages_quantiles=True,
        )  # fmt: skip
        find_targets = bind(
            _find_targets, pooled, n_kept, batch.rewards, batch.discounts, next_log_probs, learner.alpha
        )
        return [find_targets, learner.critic_loss.of(loss)]

    def _actor_loss(self, log_probs: np.ndarray) -> Bound:
        critics = self._for_actor
        return bind(
            _loss_of_mean, critics.output_rows, log_probs, self._learner.alpha, critics.output_gradient_rows
        )


class TqcLearner(SacLearner):
    """Does SAC's update with quantile critics.

    With 2 critics of 25 quantiles, and 2 dropped for each, the lowest 46 of the 50 target quantiles are kept.
    """

    critics_class = QuantileCritics

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # An array of one, through which the kernels get the number of target quantiles that are not dropped.
        self.n_kept = np.zeros(1, np.int64)

    def train(self, model: Any, gradient_steps: int, batch_size: int = 64) -> None:
        critic = model.critic
        n_dropped = model.top_quantiles_to_drop_per_net
        if not 0 <= n_dropped < critic.n_quantiles:
            raise ValueError(
                f"top_quantiles_to_drop_per_net is {n_dropped}. It must be from 0 to {critic.n_quantiles - 1}, "
                "which is one less than n_quantiles."
            )
        self.n_kept[0] = critic.quantiles_total - n_dropped * critic.n_critics
        super().train(model, gradient_steps, batch_size)


@kernel("void(f4[:, ::1], i8[::1], f4[::1], f4[::1], f4[::1], f8[::1])")
def _find_targets(
    pooled: np.ndarray,
    n_kept: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_log_probs: np.ndarray,
    alpha: np.ndarray,
) -> None:
    """Turns the first `n_kept` rows of the target critics' quantiles into the targets, in no particular order.

    A round of a selection sort for each dropped row moves the largest quantiles to the last rows.
    """
    use_widest_vectors(())
    for last in range(len(pooled) - 1, n_kept[0] - 1, -1):
        largest = pooled[last]
        for row in range(last):
            others = pooled[row]
            for i in range(len(rewards)):
                first = others[i]
                second = largest[i]
                others[i] = second if first > second else first
                largest[i] = first if first > second else second
    entropy_weight = np.float32(alpha[0])
    for row in range(n_kept[0]):
        for i in range(len(rewards)):
            pooled[row, i] = rewards[i] + discounts[i] * (pooled[row, i] - entropy_weight * next_log_probs[i])


@kernel("f8(f4[:, ::1], f4[::1], f8[::1], f4[:, ::1])")
def _loss_of_mean(
    quantiles: np.ndarray, log_probs: np.ndarray, alpha: np.ndarray, d_quantiles: np.ndarray
) -> float:
    """Returns mean(alpha log p - the mean quantile), and writes its gradient by the quantiles."""
    use_widest_vectors(())
    loss = 0.0
    share = np.float32(-1 / (len(quantiles) * len(log_probs)))
    for row in range(len(quantiles)):
        total = np.float32(0)
        for i in range(len(log_probs)):
            total += quantiles[row, i]
            d_quantiles[row, i] = share
        loss += np.float64(share * total)
    for i in range(len(log_probs)):
        loss += alpha[0] / len(log_probs) * log_probs[i]
    return loss
