"""The quantile regression loss of QR-DQN and TQC.

For quantile q at fraction f, and e = target - q, a pair's loss is |f - [e < 0]| huber(e). Its derivative by q is
-|f - [e < 0]| clip(e, -1, 1). Every quantile of a sample is paired with each of its targets.
"""

import numpy as np

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.tiles import use_widest_vectors

_ZERO, _HALF, _ONE = map(np.float32, (0, 0.5, 1))
# Quantiles are paired with their targets in blocks of this size, so that a block stays in the cache.
_AT_ONCE = 1024


class QuantileLoss:
    """The quantile Huber loss and its gradient, for one batch size.

    Write `quantiles` and `targets`, call it, and read `gradient`. All are (sample, unit) arrays.
    """

    def __init__(self, size: int, n_quantiles: int, n_networks: int, n_targets: int) -> None:
        n_units = n_quantiles * n_networks
        fractions = np.tile((np.arange(n_quantiles, dtype=np.float32) + 0.5) / n_quantiles, n_networks)
        quantiles, gradient = np.zeros((2, n_units * size), np.float32)
        targets = np.zeros((n_targets + n_units) * size, np.float32)
        self.quantiles, self.gradient = (flat.reshape(-1, size).T for flat in (quantiles, gradient))
        self.targets = targets.reshape(-1, size).T[:, :n_targets]
        self._sum = bind(_sum_over_pairs, quantiles, fractions.repeat(size), targets, gradient)
        self._sizes = size, n_targets

    def __call__(self, weight: float) -> float:
        """Returns the loss summed over all pairs, times `weight`, and sets `gradient`."""
        return self._sum(*self._sizes, weight)


@kernel("f8(f4[::1], f4[::1], f4[::1], f4[::1], i8, i8, f4)")
def _sum_over_pairs(
    quantiles: np.ndarray,
    fractions: np.ndarray,
    targets: np.ndarray,
    gradient: np.ndarray,
    size: int,
    n_targets: int,
    weight: float,
) -> float:
    """Sums the weighted loss over all pairs of a quantile and a target, and writes its gradient.

    The targets are repeated, and slid past the quantiles a unit at a time, so that the inner loop is always long.
    """
    use_widest_vectors(())
    first_targets, repeated = targets[: n_targets * size], targets[n_targets * size :]
    for start in range(0, len(repeated), len(first_targets)):
        copy = repeated[start : start + len(first_targets)]
        for i in range(len(copy)):
            copy[i] = first_targets[i]
    loss = 0.0
    for start in range(0, len(quantiles), _AT_ONCE):
        own, own_fractions, slopes = quantiles[start : start + _AT_ONCE], fractions[start:], gradient[start:]
        for i in range(len(own)):
            slopes[i] = _ZERO
        for shift in range(n_targets):
            met, total = targets[start + shift * size :], _ZERO
            for i in range(len(own)):
                error = met[i] - own[i]
                clipped = _ONE if error > _ONE else error
                clipped = -_ONE if clipped < -_ONE else clipped
                pull = clipped * (_ONE - own_fractions[i] if error < _ZERO else own_fractions[i])
                total += pull * (error - _HALF * clipped)
                slopes[i] += pull
            loss += float(total)
        for i in range(len(own)):
            slopes[i] *= -weight
    return loss * weight
