"""The table of facts about algorithms and their hyperparameters. It imports no SB3."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

MAX_ENVS = 1000
MAX_FRAMES = 1000


@dataclass(frozen=True)
class Algorithm:
    """An algorithm that has a short name and a built-in space."""

    import_path: str
    family: Literal["on_policy", "off_policy", "evolution"]
    one_network: bool = False
    """Whether `net_arch` is a plain list, with no separate actor and critic."""
    folds: bool = True
    """Whether its MLP policy begins with linear layers, into which a normaliser's statistics can be folded."""
    passes: int = 6
    """The rough number of network passes for each sample of an update. A backward pass counts twice."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """SB3's defaults for the arguments that decide how much work a training is."""


_A2C = {"n_steps": 5, "net_arch": [64, 64]}
_PPO = {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "net_arch": [64, 64]}
_LSTM = _PPO | {"n_steps": 128, "batch_size": 128}
_TRPO = {
    "n_steps": 2048,
    "batch_size": 128,
    "n_critic_updates": 10,
    "cg_max_steps": 15,
    "sub_sampling_factor": 1,
    "net_arch": [64, 64],
}
_SAC = {
    "train_freq": 1,
    "gradient_steps": 1,
    "batch_size": 256,
    "learning_starts": 100,
    "net_arch": [256, 256],
}
_TD3 = _SAC | {"net_arch": [400, 300]}
_DQN = _SAC | {"train_freq": 4, "batch_size": 32, "net_arch": [64, 64]}
ALGORITHMS = {
    "a2c": Algorithm("stable_baselines3:A2C", "on_policy", defaults=_A2C),
    "ddpg": Algorithm("stable_baselines3:DDPG", "off_policy", passes=10, defaults=_TD3),
    "dqn": Algorithm("stable_baselines3:DQN", "off_policy", one_network=True, passes=4, defaults=_DQN),
    "ppo": Algorithm("stable_baselines3:PPO", "on_policy", defaults=_PPO),
    "sac": Algorithm("stable_baselines3:SAC", "off_policy", passes=16, defaults=_SAC),
    "td3": Algorithm("stable_baselines3:TD3", "off_policy", passes=12, defaults=_TD3),
    "ars": Algorithm("sb3_contrib:ARS", "evolution", one_network=True, folds=False),
    "crossq": Algorithm("sb3_contrib:CrossQ", "off_policy", folds=False, passes=20, defaults=_SAC),
    "maskable_ppo": Algorithm("sb3_contrib:MaskablePPO", "on_policy", defaults=_PPO),
    "qrdqn": Algorithm("sb3_contrib:QRDQN", "off_policy", one_network=True, defaults=_DQN),
    "recurrent_ppo": Algorithm(
        "sb3_contrib:RecurrentPPO", "on_policy", folds=False, passes=60, defaults=_LSTM
    ),
    "tqc": Algorithm("sb3_contrib:TQC", "off_policy", passes=20, defaults=_SAC),
    "trpo": Algorithm("sb3_contrib:TRPO", "on_policy", passes=3, defaults=_TRPO),
}
# The algorithms that an error suggests when the chosen one does not support the env's action space.
USUAL_ALGORITHMS = {"continuous": "ppo, sac or td3", "discrete": "ppo, a2c or dqn", "several": "ppo or a2c"}


def import_path(algo: str) -> str:
    """The import path of the class with this short name. Any other `algo` is already a path, and is returned as is."""
    return ALGORITHMS[algo].import_path if algo in ALGORITHMS else algo


def family(algo: str) -> str | None:
    """The algorithm's family ("on_policy", "off_policy" or "evolution"), or None for a user's own class."""
    return ALGORITHMS[algo].family if algo in ALGORITHMS else None


