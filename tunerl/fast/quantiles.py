"""The quantile regression loss of QR-DQN and TQC.

For quantile q at fraction f, and e = target - q, a pair's loss is |f - [e < 0]| huber(e). Its derivative by q is
-|f - [e < 0]| clip(e, -1, 1). Every quantile of a sample is paired with each of its targets.

With c = clip(e, -1, 1) and p = c + (2 f - 1) |c|, that derivative is -p / 2, and the loss is p (e - c / 2) / 2.
"""

import numpy as np

from tunerl.fast.compiler import Bound, bind, kernel
from tunerl.fast.tiles import LANES, QUANTILE_ROWS, quantile_tile


def quantile_loss(
    quantiles: np.ndarray,
    targets: np.ndarray,
    gradient: np.ndarray,
    n_targets: np.ndarray,
    size: int,
    n_networks: int,
    averages_quantiles: bool,
) -> Bound:
    """A step that returns the loss, averaged over `size` samples and the targets, and sets `gradient`.

    :param quantiles: Those of all networks in turn. This and the next two are laid out as `Columns.rows` is.
    :param n_targets: An array of one integer: how many of the first rows of `targets` count.
    :param averages_quantiles: Whether the loss is the mean over the quantiles, and not their sum.
    """
    n_quantiles = len(quantiles) // n_networks
    fractions = np.tile((np.arange(n_quantiles) + 0.5) / n_quantiles, n_networks)
    tilts = (2 * fractions - 1).astype(np.float32)
    scratch = np.zeros((2, quantiles.shape[1]), np.float32)
    n_terms = size * len(quantiles) if averages_quantiles else size
    return bind(_sum_over_pairs, quantiles, tilts, targets, gradient, scratch, n_targets, size, n_terms)


@kernel("f8(f4[:, ::1], f4[::1], f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i8, i8)")
def _sum_over_pairs(
    quantiles: np.ndarray,
    tilts: np.ndarray,
    targets: np.ndarray,
    gradient: np.ndarray,
    scratch: np.ndarray,
    n_targets: np.ndarray,
    size: int,
    n_terms: int,
) -> float:
    """Returns the loss over all pairs of a quantile and a target, and sets `gradient`. `tilts` holds each 2 f - 1."""
    weight = 0.5 / (n_terms * n_targets[0])
    # The padding's weights stay zero, and so its gradient does.
    weights = scratch[0]
    losses = scratch[1]
    for i in range(size):
        weights[i] = -weight
    for i in range(len(losses)):
        losses[i] = 0
    for column in range(0, size, LANES):
        for row in range(0, len(quantiles), QUANTILE_ROWS):
            tile = (
                quantiles, tilts, row, len(quantiles) - row, targets, n_targets[0], quantiles.shape[1], column,
                weights, gradient, losses,
            )  # fmt: skip
            quantile_tile(tile)
    loss = 0.0
    for i in range(size):
        loss += losses[i]
    return loss * weight
