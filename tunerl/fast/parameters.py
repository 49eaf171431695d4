"""Torch parameters kept in one flat array, and the optimiser that updates them."""

import math
from collections.abc import Iterable

import numpy as np
import torch

from tunerl.fast.compiler import Bound, bind, kernel
from tunerl.fast.learner import require_finite
from tunerl.fast.program import Meter
from tunerl.fast.tiles import use_widest_vectors

# A dead unit's moments decay into subnormal numbers, which many processors handle a hundred times slower.
_NEGLIGIBLE = np.float32(1e-30)
_ZERO = np.float32(0)


def aligned_zeros(size: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector straddles two."""
    block = np.zeros(size + 16, np.float32)
    start = -block.ctypes.data % 64 // 4
    return block[start : start + size]


class Parameters:
    """Moves tensors into one flat array, in the given order. They stay the module's own and share its memory.

    So one kernel can update a whole network, and torch sees the new weights without a copy.
    """

    def __init__(self, tensors: Iterable[torch.Tensor]) -> None:
        self.tensors = list(tensors)
        self.positions: dict[torch.Tensor, int] = {}
        size = 0
        for tensor in self.tensors:
            self.positions[tensor] = size
            size += tensor.numel()
        self.values = aligned_zeros(size)
        # Each backward pass replaces its share of these.
        self.gradients = aligned_zeros(size)
        for tensor in self.tensors:
            tensor.data = torch.from_numpy(self.part(self.values, tensor)).copy_(tensor.data)
        self._addresses = list(map(torch.Tensor.data_ptr, self.tensors))

    def part(self, flat: np.ndarray, tensor: torch.Tensor) -> np.ndarray:
        """The view of `flat`, an array laid out like `values`, that belongs to `tensor`."""
        start = self.positions[tensor]
        return flat[start : start + tensor.numel()].reshape(tensor.shape)

    def is_shared(self) -> bool:
        """Whether all tensors still use this array. `load_from_vector`, for one, gives them other memory."""
        return list(map(torch.Tensor.data_ptr, self.tensors)) == self._addresses

    def span(self, tensors: slice) -> slice:
        """The part of `values` that holds this run of the tensors."""
        starts = [*self.positions.values(), self.values.size]
        first, stop, _ = tensors.indices(len(self.tensors))
        return slice(starts[first], starts[stop])

    def bind_polyak_update(
        self, source: "Parameters", tau: np.ndarray, tensors: slice = slice(None)
    ) -> Bound:
        """A function that does a Polyak update: values = (1 - tau) values + tau source. `tau` is an array of one."""
        span = self.span(tensors)
        return bind(_polyak_update, self.values[span], source.values[span], tau)


class Optimizer:
    """Takes the steps of a torch Adam or RMSprop, whose settings it reads and whose state it shares.

    Adam:  m = b1 m + (1 - b1) g,  v = b2 v + (1 - b2) g^2,
           p -= lr m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + eps).
    RMSprop is the same with b1 = 0, b2 = alpha, and no correction of v.
    """

    def __init__(self, parameters: Parameters, original: torch.optim.Optimizer) -> None:
        self._original = original
        self._state = original.state
        self._is_adam = isinstance(original, torch.optim.Adam)
        self._mean = aligned_zeros(parameters.values.size)
        self._square = aligned_zeros(parameters.values.size)
        self._steps = np.zeros(len(parameters.tensors), np.float32)
        moments = {"square_avg": self._square}
        if self._is_adam:
            moments = {"exp_avg": self._mean, "exp_avg_sq": self._square}
        for index, tensor in enumerate(parameters.tensors):
            views = {"step": self._steps[index, ...]}
            views |= {name: parameters.part(flat, tensor) for name, flat in moments.items()}
            shared = {name: torch.from_numpy(view) for name, view in views.items()}
            for name, value in original.state[tensor].items():
                shared[name].copy_(torch.as_tensor(value))
            original.state[tensor] = shared
        self.has_equal_step_counts = not self._is_adam or bool(np.ptp(self._steps) == 0)
        self._settings = np.zeros(6)
        self._parameters = parameters
        # The optimiser's step as one of a program. Call `prepare` before that runs.
        self.apply = Meter("weights").of(self.bind_step(slice(None)))

    def bind_step(self, tensors: slice) -> Bound:
        """Binds the optimiser's step for a run of the tensors, which must not be empty.

        Any clipping would go by the norm of these tensors' gradients alone.
        """
        parameters = self._parameters
        span = parameters.span(tensors)
        flat = (array[span] for array in (parameters.values, parameters.gradients, self._mean, self._square))
        return bind(_step, *flat, self._steps[tensors], self._settings, int(self._is_adam))

    def is_shared(self) -> bool:
        """Whether the torch optimiser still uses this state, which `load_state_dict` replaces."""
        return self._original.state is self._state

    def prepare(self, max_grad_norm: float = math.inf, learning_rate: float | None = None) -> None:
        """Reads the torch optimiser's settings for the coming steps. With `learning_rate`, it first sets that one."""
        group = self._original.param_groups[0]
        if learning_rate is not None:
            group["lr"] = learning_rate
        beta1, beta2 = group["betas"] if self._is_adam else (0.0, group["alpha"])
        self._settings[:] = group["lr"], beta1, beta2, group["eps"], group["weight_decay"], max_grad_norm

    def step(self, max_grad_norm: float = math.inf) -> None:
        """Clips the gradients as `clip_grad_norm_` does, and applies them."""
        self.prepare(max_grad_norm)
        require_finite(self.apply.function(), "weights")


