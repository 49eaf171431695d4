"""The points at which a space is tried before a search: each choice, and both ends and the inside of each range."""

import random
from collections.abc import Iterator

from tunerl.spec.space import Parameter, Params, Space

_MOST_VALUES, _MOST_MIXES = 50, 16
_DRAWS = 200


def is_env_argument(parameter: Parameter) -> bool:
    return parameter.path[:2] in (("env", "kwargs"), ("env", "wrappers"))


def edge_points(space: Space, baseline: Params) -> Iterator[tuple[Parameter, Params]]:
    """The other parameters are as in the baseline, unless a condition or a constraint asks for something else."""
    rng = random.Random(0)
    # A baseline may hold values that no trial draws.
    usual = {
        name: v
        for name, v in baseline.items()
        if name in space.parameters and v in space.parameters[name].distribution
    }
    draws = [space.sample(rng) for _ in range(_DRAWS if space.parameters else 0)]
    for name, parameter in space.parameters.items():
        span = parameter.distribution
        inside = [] if span.kind == "choice" else [span.from_unit(2**-0.5)]
        for value in [*span.extremes()[:_MOST_VALUES], *inside]:
            points = (space.active(others | {name: value}) for others in (draws[0] | usual, *draws))
            drawn = next((point for point in points if name in point and space.allows(point)), None)
            yield parameter, drawn or baseline | {name: value}


def mixed_choices(space: Space) -> list[Params]:
    """Draws that differ in their choices, of which two may each work alone and not together."""
    rng, parameters = random.Random(0), space.parameters.values()
    names = [p.name for p in parameters if p.distribution.kind == "choice" and not is_env_argument(p)]
    draws = [space.sample(rng) for _ in range(_DRAWS if len(names) > 1 else 0)]
    return list({repr([draw.get(name) for name in names]): draw for draw in draws}.values())[:_MOST_MIXES]
