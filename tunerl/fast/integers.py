"""Random integers from NumPy's global generator, without the argument checks that cost more than the draws."""

import ctypes
import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tunerl.fast.compiler import kernel

_WORDS = 2**32


def random_below(high: int, size: int) -> np.ndarray:
    """A faster `np.random.randint(0, high, size)`, with the same results and the same generator state afterwards."""
    if not 1 < high < _WORDS:
        return np.random.randint(0, high, size)
    generator, numbers = np.random.mtrand.get_bit_generator(), np.empty(size, np.int64)
    with generator.lock:
        _fill(numbers, high, (1 << (high - 1).bit_length()) - 1, *_addresses(generator))
    return numbers


@functools.lru_cache(maxsize=1)
def _addresses(generator: Any) -> tuple[int | None, int]:
    """The addresses of the generator's C function that draws 32 bits, and of its state."""
    interface = generator.ctypes
    return ctypes.cast(interface.next_uint32, ctypes.c_void_p).value, interface.state_address


@intrinsic
def _next_word(typing_context: Any, function: Any, state: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, addresses: Any) -> Any:
        pointer = ir.IntType(8).as_pointer()
        draw = builder.inttoptr(addresses[0], ir.FunctionType(ir.IntType(32), [pointer]).as_pointer())
        return builder.call(draw, [builder.inttoptr(addresses[1], pointer)])

    return types.uint32(function, state), generate


@kernel("void(i8[::1], i8, i8, i8, i8)")
def _fill(numbers: np.ndarray, high: int, mask: int, function: int, state: int) -> None:
    """Masked rejection sampling, whose stream NumPy has frozen for `randint`."""
    for i in range(len(numbers)):
        numbers[i] = high
        while numbers[i] >= high:
            numbers[i] = _next_word(function, state) & mask  # type: ignore[call-arg]