@dataclass(frozen=True)
class Hyperparameter:
    """What is known of a constructor argument, or of a setting under `env`, by its name alone."""

    valid: tuple[float, float] = (-math.inf, math.inf)
    """A value outside these bounds is refused."""
    useful: tuple[float, float] = (-math.inf, math.inf)
    """The bounds past which advice never widens a range, in addition to `valid`."""
    schedulable: bool = False
    structural: bool = False
    """Whether changing it during training would leave weights, optimiser or buffer with the wrong shape."""
    sets_cost: bool = False
    """Whether it decides how long a trial takes. A search around a Zoo recipe keeps such a value fixed."""
    must_fit: bool = False
    """Whether it is a size that must be compatible with another, as `batch_size` with `n_steps`."""
    near_one: bool = False
    """Whether its distance from 1 is what matters, as for `gamma`."""
    spread: float = 3
    """The factor, each way, by which a search around a recipe varies it."""

    @property
    def lowest(self) -> float:
        return max(self.valid[0], self.useful[0])

    @property
    def highest(self) -> float:
        return min(self.valid[1], self.useful[1])


_FRACTION = (0, 1)
_FROM_ZERO = (0, math.inf)
_FROM_ONE = (1, math.inf)
_FROM_TWO = (2, math.inf)
_STRUCTURAL = Hyperparameter(structural=True)

HYPERPARAMETERS = {
    "batch_size": Hyperparameter(_FROM_ONE, useful=_FROM_TWO, must_fit=True),
    "buffer_size": Hyperparameter(_FROM_ONE, structural=True),
    "clip_range": Hyperparameter(_FROM_ZERO, useful=_FRACTION, schedulable=True, spread=2),
    "clip_range_vf": Hyperparameter(schedulable=True),
    "delta_std": Hyperparameter(schedulable=True),
    "exploration_final_eps": Hyperparameter(_FRACTION),
    "exploration_fraction": Hyperparameter(_FRACTION),
    "exploration_initial_eps": Hyperparameter(_FRACTION),
    "frame_stack": Hyperparameter((1, MAX_FRAMES), structural=True),
    "gae_lambda": Hyperparameter(_FRACTION, near_one=True),
    "gamma": Hyperparameter(_FRACTION, near_one=True),
    "gradient_steps": Hyperparameter((-1, math.inf), sets_cost=True),
    "learning_rate": Hyperparameter(_FROM_ZERO, schedulable=True),
    "learning_starts": Hyperparameter(_FROM_ZERO),
    "max_grad_norm": Hyperparameter(_FROM_ZERO),
    "n_delta": Hyperparameter(must_fit=True),
    "n_envs": Hyperparameter((1, MAX_ENVS), structural=True),
    "n_epochs": Hyperparameter(_FROM_ONE),
    "n_steps": Hyperparameter(_FROM_ONE, useful=_FROM_TWO, must_fit=True),
    "n_top": Hyperparameter(must_fit=True),
    "normalize": _STRUCTURAL,
    "optimize_memory_usage": _STRUCTURAL,
    "policy_delay": Hyperparameter(_FROM_ONE, sets_cost=True),
    "policy_kwargs": Hyperparameter(structural=True, sets_cost=True),
    "scale_actions": _STRUCTURAL,
    "replay_buffer_class": _STRUCTURAL,
    "replay_buffer_kwargs": _STRUCTURAL,
    "rms_prop_eps": _STRUCTURAL,
    "rollout_buffer_class": _STRUCTURAL,
    "rollout_buffer_kwargs": _STRUCTURAL,
    "sigma": Hyperparameter(spread=2),
    "target_update_interval": Hyperparameter(_FROM_ONE),
    "tau": Hyperparameter(_FRACTION),
    "train_freq": Hyperparameter(_FROM_ONE, sets_cost=True),
    "use_rms_prop": _STRUCTURAL,
    "use_sde": _STRUCTURAL,
    "vf_coef": Hyperparameter(spread=2),
}


def hyperparameter(name: object) -> Hyperparameter:
    """Looks up a name in `HYPERPARAMETERS`. An unknown name gets an entry with no bounds."""
    return HYPERPARAMETERS.get(str(name), Hyperparameter())
