"""Loads a spec from a file or a dict, with `--set` applied."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from tunerl.errors import InputError
from tunerl.spec import tree, yaml_io
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.code import CodeRoot
from tunerl.spec.model import Spec
from tunerl.spec.problems import Origin, SpecError
from tunerl.spec.python_values import PlainData, ReadyObjects
from tunerl.spec.space import Space
from tunerl.spec.validation import is_structural, validate

_log = logging.getLogger(__name__)
SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Loaded:
    spec: Spec
    origin: Origin
    code: CodeRoot
    objects: ReadyObjects


def load_spec(source: SpecSource, overrides: Iterable[str] = ()) -> Loaded:
    if isinstance(source, Mapping):
        origin, home, name, data = Origin("spec"), Path.cwd(), "search", source
    else:
        path = Path(source).expanduser()
        origin, home, name = Origin(str(path)), path.resolve().parent, path.stem
        data = yaml_io.parse(yaml_io.read_text(path), origin)
    with origin.locating():
        plain = PlainData()
        data = plain.convert(data, ())
        if isinstance(data, dict):
            data = {"name": name} | data
            for override in [overrides] if isinstance(overrides, str) else overrides:
                _apply(override, data, origin)
    spec = validate(data, origin)
    code = CodeRoot.of(spec, home)
    _log.debug("read %s, whose code is in %s", origin.name, code.root)
    return Loaded(spec, origin, code, plain.objects)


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
    if spec.search.scheduler.changes_values:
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
        (("search", "stopper"), "class"),
    ):
        if path[: len(short_form)] == short_form and isinstance(word := tree.get(data, short_form), str):
            tree.put(data, short_form, {key: word})
    origin.overridden.append(path)
    tree.put(data, path, yaml_io.parse(text, Origin("--set"), path))
