"""The points at which a space is tried before a search: each choice, and both ends and the inside of each range."""

from collections.abc import Iterator

from tunerl.space.space import Parameter, Params, Space
from tunerl.spec.problems import KeyPath

_MOST_VALUES = 50
_MOST_MIXES = 16
_DRAWS = 200
# A parameter, and a point in which it has one of the values to be tried.
Edge = tuple[Parameter, Params]


def is_env_argument(path: KeyPath) -> bool:
    return path[:2] in (("env", "kwargs"), ("env", "wrappers"), ("env", "vec_wrappers"))


def edge_points(space: Space, baseline: Params) -> Iterator[Edge]:
    """Yields each parameter with points that test it: its choices, or both ends and one inner value of its range.

    The other parameters are as in the baseline, unless a condition or a constraint asks for something else.
    """
    # A baseline may hold values that no trial draws.
    usual = {
        name: v
        for name, v in baseline.items()
        if name in space.parameters and v in space.parameters[name].distribution
    }
    draws = space.samples(_DRAWS)
    for name, parameter in space.parameters.items():
        span = parameter.distribution
        inside = [] if span.kind == "choice" else [span.from_unit(2**-0.5)]
        for value in [*span.extremes()[:_MOST_VALUES], *inside]:
            points = (space.active(others | {name: value}) for others in (draws[0] | usual, *draws))
            drawn = next((point for point in points if name in point and space.allows(point)), None)
            yield parameter, drawn or baseline | {name: value}


def mixed_choices(space: Space) -> list[Params]:
    """Draws with distinct combinations of choices, to catch options that work alone but not together."""
    parameters = space.parameters.values()
    names = [p.name for p in parameters if p.distribution.kind == "choice" and not is_env_argument(p.path)]
    draws = space.samples(_DRAWS) if len(names) > 1 else []
    return list({repr([draw.get(name) for name in names]): draw for draw in draws}.values())[:_MOST_MIXES]
