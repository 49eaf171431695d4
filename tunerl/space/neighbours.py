"""Distances in a space: a point's coordinates, the nearest point to given values, and draws around a point."""

import math
import random
from typing import Any

import numpy as np

from tunerl.space.distributions import Choice, Distribution, Range
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Parameter, Params, Space
from tunerl.spec.algorithms import family
from tunerl.spec.problems import ABSENT
from tunerl.spec.values import is_number

_N_ENVS = "env.n_envs"
_N_STEPS = "hyperparams.n_steps"
_TRAIN_FREQ = "hyperparams.train_freq"
_GRADIENT_STEPS = "hyperparams.gradient_steps"
_TRIES = 200
_LEAST_EXPECTED_CHANGES = 3
# The scale of a choice's one-hot coordinates, which puts two options as far apart as half of a range.
_ONE_HOT_SCALE = 0.5 / math.sqrt(2)


def position(space: Space | ExperimentSpace, params: Params) -> np.ndarray:
    """A point's coordinates, in which each range runs from 0 to 1. A value beyond a range falls outside [0, 1].

    For an experiment's space, give the values by key.
    """
    coordinates: list[float] = []
    for name, parameter in space.parameters.items():
        distribution = parameter.distribution
        value = params.get(name, ABSENT)
        if isinstance(distribution, Range):
            coordinates.append(_coordinate(distribution, value))
        else:
            chosen = distribution.index(value) if value in distribution else None
            n_options = len(distribution.options)
            coordinates += [_ONE_HOT_SCALE * (option == chosen) for option in range(n_options)]
    return np.array(coordinates)


def _coordinate(distribution: Range, value: Any) -> float:
    if not is_number(value):
        return 0.5
    try:
        return min(max(distribution.to_unit(value), -0.5), 1.5)
    except ValueError:  # such as 0 on a logarithmic scale
        return 0 if value < distribution.low else 1


def fit_to_space(space: Space, wanted: Params, otherwise: Params) -> Params | None:
    """Finds the point nearest to `wanted`. Returns None if the constraints allow none nearby.

    Each value is first moved into its distribution. If that breaks a constraint, the constrained parameters are
    perturbed at random, by ever more, and the nearest of the allowed results is taken.

    :param otherwise: Values for the parameters that `wanted` lacks. One that both lack takes the middle of its range.
    """

    def closest_point(values: Params) -> Params:
        values = otherwise | values
        return space.draw(
            lambda parameter: _closest_value(parameter.distribution, values.get(parameter.name))
        )

    point = closest_point(wanted)
    point = closest_point(wanted | _keep_update_ratio(space, wanted, point))
    if space.allows(point):
        return point

    rng = random.Random(0)
    constrained = space.constrained
    allowed = []
    for attempt in range(1, _TRIES + 1):
        spread = 0.5 * attempt / _TRIES
        neighbour = _perturb(space, point, rng, spread, constrained)
        if space.allows(neighbour):
            allowed.append(neighbour)
    target = position(space, point)
    return min(
        allowed, key=lambda neighbour: np.linalg.norm(position(space, neighbour) - target), default=None
    )


def _keep_update_ratio(space: Space, wanted: Params, point: Params) -> Params:
    """Rescales `n_steps` or `gradient_steps` where `point` has another `n_envs` or `train_freq` than `wanted`.

    This keeps the wanted rollout length, or the wanted number of updates for each env step. If 2,048 steps on one
    env are wanted and the space has 8 envs, `n_steps` becomes 256.
    """
    config = space.config(point)
    env_ratio = config.env.n_envs / wanted.get(_N_ENVS, 1)
    if family(config.algo) == "on_policy" and _N_STEPS in wanted:
        return {_N_STEPS: wanted[_N_STEPS] / env_ratio}
    train_freq = config.hyperparams.get("train_freq")
    if {_TRAIN_FREQ, _GRADIENT_STEPS} <= wanted.keys() and is_number(train_freq):
        return {_GRADIENT_STEPS: wanted[_GRADIENT_STEPS] * env_ratio * train_freq / wanted[_TRAIN_FREQ]}
    return {}


def _closest_value(distribution: Distribution, value: Any) -> Any:
    if isinstance(distribution, Range):
        return _closest_in_range(distribution, value)
    return _closest_option(distribution, value)


def _closest_in_range(span: Range, value: Any) -> float:
    if not is_number(value):
        return span.from_unit(0.5)
    clipped = min(max(value, span.low), span.high)
    if span.whole:
        return span.from_unit(span.to_unit(clipped))
    return float(clipped)


def _closest_option(choice: Choice, value: Any) -> Any:
    """The option that equals the value, or else the one nearest in size, or else the first."""
    if value in choice:
        return choice.options[choice.index(value)]
    size = _size(value)
    if size is None:
        return choice.options[0]

    def distance(option: Any) -> float:
        option_size = _size(option)
        return math.inf if option_size is None else abs(option_size - size)

    return min(choice.options, key=distance)


def _size(value: Any) -> float | None:
    """A number, or the sum of a network's widths."""
    if isinstance(value, list) and all(map(is_number, value)):
        return sum(value)
    return value if is_number(value) else None


def draw_near(space: Space, centre: Params, rng: random.Random, spread: float) -> Params:
    """Draws a random point near `centre`.

    About half of the parameters change, or all of them if there are few. A value in a range moves by Gaussian noise
    whose standard deviation is `spread` of the range's width.
    """
    change_probability = max(0.5, _LEAST_EXPECTED_CHANGES / max(len(space.parameters), 1))
    for _ in range(_TRIES):
        changing = {name for name in space.parameters if rng.random() < change_probability}
        if not changing:
            continue
        point = _perturb(space, centre, rng, spread, changing)
        if space.allows(point):
            return point
    return space.sample(rng)


def _perturb(space: Space, centre: Params, rng: random.Random, spread: float, changing: set[str]) -> Params:
    """Moves the `changing` parameters of `centre` at random. The result may break a constraint."""

    def value_of(parameter: Parameter) -> Any:
        distribution = parameter.distribution
        value = centre.get(parameter.name, ABSENT)
        if value is ABSENT:
            # Its `when` was off at the centre, so there is no value to stay near.
            return distribution.from_unit(rng.random())
        value = _closest_value(distribution, value)
        if parameter.name not in changing:
            return value
        if isinstance(distribution, Choice):
            redraw_probability = 2.5 * spread
            if rng.random() < redraw_probability:
                return rng.choice(distribution.options)
            return value
        # Reflected at the ends, or draws would pile up there.
        unit = abs(distribution.to_unit(value) + rng.gauss(0, spread))
        return distribution.from_unit(1 - abs(1 - unit))

    return space.draw(value_of)
