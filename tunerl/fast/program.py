"""Programs: lists of steps, such as those of a gradient step, that run many times over in one compiled call.

A kernel that called the others by name would have to be compiled for each algorithm and option, with all of them in
it. A program instead is a table of each kernel's address and arguments, which one small kernel works through:

    loss = Meter("loss")
    program = Program([network.forward, loss.of(find_loss), network.backward], np.zeros(1, np.int64))
    program.run(10)
    print(loss.take_mean())

Any function without arguments can be a step. Only those from `bind` run without a return to Python.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from tunerl.fast.compiler import Bound, bind, kernel
from tunerl.fast.learner import require_finite

# The entries of `Meter.values`.
LATEST, _TOTAL, _COUNT = range(3)
# A row of the table: the addresses of a kernel and of its meter, whether it is a gate, and then its arguments.
_FUNCTION, _METER, _IS_GATE, _ARGUMENTS = range(4)
_MOST_WORDS = 88
ROW_WORDS = _ARGUMENTS + _MOST_WORDS
_FINISHED = -1
_STOPPED_AT_GATE = -2


class Meter:
    """Keeps the results of a step, for the log. A result that is not finite raises FloatingPointError."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.values = np.zeros(3)

    def of(self, function: Callable[[], float]) -> "Step":
        """A step that gives its result to this meter."""
        return Step(function, self)

    def add(self, result: float) -> None:
        require_finite(result, self.what)
        self.values[LATEST] = result
        self.values[_TOTAL] += result
        self.values[_COUNT] += 1

    def take_mean(self) -> float | None:
        """The mean of the results since the last call, or None if there were none."""
        _, total, count = self.values.tolist()
        self.values.fill(0)
        return total / count if count else None


class Step(NamedTuple):
    """A function in a program. If a gate's result is zero, the rest of that round is skipped."""

    function: Callable[[], Any]
    meter: Meter | None = None
    is_gate: bool = False


Steps = Iterable[Step | Callable[[], Any]]


class Program:
    """Runs steps in order, for a number of rounds.

    :param round_index: An array of one integer, in which the steps can read the round that they are in.
    """

    def __init__(self, steps: Steps, round_index: np.ndarray) -> None:
        self._round_index = round_index
        self._parts: list[_Table | _PythonStep] = []
        listed = [step if isinstance(step, Step) else Step(step) for step in steps]
        for is_compiled, group in itertools.groupby(listed, lambda step: isinstance(step.function, Bound)):
            if is_compiled:
                self._parts.append(_Table(list(group), round_index))
            else:
                self._parts += map(_PythonStep, group)
        self.is_compiled = all(isinstance(part, _Table) for part in self._parts)

    def run(self, stop: int, start: int = 0) -> None:
        """Runs the rounds of `range(start, stop)`."""
        if self.is_compiled:
            self._parts[0].run(start, stop)
            return
        for index in range(start, stop):
            self._round_index[0] = index
            for part in self._parts:
                if not part.run(index, index + 1):
                    break


class _PythonStep(NamedTuple):
    step: Step

    def run(self, start: int, stop: int) -> bool:
        """Runs the step once, and returns whether its round goes on."""
        result = self.step.function()
        if self.step.meter is not None:
            self.step.meter.add(result)
        return not self.step.is_gate or bool(result)


class _Table:
    """Steps that are all kernels."""

    def __init__(self, steps: list[Step], round_index: np.ndarray) -> None:
        self._steps = steps  # They keep alive the arrays that the table points to.
        table = np.array([row_of(step.function) for step in steps])
        for row, step in zip(table, steps, strict=True):
            row[_METER] = 0 if step.meter is None else step.meter.values.ctypes.data
            row[_IS_GATE] = step.is_gate
        self._run = bind(_run_table, table, round_index)

    def run(self, start: int, stop: int) -> bool:
        """Runs the rounds, and returns whether the last of them came to the end of the table."""
        outcome = self._run(start, stop)
        if outcome >= 0:
            self._steps[outcome].meter.add(math.nan)  # Raises the error that names it.
        return outcome == _FINISHED


def row_of(bound: Any) -> np.ndarray:
    """The row of a table with which `call_row` calls a bound kernel."""
    row = np.zeros(ROW_WORDS, np.int64)
    row[_FUNCTION], words = _machine_call(bound)
    row[_ARGUMENTS : _ARGUMENTS + len(words)] = words
    return row


def _machine_call(bound: Any) -> tuple[int, list[int]]:
    """The address of a bound kernel's machine code, and its arguments as Numba passes them: as 64-bit words."""
    (compiled,) = bound.kernel.overloads.values()
    words: list[int] = []
    for argument in bound.args:
        if isinstance(argument, np.ndarray):
            # The first two would point to the array's owners, which a kernel that counts no references never reads.
            words += [0, 0, argument.size, argument.itemsize, argument.ctypes.data]
            words += [*argument.shape, *argument.strides]
        else:
            words.append(argument)
    # A wrong call would crash the process, so check it against Numba's own account of the function.
    signature = compiled.signature
    expected = compiled.target_context.call_conv.get_function_type(signature.return_type, signature.args).args
    are_words = all(isinstance(kind, ir.PointerType) or kind == ir.IntType(64) for kind in expected)
    returns_number = signature.return_type in (types.float64, types.void)
    if not (are_words and returns_number and len(expected) - 2 == len(words) <= _MOST_WORDS):
        raise TypeError(f"{bound.kernel.__name__} can't be a step with the arguments that it is bound to")
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name), words


@intrinsic
def call_row(typing_context: Any, address: Any) -> Any:
    """Calls the kernel in the row at this address, and returns its result. It ignores words that it does not take."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        data = builder.inttoptr(values[0], ir.IntType(64).as_pointer())
        words = [builder.load(cgutils.gep(builder, data, i)) for i in range(ROW_WORDS)]
        # Numba's functions first take the places for their result and for an exception, which kernels never raise.
        result = cgutils.alloca_once_value(builder, ir.DoubleType()(0))
        arguments = [result, cgutils.alloca_once(builder, cgutils.voidptr_t), *words[_ARGUMENTS:]]
        kind = ir.FunctionType(cgutils.int32_t, [argument.type for argument in arguments])
        builder.call(builder.inttoptr(words[_FUNCTION], kind.as_pointer()), arguments)
        return builder.load(result)

    return types.float64(address), generate


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(address), generate


@kernel("i8(i8[:, ::1], i8[::1], i8, i8)", nogil=True)
def _run_table(table: np.ndarray, round_index: np.ndarray, start: int, stop: int) -> int:
    """Returns the row whose result was not finite, or else how the last round ended."""
    outcome = _FINISHED
    for index in range(start, stop):
        round_index[0] = index
        outcome = _FINISHED
        for row in range(len(table)):
            result: float = call_row(table[row].ctypes.data)  # type: ignore[call-arg]
            if table[row, _METER]:
                if not math.isfinite(result):
                    return row
                meter: Any = _pointer(table[row, _METER])
                meter[LATEST] = result
                meter[_TOTAL] += result
                meter[_COUNT] += 1
            if table[row, _IS_GATE] and result == 0:
                outcome = _STOPPED_AT_GATE
                break
    return outcome