@kernel("f8(f4[::1], f4[::1], f4[::1], f4[::1], f4[::1], f8[::1], i8)")
def _step(
    values: np.ndarray,
    gradients: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    steps: np.ndarray,
    settings: np.ndarray,
    corrected: int,
) -> float:
    """Takes one optimiser step, by the formulas of `Optimizer`.

    Both bias corrections are moved out of the loop, into `rate` and `floor`.

    :param settings: The learning rate, beta1, beta2, eps, the weight decay and the largest gradient norm.
    :param corrected: 1 for Adam, which corrects the second moment's bias, and 0 for RMSprop.
    :return: The summed magnitude of the new values, which is finite only if all are.
    """
    use_widest_vectors(())
    learning_rate = settings[0]
    beta1 = settings[1]
    beta2 = settings[2]
    eps = settings[3]
    weight_decay = np.float32(settings[4])
    max_norm = settings[5]
    scale = np.float32(1)
    if max_norm < math.inf:
        total = _ZERO
        for i in range(gradients.size):
            total += gradients[i] * gradients[i]
        ratio = max_norm / (math.sqrt(total) + 1e-6)
        if ratio < 1:
            scale = np.float32(ratio)
    for i in range(steps.size):
        steps[i] += 1
    correction = math.sqrt(1 - beta2 ** steps[0]) if corrected else 1.0
    rate = np.float32(learning_rate * correction / (1 - beta1 ** steps[0]))
    floor = np.float32(eps * correction)
    keep1 = np.float32(beta1)
    take1 = np.float32(1 - beta1)
    keep2 = np.float32(beta2)
    take2 = np.float32(1 - beta2)
    magnitude = _ZERO
    for i in range(values.size):
        gradient = scale * gradients[i] + weight_decay * values[i]
        first = keep1 * mean[i] + take1 * gradient
        second = keep2 * square[i] + take2 * gradient * gradient
        value = values[i] - rate * first / (np.sqrt(second) + floor)
        values[i] = value
        mean[i] = _ZERO if abs(first) < _NEGLIGIBLE else first
        square[i] = _ZERO if second < _NEGLIGIBLE else second
        magnitude += abs(value)
    return float(magnitude)


@kernel("void(f4[::1], f4[::1], f8[::1])")
def _polyak_update(target: np.ndarray, source: np.ndarray, tau: np.ndarray) -> None:
    use_widest_vectors(())
    keep = np.float32(1 - tau[0])
    take = np.float32(tau[0])
    for i in range(target.size):
        target[i] = keep * target[i] + take * source[i]
