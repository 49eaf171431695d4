"""What this machine has, and how many trials fit on it."""

import math
import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import psutil

from tunerl.spec.model import Resources
from tunerl.spec.problems import SpecError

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
    """The cores that this process may use, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return max(1, min(cores, quota // period))
    return cores


def supply(need: Resources) -> tuple[int, int]:
    """CPUs and GPUs. Looking for GPUs is slow, so it is done only where they are wanted."""
    if not need.gpus:
        return cpus(), 0

    import torch

    return cpus(), torch.cuda.device_count()


def trials_that_fit(need: Resources, cpus: float, gpus: float) -> int:
    return math.floor(min(cpus / need.cpus, gpus / need.gpus if need.gpus else math.inf) + 1e-9)


def too_large(need: Resources, cpus: float, gpus: float, where: str) -> SpecError:
    key, there = ("cpus", cpus) if need.cpus > cpus else ("gpus", gpus)
    amount = getattr(need, key)
    problem = f"each trial needs {amount:g} of the {key[:3].upper()}s, and {where} has {there:g}. Ask for at most that."
    return SpecError(("resources", key), problem, int(amount) if amount % 1 == 0 else amount)


def local_workers(need: Resources) -> int:
    if not (fit := trials_that_fit(need, *supply(need))):
        raise too_large(need, *supply(need), "this machine")
    return min(fit, need.max_concurrent or fit)


def hardware() -> dict[str, Any]:
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
        name = found[1] if found else name
    memory = round(psutil.virtual_memory().total / 2**30, 1)
    return {
        "cpu": name,
        "cores": cpus(),
        "memory_gb": memory,
        "system": f"{platform.system()} {platform.machine()}",
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found[package] = version(package)
    return found
