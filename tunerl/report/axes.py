"""A parameter's own scale, as an axis from 0 to 1 on which its draws are spread evenly."""

import math
from typing import Any

from tunerl.report.wording import setting
from tunerl.space.distributions import Choice, Distribution, Range

_MOST_TICKS = 6
_MOST_OPTIONS = 12


def ticks(distribution: Distribution) -> list[tuple[float, str]]:
    """Round values with their places on the axis."""
    if isinstance(distribution, Choice):
        values = _every_nth(list(distribution.options), _MOST_OPTIONS)
    else:
        values = [value for value in _round_values(distribution) if value in distribution]
        values = _every_nth(values, _MOST_TICKS) if len(values) > 1 else distribution.extremes()
    return sorted({(round(distribution.to_unit(value), 4), setting(value)) for value in values})


def _every_nth(values: list[Any], most: int) -> list[Any]:
    return values[:: math.ceil(len(values) / most)]


def _round_values(span: Range) -> list[float]:
    if span.low == span.high:
        return []
    if span.kind == "pow2":
        return list(span.values() or [])
    if span.kind == "near_one":
        return [round(1 - gap, 14) for gap in reversed(_logarithmic(1 - span.high, 1 - span.low))]
    is_linear = span.kind in ("uniform", "int")
    values = _linear(span) if is_linear else _logarithmic(span.low, span.high)
    if span.whole:
        return [int(value) for value in values if value.is_integer()]
    return values


def _logarithmic(low: float, high: float) -> list[float]:
    decades = math.log10(high) - math.log10(low)
    if decades > 2.5:
        leads = [1]
    elif decades > 1.5:
        leads = [1, 3]
    else:
        leads = [1, 2, 5]
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [float(f"{lead}e{power}") for power in powers for lead in leads]


def _linear(span: Range) -> list[float]:
    least = max((span.high - span.low) / (_MOST_TICKS - 1), span.whole)
    step = next(s for lead in (1, 2, 5, 10) if (s := lead * 10 ** math.floor(math.log10(least))) >= least)
    multiples = range(math.floor(span.low / step), math.ceil(span.high / step) + 1)
    return [float(f"{multiple * step:.12g}") for multiple in multiples]
