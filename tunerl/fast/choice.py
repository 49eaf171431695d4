"""Picks the engine for a set of constructor arguments."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from tunerl.fast.registry import COVERED, Covered, covering, load
from tunerl.fast.support import obstacle, untested_release

_NAMES = ", ".join(entry.name for entry in COVERED)

# The engine saves call overhead, which large matrix products dwarf, and it has one thread. Work is the number of
# multiplications in one network's forward pass over one minibatch.
_MOST_WORK = 2**30
_MOST_WORK_AGAINST_THREADS = 2**27
_LARGEST_MATRIX = 1024 * 1024
# PPO and A2C expand a whole rollout to one-hot rows at once, which must fit the memory.
_MOST_INPUTS = 4096


@dataclass(frozen=True)
class EngineChoice:
    """Whether the engine trains the `original` algorithm, and why, in a phrase for the user."""

    original: type[BaseAlgorithm]
    fast: bool
    reason: str
    untested_release: str | None = None
    """The installed library's name and version, if the engine is off because it is untested with that release."""

    @property
    def algorithm(self) -> type[BaseAlgorithm]:
        """The class to build."""
        return fast_class(self.original) if self.fast else self.original


def fast_class(algorithm: type[BaseAlgorithm]) -> type[BaseAlgorithm]:
    """The engine's subclass of an algorithm that it covers."""
    entry = covering(algorithm)
    return load(entry.subclass) if entry else algorithm


def choose(
    algorithm: type[BaseAlgorithm],
    policy: str | type,
    kwargs: Mapping[str, Any],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    device: str,
    n_envs: int,
    threads: int = 1,
) -> EngineChoice:
    """Chooses the fast engine where it applies and is quicker, and otherwise plain `algorithm`.

    `kwargs` are the constructor's arguments, and `threads` is how many threads torch would get.
    """
    if (entry := covering(algorithm)) is None:
        name = f"{algorithm.__module__.partition('.')[0]}'s {algorithm.__name__}"
        return EngineChoice(
            algorithm, False, f"the fast engine runs only SB3's and sb3-contrib's own {_NAMES}, not {name}"
        )
    problem = obstacle(entry, policy, kwargs, observation_space, action_space, device)
    if problem is not None:
        release = problem if problem in (untested_release(), untested_release(entry.package)) else None
        return EngineChoice(algorithm, False, f"the fast engine does not support {problem}", release)
    n_inputs = spaces.flatdim(observation_space)
    if n_inputs > _MOST_INPUTS:
        return EngineChoice(algorithm, False, f"the fast engine takes at most {_MOST_INPUTS:,} inputs")
    most_work = _MOST_WORK if threads <= 1 else _MOST_WORK_AGAINST_THREADS / threads
    policy_kwargs = kwargs.get("policy_kwargs") or {}
    n_outputs = spaces.flatdim(action_space) * policy_kwargs.get("n_quantiles", entry.n_quantiles)
    for hidden in _hidden_layers(entry, policy_kwargs.get("net_arch")):
        sizes = [n_inputs, *hidden, n_outputs]
        matrices = [n_in * n_out for n_in, n_out in itertools.pairwise(sizes)]
        if (
            max(matrices) > _LARGEST_MATRIX
            or sum(matrices) * _batch_size(algorithm, kwargs, n_envs) > most_work
        ):
            torch = "torch" if threads <= 1 else f"torch on {threads} threads"
            return EngineChoice(algorithm, False, f"{torch} suits a network and batch of this size")
    return EngineChoice(algorithm, True, "an MLP policy on the CPU")


def predictor(model: BaseAlgorithm) -> Callable[..., Any] | None:
    """A fast model's `quick_predict`, or None for any other."""
    return getattr(model, "quick_predict", None)


def _hidden_layers(entry: Covered, net_arch: Any) -> list[list[int]]:
    """The layer sizes of each network."""
    if net_arch is None:
        return [list(entry.net_arch)]
    if isinstance(net_arch, list) and net_arch and isinstance(net_arch[0], dict):
        net_arch = net_arch[0]  # An old form that SB3 still accepts.
    return list(net_arch.values()) if isinstance(net_arch, dict) else [net_arch]


def _batch_size(algorithm: type[BaseAlgorithm], kwargs: Mapping[str, Any], n_envs: int) -> int:
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(algorithm).parameters.items()
    }
    settings = {**defaults, **kwargs}
    if not issubclass(algorithm, OnPolicyAlgorithm):
        return settings["batch_size"]
    rollout = settings["n_steps"] * n_envs
    return min(settings.get("batch_size") or rollout, rollout)
