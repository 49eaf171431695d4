"""Decides what of the user's folder goes to a cluster, says so, and makes sure that it is enough."""

import os
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tunerl.errors import InputError, cause_of
from tunerl.files import write_atomically
from tunerl.formats import json_io
from tunerl.preparation.code_changes import model_files, training_paths
from tunerl.processes.child import ChildProcess, Parent
from tunerl.report.wording import count
from tunerl.runs.folder import RunFolder
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Params
from tunerl.spec.experiment import Experiment
from tunerl.usercode.checksums import split_import_path
from tunerl.usercode.code_root import CodeRoot, import_module
from tunerl.usercode.shipment import RAYIGNORE, Shipment, choose_files

# Ray takes 512 MiB once it has compressed them. A folder far beyond that is not worth copying to find out.
_MOST_BYTES = 2 * 2**30
_MOST_NAMES = 8
_REHEARSAL_SECONDS = 300


def choose_shipment(experiment: Experiment, code: CodeRoot) -> Shipment:
    """The files to ship. Raises InputError for a folder that must not, or can't, be shipped."""
    root = code.root.resolve()
    if Path.home().resolve().is_relative_to(root):
        raise InputError(
            f"A cluster gets a copy of {root}, where the space file's code is looked for, and that holds your home "
            "folder. Move the file and its code into a folder of their own, or write `root: FOLDER` in it."
        )

    def is_output(folder: Path) -> bool:
        # A single training is an export too, whose model an env may load.
        is_run = os.path.exists(RunFolder(folder).journal) and not RunFolder(folder).is_flat
        return is_run or folder == root / "results"

    with code.entered():
        sources = [spec.init_from for spec in experiment.every_spec if spec.init_from]
        models = [Path(os.path.normpath(root / file)) for source in sources for file in model_files(source)]
    shipment = choose_files(root, models, is_output)
    sizes = _sizes_at_top(shipment)
    if sizes.total() > _MOST_BYTES:
        largest, size = sizes.most_common(1)[0]
        raise InputError(
            f"{root} has {_megabytes(sizes.total())} to ship, and Ray takes 512 MiB. {largest} alone has "
            f"{_megabytes(size)}. Put it on the nodes, and add the line `/{largest}` to {root / RAYIGNORE}."
        )
    return shipment


def describe(shipment: Shipment) -> str:
    """Lines that tell the user what is shipped and what is not."""
    sizes = _sizes_at_top(shipment)
    files = f"{count(len(shipment.files), 'file')} ({_megabytes(sizes.total())})"
    lines = [f"Shipping {files} of {shipment.root} to the cluster: {_some(sorted(sizes)) or 'none'}"]
    return "\n".join(lines + _left_out_lines(shipment))


def check_shipment(experiment: Experiment, code: CodeRoot, baseline: Params) -> None:
    """Raises InputError if the trials would lack a file that is left out.

    A new process builds the envs in a copy of what is shipped, as a node would.
    """
    shipment = choose_shipment(experiment, code)
    if not shipment.left_out:
        return
    with tempfile.TemporaryDirectory(prefix="tunerl-shipment-") as copy:
        shipment.copy_to(Path(copy))
        for spec in experiment.every_spec:
            for name, source in code.carried_sources(spec).items():
                write_atomically(Path(copy) / name, source)
        given = json_io.dumps({"experiment": experiment.to_journal(), "baseline": baseline})
        with closing(
            ChildProcess(f"{__name__}:rehearse", given, str(shipment.root), cwd=Path(copy))
        ) as child:
            answer = child.receive(_REHEARSAL_SECONDS) or {}
    if "failure" in answer:
        failure = answer["failure"].replace(os.path.realpath(copy), str(shipment.root))
        raise InputError(
            "\n".join(
                [
                    f"The trials would fail on the cluster, as not all of {shipment.root} is shipped: {failure}",
                    *_left_out_lines(shipment),
                    f"To ship what they need, add a line such as `!{_likeliest_cause(shipment, failure)}` to "
                    f"{shipment.root / RAYIGNORE}. All who hold the cluster's token can then read it.",
                ]
            )
        )


def rehearse(parent: Parent, given: str, original: str) -> None:
    """Imports what the trials import, and builds and resets each env. It runs in a child process, in the copy."""
    from tunerl.envs.building import EnvBuilder

    data: dict[str, Any] = json_io.loads(given)
    experiment = Experiment.from_journal(data["experiment"])
    modules = {split_import_path(path)[0] for spec in experiment.every_spec for path in training_paths(spec)}
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != original]
    code = CodeRoot(Path.cwd(), Path.cwd())
    code.enter()
    try:
        for module in modules:
            place = Path(original, *module.split("."))
            if place.with_suffix(".py").exists() or (place / "__init__.py").exists():
                import_module(module, ("root",), module)
        for space in ExperimentSpace(experiment).on_each_env(data["baseline"]):
            config = space.config(data["baseline"])
            builders = [EnvBuilder.for_training(config, code)]
            builders += [EnvBuilder.for_evaluation(split, code) for split in (config, config.held_out())]
            splits = [(builder.kwargs, builder.wrappers_key) for builder in builders]
            for position, builder in enumerate(builders):
                if splits[position] not in splits[:position]:
                    env = builder()
                    env.reset(seed=0)
                    with suppress(Exception):
                        env.close()
    except (Exception, SystemExit) as error:
        parent.send(failure=cause_of(error.__cause__ or error))


def _likeliest_cause(shipment: Shipment, failure: str) -> str:
    """The path that is left out and that the failure names, or else the first that is left out."""
    paths = list(shipment.left_out)
    named = [path for path in paths if path.stem in failure]
    path = max(named, key=lambda path: len(path.stem), default=paths[0])
    return _format_path(path, shipment.root)


def _left_out_lines(shipment: Shipment) -> list[str]:
    names = defaultdict(list)
    for path, reason in shipment.left_out.items():
        names[reason].append(_format_path(path, shipment.root))
    return [f"  Left out ({reason}): {_some(paths)}" for reason, paths in names.items()]


def _sizes_at_top(shipment: Shipment) -> Counter[str]:
    """The bytes that are shipped of each file and folder at the top."""
    sizes: Counter[str] = Counter()
    for file in shipment.files:
        top, *below = file.relative_to(shipment.root).parts
        sizes[f"{top}/" if below else top] += file.stat().st_size
    return sizes


def _format_path(path: Path, root: Path) -> str:
    return path.relative_to(root).as_posix() + ("/" if path.is_dir() else "")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB"
