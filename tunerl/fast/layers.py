"""Kernels for the forward and backward pass of an MLP.

`layout` has a row (inputs, outputs, weight position, bias position) for each layer. `units` holds the input
and the output of every layer, a row of `stride` floats for each unit, of which the first `width` are in use.
`deltas` has the same shape and holds the gradient of the loss.
"""

import numpy as np

from tunerl.fast.compiler import inlined, kernel
from tunerl.fast.tiles import (
    DOT_COLUMNS,
    DOT_ROWS,
    LANES,
    NARROW_ROWS,
    WIDE_ROWS,
    WIDE_VECTORS,
    dot_tile,
    narrow_tile,
    wide_tile,
)

TANH, RELU, ELU, LEAKY_RELU = range(4)

_ZERO, _HALF, _ONE, _LEAK = map(np.float32, (0, 0.5, 1, 0.01))
# Weight gradients are summed over this many samples at a time, so that the rows stay in the cache.
_SAMPLES_AT_ONCE = 256


def _tanh_fraction(depth: int) -> tuple[tuple[np.float32, ...], ...]:
    """P and Q, highest power first, for which x P(x^2) / Q(x^2) = x / (1 + x^2 / (3 + x^2 / (5 + ...)))."""
    square = np.poly1d([1.0, 0.0])
    numerator, denominator = np.poly1d([0.0]), np.poly1d([1.0])
    for term in range(2 * depth - 1, 0, -2):
        numerator, denominator = denominator, term * denominator + square * numerator
    return tuple(tuple(map(np.float32, p.coeffs / denominator(0))) for p in (numerator, denominator))


_TANH_P, _TANH_Q = _tanh_fraction(14)
_TANH_LIMIT = np.float32(9)


@inlined
def _tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction: within 4e-7 of tanh and, unlike the C library's, it vectorises."""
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
    """Multiply by the activation's derivative, which its output determines."""
    if activation == TANH:
        for i in range(deltas.size):
            deltas[i] *= _ONE - outputs[i] * outputs[i]
    else:
        slope = _ZERO if activation == RELU else _ONE if activation == ELU else _LEAK
        curve = _ONE if activation == ELU else _ZERO
        for i in range(deltas.size):
            deltas[i] *= _ONE if outputs[i] > _ZERO else slope + curve * outputs[i]


@inlined
def _multiply(matrix: tuple, rows: int, depth: int, block: tuple, stride: int, width: int) -> None:
    """Multiply `depth` rows of samples by a matrix, tile by tile. `tiles` explains the arguments."""
    weights, start, row_step, depth_step, bias = matrix
    units, source, target = block
    column = 0
    while column < width:
        wide = width - column >= WIDE_VECTORS * LANES
        for row in range(0, rows, WIDE_ROWS if wide else NARROW_ROWS):
            tile = (
                weights, start + row * row_step, row_step, depth_step, bias + row if bias >= 0 else bias,
                rows - row, depth, units, source + column, target + row * stride + column, stride,
            )  # fmt: skip
            if wide:
                wide_tile(tile)
            else:
                narrow_tile(tile)
        column += WIDE_VECTORS * LANES if wide else LANES


@kernel("void(f4[::1], i8[:, ::1], i8, f4[::1], i8, i8)")
def forward(
    weights: np.ndarray, layout: np.ndarray, activation: int, units: np.ndarray, stride: int, width: int
) -> None:
    """Fill `units` from its first rows, the input. The last layer has no activation."""
    source = 0
    for layer in range(len(layout)):
        n_in, n_out = layout[layer, 0], layout[layer, 1]
        target = source + n_in * stride
        matrix = (weights, layout[layer, 2], n_in, np.int64(1), layout[layer, 3])
        _multiply(matrix, n_out, n_in, (units, source, target), stride, width)
        if layer < len(layout) - 1:
            _activate(units[target : target + n_out * stride], activation)
        source = target


