"""Trains one config: on one seed without Ray, or as a set of seeds."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast, overload

from tunerl.api.options import PathLike, seconds_of, unused_folder, whole_number
from tunerl.api.preparing import load_space
from tunerl.api.results import Trained, TrainedSeeds
from tunerl.api.starting import start_run
from tunerl.caller import option
from tunerl.errors import InputError, RunError
from tunerl.export.folder import Export
from tunerl.export.layout import CONFIG_FILE, METRICS_FILE
from tunerl.findings import ranking
from tunerl.formats import json_io
from tunerl.report.terminal import Terminal
from tunerl.runs.clock import WallClock
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.space.space import Space
from tunerl.spacefile.loading import SpaceFile, SpecSource
from tunerl.spec.experiment import Experiment
from tunerl.spec.model import UNLIMITED_STEPS, Log, SearchLog, Spec
from tunerl.spec.search_keys import MAX_SEEDS, Search

_TIME_BUDGET = ("search", "time_budget")
# The keys under `search` that say how long a training may take, and how it is scored.
_KEYS_OF_A_TRAINING = {"metric", "mode", "require", "then", "objective", "trial_timeout", "time_budget"}


@overload
def train(
    config: SpecSource,
    out: PathLike | None = None,
    *,
    seed: int | None = None,
    seeds: None = None,
    time_budget: str | float | None = None,
    overrides: Iterable[str] = (),
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Trained: ...


@overload
def train(
    config: SpecSource,
    out: PathLike | None = None,
    *,
    seed: int | None = None,
    seeds: int,
    time_budget: str | float | None = None,
    overrides: Iterable[str] = (),
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> TrainedSeeds: ...


def train(
    config: SpecSource,
    out: PathLike | None = None,
    *,
    seed: int | None = None,
    seeds: int | None = None,
    time_budget: str | float | None = None,
    overrides: Iterable[str] = (),
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Trained | TrainedSeeds:
    """Trains one config, on one seed or on many.

    :param config: A file or a dict with fixed values only, or an export folder.
    :param out: A new or empty folder, by default under `results/`. It becomes a run, and for one seed an export too.
    :param seed: The training seed. With `seeds`, the one from which they derive.
    :param seeds: How many seeds to train side by side, on Ray.
    :param time_budget: How long to train, in seconds or as text such as "30m". Schedules span that time. A number of
        `total_timesteps` still ends a training that reaches it sooner.
    :param overrides: Texts such as "total_timesteps=1e6".
    :param address: With `seeds`, a Ray cluster's HOST:PORT.
    :param dashboard: With `seeds`, whether to serve the live report, TensorBoard and Ray's dashboard.
    :param progress: Whether to print progress on standard error.
    :return: What `tunerl train --json` prints.
    :raises InputError: If the input can't be used.
    :raises RunError: If the training fails, or with `seeds` all but one of them. It can then be resumed.
    """
    clock = WallClock()
    seed = whole_number("seed", seed, 0, 2**31 - 1)
    seeds = whole_number("seeds", seeds, 2, MAX_SEEDS)
    if seeds is None and (address is not None or dashboard):
        needs_ray = option("dashboard" if dashboard else "address")
        raise InputError(f"{needs_ray}: one seed trains without Ray. Add {option('seeds')}.")
    loaded = _load_config(config, overrides, seed, seconds_of("time_budget", time_budget))
    folder = None if out is None else unused_folder(out, "out")
    terminal = Terminal(progress)
    if seeds is None:
        from tunerl.execution.in_process import InProcess

        for key in loaded.spec.log.search_only_keys:
            terminal.warn(f"{key} follows a search, and `train` leaves it out.")
        loaded = replace(loaded, experiment=_as_training(loaded.spec))
        return describe_training(start_run(loaded, folder, InProcess(), terminal, clock).path)

    from tunerl.execution.ray_target import ray_target

    loaded = replace(loaded, experiment=_as_seeds(loaded.spec, seeds))
    with ray_target(loaded.spec.resources, address, dashboard) as target:
        run = start_run(loaded, folder, target, terminal, clock)
    return _describe_seeds(run.path)


def _load_config(
    config: SpecSource, overrides: Iterable[str], seed: int | None, seconds: float | None
) -> SpaceFile:
    """Loads a config, and leaves out the keys that only a search reads."""
    if not isinstance(config, Mapping) and Path(config).expanduser().is_dir():
        config = Export.open(config).path / CONFIG_FILE
    options = {} if seconds is None else {option("time_budget"): (_TIME_BUDGET, seconds)}
    written = load_space(config, overrides, options)
    loaded = written.plain("`train`", takes_auto_steps=True)
    spec = loaded.spec
    with loaded.origin.locating():
        Space(spec).check_fixed("train")
    keys: dict[str, Any] = {"hyperparams": spec.hyperparams or {}, "baseline": {}, "constraints": []}
    keys["confirm"] = False
    keys["seed"] = spec.seed if seed is None else seed
    if written.has_auto_steps:
        keys["total_timesteps"] = UNLIMITED_STEPS
    return replace(loaded, experiment=Experiment.of(spec.model_copy(update=keys)))


def _search_section(config: Spec, trials: int) -> Search:
    """The `search` section of a run that trains one config so many times."""
    keys = {"trials": trials, "searcher": "random", "scheduler": "none", "seed": config.seed or 0}
    return Search.model_validate(config.search.model_dump(include=_KEYS_OF_A_TRAINING) | keys)


def _as_training(config: Spec) -> Experiment:
    log = SearchLog.model_validate(config.log.model_dump(include={*Log.model_fields, "mirror"}))
    return Experiment.of(
        config.model_copy(update={"search": _search_section(config, 1), "log": log}), "training"
    )


def _as_seeds(config: Spec, seeds: int) -> Experiment:
    unseeded = {"seed": None, "eval": config.eval.model_copy(update={"seed": None})}
    return Experiment.of(
        config.model_copy(update={"search": _search_section(config, seeds)} | unseeded), "seeds"
    )


def describe_training(folder: Path) -> Trained:
    """The result of the finished single training in this folder."""
    [trial] = read_run(folder).trials.values()
    last = trial.evaluations[-1]
    return {
        "engine": str(trial.engine),
        "engine_reason": str(trial.engine_reason),
        "timesteps": last.timesteps,
        "train_seconds": last.train_seconds,
        "eval_seconds": last.eval_seconds,
        "evaluations": [asdict(evaluation) for evaluation in trial.evaluations],
        "metrics": json_io.loads((folder / METRICS_FILE).read_text(encoding="utf-8")),
        "path": str(folder),
    }


def _describe_seeds(folder: Path) -> TrainedSeeds:
    state = read_run(folder)
    if (best := ranking.best(state)) is None or best.test is None:
        raise RunError(f"Too few seeds have a score. {RunFolder(folder).report} says why.")
    eval_seeds = [trial.eval_seed for trial in ranking.baseline_tests(state)]
    about = {"metric": state.settings.metric_label, "path": str(folder), "eval_seeds": eval_seeds}
    return cast(TrainedSeeds, best.test.to_json() | about)
