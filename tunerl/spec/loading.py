"""Loads a spec from a file or a dict, with `--set` applied."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from tunerl.errors import InputError
from tunerl.spec import tree, yaml_io
from tunerl.spec.code import Code, import_path_of
from tunerl.spec.model import Population, Spec
from tunerl.spec.problems import KeyPath, Origin, SpecError
from tunerl.spec.space import Space
from tunerl.spec.validation import is_structural, validate
from tunerl.spec.values import ALGORITHMS

SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Loaded:
    spec: Spec
    origin: Origin
    code: Code


def load_spec(source: SpecSource, overrides: Iterable[str] = ()) -> Loaded:
    if isinstance(source, Mapping):
        origin, home, name, data = Origin("spec"), Path.cwd(), "search", source
    else:
        path = Path(source).expanduser()
        origin, home, name = Origin(str(path)), path.resolve().parent, path.stem
        data = yaml_io.parse(yaml_io.read_text(path), origin)
    with origin.locating():
        data = _Plain().convert(data, ())
        if isinstance(data, dict):
            data = {"name": name} | data
            for override in [overrides] if isinstance(overrides, str) else overrides:
                _apply(override, data, origin)
    spec = validate(data, origin)
    return Loaded(spec, origin, Code.of(spec, home))


def built_in_space(algo: str, continuous: bool) -> tuple[dict[str, Any], list[str]]:
    """The `hyperparams` and `constraints` that an algorithm is searched with by default."""
    if algo not in ALGORITHMS:
        raise SpecError(("algo",), "has no built-in space. List what to search under `hyperparams`.", algo)
    text = (resources.files("tunerl.spec") / "spaces" / f"{algo}.yaml").read_text(encoding="utf-8")
    data = yaml_io.parse(text, Origin(algo))
    hyperparams = data["hyperparams"]
    for name, node in data.get("continuous", {}).items() if continuous else ():
        hyperparams[name] = hyperparams.get(name, {}) | node if name == "policy_kwargs" else node
    return hyperparams, data.get("constraints", [])


def with_built_in_space(spec: Spec, continuous: bool) -> Spec:
    hyperparams, constraints = built_in_space(spec.algo, continuous)
    if isinstance(spec.search.scheduler, Population):
        parameters = Space(spec.model_copy(update={"hyperparams": hyperparams})).parameters.values()
        fixed = {p.path[1] for p in parameters if is_structural(p.path)}
        hyperparams = {k: v for k, v in hyperparams.items() if k not in fixed and "when" not in v}
    return spec.model_copy(update={"hyperparams": hyperparams, "constraints": spec.constraints + constraints})


def _apply(override: str, data: dict[str, Any], origin: Origin) -> None:
    name, equals, text = override.partition("=")
    if not equals or not all(name.strip().split(".")):
        raise InputError(f"--set {override}: write it as key=value, such as --set search.trials=10.")
    path = tree.split(name.strip(), data)
    for short_form, key in (
        (("env",), "id"),
        (("search", "searcher"), "name"),
        (("search", "scheduler"), "name"),
    ):
        if path[: len(short_form)] == short_form and isinstance(word := tree.get(data, short_form), str):
            tree.put(data, short_form, {key: word})
    origin.overridden.append(path)
    tree.put(data, path, yaml_io.parse(text, Origin("--set"), path))


class _Plain:
    """Copies Python values into what a file could hold, within the same limits."""

    def __init__(self) -> None:
        self._nodes = 0

    def convert(self, value: Any, path: KeyPath) -> Any:
        self._nodes += 1
        yaml_io.check_size(self._nodes, path)
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, Mapping):
            keys = [self.convert(key, path) for key in value]
            for key in keys:
                if type(key) not in (str, int):
                    raise SpecError(path, "has a key that is neither text nor a whole number. Use one.", key)
            return {k: self.convert(v, (*path, k)) for k, v in zip(keys, value.values(), strict=True)}
        if isinstance(value, list | tuple | range):
            return [self.convert(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if callable(value) and _names_code(path):
            return import_path_of(value)
        if hasattr(value, "tolist") and not callable(value):
            return self.convert(value.tolist(), path)
        problem = "is not plain data. Use numbers, text, lists and mappings, or build it in `env.factory`."
        if callable(value) and path[:1] == ("hyperparams",):
            problem = "can't be a function. For a schedule, write {value: 3e-4, schedule: linear}."
        raise SpecError(path, problem, value)


def _names_code(path: KeyPath) -> bool:
    if path in (("algo",), ("policy",), ("env", "factory")):
        return True
    if path[:-1] in (("callbacks",), ("env", "wrappers")):
        return True
    return any(is_class_key(part) for part in path[1:]) and path[0] in ("hyperparams", "baseline")


def is_class_key(key: object) -> bool:
    """Whether a hyperparameter of this name holds a class, written as its import path."""
    return str(key).endswith(("_class", "activation_fn"))