@kernel("void(f4[::1], i8[:, ::1], i8, f4[::1], f4[::1], i8, i8, f4[::1], b1)")
def propagate(
    weights: np.ndarray,
    layout: np.ndarray,
    activation: int,
    units: np.ndarray,
    deltas: np.ndarray,
    stride: int,
    width: int,
    latent_deltas: np.ndarray,
    to_input: bool,
) -> None:
    """Fill `deltas` from its last rows. `latent_deltas`, unless empty, adds to the last hidden layer's."""
    source = deltas.size - layout[-1, 1] * stride
    for layer in range(len(layout) - 1, -1 if to_input else 0, -1):
        n_in, n_out = layout[layer, 0], layout[layer, 1]
        target = source - n_in * stride
        transpose = (weights, layout[layer, 2], np.int64(1), n_in, np.int64(-1))
        _multiply(transpose, n_in, n_out, (deltas, source, target), stride, width)
        below = deltas[target:source]
        if layer == len(layout) - 1:
            for i in range(latent_deltas.size):
                below[i] += latent_deltas[i]
        if layer > 0:
            _apply_slope(below, units[target:source], activation)
        source = target


@kernel("void(f4[::1], i8[:, ::1], f4[::1], f4[::1], i8, i8)")
def accumulate(
    gradients: np.ndarray, layout: np.ndarray, units: np.ndarray, deltas: np.ndarray, stride: int, width: int
) -> None:
    """Add to the gradient of each layer's weights (deltas times inputs) and biases (summed deltas)."""
    inputs = 0
    for layer in range(len(layout)):
        n_in, n_out = layout[layer, 0], layout[layer, 1]
        outputs = inputs + n_in * stride
        for first in range(0, width, _SAMPLES_AT_ONCE):
            vectors = (width - first if width - first < _SAMPLES_AT_ONCE else _SAMPLES_AT_ONCE) // LANES
            for row in range(0, n_out, DOT_ROWS):
                for column in range(0, n_in, DOT_COLUMNS):
                    tile = (
                        deltas, outputs + row * stride + first, n_out - row,
                        units, inputs + column * stride + first, n_in - column, stride, vectors,
                        gradients, layout[layer, 2] + row * n_in + column, n_in,
                    )  # fmt: skip
                    dot_tile(tile)
        for row in range(n_out):
            samples = deltas[outputs + row * stride :]
            total = _ZERO
            for i in range(width):
                total += samples[i]
            gradients[layout[layer, 3] + row] += total
        inputs = outputs


@kernel("void(f4[::1], i8[:, ::1], f4[::1], f4[::1], i8, i8, f4[:, ::1])")
def accumulate_few(
    gradients: np.ndarray,
    layout: np.ndarray,
    units: np.ndarray,
    deltas: np.ndarray,
    stride: int,
    size: int,
    scratch: np.ndarray,
) -> None:
    """`accumulate` for a batch so small that summing across a vector's lanes would cost more than the products.

    Four samples at a time are turned into the rows of `scratch`, so that the vectors run along the inputs.
    """
    inputs = 0
    a, b, c, d = scratch[0], scratch[1], scratch[2], scratch[3]
    for layer in range(len(layout)):
        n_in, n_out = layout[layer, 0], layout[layer, 1]
        outputs = inputs + n_in * stride
        for first in range(0, size, 4):
            for i in range(n_in):
                for sample in range(4):
                    scratch[sample, i] = units[inputs + i * stride + first + sample]
            for row in range(n_out):
                delta = deltas[outputs + row * stride + first :]
                da, db, dc, dd = delta[0], delta[1], delta[2], delta[3]
                gradients[layout[layer, 3] + row] += da + db + dc + dd
                weights = gradients[layout[layer, 2] + row * n_in :]
                for i in range(n_in):
                    weights[i] += da * a[i] + db * b[i] + dc * c[i] + dd * d[i]
        inputs = outputs
