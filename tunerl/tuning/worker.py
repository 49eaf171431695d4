"""One job in a worker process."""

import errno
import gc
import importlib
import os
import socket
import sys
import time
import traceback
from contextlib import ExitStack, suppress
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

from tunerl import fast
from tunerl.runs import checkpoints
from tunerl.runs.folder import RunFolder
from tunerl.spec.code import Code
from tunerl.spec.model import Spec
from tunerl.spec.space import short_name
from tunerl.training.isolation import compute_settings
from tunerl.training.training import Training, advance, with_seeds
from tunerl.tuning.cluster import unreachable_storage
from tunerl.tuning.job import Job, Report
from tunerl.tuning.watchdog import Stopped, TimedOut, Watchdog, ending_process_after

_SECONDS_TO_CLOSE = 60
_LONGEST_ERROR = 500


class Worker:
    """What lasts from job to job."""

    def __init__(self) -> None:
        self.watchdog = Watchdog()
        self.first_directory = Path.cwd()
        self._settings = ExitStack()
        self._threads: int | None = None
        # With the libraries out of the collector's sight, collecting after each job takes next to no time.
        gc.freeze()
        gc.enable()

    def use_threads(self, threads: int) -> None:
        if threads != self._threads:
            self._settings.enter_context(compute_settings(threads))
            self._threads = threads


class JobRun:
    def __init__(self, job: Job, worker: Worker) -> None:
        self._job, self._worker = job, worker
        self._config = Spec.model_validate(job.config)
        self._index, self._seconds_left = job.index, job.seconds_left
        self._trainings: list[Training] = []
        self._resources = ExitStack()

    def step(self) -> Report:
        """Trains each seed to the next evaluation. Whatever goes wrong is reported, not raised."""
        if not self._trainings:
            self._load_engine()
        job, started = self._job, time.perf_counter()
        if not RunFolder(Path(job.run)).journal.exists():
            return Report("blocked", unreachable_storage(Path(job.run), socket.gethostname()))
        try:
            job.folder.mkdir(parents=True, exist_ok=True)
            with self._worker.watchdog.watching(self._seconds_left, job.stop_file, job.hang_file):
                if not self._trainings:
                    self._open()
                results = advance(self._trainings, self._index + 1)
        except BaseException as error:
            report = self._failure(error)
            self.close()
            # Ray turns SIGTERM into this. As the worker's death, it gets the trial tried again.
            if isinstance(error, SystemExit):
                raise
            return report
        seconds = time.perf_counter() - started
        self._seconds_left = self._seconds_left and self._seconds_left - seconds
        self._index, first = results[0][0].index, self._trainings[0]
        return Report(
            "evaluated",
            value=fmean(value for _, value in results),
            seconds=round(seconds, 4),
            evaluations=[asdict(evaluation) for evaluation, _ in results],
            engine=first.engine,
            engine_reason=first.engine_reason,
        )

    def _load_engine(self) -> None:
        """Compiling and importing are no part of a trial's time, on which its timeout and the time budget rest."""
        if self._config.engine != "sb3" and not self._config.resources.gpus:
            fast.load_kernels(self._config.algo)
        else:
            importlib.import_module("torch._dynamo")  # the first step of a torch optimiser would

    def _open(self) -> None:
        job = self._job
        _send_output_to(job.folder / "output.log")
        self._worker.use_threads(self._config.resources.threads)
        sys.path += [folder for folder in job.search_path if folder not in sys.path]
        code = Code(
            self._worker.first_directory if job.shipped else Path(job.root), Path(job.run), Path(job.root)
        )
        code.enter()
        for seed in job.seeds:
            training = Training(
                with_seeds(self._config, seed, job.eval_seed),
                code,
                job.folder if len(job.seeds) == 1 else job.folder / f"seed-{seed}",
                checkpoint=job.folder / job.checkpoint if job.checkpoint else None,
                replay_file=checkpoints.replay_file(job.folder, seed),
            )
            self._resources.callback(training.close)
            self._trainings.append(training)
            training.logs.tensorboard.write_params({short_name(name): v for name, v in job.params.items()})

    def _failure(self, error: BaseException) -> Report:
        if isinstance(error, Stopped):
            return Report("stopped")
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return Report("blocked", f"The disk is full: {error}. Free some space.")
        with suppress(OSError):
            (self._job.folder / "error.txt").write_text(
                "".join(traceback.format_exception(error)), "utf-8", "replace"
            )
        if isinstance(error, TimedOut):
            return Report("timed_out")
        if isinstance(error, FloatingPointError):
            return Report("diverged", str(error)[:_LONGEST_ERROR])
        return Report("crashed", f"{type(error).__name__}: {error}"[:_LONGEST_ERROR])

    def save(self, checkpoint: Path) -> None:
        for training in self._trainings:
            training.save(
                checkpoint, with_buffer=self._index == self._job.pause_after and not training.finished
            )
        checkpoints.seal(checkpoint)
        if self._index == self._config.n_evaluations:
            self.close()

    def close(self) -> None:
        with ending_process_after(_SECONDS_TO_CLOSE):
            try:
                self._resources.close()
            except Exception:
                with suppress(OSError):
                    traceback.print_exc()
        self._trainings = []
        gc.collect()


def _send_output_to(path: Path) -> None:
    """By descriptor, so that what a simulator prints from native code goes there too."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    with path.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
