"""Loads a spec from a file or a dict, with `--set` applied."""

import logging
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunerl.errors import InputError
from tunerl.spec import tree, yaml_io
from tunerl.spec.code import CodeRoot
from tunerl.spec.model import Spec
from tunerl.spec.number_slips import refuse_number_slips
from tunerl.spec.problems import KeyPath, Origin
from tunerl.spec.python_values import PlainData, ReadyObjects
from tunerl.spec.validation import validate

_log = logging.getLogger(__name__)
SpecSource = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Loaded:
    spec: Spec
    origin: Origin
    code: CodeRoot
    objects: ReadyObjects


def load_spec(
    source: SpecSource,
    overrides: Iterable[str] = (),
    options: Mapping[str, tuple[KeyPath, Any]] | None = None,
) -> Loaded:
    """`options` are those of the command that stand for a key: by their names, the key and its value."""
    if isinstance(source, Mapping):
        origin, home, name, data = Origin("spec"), Path.cwd(), "search", source
    else:
        path = Path(source).expanduser()
        origin, home, name = Origin(str(path)), path.resolve().parent, path.stem
        data = yaml_io.read(path, origin)
    with origin.locating():
        refuse_number_slips(origin)
        plain = PlainData()
        data = plain.convert(data, ())
        if isinstance(data, dict):
            data = {"name": name} | data
            for override in [overrides] if isinstance(overrides, str) else overrides:
                _apply(override, data, origin)
            for option, (key, value) in (options or {}).items():
                tree.put(data, key, value)
                origin.options[key] = option
    spec = validate(data, origin)
    code = CodeRoot.of(spec, home)
    _log.debug("read %s, whose code is in %s", origin.name, code.root)
    return Loaded(spec, origin, code, plain.objects)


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
    typed = Origin("--set")
    tree.put(data, path, yaml_io.parse(text, typed, path))
    refuse_number_slips(typed)
