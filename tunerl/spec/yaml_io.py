"""YAML as plain data, with line numbers and size limits.

libyaml does the parsing. Values are built here from its events, so that a limit stops the work as soon as
it is passed, and so that `1e-3` is a number, which PyYAML's YAML 1.1 rules would leave as text.
"""

import codecs
import copy
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from tunerl.errors import InputError
from tunerl.spec.problems import KeyPath, Origin, SpecError

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODES = 100_000

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NUMBER_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]*(?:,[0-9.]+)+(?:[eE][-+]?[0-9]+)?")
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "~": None, "": None}
_WORDS_FOR_INFINITY = {".inf": float("inf"), "+.inf": float("inf"), "-.inf": float("-inf")}
_CORE_TAG = "tag:yaml.org,2002:"
_COMMA_ADVICE = "Write decimals with a point (0.99), and thousands with an underscore (100_000)."


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: can't read the file: {error.strerror}. Check the path.") from None
    if len(raw) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of 1 MiB. Keep data in files of its own.")
    encoding = "utf-8-sig"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        # Text that was copied from a web page often has no-break spaces, which YAML takes for letters.
        return raw.decode(encoding).replace("\u00a0", " ")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None


def parse(text: str, origin: Origin, path: KeyPath = ()) -> Any:
    """The one document in `text`. The line of each key goes into `origin`."""
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        with origin.locating():
            builder = _Builder(events, origin)
            found = [builder.build(event, path) for event in events if isinstance(event, yaml.NodeEvent)]
    except yaml.YAMLError as error:
        raise InputError(_explain_syntax(error, text, origin.name)) from None
    found = [document for document in found if document is not None]
    if len(found) > 1:
        raise InputError(f"{origin.name}: holds several YAML documents. Remove the '---' between them.")
    return found[0] if found else None


def dump(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def _explain_syntax(error: yaml.YAMLError, text: str, name: str) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{name}: not valid YAML: {str(error).splitlines()[0]}. Save it as plain UTF-8 text."
    line = "".join(text.splitlines()[mark.line : mark.line + 1])
    if re.match(r" *\t", line):
        return f"{name}:{mark.line + 1}: indented with a tab, which YAML forbids. Indent with spaces."
    opened = getattr(error, "context_mark", None)
    since = f" from line {opened.line + 1} on" if opened and opened.line < mark.line else ""
    return (
        f"{name}:{mark.line + 1}: not valid YAML at {line.strip()[:60]!r}: {getattr(error, 'problem', '')}. "
        f"Check the indentation, brackets, quotes and the space after each colon{since}."
    )


def _plain_value(text: str) -> Any:
    word = text.lower()
    if word in _WORDS or text == "None":
        return _WORDS.get(word)
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    if _FLOAT.fullmatch(text):
        return float(text)
    return _WORDS_FOR_INFINITY.get(word, text)


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], origin: Origin) -> None:
        self._events, self._origin = events, origin
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._nodes = 0

    def build(self, event: Any, path: KeyPath) -> Any:
        self._origin.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), path)
        nodes_before = self._nodes
        self._count(1, path)
        tag = (event.tag or "").removeprefix(_CORE_TAG)
        if tag not in ("", "!", "str", "int", "float", "bool", "null", "seq", "map"):
            raise SpecError(path, f"the YAML tag '{tag}' is not allowed. Name code by its import path.")
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, tag, path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(path)
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._nodes - nodes_before
        return value

    def _count(self, nodes: int, path: KeyPath) -> None:
        self._nodes += nodes
        check_size(self._nodes, path)

    def _alias(self, anchor: str, path: KeyPath) -> Any:
        if anchor not in self._anchors:
            raise SpecError(path, f"*{anchor} names no finished anchor. Define &{anchor} above it.")
        value, nodes = self._anchors[anchor]
        self._count(nodes, path)
        return copy.deepcopy(value)

    def _scalar(self, event: Any, tag: str, path: KeyPath) -> Any:
        if tag == "str" or (event.style and not tag):
            return event.value
        if _NUMBER_WITH_COMMA.fullmatch(event.value):
            raise SpecError(path, f"a comma in a number is ambiguous. {_COMMA_ADVICE}", event.value)
        if path[-1:] in (("total_timesteps",), ("every",)) and re.fullmatch(r"[0-9]{1,3}\.000", event.value):
            raise SpecError(
                path, "reads as a decimal. Write thousands with an underscore (100_000).", event.value
            )
        value = _plain_value(event.value)
        return float(value) if tag == "float" and isinstance(value, int) else value

    def _sequence(self, path: KeyPath) -> list[Any]:
        items: list[Any] = []
        starts = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            starts.append(event)
            items.append(self.build(event, (*path, len(items))))
        if all(isinstance(item, int | float) for item in items):
            _refuse_split_decimals(starts, path)
        return items

    def _mapping(self, path: KeyPath) -> dict[Any, Any]:
        own: dict[Any, Any] = {}
        merged: dict[Any, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise SpecError(path, "a key must be a plain word. Check the brackets and colons here.")
            key = int(event.value) if not event.style and _INTEGER.fullmatch(event.value) else event.value
            here = (*path, key)
            first_line = self._origin.lines.get(here)
            self._origin.lines[here] = event.start_mark.line + 1  # type: ignore[union-attr]
            value = self.build(value_event := next(self._events), here)
            if key in own:
                raise SpecError(here, f"duplicate key, first given on line {first_line}. Keep one.", value)
            if getattr(value_event, "value", None) == "" and value is None and _FLOAT.fullmatch(event.value):
                raise SpecError(path, f"a comma splits a number before '{event.value}'. {_COMMA_ADVICE}")
            if key != "<<":
                own[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise SpecError(here, "only mappings can be merged. Name a mapping's anchor.", source)
                merged = source | merged
        return merged | own


def _refuse_split_decimals(numbers: list[Any], path: KeyPath) -> None:
    """YAML reads `[0,9, 0,99]` as four numbers. The uneven spacing gives the decimal commas away."""
    if not all(isinstance(event, yaml.ScalarEvent) for event in numbers):
        return
    tight = [after.start_mark.index - before.end_mark.index == 1 for before, after in pairwise(numbers)]
    digits = [re.match("[0-9]+($|[eE])", event.value) for event in numbers]
    splits = [
        i for i, touches in enumerate(tight) if touches and digits[i + 1] and "." not in numbers[i].value
    ]
    uneven = not all(tight) and not any(a and b for a, b in pairwise(tight))
    if splits and (uneven or any(re.match("0[0-9]", numbers[i + 1].value) for i in splits)):
        gaps = ["," if touches else ", " for touches in tight]
        written = "".join(event.value + gap for event, gap in zip(numbers, [*gaps, ""], strict=True))
        advice = f"may hold decimal commas. {_COMMA_ADVICE} Put a space after each comma between items."
        raise SpecError(path, advice, f"[{written}]")


def check_size(nodes: int, path: KeyPath) -> None:
    if len(path) > MAX_DEPTH:
        raise SpecError(path[:3], f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
    if nodes > MAX_NODES:
        advice = f"passes the limit of {MAX_NODES:,} nodes, aliases included. Keep data in files of its own."
        raise SpecError(path[:3], advice)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        misread = _plain_value(text) != text or _NUMBER_WITH_COMMA.fullmatch(text)
        return self.represent_scalar(_CORE_TAG + "str", text, style="'" if misread else None)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        flat = all(isinstance(item, int | float) for item in items)
        return self.represent_sequence(_CORE_TAG + "seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
