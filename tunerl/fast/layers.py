"""The kernel for an MLP's forward and backward passes, which runs a list of matrix operations.

Activations and their gradients have a row for each unit, and a column for each sample. So matrix products vectorise
over the batch, and read torch's weights where they lie. That saves the copying that BLAS does, and uses the processor's
widest vectors whatever BLAS was built for.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numba
import numpy as np

from tunerl.fast.compiler import inlined, kernel
from tunerl.fast.live_rows import drop_zero_rows, restore_rows, take_rows
from tunerl.fast.tiles import (
    DEPTH_OF_WIDEST,
    DOT_COLUMNS,
    DOT_ROWS,
    FEW_ROWS,
    LANES,
    TILE_ROWS,
    dot_tile,
    product_tile,
    transposed_tile,
    use_widest_vectors,
)

TANH, RELU, ELU, LEAKY_RELU = range(4)
# The arrays that a matrix can lie in. BLOCK is the workspace, with the activations and their gradients.
WEIGHTS, GRADIENTS, INPUTS, BLOCK = range(4)
(
    MULTIPLY,
    MULTIPLY_ROWS,
    SUM_ROWS,
    TRANSPOSE,
    ACTIVATE,
    APPLY_SLOPE,
    DROP_ZERO_ROWS,
    TAKE_ROWS,
    RESTORE_ROWS,
) = range(9)
# A placeholder for a product's rows or depth: the number of nonzero rows that the latest DROP_ZERO_ROWS has left.
LIVE = -1

_ZERO, _HALF, _ONE, _LEAK, _NO_FLOOR = map(np.float32, (0, 0.5, 1, 0.01, -np.inf))
# Rows are multiplied over this many samples at a time, so that they stay in the cache.
_SAMPLES_AT_ONCE = 256
_WIDEST = len(TILE_ROWS)


class Matrix(NamedTuple):
    """A matrix within one of the four flat arrays. Element (r, c) is at `start + r * stride + c * step`."""

    array: int = 0
    start: int = 0
    stride: int = 0
    step: int = 1


class Operation(NamedTuple):
    """One matrix operation for `execute`. It writes `target`, which has `rows` and `columns`, according to `kind`.

    MULTIPLY: left @ right, plus the bias at that position of the weights, if any. Only `left` may have a step.
        With `rectifies`, a ReLU follows. With `gate`, the result is multiplied by the slope of the ReLU whose output is
        at that position of the target's array.
    MULTIPLY_ROWS: left @ right.T, plus any bias. Both have one stride, and `depth` columns, a multiple of LANES.
    SUM_ROWS: the sums of left's rows, of `depth` columns.
    TRANSPOSE: left.T.
    ACTIVATE: the activation of itself.
    APPLY_SLOPE: itself, times the slope of the activation that gave `left`.
    DROP_ZERO_ROWS, TAKE_ROWS, RESTORE_ROWS: as in `live_rows`, with the order of the rows in `right`.
    """

    kind: int
    target: Matrix
    rows: int
    columns: int = 0
    depth: int = 0
    left: Matrix = Matrix()
    right: Matrix = Matrix()
    bias: int = -1
    rectifies: bool = False
    gate: int = -1


_MATRIX = [(name, np.int64) for name in Matrix._fields]
_OPERATION = np.dtype(
    [(name, _MATRIX if kind is Matrix else np.int64) for name, kind in Operation.__annotations__.items()]
)


def table_of(operations: Iterable[Operation]) -> np.ndarray:
    """Packs operations into the structured array that `execute` reads."""
    return np.array(list(operations), _OPERATION)


def _tanh_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """The coefficients of a rational approximation of tanh.

    P and Q, highest power first, for which x P(x^2) / Q(x^2) = x / (1 + x^2 / (3 + x^2 / (5 + ...))).
    """
    square = np.poly1d([1.0, 0.0])
    numerator = np.poly1d([0.0])
    denominator = np.poly1d([1.0])
    for term in range(2 * depth - 1, 0, -2):
        numerator, denominator = denominator, term * denominator + square * numerator
    # Both are scaled so that Q(0) = 1.
    p = numerator.coeffs / denominator(0)
    q = denominator.coeffs / denominator(0)
    return tuple(map(np.float32, p)), tuple(map(np.float32, q))


_TANH_P, _TANH_Q = _tanh_fraction(14)
_TANH_LIMIT = np.float32(9)


@inlined
def _tanh(x: np.float32) -> np.float32:
    """tanh by Lambert's continued fraction. It is accurate to 4e-7 and, unlike the C library's, it vectorises."""
    x = _TANH_LIMIT if x > _TANH_LIMIT else x
    x = -_TANH_LIMIT if x < -_TANH_LIMIT else x
    square = x * x
    numerator = denominator = _ZERO
    for coefficient in _TANH_P:
        numerator = numerator * square + coefficient
    for coefficient in _TANH_Q:
        denominator = denominator * square + coefficient
    return x * numerator / denominator


@inlined
def _activate(values: np.ndarray, activation: int) -> None:
    if activation == TANH:
        for i in range(values.size):
            values[i] = _tanh(values[i])
    elif activation == ELU:
        for i in range(values.size):
            half = _tanh(_HALF * values[i])  # exp(x) - 1 = 2 tanh(x / 2) / (1 - tanh(x / 2))
            values[i] = (half + half) / (_ONE - half) if values[i] < _ZERO else values[i]
    else:
        slope = _LEAK if activation == LEAKY_RELU else _ZERO
        for i in range(values.size):
            values[i] *= slope if values[i] < _ZERO else _ONE


@inlined
def _apply_slope(deltas: np.ndarray, outputs: np.ndarray, activation: int) -> None:
    """Multiplies `deltas` by the activation's derivative, which its output y determines.

    For tanh that is 1 - y^2. For the others it is 1 where y > 0, and elsewhere 0 for ReLU, 0.01 for LeakyReLU and
    1 + y for ELU.
    """
    if activation == TANH:
        for i in range(deltas.size):
            deltas[i] *= _ONE - outputs[i] * outputs[i]
    else:
        slope = _ZERO if activation == RELU else _ONE if activation == ELU else _LEAK
        curve = _ONE if activation == ELU else _ZERO
        for i in range(deltas.size):
            deltas[i] *= _ONE if outputs[i] > _ZERO else slope + curve * outputs[i]


@inlined
def _multiply(
    operation: Any, rows: int, depth: int, left: np.ndarray, right: np.ndarray, target: np.ndarray
) -> None:
    """Does a MULTIPLY, tile by tile. Each tile is as wide as the registers and the remaining columns allow."""
    columns = operation.columns
    column = 0
    widest = _WIDEST if depth <= DEPTH_OF_WIDEST else _WIDEST - 1
    floor = _ZERO if operation.rectifies else _NO_FLOOR
    while column < columns:
        remaining = (columns - column + LANES - 1) // LANES
        # A last tile of one vector would stall on its loads, so the tile before it is narrowed to leave it two.
        vectors = widest - 1 if remaining == widest + 1 and widest > 2 else widest
        vectors = min(vectors, remaining, columns // LANES)
        column = min(column, columns - vectors * LANES)  # The last tile may overlap the one before it.
        row = 0
        while row < rows:
            height = FEW_ROWS if rows - row <= FEW_ROWS else TILE_ROWS[vectors - 1]
            offset = row * operation.target.stride + column
            tile = (
                height, vectors,
                left, operation.left.start + row * operation.left.stride, operation.left.stride, operation.left.step,
                operation.bias + row if operation.bias >= 0 else operation.bias, rows - row, depth,
                right, operation.right.start + column, operation.right.stride,
                target, operation.target.start + offset, operation.target.stride,
                floor, operation.gate + offset if operation.gate >= 0 else operation.gate,
            )  # fmt: skip
            product_tile(tile)
            row += height
        column += vectors * LANES


@inlined
def _multiply_rows(
    operation: Any, rows: int, left: np.ndarray, right: np.ndarray, target: np.ndarray
) -> None:
    """Does a MULTIPLY_ROWS: sets the target to the bias, and then adds the dot products, a tile at a time."""
    columns = operation.columns
    stride = operation.left.stride
    sums = target[operation.target.start :]
    for row in range(rows):
        row_sums = sums[row * operation.target.stride :]
        initial = left[operation.bias + row] if operation.bias >= 0 else _ZERO
        for i in range(columns):
            row_sums[i] = initial
    for first in range(0, operation.depth, _SAMPLES_AT_ONCE):
        vectors = min(operation.depth - first, _SAMPLES_AT_ONCE) // LANES
        for row in range(0, rows, DOT_ROWS):
            for column in range(0, columns, DOT_COLUMNS):
                tile = (
                    left, operation.left.start + row * stride + first, rows - row,
                    right, operation.right.start + column * stride + first, columns - column, stride, vectors,
                    sums, row * operation.target.stride + column, operation.target.stride,
                )  # fmt: skip
                dot_tile(tile)


@inlined
def _sum_rows(operation: Any, left: np.ndarray, target: np.ndarray) -> None:
    for row in range(operation.rows):
        samples = left[operation.left.start + row * operation.left.stride :]
        total = _ZERO
        for i in range(operation.depth):
            total += samples[i]
        target[operation.target.start + row] = total


@inlined
def _transpose(operation: Any, left: np.ndarray, target: np.ndarray) -> None:
    for first in range(0, operation.columns, LANES):
        column = min(first, operation.columns - LANES)
        for row in range(0, operation.rows, LANES):
            tile = (
                left, operation.left.start + column * operation.left.stride + row, operation.left.stride,
                target, operation.target.start + row * operation.target.stride + column, operation.target.stride,
            )  # fmt: skip
            transposed_tile(tile)


@kernel((numba.from_dtype(_OPERATION)[::1], *[numba.float32[::1]] * 4, numba.int64))
def execute(
    operations: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
    inputs: np.ndarray,
    block: np.ndarray,
    activation: int,
) -> None:
    """Runs a table of operations in order: the whole of a forward or backward pass."""
    use_widest_vectors(())
    arrays = (weights, gradients, inputs, block)
    n_live = 0
    for index in range(len(operations)):
        operation = operations[index]
        left = arrays[operation.left.array]
        right = arrays[operation.right.array]
        target = arrays[operation.target.array]
        rows = n_live if operation.rows == LIVE else operation.rows
        if operation.kind == MULTIPLY:
            _multiply(
                operation, rows, n_live if operation.depth == LIVE else operation.depth, left, right, target
            )
        elif operation.kind == MULTIPLY_ROWS:
            _multiply_rows(operation, rows, left, right, target)
        elif operation.kind == SUM_ROWS:
            _sum_rows(operation, left, target)
        elif operation.kind == TRANSPOSE:
            _transpose(operation, left, target)
        elif operation.kind == DROP_ZERO_ROWS:
            n_live = drop_zero_rows(operation, target, right[operation.right.start :])
        elif operation.kind == TAKE_ROWS:
            take_rows(operation, left, target, right[operation.right.start :], n_live)
        elif operation.kind == RESTORE_ROWS:
            restore_rows(operation, target, right[operation.right.start :], n_live)
        else:
            values = target[
                operation.target.start : operation.target.start + operation.rows * operation.target.stride
            ]
            if operation.kind == ACTIVATE:
                _activate(values, activation)
            else:
                _apply_slope(values, left[operation.left.start :], activation)
