"""Finds the places in a spec that hold a distribution, a schedule or a condition."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from tunerl.errors import suggest
from tunerl.space.distributions import KINDS, Distribution, parse_distribution
from tunerl.spec import tree
from tunerl.spec.algorithms import HYPERPARAMETERS
from tunerl.spec.env_keys import SEARCHABLE_ENV_KEYS, WRAPPER_KEYS
from tunerl.spec.problems import ABSENT, KeyPath, SpecError, format_key, show
from tunerl.spec.values import is_import_path, is_number

SCHEDULES = ("constant", "linear", "cosine")
SCHEDULABLE = tuple(name for name, facts in HYPERPARAMETERS.items() if facts.schedulable)
_USER_CODE_SECTIONS = ("env", "callbacks")
_MODIFIERS = ("when", "schedule")


@dataclass(frozen=True)
class Leaf:
    """A mapping of a space file that stands for one value, such as `{loguniform: [1e-5, 1e-2], schedule: linear}`.

    The value is drawn if the leaf has a `distribution`. Otherwise it is the fixed `value`.
    """

    path: KeyPath
    distribution: Distribution | None
    value: Any
    when: dict[str, Any]
    schedule: Any

    @property
    def name(self) -> str:
        return format_key(self.path)


def is_scheduled(value: Any) -> bool:
    """Whether a config's value is a `{value, schedule}` mapping: an initial value with its schedule."""
    return isinstance(value, dict) and value.keys() == {"value", "schedule"}


def names_whole_schedule(name: str, value: Any) -> bool:
    """Whether a hyperparameter's value is the import path of a function that gives it at each point of a training."""
    return name in SCHEDULABLE and is_import_path(value) and not value.startswith("lin_")


def find_leaves(data: dict[str, Any]) -> Iterator[Leaf]:
    """Yields every leaf in a spec's data. Raises SpecError for a distribution where none is allowed."""
    env = data["env"]
    containers: list[KeyPath] = [("env", "kwargs"), ("hyperparams",)]
    containers += find_component_arguments(data)
    for key in SEARCHABLE_ENV_KEYS:
        yield from _walk(env.get(key), ("env", key))
    for container in containers:
        if (arguments := tree.get(data, container)) is not ABSENT:
            for key, node in arguments.items():
                yield from _walk(node, (*container, key))
    for layer in ("eval_kwargs", "test_kwargs"):
        for key, node in env[layer].items():
            _refuse_distributions(node, ("env", layer, key))
    for key in WRAPPER_KEYS.values():
        _refuse_distributions(env.get(key), ("env", key))
    for key, node in data["baseline"].items():
        _refuse_distributions(node, ("baseline", key))
    for index, config in enumerate(data["search"]["try_first"]):
        for key, node in config.items():
            _refuse_distributions(node, ("search", "try_first", index, key))


def find_component_arguments(data: dict[str, Any]) -> list[KeyPath]:
    """Finds the path of the arguments of each wrapper and callback that a spec's data lists for training."""
    paths: list[KeyPath] = []
    for at in (("env", "wrappers"), ("env", "vec_wrappers"), ("callbacks",)):
        for index, component in enumerate(tree.get(data, at)):
            if isinstance(component, dict):
                import_path = next(iter(component))
                paths.append((*at, index, import_path))
    return paths


def _is_leaf(node: Any, path: KeyPath) -> bool:
    if not isinstance(node, dict):
        return False
    if "value" in node:
        # An env's argument may well be a plain mapping with a key of this name.
        return path[0] == "hyperparams" or "when" in node
    return any(key in KINDS for key in node)


def _walk(node: Any, path: KeyPath) -> Iterator[Leaf]:
    """Yields the leaves at and below a node. Raises SpecError for a mapping that was surely meant as a leaf."""
    if _is_leaf(node, path):
        yield from _parse(node, path)
    elif isinstance(node, dict):
        if path[0] == "hyperparams" and "kwargs" not in str(path[-1]):
            translation = _translate_distribution(node)
            if translation:
                problem = f"is another tool's way to write a distribution. Write {translation}."
                raise SpecError(path, problem, node)
        has_one_key = len(node.keys() - _MODIFIERS) == 1
        for key, child in node.items():
            if has_one_key and isinstance(child, list) and _is_misspelt_kind(key, path):
                raise SpecError(path, f"unknown distribution '{key}'. {suggest(key, KINDS)}", node)
            yield from _walk(child, (*path, key))
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _walk(child, (*path, index))


