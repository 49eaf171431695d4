"""The one network of the engine: a stack of linear layers with the same activation between them."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from tunerl.fast import layers
from tunerl.fast.parameters import Parameters, aligned_zeros
from tunerl.fast.tiles import LANES

_ACTIVATIONS = {
    nn.Tanh: layers.TANH,
    nn.ReLU: layers.RELU,
    nn.ELU: layers.ELU,
    nn.LeakyReLU: layers.LEAKY_RELU,
}
_NOTHING = np.zeros(0, np.float32)
_FEW_SAMPLES = 16

# Linear modules that read the same input act as one layer, with their outputs side by side.
Layer = Sequence[nn.Linear]


def linear_layers(*modules: nn.Module) -> list[Layer]:
    """The linear layers in these modules, in order."""
    return [[part] for module in modules for part in module.modules() if isinstance(part, nn.Linear)]


def tensors_of(stack: Iterable[Layer]) -> list[torch.Tensor]:
    """The tensors of these layers, in the order in which `Parameters` must hold them."""
    return [getattr(part, name) for layer in stack for name in ("weight", "bias") for part in layer]


class Mlp:
    """A network over weights that live in `parameters`."""

    def __init__(self, parameters: Parameters, stack: Sequence[Layer], activation: type[nn.Module]) -> None:
        self.parameters = parameters
        self.activation = _ACTIVATIONS[activation]
        self.layout = np.array(
            [
                (
                    layer[0].in_features,
                    sum(part.out_features for part in layer),
                    parameters.positions[layer[0].weight],
                    parameters.positions[layer[0].bias],
                )
                for layer in stack
            ],
            np.int64,
        )
        self._passes: dict[int, Pass] = {}

    @classmethod
    def alone(cls, stack: Sequence[Layer], activation: type[nn.Module]) -> "Mlp":
        """A network that has a `Parameters` to itself."""
        return cls(Parameters(tensors_of(stack)), stack, activation)

    def __call__(self, inputs: np.ndarray, more_inputs: np.ndarray | None = None) -> "Pass":
        """Run a batch forward. The result lasts until the next batch of the same size."""
        run = self._passes.get(len(inputs))
        if run is None:
            run = self._passes[len(inputs)] = Pass(self, len(inputs))
        if more_inputs is None:
            run.inputs[...] = inputs
        else:
            run.inputs[:, : inputs.shape[1]] = inputs
            run.inputs[:, inputs.shape[1] :] = more_inputs
        layers.forward(self.parameters.values, self.layout, self.activation, run.units, run.stride, run.width)
        return run


class Pass:
    """A network's activations and gradients for one batch size, seen as (sample, unit) arrays.

    `latent` is the input of the last layer. Write `output_gradient` before going backward.
    """

    def __init__(self, network: Mlp, size: int) -> None:
        self._network, self._size = network, size
        self._scratch = np.zeros((4, network.layout[:, 0].max()), np.float32)
        self.width = -(-size // LANES) * LANES
        # Rows that lie a large power of two apart would compete for the same few lines of the cache.
        self.stride = self.width + (16 if self.width % 128 == 0 else 0)
        n_inputs, (n_latent, n_outputs) = network.layout[0, 0], network.layout[-1, :2]
        n_units = n_inputs + network.layout[:, 1].sum()
        self.units = aligned_zeros(n_units * self.stride)
        self._deltas = aligned_zeros(n_units * self.stride)
        units, deltas = (flat.reshape(n_units, -1).T[:size] for flat in (self.units, self._deltas))
        self.inputs = units[:, :n_inputs]
        self.latent = units[:, -n_outputs - n_latent : -n_outputs]
        self.outputs = units[:, -n_outputs:]
        self.output_gradient = deltas[:, -n_outputs:]
        self._input_gradient = deltas[:, :n_inputs]

    def backward(self, latent_gradient: np.ndarray | None = None) -> None:
        """Add to the gradients of the parameters. A loss that reads `latent` gives that gradient too."""
        latent_deltas = _NOTHING
        if latent_gradient is not None:
            padded = np.zeros((latent_gradient.shape[1], self.stride), np.float32)
            padded.T[: len(latent_gradient)] = latent_gradient
            latent_deltas = padded.ravel()
        self._propagate(latent_deltas, to_input=False)
        gradients, layout = self._network.parameters.gradients, self._network.layout
        if self._size <= _FEW_SAMPLES:
            layers.accumulate_few(
                gradients, layout, self.units, self._deltas, self.stride, self._size, self._scratch
            )
        else:
            layers.accumulate(gradients, layout, self.units, self._deltas, self.stride, self.width)

    def input_gradient(self) -> np.ndarray:
        """The gradient of the inputs. Those of the parameters stay as they are."""
        self._propagate(_NOTHING, to_input=True)
        return self._input_gradient

    def _propagate(self, latent_deltas: np.ndarray, to_input: bool) -> None:
        network = self._network
        layers.propagate(
            network.parameters.values, network.layout, network.activation,
            self.units, self._deltas, self.stride, self.width, latent_deltas, to_input,
        )  # fmt: skip
