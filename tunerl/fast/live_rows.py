"""Leaves the rows that are all zero out of a backward pass's products.

After a little training, about a quarter of the ReLUs in a later layer are off for every sample of a minibatch. Their
rows of the gradient are zero. The others, the live ones, are moved together, and the products run over those alone.

Each function takes an `Operation`. `order` has, for each row after the move, the index that it had before.
"""

from typing import Any

import numpy as np

from tunerl.fast.compiler import inlined

_ZERO = np.float32(0)


@inlined
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inlined
def drop_zero_rows(operation: Any, target: np.ndarray, order: np.ndarray) -> int:
    """Replaces each zero row by one from the end. Fills `order`, with the zero rows last, and counts the live ones."""
    start = operation.target.start
    stride = operation.target.stride
    for row in range(operation.rows):
        order[row] = row
    row = 0
    n_live = operation.rows
    while row < n_live:
        values = target[start + row * stride :]
        magnitude = _ZERO
        for i in range(operation.columns):
            magnitude += abs(values[i])
        if magnitude == 0:
            n_live -= 1
            _copy(target[start + n_live * stride :], values, operation.columns)
            order[row], order[n_live] = order[n_live], order[row]
        else:
            row += 1
    return n_live


@inlined
def take_rows(operation: Any, left: np.ndarray, target: np.ndarray, order: np.ndarray, n_live: int) -> None:
    """Copies the rows of `left` that belong to the live ones, in their new order."""
    for row in range(n_live):
        source = left[operation.left.start + int(order[row]) * operation.left.stride :]
        _copy(source, target[operation.target.start + row * operation.target.stride :], operation.columns)


@inlined
def restore_rows(operation: Any, target: np.ndarray, order: np.ndarray, n_live: int) -> None:
    """Puts the rows of a result back where they belong, and makes the others zero."""
    start = operation.target.start
    stride = operation.target.stride
    for row in range(operation.rows):
        original = target[start + int(order[row]) * stride :]
        if row >= n_live:
            for i in range(operation.columns):
                original[i] = _ZERO
        elif order[row] != row:
            _copy(target[start + row * stride :], original, operation.columns)