def _is_misspelt_kind(key: Any, path: KeyPath) -> bool:
    """Whether a key is so like the name of a distribution, as `logunifrom` is, that it must be a typo."""
    if path[0] in _USER_CODE_SECTIONS:
        # An env's or a callback's own mappings may have any keys, so there only a very near miss counts.
        least_similarity = 0.87
    elif "kwargs" in format_key(path):
        least_similarity = 0.7
    else:
        least_similarity = 0.5
    return bool(get_close_matches(str(key).lower(), KINDS, cutoff=least_similarity))


def _translate_distribution(node: dict[Any, Any]) -> str | None:
    """Translates a W&B sweep or Optuna distribution into space file syntax. Returns None if it is neither.

    For example, `{low: 1, high: 64, log: true}` becomes `{logint: [1, 64]}`.
    """
    options = node.get("values", node.get("choices"))
    if isinstance(options, list):
        return f"{{choice: {show(options, 1000)}}}"
    low = node.get("min", node.get("low"))
    high = node.get("max", node.get("high"))
    if not (isinstance(low, int | float) and isinstance(high, int | float)):
        return None
    their_kind = str(node.get("distribution", node.get("type", "")))
    if their_kind:
        is_whole = "int" in their_kind or their_kind.startswith("q_")
    else:
        is_whole = type(low) is int and type(high) is int
    if their_kind in ("log_uniform", "q_log_uniform") and max(low, high) < 100:
        # W&B takes these bounds as exponents.
        low = _bound_from_exponent(low, is_whole)
        high = _bound_from_exponent(high, is_whole)
    kind = "int" if is_whole else "uniform"
    if "log" in their_kind or node.get("log"):
        kind = f"log{kind}"
    return f"{{{kind}: [{low}, {high}]}}"


def _bound_from_exponent(exponent: float, is_whole: bool) -> float:
    bound = math.exp(exponent)
    return round(bound) if is_whole else float(f"{bound:.3g}")


def _refuse_distributions(node: Any, path: KeyPath) -> None:
    for leaf in _walk(node, path):
        if leaf.distribution:
            raise SpecError(leaf.path, "a distribution can't stand here. Give one fixed value.")


def _parse(node: dict[str, Any], path: KeyPath) -> Iterator[Leaf]:
    """Yields the leaf that a mapping stands for, and then that of its schedule, if the schedule is searched."""
    known_keys = (*KINDS, "value", *_MODIFIERS)
    for key in node:
        if key not in known_keys:
            raise SpecError((*path, key), f"unknown key. {suggest(key, known_keys)}", node[key])
    kind, *other_kinds = (key for key in node if key not in _MODIFIERS)
    if other_kinds:
        raise SpecError(path, f"has both {kind} and {other_kinds[0]}. Keep one.", node)
    _refuse_distributions(node[kind], (*path, kind))
    distribution = None if kind == "value" else parse_distribution(kind, node[kind], path)
    when = node.get("when", {})
    if not isinstance(when, dict):
        raise SpecError((*path, "when"), "must be a mapping, such as {use_sde: true}.", when)
    yield Leaf(path, distribution, node.get("value", ABSENT), when, node.get("schedule", ABSENT))
    if "schedule" not in node:
        return

    schedule_leaves = list(_walk(node["schedule"], (*path, "schedule")))
    schedules = [node["schedule"]]
    if schedule_leaves and schedule_leaves[0].distribution:
        schedules = schedule_leaves[0].distribution.extremes()
    starts = distribution.extremes() if distribution else [node["value"]]
    for start in starts:
        for schedule in schedules:
            check_schedule(path, start, schedule)
    yield from schedule_leaves


def check_schedule(path: KeyPath, start: Any, schedule: Any) -> None:
    """Raises SpecError unless the key at `path` can follow this schedule from the value `start`."""
    schedule_path = (*path, "schedule")
    if schedule not in SCHEDULES and not is_import_path(schedule):
        problem = f"unknown schedule. {suggest(schedule, SCHEDULES)} Or give the import path of your own."
        raise SpecError(schedule_path, problem, schedule)
    if str(path[-1]).rpartition(".")[2] not in SCHEDULABLE or path[0] in _USER_CODE_SECTIONS:
        raise SpecError(schedule_path, f"only {', '.join(SCHEDULABLE)} take a schedule. Remove it.", schedule)
    if not is_number(start):
        raise SpecError(path, "a schedule starts from a number. Give one.", start)
