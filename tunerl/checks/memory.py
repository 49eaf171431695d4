"""The memory that a trial takes, from the sizes of its buffers."""

import math
import random
from typing import Any

from gymnasium import spaces

from tunerl.checks import machine
from tunerl.checks.preflight import Preflight
from tunerl.spec.config import TrainConfig
from tunerl.spec.space import Space
from tunerl.training.arguments import default_of
from tunerl.training.models import algorithm_class, is_off_policy

# With torch imported, less the pages of its libraries, which all workers share.
_BYTES_OF_A_PROCESS = 450_000_000
_BYTES_OF_AN_ENV_PROCESS = 60_000_000
_DRAWS = 100


def trial_bytes(found: Preflight, filled: bool = True) -> int:
    """Of the hungriest trial. A buffer takes memory only as it is `filled`. What the env itself takes is not known."""
    space, rng = Space(found.spec), random.Random(0)
    draws = [found.baseline, *(space.sample(rng) for _ in range(_DRAWS if space.parameters else 0))]
    most = max(_bytes_of_training(space.config(params), found, filled) for params in draws)
    return _BYTES_OF_A_PROCESS + found.spec.search.seeds_per_trial * most


def _bytes_of_training(config: TrainConfig, found: Preflight, filled: bool) -> int:
    def setting(name: str) -> Any:
        return config.hyperparams.get(name, default_of(algorithm_class(config), name, 0)) or 0

    observation = _bytes_of(found.env.observation_space) * config.env.frames
    if is_off_policy(config):
        rows = min(setting("buffer_size"), config.total_timesteps if filled else math.inf)
        copies = 1 if setting("optimize_memory_usage") else 2
    else:
        rows, copies = setting("n_steps") * config.env.n_envs, 2  # an update reorders a copy
    processes = 2 * config.env.n_envs * (config.env.vec_env == "subproc")
    row = copies * observation + _bytes_of(found.env.action_space) + 12
    return round(rows * row + processes * _BYTES_OF_AN_ENV_PROCESS)


def _bytes_of(space: Any) -> int:
    if isinstance(space, spaces.Dict):
        return sum(map(_bytes_of, space.values()))
    return math.prod(space.shape) * space.dtype.itemsize


def memory_warnings(found: Preflight) -> list[str]:
    """For trials on this machine."""
    need, room, resources = trial_bytes(found), machine.memory_for_trials(), found.spec.resources
    has = f"this machine has {machine.memory() / 1e9:,.1f} GB"
    if (allocated := trial_bytes(found, filled=False)) > room:
        once = "takes" if need > room else "would take, once its buffer were full,"
        return [
            f"A trial {once} about {allocated / 1e9:,.1f} GB of memory, and {has}. Lower hyperparams.buffer_size."
        ]
    asked = min(math.floor(machine.cpus() / resources.cpus), resources.max_concurrent or math.inf)
    fit = machine.within_memory(machine.trials_that_fit(resources, machine.cpus(), math.inf), need, room)
    if fit >= asked:
        return []
    return [
        f"Only {fit} trials run at a time, where resources.cpus would allow {asked}: each takes about "
        f"{need / 1e9:,.1f} GB and at least a quarter of a core, and {has} and {machine.cpus()} cores."
    ]
