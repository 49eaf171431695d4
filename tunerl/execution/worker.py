"""A worker process, and the user's project as it finds it there."""

import gc
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import psutil
import ray
import torch

from tunerl.envs.env_workers import prepare_new_processes
from tunerl.errors import RunError
from tunerl.execution.node_variables import describe_unset, trial_variables
from tunerl.execution.watchdog import Watchdog, ending_process_after
from tunerl.files import write_atomically
from tunerl.processes.gpus import hide_gpus
from tunerl.processes.supervision import forbid_forks
from tunerl.secrecy.output import masked_output
from tunerl.spec.config import TrainConfig
from tunerl.spec.experiment import Experiment
from tunerl.training.devices import NoCudaError, start_gpu
from tunerl.training.isolation import compute_settings
from tunerl.training.models import warm_up
from tunerl.usercode.code_root import CodeRoot

# How much a worker may grow before it is replaced: in bytes of memory, open files and child processes.
_MOST_GROWTH = (400_000_000, 50, 4)
_SECONDS_TO_CLOSE = 60


class WorkerRestart(Exception):
    """Raised when a worker is unfit for more jobs. It gives its job back, and a new process replaces it."""


class UnfitNodeError(RunError):
    """No trial can train on this node, whatever its config."""


@dataclass(frozen=True)
class Project:
    """A space, and all that a worker needs to find its code."""

    experiment: dict[str, Any]
    """The experiment, as a journal holds it."""
    root: str
    home: str | None
    """The run folder. None in a Tuner of the user's own."""
    shipped: bool
    """Whether Ray has copied `root` to the worker's directory."""
    search_path: list[str]
    carried: dict[str, str]
    """The sources of the modules that tunerl made, by file name."""
    models: dict[str, str]
    """By the value of `init_from`, the model's absolute path on the driver's node."""
    bundle: dict[str, float] | None = None
    """What a trial reserves on its node, if that is more than the CPUs and GPUs of `resources`."""

    @classmethod
    def of(cls, experiment: Experiment, code: CodeRoot, run: Path | None, shipped: bool = False) -> "Project":
        search_path = [] if shipped else list(map(os.path.abspath, [*sys.path, str(code.home)]))
        carried: dict[str, str] = {}
        models = {}
        for spec in experiment.every_spec:
            carried |= code.carried_sources(spec)
            if spec.init_from:
                models[spec.init_from] = str(code.root / os.path.expanduser(spec.init_from))
        home = str(run) if run else None
        return cls(experiment.to_journal(), str(code.root), home, shipped, search_path, carried, models)


class Worker:
    """The state that a worker process keeps from job to job. There is one per process."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()
        forbid_forks()
        # Tune may have moved into the trial's directory already.
        self._first_directory = Path(os.environ.get("TUNE_ORIG_WORKING_DIR") or Path.cwd())
        self._settings = ExitStack()
        self.masking = ExitStack()
        """Holds the filter that masks secrets on their way to a trial's log."""
        self._threads: int | None = None
        self._first_use: tuple[int, int, int] | None = None
        self.has_failed = False

    def check_fit(self) -> None:
        """Raises WorkerRestart if an earlier job failed or leaked resources. Call it between jobs."""
        if self._threads is None:
            return
        process = psutil.Process()
        now = process.memory_info().rss, process.num_fds(), len(process.children())
        # What the first job leaves, such as a simulator's library, is there to stay.
        self._first_use = self._first_use or now
        growth = (new - old for new, old in zip(now, self._first_use, strict=True))
        if self.has_failed or any(grown > most for grown, most in zip(growth, _MOST_GROWTH, strict=True)):
            raise WorkerRestart

    def prepare(self, config: TrainConfig) -> None:
        """Compiles and imports before a trial's clock starts, as its timeout and the time budget go by that clock."""
        _take_gpu(config)
        if config.env.envs_per_process is not None and config.resources.threads > 1:
            prepare_new_processes()
        warm_up(config)
        if self._threads is None:
            # Freezing hides the libraries' objects from the garbage collector, so collecting after each job is fast.
            gc.freeze()
            gc.enable()
        if config.resources.threads != self._threads:
            self._settings.enter_context(compute_settings(config.resources.threads))
            self._threads = config.resources.threads

    @cached_property
    def _own_folder(self) -> tempfile.TemporaryDirectory[str]:
        """Holds the modules that tunerl made, where there is no run folder to find them in."""
        return tempfile.TemporaryDirectory(prefix="tunerl-modules-")

    def enter(self, project: Project, sees_run_folder: bool) -> CodeRoot:
        """Makes the project's modules and relative paths work in this process."""
        if unset := [name for name in trial_variables(project.experiment) if name not in os.environ]:
            raise UnfitNodeError(describe_unset(unset, socket.gethostname()))
        sys.path += [folder for folder in project.search_path if folder not in sys.path]
        home = Path(str(project.home) if sees_run_folder else self._own_folder.name)
        if not sees_run_folder:
            for name, source in project.carried.items():
                write_atomically(home / name, source)
        root = Path(project.root)
        here = self._first_directory if project.shipped or not root.is_dir() else root
        code = CodeRoot(here, home, root)
        code.enter()
        return code


this_worker = cache(Worker)


def _take_gpu(config: TrainConfig) -> None:
    """Opens the trial's GPU. From a trial that has none it hides them all, which Ray does not do."""
    # In a Tuner of the user's own, `tune.with_resources` can give a trial a GPU that its file does not ask for.
    if not (config.resources.sees_gpus or (ray.is_initialized() and ray.get_gpu_ids())):
        hide_gpus()
    try:
        start_gpu(config)
    except NoCudaError as error:
        raise UnfitNodeError(error) from None


@contextmanager
def closing_envs() -> Iterator[None]:
    """For a block that closes a job's envs. A worker that hangs in it is ended, and one that does not is cleaned up."""
    with ending_process_after(_SECONDS_TO_CLOSE):
        yield
    gc.collect()
    torch.cuda.empty_cache()  # other trials may share the GPU


def send_output_to(path: Path) -> None:
    """Redirects this process's output by descriptor, so that what a simulator prints from native code goes too."""
    this_worker().masking.close()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    this_worker().masking.enter_context(masked_output())
