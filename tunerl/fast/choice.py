"""Picks the engine for a set of constructor arguments."""

import inspect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from tunerl.fast.model import FastModel
from tunerl.fast.off_policy import FastDDPG, FastDQN, FastSAC, FastTD3
from tunerl.fast.on_policy import FastA2C, FastPPO
from tunerl.fast.support import obstacle

_FAST: dict[type[BaseAlgorithm], type[FastModel]] = {
    A2C: FastA2C,
    DDPG: FastDDPG,
    DQN: FastDQN,
    PPO: FastPPO,
    SAC: FastSAC,
    TD3: FastTD3,
}
_NAMES = ", ".join(algorithm.__name__ for algorithm in _FAST)

# The engine saves dispatch, which large products dwarf, and it has one thread. Work is the number of
# multiplications in one network's forward pass over one minibatch.
_MOST_WORK = 2**30
_MOST_WORK_AGAINST_THREADS = 2**27
_LARGEST_MATRIX = 1024 * 1024
# PPO and A2C expand a whole rollout to one-hot rows at once, which must fit the memory.
_MOST_INPUTS = 4096


@dataclass(frozen=True)
class EngineChoice:
    """The class to build, whether it is a fast one, and why, in a phrase for the user."""

    algorithm: type[BaseAlgorithm]
    fast: bool
    reason: str


def load_kernels(name: str) -> None:
    """Compiles or loads now what the algorithm of this name would need on first use, if it is covered."""
    for algorithm, subclass in _FAST.items():
        if algorithm.__name__.lower() == name:
            subclass.learner_class()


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
    """The fast subclass of `algorithm` where it applies and is quicker, else `algorithm` itself.

    `kwargs` are the constructor's arguments, and `threads` is how many threads torch would get.
    """
    if algorithm not in _FAST:
        name = f"{algorithm.__module__.partition('.')[0]}'s {algorithm.__name__}"
        return EngineChoice(algorithm, False, f"the fast engine runs only SB3's own {_NAMES}, not {name}")
    problem = obstacle(algorithm, policy, kwargs, observation_space, action_space, device)
    if problem is not None:
        return EngineChoice(algorithm, False, f"the fast engine does not support {problem}")
    n_inputs = spaces.flatdim(observation_space)
    if n_inputs > _MOST_INPUTS:
        return EngineChoice(algorithm, False, f"the fast engine takes at most {_MOST_INPUTS:,} inputs")
    most_work = _MOST_WORK if threads <= 1 else _MOST_WORK_AGAINST_THREADS / threads
    for hidden in _hidden_layers(algorithm, kwargs):
        sizes = [n_inputs, *hidden, spaces.flatdim(action_space)]
        matrices = [n_in * n_out for n_in, n_out in itertools.pairwise(sizes)]
        if (
            max(matrices) > _LARGEST_MATRIX
            or sum(matrices) * _batch_size(algorithm, kwargs, n_envs) > most_work
        ):
            torch = "torch" if threads <= 1 else f"torch on {threads} threads"
            return EngineChoice(algorithm, False, f"{torch} suits a network and batch of this size")
    return EngineChoice(_FAST[algorithm], True, "an MLP policy on the CPU")


def _hidden_layers(algorithm: type[BaseAlgorithm], kwargs: Mapping[str, Any]) -> list[list[int]]:
    """The layer sizes of each network."""
    net_arch = (kwargs.get("policy_kwargs") or {}).get("net_arch")
    if net_arch is None:
        return [{SAC: [256, 256], TD3: [400, 300], DDPG: [400, 300]}.get(algorithm, [64, 64])]
    if isinstance(net_arch, list) and net_arch and isinstance(net_arch[0], dict):
        net_arch = net_arch[0]  # An old form that SB3 still accepts.
    return list(net_arch.values()) if isinstance(net_arch, dict) else [net_arch]


def _batch_size(algorithm: type[BaseAlgorithm], kwargs: Mapping[str, Any], n_envs: int) -> int:
    defaults = {
        name: parameter.default for name, parameter in inspect.signature(algorithm).parameters.items()
    }
    settings = {**defaults, **kwargs}
    if algorithm not in (PPO, A2C):
        return settings["batch_size"]
    rollout = settings["n_steps"] * n_envs
    return min(settings.get("batch_size") or rollout, rollout)
