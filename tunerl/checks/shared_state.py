"""Notices what an env changes outside itself: the global random generators, and variables of its modules and classes.

All instances in a process share those. Spread over processes, each group of instances would have its own.
"""

import inspect
import pickle
import random
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from tunerl.envs.layers import layers
from tunerl.usercode.code_root import CodeRoot

_LIBRARIES = {"gymnasium", "stable_baselines3", "sb3_contrib", "tunerl", *sys.stdlib_module_names}
# A larger value is most likely a data set, and only its beginning is looked at.
_MOST_BYTES = 1_000_000

# The variables of modules and classes, by the dotted name of each. They are live views, and no copies.
Namespaces = dict[str, Mapping[str, Any]]


def mark_generators() -> dict[str, int]:
    """A checksum of each global generator's state, by the name that an env would draw from."""
    return {
        "random": _checksum(random.getstate()),
        "np.random": _checksum(np.random.get_state()),
        "torch": _checksum(torch.get_rng_state().numpy()),
    }


def namespaces_of(env: gym.Env, code: CodeRoot) -> Namespaces:
    """The classes of the env and its wrappers, their modules, and the user's other modules that have been imported."""
    classes = [kind for layer in layers(env) for kind in type(layer).__mro__ if _is_own(kind.__module__)]
    names = {kind.__module__ for kind in classes}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_in_project = file.is_relative_to(code.root) or file.is_relative_to(code.home)
        if is_in_project and "site-packages" not in file.parts and _is_own(name):
            names.add(name)
    namespaces: Namespaces = {name: vars(sys.modules[name]) for name in sorted(names) if name in sys.modules}
    # No module holds a class that a function has made, or that was unpickled from a script.
    for kind in classes:
        namespaces[f"{kind.__module__}.{kind.__qualname__}"] = vars(kind)
        for method in filter(inspect.isfunction, vars(kind).values()):
            if method.__globals__.get("__name__") == "__main__":
                namespaces["__main__"] = method.__globals__
    return namespaces


def _is_own(module_name: str) -> bool:
    return module_name.partition(".")[0] not in _LIBRARIES


def mark_variables(namespaces: Namespaces) -> dict[str, int]:
    """A checksum of each variable of these namespaces and of the classes that they define, by its dotted name."""
    variables = (
        variable for path, namespace in namespaces.items() for variable in _variables(namespace, path)
    )
    return {name: _checksum(value) for name, value in variables}


def first_change(before: dict[str, int], after: dict[str, int]) -> str | None:
    return next((name for name in after if before.get(name) != after[name]), None)


def _variables(namespace: Mapping[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for name, value in _attributes(namespace, path):
        if not isinstance(value, type):
            yield name, value
        elif value.__module__ == path:
            yield from _attributes(vars(value), name)


def _attributes(namespace: Mapping[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for name, value in list(namespace.items()):
        if inspect.isfunction(value):
            # A function can keep state in its defaults, its attributes and its closure.
            kept = [value.__defaults__, vars(value)]
            with suppress(ValueError):  # a cell may be empty
                kept += [cell.cell_contents for cell in value.__closure__ or ()]
            yield f"{path}.{name}", kept
        elif not (name.startswith("__") or inspect.ismodule(value)):
            yield f"{path}.{name}", value


class _Checksum:
    """A file that keeps only a checksum of what is written to it, and refuses more once it has had enough."""

    def __init__(self) -> None:
        self.value = 0
        self._room = _MOST_BYTES

    def write(self, data: Any) -> None:
        part = pickle.PickleBuffer(data).raw()[: self._room]
        self.value = zlib.crc32(part, self.value)
        self._room -= len(part)
        if not self._room:
            raise OverflowError


def _checksum(value: Any) -> int:
    """A number that changes with the value. One that can't be pickled counts by its identity and its length."""
    file = _Checksum()
    try:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    except Exception:
        # The lists that `_attributes` makes are new each time, so containers count by their length alone.
        file.value += len(value) if isinstance(value, list | dict | set) else id(value)
    return file.value
