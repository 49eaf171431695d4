"""Reduces the step infos of an episode to one number for each key.

A value within a nested mapping is named with slashes: `info["rewards"]["speed"]` has the key `rewards/speed`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from operator import itemgetter
from typing import Any

import numpy as np

from tunerl.spec.config import TrainConfig
from tunerl.spec.metric import Metric, automatic_reduction

_NEVER_AUTOMATIC = ("rec_*", "episode", "is_success", "terminal_observation", "TimeLimit.truncated")
_PYTHON_NUMBERS = {bool, int, float}
_USUAL_NUMBERS = _PYTHON_NUMBERS | {np.bool_, np.int32, np.int64, np.float32, np.float64}
_NEVER_NESTED = _USUAL_NUMBERS | {str, list, tuple, np.ndarray, type(None)}
# An info may hold a mapping that refers to itself.
_DEEPEST_NESTING = 6
_COMBINE: dict[str, Callable[[Any], float]] = {"sum": sum, "mean": sum, "min": min, "max": max}
_COMBINE["last"] = lambda values: values[-1]


@dataclass(frozen=True)
class InfoRules:
    """Which info keys to record, and how to reduce each one's values over an episode."""

    listed: dict[str, str] = field(default_factory=dict)
    auto: bool = False
    skipped: tuple[str, ...] = ()
    defaults: dict[str, float] = field(default_factory=dict)
    """The values of an episode that never gives a key."""
    required: tuple[str, ...] = ()
    """The keys that a score needs from every episode, as the search decides by them."""

    @classmethod
    def of(cls, config: TrainConfig) -> "InfoRules":
        """The rules for the config's `log.info`, plus the info keys that the search decides by."""
        listed: dict[str, str] = {} if config.log.info == "auto" else dict(config.log.info)
        given = config.log.info_default
        metrics = [config.metric, *map(Metric, config.criteria.further_names)]
        deciding = [metric.info_key for metric in metrics if metric.info_key]
        for name in [*deciding, *given]:
            listed.setdefault(name, automatic_reduction(name))
        defaults = {name: value for name, value in given.items() if not isinstance(value, str)}
        required = tuple(key for key in deciding if key not in given)
        return cls(listed, config.log.info == "auto", tuple(config.log.info_skip), defaults, required)

    def reduction(self, key: Any) -> str | None:
        """The name of the reduction for an info key, such as "sum", or None if the key is not recorded."""
        if key in self.listed or not self.auto or not isinstance(key, str):
            return self.listed.get(key)
        return None if self._skips(key) else automatic_reduction(key)

    def reads_within(self, key: str) -> bool:
        """Whether any value is recorded from a mapping under this key."""
        if any(name.startswith(f"{key}/") for name in self.listed):
            return True
        return self.auto and not self._skips(key)

    def _skips(self, key: str) -> bool:
        return any(fnmatchcase(key, pattern) for pattern in _NEVER_AUTOMATIC + self.skipped)


class InfoFlattener:
    """Copies infos, and gives each nested value that the rules may record a key of its own.

    It must see an info before the env's next step, which may write into the same mappings again.
    """

    def __init__(self, rules: InfoRules) -> None:
        self._rules = rules
        self._reads_nested = rules.auto or any("/" in key for key in rules.listed)
        self._reads_within: dict[str, bool] = {}

    def flatten(self, info: dict[str, Any]) -> dict[str, Any]:
        flat = info.copy()
        if self._reads_nested and not _NEVER_NESTED.issuperset(map(type, info.values())):
            for key, value in info.items():
                if type(value) not in _NEVER_NESTED and isinstance(value, Mapping):
                    self._add_nested(flat, str(key), value, depth=1)
        return flat

    def _add_nested(self, flat: dict[str, Any], name: str, mapping: Mapping[Any, Any], depth: int) -> None:
        if name not in self._reads_within:
            self._reads_within[name] = self._rules.reads_within(name)
        if not self._reads_within[name] or depth > _DEEPEST_NESTING:
            return
        for key, value in mapping.items():
            if type(value) not in _NEVER_NESTED and isinstance(value, Mapping):
                self._add_nested(flat, f"{name}/{key}", value, depth + 1)
            else:
                # A key of the info itself that has this very name comes first.
                flat.setdefault(f"{name}/{key}", value)


class InfoReducer:
    """Reduces the step infos of one episode at a time.

    It takes the infos of an `InfoFlattener` in batches, which is several times faster than going key by key on
    every step.
    """

    def __init__(self, rules: InfoRules) -> None:
        self._rules = rules
        self._reductions: dict[Any, str | None] = {}
        self._running: dict[str, tuple[float, int]] = {}

    def add(self, infos: list[dict[str, Any]]) -> None:
        keys: Iterable[Any] = set().union(*infos) if self._rules.auto else self._rules.listed
        for key in keys:
            if key not in self._reductions:
                self._reductions[key] = self._rules.reduction(key)
            if (reduction := self._reductions[key]) and (values := _numbers(key, infos)):
                combine = _COMBINE[reduction]
                value = combine(values)
                count = len(values)
                if earlier := self._running.get(key):
                    value = combine((earlier[0], value))
                    count = earlier[1] + count
                self._running[key] = value, count

    def take(self) -> dict[str, float]:
        """Returns the episode's reduced values and starts a new episode.

        A key that no step gave has its default, or else is left out.
        """
        running = self._running
        self._running = {}
        return self._rules.defaults | {
            key: value / count if self._reductions[key] == "mean" else float(value)
            for key, (value, count) in sorted(running.items())
        }


def info_value(info: dict[str, Any], key: str) -> Any:
    """The value that a key such as `rewards/speed` names in one info, or None."""
    return InfoFlattener(InfoRules({key: "last"})).flatten(info).get(key)


def _numbers(key: str, infos: list[dict[str, Any]]) -> list[float]:
    """The scalar values of `key` in these infos, as Python numbers.

    A sum of float32 or uint8 values would lose digits or wrap around.
    """
    try:
        values = list(map(itemgetter(key), infos))
    except KeyError:
        values = [info[key] for info in infos if key in info]
    types = set(map(type, values))
    if types <= _PYTHON_NUMBERS:
        return values
    if types <= _USUAL_NUMBERS:
        return list(map(float, values))
    return list(map(float, filter(_is_scalar, values)))


def _is_scalar(value: Any) -> bool:
    if isinstance(value, int | float | np.floating | np.integer | np.bool_):
        return True
    return isinstance(value, np.ndarray) and value.ndim == 0 and value.dtype.kind in "biuf"
