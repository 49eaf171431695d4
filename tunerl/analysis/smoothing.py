"""A Gaussian process that tells how good a point is likely to be, from the noisy ranks of the points around it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

# Shares of the variance: a trend along each parameter, what is smooth beyond that, and the noise of one seed.
_TREND, _SMOOTH, _NOISE = 0.3, 0.35, 0.35


def normal_scores(keys: Sequence[Any]) -> np.ndarray:
    """Each key's rank as a quantile of the standard normal distribution. Equal keys share their mean rank."""
    order, quantile = sorted(keys), NormalDist().inv_cdf
    return np.array(
        [quantile((bisect_left(order, key) + bisect_right(order, key)) / 2 / len(keys)) for key in keys]
    )


def posterior(seen: np.ndarray, scores: np.ndarray, asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the standard deviation at each row of `asked`. Scores should be about standard normal.

    Nothing is fitted, as a few dozen noisy points can't tell length scales.
    """
    # The variance of all coordinates together, were the points drawn evenly.
    centre, spread = seen.mean(axis=0), max(seen.shape[1], 1) / 12

    def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distances = ((a[:, None] - b[None]) ** 2).sum(axis=2)
        return _TREND * (a - centre) @ (b - centre).T / spread + _SMOOTH * np.exp(-distances / spread)

    between = covariance(asked, seen)
    weights = np.linalg.solve(covariance(seen, seen) + _NOISE * np.eye(len(seen)), between.T).T
    variance = (
        _TREND * ((asked - centre) ** 2).sum(axis=1) / spread + _SMOOTH - (weights * between).sum(axis=1)
    )
    return scores.mean() + weights @ (scores - scores.mean()), np.sqrt(np.maximum(variance, 0))
