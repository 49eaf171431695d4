"""Converts a space given as a Python dict into the plain data that a YAML file could hold."""

import os
from collections.abc import Mapping
from typing import Any

from tunerl.formats.yaml_loader import check_size
from tunerl.space import tune_domains
from tunerl.space.parameter_nodes import SCHEDULABLE
from tunerl.spec.env_keys import WRAPPER_KEYS
from tunerl.spec.problems import KeyPath, SpecError
from tunerl.usercode import pickled_modules

# The Python objects given in a dict, by their key path and the import path that replaced them.
ReadyObjects = dict[tuple[KeyPath, str], Any]
_METHODS = (("search", "searcher"), ("search", "scheduler"), ("search", "stopper"))
_CALLBACKS = ("log", "tune_callbacks")
_LISTS_OF_CLASSES = (("callbacks",), *(("env", key) for key in (*WRAPPER_KEYS, *WRAPPER_KEYS.values())))


class PlainData:
    """Copies Python values into plain data, within the size limits of a file.

    A class or a function becomes its import path, and a Tune domain becomes a distribution. A ready-made searcher,
    scheduler, stopper or callback is pickled, replaced by an import path for its copy, and kept in `objects`.
    """

    def __init__(self) -> None:
        self._nodes = 0
        self.objects: ReadyObjects = {}

    def convert(self, value: Any, path: KeyPath) -> Any:
        self._nodes += 1
        check_size(self._nodes, path)
        if value is None or type(value) in (bool, int, float, str):
            return value
        value = tune_domains.translate_domain(value, path)
        if isinstance(value, Mapping):
            keys = [self.convert(key, path) for key in value]
            for key in keys:
                if type(key) not in (str, int):
                    raise SpecError(path, "has a key that is neither text nor a whole number. Use one.", key)
            items = zip(keys, value.values(), strict=True)
            return {key: self.convert(child, (*path, key)) for key, child in items}
        if isinstance(value, list | tuple | range):
            return [self.convert(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if _takes_object(path) and not isinstance(value, type):
            return self._pickle_object(value, path)
        if _is_callback_object(value, path):
            import_path = self._pickle_object(value, path)
            return [import_path] if path[-1] == "callbacks" else import_path
        if callable(value) and _names_code(path):
            return pickled_modules.import_path_of(value)
        if hasattr(value, "tolist") and not callable(value):
            return self.convert(value.tolist(), path)
        problem = "is not plain data. Use numbers, text, lists and mappings, or build it in `env.factory`."
        if callable(value) and path[:1] == ("hyperparams",):
            problem = f"can't be a function. Only {', '.join(SCHEDULABLE)} take a schedule. Give a number."
        elif path[:2] in (*_METHODS, _CALLBACKS) or path[:1] == ("callbacks",):
            problem = (
                "is not plain data. Make the whole object yourself, and give that in place of the mapping."
            )
        raise SpecError(path, problem, value)

    def _pickle_object(self, value: Any, path: KeyPath) -> str:
        try:
            import_path = pickled_modules.carry_copies(value)
        except Exception as error:
            problem = f"can't be pickled, as a resume needs ({error}). Give its class and arguments instead."
            raise SpecError(path, problem, type(value).__name__) from error
        self.objects[path, import_path] = value
        return import_path


def _takes_object(path: KeyPath) -> bool:
    return path in _METHODS or path[:-1] == _CALLBACKS


def _is_callback_object(value: Any, path: KeyPath) -> bool:
    """Whether the value is an SB3 callback that stands in a list of `callbacks`, or in place of that list."""
    is_place = path[-1:] == ("callbacks",) or path[-2:-1] == ("callbacks",)
    return is_place and "env" not in path and hasattr(value, "on_step") and not isinstance(value, type)


def _names_code(path: KeyPath) -> bool:
    """Whether the key at this path takes an import path, so that a class or a function may stand there."""
    if path[:1] == ("per_algo",):
        return _names_code(path[2:])
    if path[:1] == ("env",) and path[1:] and isinstance(path[1], int):
        return _names_code(("env", *path[2:]))
    if path[:2] == ("algo", "choice"):
        return True
    if path in (("algo",), ("policy",), ("env", "factory")) or _takes_object(path):
        return True
    if path[:-1] in _LISTS_OF_CLASSES or (path[:2] in _METHODS and path[-1] == "class"):
        return True
    is_schedule = any(name in SCHEDULABLE for part in path[1:] for name in str(part).split("."))
    is_class = any(is_class_key(part) for part in path[1:])
    if not (is_schedule or is_class):
        return False
    return path[0] in ("hyperparams", "baseline") or path[:2] == ("search", "try_first")


def is_class_key(key: object) -> bool:
    """Whether a hyperparameter of this name holds a class, written as its import path."""
    return str(key).endswith(("_class", "activation_fn"))
