"""Narrows a space to the networks that a limit on `weights` allows, so that no trial is spent on the others."""

import copy
import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from tunerl.checks.compatibility import build_small, check_compatible
from tunerl.checks.preflight import Preflight
from tunerl.errors import InputError
from tunerl.space.distributions import Choice
from tunerl.space.space import Parameter, Params, Space
from tunerl.spec import tree
from tunerl.spec.problems import SpecError
from tunerl.training.isolation import Generators, compute_settings
from tunerl.training.model_size import count_acting_weights


def fit_to_size_limits(tasks: list[Preflight]) -> dict[str, Any] | None:
    """One algorithm's `hyperparams` without the values that make every network too large. None if all may stay.

    Each parameter is tried with the others at their smallest. Two widths may still be too large together, which a
    trial finds out before it trains. Raises SpecError if no network of the space is small enough.
    """
    spec = tasks[0].spec
    criteria = spec.criteria
    if not criteria.limits_on_size:
        return None
    space = Space(spec)
    sizes = [parameter for parameter in space.parameters.values() if _may_set_size(parameter)]
    with Generators(0).active(), compute_settings(1):
        start: Params = space.samples(1)[0] if space.parameters else {}
        smallest = _find_smallest(tasks, sizes, start)

        def is_too_large(name: str, value: Any) -> bool:
            weights = _weigh(tasks, smallest | {name: value})
            return weights is not None and criteria.excess_of_size(weights) > 0

        _refuse_if_none_fits(tasks, smallest)
        data = {"hyperparams": copy.deepcopy(spec.hyperparams)}
        for parameter in sizes:
            tree.get(data, parameter.path).update(_narrow(parameter, is_too_large))
    if data["hyperparams"] == spec.hyperparams:
        return None
    return data["hyperparams"]


def _may_set_size(parameter: Parameter) -> bool:
    has_countable_values = parameter.distribution.values() is not None
    return parameter.path[:2] == ("hyperparams", "policy_kwargs") and has_countable_values


def _weigh(tasks: list[Preflight], params: Params) -> int | None:
    """The config's weights on the env where it has the most. None if it can't be built or counted."""
    counts = []
    for task in tasks:
        space = Space(task.spec)
        try:
            config = space.config(space.active(params))
            model = build_small(config, check_compatible(config, task.env, construct=False))
        except (InputError, ValueError, AssertionError):
            return None
        counts.append(count_acting_weights(model, config.eval.deterministic))
    if None in counts:
        return None
    return max(count or 0 for count in counts)


def _find_smallest(tasks: list[Preflight], sizes: list[Parameter], start: Params) -> Params:
    """The point that best meets the limits, found one parameter after another."""
    criteria = tasks[0].spec.criteria

    def badness(params: Params) -> float:
        weights = _weigh(tasks, params)
        return math.inf if weights is None else criteria.excess_of_size(weights)

    smallest = start
    for parameter in sizes:
        smallest = min(
            (smallest | {parameter.name: value} for value in parameter.distribution.extremes()), key=badness
        )
    return smallest


def _refuse_if_none_fits(tasks: list[Preflight], smallest: Params) -> None:
    spec = tasks[0].spec
    # The env's own parameters, such as its number of sensors, may make a network smaller than can be told here.
    if any(name.startswith(("env.kwargs", "env.wrappers", "env.frame_stack")) for name in smallest):
        return
    if (weights := _weigh(tasks, smallest)) is None:
        return
    for limit in spec.criteria.limits_on_size:
        if limit.excess({"weights": weights}) > 0:
            problem = (
                f"no network of {spec.algo} in this space meets it. The nearest has {weights:,} weights. "
                "Change the limit, or hyperparams.policy_kwargs.net_arch."
            )
            raise SpecError(limit.path, problem, limit.text)


def _narrow(parameter: Parameter, is_too_large: Callable[[str, Any], bool]) -> dict[str, Any]:
    """The parameter's distribution without the values that are too large, or {} if that would leave none."""
    span = parameter.distribution
    if isinstance(span, Choice):
        options = [option for option in span.options if not is_too_large(parameter.name, option)]
        return {"choice": options} if options else {}
    values: Any = span.values()
    count = bisect_left(values, True, key=lambda value: is_too_large(parameter.name, value))
    if 0 < count < len(values):
        return {span.kind: [values[0], values[count - 1]]}
    return {}
