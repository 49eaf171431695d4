"""Picks the engine for a set of constructor arguments."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from tunerl.fast.off_policy import FastDDPG, FastDQN, FastSAC, FastTD3
from tunerl.fast.on_policy import FastA2C, FastPPO
from tunerl.fast.support import obstacle

_FAST: dict[type[BaseAlgorithm], type[BaseAlgorithm]] = {
    A2C: FastA2C,
    DDPG: FastDDPG,
    DQN: FastDQN,
    PPO: FastPPO,
    SAC: FastSAC,
    TD3: FastTD3,
}


@dataclass(frozen=True)
class Choice:
    """The class to build, whether it is a fast one, and why, in a phrase for the user."""

    algorithm: type[BaseAlgorithm]
    fast: bool
    reason: str


def choose(
    algorithm: type[BaseAlgorithm],
    policy: str | type,
    kwargs: Mapping[str, Any],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    device: str,
    n_envs: int,
    threads: int = 1,
) -> Choice:
    """The fast subclass of `algorithm` where it applies and is quicker, else `algorithm` itself.

    `kwargs` are the constructor's arguments, and `threads` is how many threads torch would get.
    """
    if algorithm not in _FAST:
        return Choice(algorithm, False, f"the fast engine has no {algorithm.__name__}")
    problem = obstacle(algorithm, policy, kwargs, observation_space, action_space, device)
    if problem is not None:
        return Choice(algorithm, False, f"the fast engine does not support {problem}")
    return Choice(_FAST[algorithm], True, "an MLP policy on the CPU")
