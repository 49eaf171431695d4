"""The memory that a trial takes, from the sizes of its buffers."""

import math
from functools import partial
from typing import Any, NamedTuple

from tunerl.checks import machine
from tunerl.checks.preflight import Preflight
from tunerl.checks.probe import EnvFacts
from tunerl.fast.encoder import parts_of
from tunerl.space.space import Space
from tunerl.spec.config import TrainConfig
from tunerl.spec.model import Resources, Spec
from tunerl.training.arguments import default_of
from tunerl.training.models import algorithm_class, is_off_policy

# A worker's memory with torch imported, less the pages of its libraries, which all workers share.
_BYTES_OF_A_PROCESS = 450_000_000
# What CUDA's libraries add to that in the machine's own memory. It is a guess, and was not measured.
_BYTES_OF_CUDA = 1_500_000_000
_BYTES_OF_AN_ENV_PROCESS = 60_000_000
_DRAWS = 100
# A trial that goes on from a checkpoint holds its buffer twice for a moment.
_SHARE_FOR_BUFFERS = 0.4


class TrialBytes(NamedTuple):
    """The memory of the largest trial, not counting the env's own. A buffer takes memory only as it is filled."""

    used: int
    with_full_buffer: int
    replay_file: int = 0
    """What its replay buffers take on disk, for as long as it has not ended."""


def trial_bytes(preflight: Preflight) -> TrialBytes:
    space = Space(preflight.spec)
    seeds = preflight.spec.search.seeds_per_trial
    usual = partial(default_of, algorithm_class(preflight.spec), otherwise=0)
    defaults = {name: usual(name) for name in ("buffer_size", "optimize_memory_usage", "n_steps")}
    configs = map(space.config, [preflight.baseline, *space.samples(_DRAWS)])
    sizes = [_bytes_of_training(config, defaults | config.hyperparams, preflight.env) for config in configs]
    used, with_full_buffer, replay_file = (seeds * max(column) for column in zip(*sizes, strict=True))
    process = _BYTES_OF_A_PROCESS + (_BYTES_OF_CUDA if preflight.spec.resources.gpus else 0)
    return TrialBytes(process + used, process + with_full_buffer, replay_file)


def _bytes_of_training(config: TrainConfig, settings: dict[str, Any], env: EnvFacts) -> TrialBytes:
    if is_off_policy(config):
        capacity = settings["buffer_size"] or 0
        copies = 1 if settings["optimize_memory_usage"] else 2
        filled = min(capacity, config.total_timesteps)
    else:
        filled = capacity = (settings["n_steps"] or 0) * config.env.n_envs
        copies = 2  # an update reorders a copy
    processes = max(config.count_workers(config.resources.threads))
    if config.env.vec_env == "subproc":
        processes = 2 * config.env.n_envs
    row = _bytes_of_row(env, config.env.frames, copies)
    of_processes = processes * _BYTES_OF_AN_ENV_PROCESS
    replay_file = round(filled * row) if is_off_policy(config) else 0
    return TrialBytes(round(filled * row + of_processes), round(capacity * row + of_processes), replay_file)


def most_buffer_rows(spec: Spec, env: EnvFacts, workers: int) -> int:
    """The size of the largest replay buffer that each of so many trials can fill on this machine."""
    frames = max(filter(None, Space(spec).possible_values(("env", "frame_stack"))), default=1)
    # A cluster's trials do not all share this machine, which stands for one of its nodes.
    workers = min(workers, max(machine.trials_that_fit(spec.resources, machine.cpus(), math.inf), 1))
    room = _SHARE_FOR_BUFFERS * machine.memory_for_trials() / (workers * spec.search.seeds_per_trial)
    return int(room / _bytes_of_row(env, frames))


def _bytes_of_row(env: EnvFacts, frames: int, copies: int = 2) -> int:
    """A buffer's bytes for one step: `copies` observations, an action, and a reward with two flags."""
    return copies * _bytes_of(env.observation_space) * frames + _bytes_of(env.action_space) + 12


def _bytes_of(space: Any) -> int:
    return sum(math.prod(part.shape) * part.dtype.itemsize for part in parts_of(space).values())


def memory_warnings(resources: Resources, trial: TrialBytes) -> list[str]:
    """Warns if a trial may not fit in this machine's memory, or if fewer run at a time than `resources` asks for."""
    need = trial.used
    allocated = trial.with_full_buffer
    room = machine.memory_for_trials()
    has = f"this machine has {machine.memory() / 1e9:,.1f} GB"
    if allocated > room:
        once = "takes" if need > room else "would take, once its buffer were full,"
        return [
            f"A trial {once} about {allocated / 1e9:,.1f} GB of memory, and {has}. Lower hyperparams.buffer_size."
        ]
    asked = min(math.floor(machine.cpus() / resources.cpus), resources.max_concurrent or math.inf)
    fit = machine.within_memory(machine.trials_that_fit(resources, machine.cpus(), math.inf), need, room)
    if resources.gpus:
        asked = min(asked, machine.trials_that_fit(resources, *machine.supply(resources)))
    if fit >= asked:
        return []
    return [
        f"Only {fit} trials run at a time, where resources.cpus would allow {asked}: each takes about "
        f"{need / 1e9:,.1f} GB and at least a quarter of a core, and {has} and {machine.cpus()} cores."
    ]
