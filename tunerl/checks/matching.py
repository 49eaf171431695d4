"""Rewrites the baseline and the `search.try_first` configs with the values that the space draws.

A run tells configs apart by their params. A baseline that leaves `net_arch` to PPO trains just as the draw
`[64, 64]` does, so it must have that value too. Otherwise the two would be confirmed and tested against each other.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from tunerl.checks.effective_settings import EffectiveSettings, Settings
from tunerl.checks.probe import EnvFacts
from tunerl.errors import InputError
from tunerl.space.distributions import Choice
from tunerl.space.space import Parameter, Params, Space
from tunerl.spec import tree
from tunerl.spec.problems import ABSENT, KeyPath, format_key
from tunerl.spec.values import is_number

# The most combinations that are tried for one setting, such as a `net_arch` with several searched widths.
_MOST_COMBINATIONS = 1000


class Matcher:
    """Finds the params with which a space draws a written config. What the config trains never changes.

    With `activation_fn: {choice: [Tanh, ReLU]}` and `net_arch: {choice: [[64, 64], [256]]}`, PPO's baseline
    `{activation_fn: tanh, n_epochs: 10}` becomes `{activation_fn: Tanh, net_arch: [64, 64]}`.

    :param tasks: The algorithm's space on each env, with that env's facts. A config is trained on all of them,
        so a value is replaced only by one that means the same on each.
    """

    def __init__(self, tasks: list[tuple[Space, EnvFacts]]) -> None:
        self._space = tasks[0][0]
        self._tasks = [(space, EffectiveSettings(env)) for space, env in tasks]
        self._known_settings: dict[str, list[Settings] | None] = {}

    def match(self, params: Params) -> Params:
        """The params with each value as the space draws it. A value that the space can't draw stays as it is."""
        if not params and not self._space.parameters:
            return params
        wanted = self._settings(params)
        if wanted is None:
            return params

        # No draw has a key that is not searched, so one that only repeats a default or a fixed value is dropped.
        for name in self._unsearched_names(params):
            shorter = {key: value for key, value in params.items() if key != name}
            if self._settings(shorter) == wanted:
                params = shorter

        for setting, parameters in self._parameters_by_setting().items():
            for candidate in self._candidates(params, setting, parameters, tree.get(wanted[0], setting)):
                if self._settings(candidate) == wanted:
                    params = candidate
                    break
        return self._in_order(params)

    def _settings(self, params: Params) -> list[Settings] | None:
        """The settings that the params train with on each env, or None if they are not valid there."""
        key = repr(sorted(params.items()))
        if key not in self._known_settings:
            try:
                settings = [effective.of(space.config(params)) for space, effective in self._tasks]
            except (InputError, ValidationError):
                settings = None
            self._known_settings[key] = settings
        return self._known_settings[key]

    def _unsearched_names(self, params: Params) -> list[str]:
        return [name for name in params if name not in self._space.parameters]

    def _parameters_by_setting(self) -> dict[KeyPath, list[Parameter]]:
        groups: dict[KeyPath, list[Parameter]] = {}
        for parameter in self._space.parameters.values():
            groups.setdefault(_setting_of(parameter.path), []).append(parameter)
        return groups

    def _candidates(
        self, params: Params, setting: KeyPath, parameters: list[Parameter], effective_value: Any
    ) -> Iterator[Params]:
        """Yields copies of `params` in which one setting consists of values that the space can draw."""
        setting_name = format_key(setting)
        if any(setting_name.startswith(f"{name}.") for name in self._unsearched_names(params)):
            return  # A written value replaces the whole section, so a drawn part of it would have no effect.
        rest = {name: value for name, value in params.items() if not _is_within(name, setting_name)}
        names = [parameter.name for parameter in parameters]
        options = [
            _values_to_try(parameter, params.get(parameter.name, ABSENT), effective_value)
            for parameter in parameters
        ]
        for values in itertools.islice(itertools.product(*options), _MOST_COMBINATIONS):
            drawn = dict(zip(names, values, strict=True))
            active = self._space.active(rest | drawn)
            yield rest | {name: value for name, value in drawn.items() if name in active}

    def _in_order(self, params: Params) -> Params:
        """The params with the searched ones first, in the order of a draw."""
        searched = {name: params[name] for name in self._space.parameters if name in params}
        return searched | params


def _setting_of(path: KeyPath) -> KeyPath:
    """The path of the argument that a parameter is, or is a part of: `net_arch` for one of its widths."""
    match path:
        case ("env", "wrappers" | "vec_wrappers", *_):
            return path[:5]
        case ("callbacks", *_):
            return path[:4]
        case ("env", "kwargs", *_) | ("hyperparams", "policy_kwargs", *_):
            return path[:3]
        case _:
            return path[:2]


def _is_within(name: str, setting_name: str) -> bool:
    return name == setting_name or name.startswith(f"{setting_name}.")


def _values_to_try(parameter: Parameter, written_value: Any, effective_value: Any) -> list[Any]:
    """The values of a parameter that may give its setting the effective value, with the written one first."""
    distribution = parameter.distribution
    if isinstance(distribution, Choice):
        if written_value in distribution:
            return [distribution.options[distribution.index(written_value)], *distribution.options]
        return list(distribution.options)
    numbers = [written_value, *_numbers_in(effective_value)]
    values = [number for number in numbers if number in distribution]
    if distribution.whole:
        values = [int(number) for number in values]
    # Any value will do for a parameter that turns out to be switched off.
    return list(dict.fromkeys(values)) or [distribution.low]


def _numbers_in(value: Any) -> Iterator[float]:
    if is_number(value):
        yield value
    elif isinstance(value, dict):
        yield from _numbers_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers_in(item)
