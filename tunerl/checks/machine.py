"""What this machine has, and how many trials fit on it."""

import math
import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil

from tunerl.spec.model import Resources
from tunerl.spec.problems import SpecError

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
# Trials that wait for a simulator can share a core, but each needs it at times.
LEAST_CPU_SHARE = 0.25
_BYTES_OF_DRIVER_AND_RAY = 1_000_000_000
_PACKAGES = (
    "tunerl",
    "stable-baselines3",
    "sb3-contrib",
    "gymnasium",
    "torch",
    "numpy",
    "numba",
    "ray",
    "optuna",
)


def cpus() -> int:
    """The cores that this process may use, within the share of its container or its Slurm job."""
    shares = [_visible_cpus()]
    for folder in _control_groups("cpu"):
        limit = _numbers(folder / "cpu.max") or _numbers(
            folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        )
        if len(limit) == 2:
            quota, period = limit
            shares.append(quota // period)
    slurm = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE") or ""
    if slurm.isdecimal():
        shares.append(int(slurm))
    return max(1, min(shares))


def _visible_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def memory() -> int:
    """The bytes that this process and its children may use."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [
        limit for folder in _control_groups("memory") for name in names for limit in _numbers(folder / name)
    ]
    return min([psutil.virtual_memory().total, *limits])


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's group and of those above it, in either version of cgroups."""
    groups = [Path()]
    with suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    return [root / group for root in (_CGROUPS, _CGROUPS / controller) for group in set(groups)]


def _numbers(*files: Path) -> list[int]:
    """The integers in these cgroup files. Empty if a file is missing or says that there is no limit."""
    with suppress(OSError):
        words = [word for file in files for word in file.read_text().split()]
        if all(map(str.isdecimal, words)):
            return list(map(int, words))
    return []


def supply(need: Resources) -> tuple[int, int]:
    """The numbers of CPUs and GPUs on this machine. Counting GPUs is slow, so that is 0 unless `need` asks for one."""
    if not need.gpus:
        return cpus(), 0

    import torch

    return cpus(), torch.cuda.device_count()


def lacks_gpu(need: Resources) -> bool:
    """Whether trials ask for a GPU, and this machine has none. Its cluster may."""
    return bool(need.gpus) and not supply(need)[1]


def trials_that_fit(need: Resources, cpus: float, gpus: float) -> int:
    """How many trials fit on one machine with these CPUs and GPUs. A fractional GPU can't be split over two GPUs."""
    by_gpus = gpus / need.gpus if need.gpus else math.inf
    if 0 < need.gpus < 1:
        by_gpus = gpus * math.floor(1 / need.gpus + 1e-9)
    return math.floor(min(cpus / max(need.cpus, LEAST_CPU_SHARE), by_gpus) + 1e-9)


def within_memory(trials: int, trial_bytes: int, memory: float) -> int:
    """Caps `trials` at the number that fit in `memory`. One is always allowed, as the estimate may be too high."""
    if not trial_bytes:
        return trials
    fitting = int(memory // trial_bytes)
    return min(trials, max(fitting, 1))


@cache
def memory_for_trials() -> int:
    return memory() - _BYTES_OF_DRIVER_AND_RAY


def too_large(need: Resources, cpus: float, gpus: float, where: str) -> SpecError:
    """The error for a trial that needs more CPUs or GPUs than `where` has."""
    if need.cpus > cpus:
        key = "cpus"
        there = cpus
    else:
        key = "gpus"
        there = gpus
    amount = getattr(need, key)
    problem = f"each trial needs {amount:g} of the {key[:3].upper()}s, and {where} has {there:g}. Ask for at most that."
    return SpecError(("resources", key), problem, _int_if_whole(amount))


def _int_if_whole(amount: float) -> float:
    """So that a message shows 2, and not 2.0."""
    return int(amount) if amount % 1 == 0 else amount


def local_workers(need: Resources, trial_bytes: int = 0) -> int:
    """How many trials to run at a time on this machine. Raises SpecError if its CPUs or GPUs fit none."""
    fit = trials_that_fit(need, *supply(need))
    if not fit:
        if lacks_gpu(need):
            raise _refuse_gpu(need)
        raise too_large(need, *supply(need), "this machine")
    workers = min(fit, need.max_concurrent or fit)
    return within_memory(workers, trial_bytes, memory_for_trials())


def _refuse_gpu(need: Resources) -> SpecError:
    from tunerl.training.devices import advise_on_missing_gpu

    problem = f"this machine has no GPU that torch can use. {advise_on_missing_gpu()}"
    return SpecError(("resources", "gpus"), problem, _int_if_whole(need.gpus))


def hardware() -> dict[str, Any]:
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            name = match[1]
    gigabytes = round(memory() / 2**30, 1)
    return {
        "cpu": name,
        "cores": cpus(),
        "memory_gb": gigabytes,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    installed = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            installed[package] = version(package)
    return installed
