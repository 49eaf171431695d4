"""The types and parsers of single values in a spec: counts, durations, names."""

import math
import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema

from tunerl.errors import suggest
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.metric import METRICS, Metric

_SECONDS = {"s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SECONDS |= {"d": 86400, "day": 86400}
_DURATION_PART = re.compile(r"\s*([0-9]+\.?[0-9]*)\s*([a-z]+?)s?(?![a-z])")


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def parse_duration(value: Any) -> float:
    """Seconds, from a number of them or from text such as `1h30m`."""
    seconds = 0.0
    text = str(value).lower().strip()
    if is_number(value) or re.fullmatch(r"[0-9]+\.?[0-9]*", text):
        seconds = float(value)
    elif not _DURATION_PART.sub("", text):
        parts = _DURATION_PART.findall(text)
        if all(unit in _SECONDS and not text.endswith("ms") for _, unit in parts):
            seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in parts)
    if not 0 < seconds < math.inf:
        raise ValueError("is not a length of time above zero. Write it like 90s, 30m, 2h or 1h30m.")
    return seconds


def parse_limits(value: Any) -> list[float]:
    """A pair of bounds, of which one may be null or infinite."""
    if isinstance(value, list) and len(value) == 2 and all(v is None or is_number(v) for v in value):
        low = -math.inf if value[0] is None else value[0]
        high = math.inf if value[1] is None else value[1]
        if low < high:
            return [low, high]
    raise ValueError("must be [low, high] with low below high, such as [0, 500]. An open end is null.")


def _algorithm(value: Any) -> str:
    if isinstance(value, str):
        for name, algorithm in ALGORITHMS.items():
            if value == algorithm.import_path or re.sub("[-_ ]", "", value.lower()) == name.replace("_", ""):
                return name
        if ":" in value or "." in value:
            return value
    raise ValueError(f"unknown algorithm. {suggest(value, ALGORITHMS)} Or name a class as module:Class.")


def check_metric_name(value: Any) -> str:
    if value in METRICS or (isinstance(value, str) and Metric(value).info_key):
        return value
    raise ValueError(f"unknown metric. {suggest(value, [*METRICS, 'info/<key>'])}")


def _not_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number. Give one, or leave the key out.")
    return value


def _checkpoint_interval(value: Any) -> int | str:
    if is_number(value) and value >= 1 and float(value).is_integer():
        return int(value)
    if match := re.fullmatch(r"([1-9][0-9_]*)\s*(episode|step)s?", str(value).strip().lower()):
        amount, unit = match.groups()
        if unit == "episode":
            return f"{int(amount)} episodes"
        return int(amount)
    raise ValueError('give a number of steps, such as 2e5, or of episodes, such as "100 episodes".')


def _component(value: Any) -> str | dict[str, dict[str, Any]]:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and len(value) == 1:
        [(path, arguments)] = value.items()
        if isinstance(path, str) and isinstance(arguments, dict | None):
            return value if arguments else path
    raise ValueError("write an import path, or one with its arguments: module.Class: {argument: value}.")


def is_import_path(value: Any) -> bool:
    """Whether a value has the form `module.name` or `module:name`."""
    return isinstance(value, str) and bool(re.fullmatch(r"[^\W\d]\w*([.:][^\W\d]\w*)+", value))


def lower_case(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def split_component(component: str | dict[str, dict[str, Any]]) -> tuple[str, dict[str, Any]]:
    """The import path and the arguments of a wrapper or a callback."""
    if isinstance(component, str):
        return component, {}
    return next(iter(component.items()))


Word = BeforeValidator(lower_case)
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_bool)]
Seed = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_not_bool)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_bool)]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
AlgorithmName = Annotated[str, BeforeValidator(_algorithm)]
MetricName = Annotated[str, BeforeValidator(check_metric_name)]
CheckpointInterval = Annotated[int | str, BeforeValidator(_checkpoint_interval)]
# `{from_env: NAME}`, which stands for the text in an environment variable.
Reference = Annotated[dict[Literal["from_env"], str], Field(min_length=1)]
Component = Annotated[str | dict[str, dict[str, Any]], BeforeValidator(_component)]


def one_or_more(kind: type) -> BeforeValidator:
    """A validator that lets a single value of this type stand for a list of one."""
    return BeforeValidator(lambda value: [value] if isinstance(value, kind) else value)
