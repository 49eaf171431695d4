"""Finds out whether anything but the env has changed that shapes a run's trainings.

That is the user's own policy, algorithm, callbacks and other classes, the `init_from` model, and the releases of the
libraries that train. An env is judged by its behaviour instead, in `env_changes.py`.
"""

import hashlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from tunerl.runs.state import RunState
from tunerl.runs.trial_store import MODEL_FILE, NORMALIZER_FILE
from tunerl.spec import algorithms
from tunerl.spec.experiment import Experiment
from tunerl.spec.model import Spec
from tunerl.spec.values import is_import_path
from tunerl.usercode import pickled_modules
from tunerl.usercode.checksums import code_checksum, pickled_references, split_import_path
from tunerl.usercode.code_root import CodeRoot

_LIBRARIES = ("stable-baselines3", "gymnasium", "torch")
_CONTRIB = "sb3-contrib"
_INIT_FROM = "init_from "


def take_checksums(experiment: Experiment, code: CodeRoot) -> dict[str, str]:
    """By name, a checksum of each class, function and model that the trainings use, and each library's release."""
    checksums: dict[str, str] = {}
    libraries = list(_LIBRARIES)
    with code.entered():
        for spec in experiment.every_spec:
            carried = code.carried_sources(spec)
            for path in training_paths(spec) - checksums.keys():
                if checksum := _checksum_of_path(path, carried):
                    checksums[path] = checksum
            if spec.init_from is not None:
                checksums[_INIT_FROM + spec.init_from] = _checksum_of_model(spec.init_from)
            if algorithms.import_path(spec.algo).startswith("sb3_contrib"):
                libraries.append(_CONTRIB)
    for library in libraries:
        with suppress(PackageNotFoundError):
            # The part after the plus says only what hardware a build is for.
            checksums[library] = version(library).partition("+")[0]
    return dict(sorted(checksums.items()))


def changed_code(state: RunState, now: dict[str, str], retried: Collection[str]) -> list[str]:
    """Words for each change since the last command. A change matters only if a training from before it still counts.

    A run that tunerl 0.2 began has no checksums, so it is compared from its first resume on.

    :param now: The present checksums.
    :param retried: The trials that are about to run again. They lose their results, unless they recover in a race.
    """
    again = {trial_id for trial_id in (*retried, *state.to_retry) if not state.trials[trial_id].can_recover}
    if not any(trial.curve or trial.checkpoint for trial in state.trials.values() if trial.id not in again):
        return []
    changes = []
    for name, before in state.commands[-1].checksums.items():
        if now.get(name) == before:
            continue
        if name in (*_LIBRARIES, _CONTRIB):
            changes.append(f"{name} is at {now.get(name, 'an unknown release')}, and was at {before}")
        elif not name.startswith(_INIT_FROM):
            shown = name.partition(":")[2] if name.startswith(pickled_modules.PREFIX) else name
            fate = ", or code that it uses, has been edited" if name in now else " can't be found"
            changes.append(shown + fate)
        elif state.experiment.kind != "training":  # which goes on from its own checkpoint
            changes.append(f"the model of `init_from`, {name.removeprefix(_INIT_FROM)}, is not the same")
    return changes


def training_paths(spec: Spec) -> set[str]:
    """The texts that may be the import path of something that a training uses, other than its single envs."""
    places = [spec.algo, spec.policy, spec.hyperparams, spec.callbacks, spec.baseline, spec.search.try_first]
    # The env's fingerprint is taken below these.
    places += [spec.env.vec_wrappers, spec.env.eval_vec_wrappers]
    return set(filter(is_import_path, _texts_in(places)))


def model_files(init_from: str) -> list[Path]:
    """The files that `init_from` stands for. Some may not exist."""
    path = Path(init_from).expanduser()
    folder = path.parent if path.name == MODEL_FILE else path
    return [folder / MODEL_FILE, folder / NORMALIZER_FILE] if folder.is_dir() else [path]


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict):
        yield from _texts_in([*data, *data.values()])
    elif isinstance(data, list | tuple):
        for item in data:
            yield from _texts_in(item)


def _checksum_of_path(path: str, carried: dict[str, str]) -> str | None:
    module, name = split_import_path(path)
    if source := carried.get(f"{module}.py"):
        # A pickled object can't change, but the modules that it refers to can.
        return code_checksum(pickled_references(source), enters_installed=False)
    return code_checksum([(module, name)], enters_installed=True)


def _checksum_of_model(init_from: str) -> str:
    digest = hashlib.sha256()
    for path in model_files(init_from):
        with suppress(OSError), path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
