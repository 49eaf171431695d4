"""The kernels that read a minibatch out of a replay buffer's arrays, in which a row is `step * n_envs + env`.

A large buffer is far beyond the cache. So each kernel first asks for all its rows, which then arrive side by side.
"""

from typing import Any

import numpy as np

from tunerl.fast.compiler import Bound, bind, inlined, kernel
from tunerl.fast.integers import BOUND_LIMIT, addresses_of, fill_below
from tunerl.fast.tiles import prefetch

# The integer settings: where the random generator is, and the state of the buffer.
_FUNCTION, _STATE, _N_ENVS, _N_FILLED, _POSITION, _N_STEPS = range(6)
# The rows of a scaling, which has a column for each number of an observation.
_MEAN, _VARIANCE, _LIMIT = range(3)
_NO_SCALING = np.array([[0], [1], [np.inf]])
_CACHE_LINE = 64


@kernel("void(i8[::1], i8[::1], i8[::1])")
def draw_rows(rows: np.ndarray, scratch: np.ndarray, settings: np.ndarray) -> None:
    """Draws the steps and then the envs, as SB3 does."""
    fill_below(rows, settings[_N_FILLED], settings[_FUNCTION], settings[_STATE])
    fill_below(scratch, settings[_N_ENVS], settings[_FUNCTION], settings[_STATE])
    for i in range(len(rows)):
        rows[i] = rows[i] * settings[_N_ENVS] + scratch[i]


def random_below(high: int, size: int) -> np.ndarray:
    """A faster `np.random.randint(0, high, size)`, with the same results and the same generator state afterwards."""
    if not 0 < high < BOUND_LIMIT:
        return np.random.randint(0, high, size)
    generator = np.random.mtrand.get_bit_generator()
    numbers = np.empty(size, np.int64)
    with generator.lock:
        # With one env, a row is a step, and no number is drawn for the env.
        draw_rows(numbers, np.empty(size, np.int64), np.array([*addresses_of(generator), 1, high], np.int64))
    return numbers


@kernel("void(f4[::1], f4[::1], f4[::1], i8[::1], i8[::1], f8[::1], i8[::1], f4[::1], f4[::1])")
def sum_rewards(
    rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    rows: np.ndarray,
    settings: np.ndarray,
    reward_settings: np.ndarray,
    last_rows: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
) -> None:
    """Sums scaled rewards over n steps from each row, or up to the end of its episode or of the data.

    For the k steps that it takes, `returns` gets r_0 + gamma r_1 + ... + gamma^(k-1) r_(k-1), and `last_rows` the
    row of the last. `discounts` gets gamma^k, or 0 if the episode terminated there. A timeout is no termination.
    """
    n_envs = settings[_N_ENVS]
    n_steps = settings[_N_STEPS]
    gamma = reward_settings[0]
    scale = reward_settings[1]
    limit = reward_settings[2]
    next_to_write = settings[_POSITION] * n_envs
    for i in range(len(rows)):
        for row in (rows[i], min(rows[i] + (n_steps - 1) * n_envs, len(rewards) - 1)):
            prefetch((rewards, row))
            prefetch((dones, row))
            prefetch((timeouts, row))
    for i in range(len(rows)):
        row = rows[i]
        total = 0.0
        discount = 1.0
        for ahead in range(n_steps):
            reward = rewards[row] * scale
            total += discount * (limit if reward > limit else -limit if reward < -limit else reward)
            discount *= gamma
            following = row + n_envs if row + n_envs < len(rewards) else row + n_envs - len(rewards)
            is_newest = next_to_write <= following < next_to_write + n_envs
            if ahead == n_steps - 1 or dones[row] or timeouts[row] or is_newest:
                break
            row = following
        last_rows[i] = row
        returns[i] = total
        discounts[i] = discount * (1 - dones[row] * (1 - timeouts[row]))


def can_gather(stored: np.ndarray) -> bool:
    return stored.dtype.name in _GATHERERS and stored.flags.c_contiguous


def bind_gather(stored: np.ndarray, rows: np.ndarray, scaling: np.ndarray, result: np.ndarray) -> Bound:
    """A step that copies `stored` at `rows` to the columns of `result`, scaled and clipped as in VecNormalize."""
    return bind(_GATHERERS[stored.dtype.name], stored.ravel(), rows, scaling, result)


def no_scaling(stored: np.ndarray) -> np.ndarray:
    """A scaling for a buffer's array that leaves the numbers as they are, until `set_scaling` changes it."""
    return _NO_SCALING.repeat(stored[0, 0].size, axis=1)


def set_scaling(scaling: np.ndarray, statistics: Any, normalizer: Any) -> None:
    """Copies a normaliser's present statistics of one part of the observation. None stands for a part that it skips."""
    if statistics is None:
        scaling[...] = _NO_SCALING
        return
    scaling[_MEAN] = statistics.mean.ravel()
    scaling[_VARIANCE] = statistics.var.ravel() + normalizer.epsilon
    scaling[_LIMIT] = normalizer.clip_obs


@inlined
def _gather(stored: np.ndarray, rows: np.ndarray, scaling: np.ndarray, result: np.ndarray) -> None:
    width = scaling.shape[1]
    numbers_per_line = _CACHE_LINE // stored.itemsize
    for i in range(len(rows)):
        for j in range(0, width, numbers_per_line):
            prefetch((stored, rows[i] * width + j))
        prefetch((stored, rows[i] * width + width - 1))
    for j in range(width):
        mean = scaling[_MEAN, j]
        scale = 1 / np.sqrt(scaling[_VARIANCE, j])
        limit = scaling[_LIMIT, j]
        for i in range(len(rows)):
            # An unsigned index spares Numba the test for one that counts from the end.
            value = (stored[np.uint64(rows[i] * width + j)] - mean) * scale
            value = limit if value > limit else value
            result[j, i] = -limit if value < -limit else value


@kernel("void(f4[::1], i8[::1], f8[:, ::1], f4[:, ::1])")
def _gather_singles(stored: np.ndarray, rows: np.ndarray, scaling: np.ndarray, result: np.ndarray) -> None:
    _gather(stored, rows, scaling, result)


@kernel("void(f8[::1], i8[::1], f8[:, ::1], f4[:, ::1])")
def _gather_doubles(stored: np.ndarray, rows: np.ndarray, scaling: np.ndarray, result: np.ndarray) -> None:
    _gather(stored, rows, scaling, result)


@kernel("void(i8[::1], i8[::1], f8[:, ::1], f4[:, ::1])")
def _gather_integers(stored: np.ndarray, rows: np.ndarray, scaling: np.ndarray, result: np.ndarray) -> None:
    _gather(stored, rows, scaling, result)


_GATHERERS = {"float32": _gather_singles, "float64": _gather_doubles, "int64": _gather_integers}
