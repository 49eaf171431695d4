"""The settings that a trial trains with, as the report and the terminal show them."""

from typing import Any

from tunerl.report.wording import NOTHING, setting
from tunerl.runs.state import RunState
from tunerl.space.parameter_nodes import is_scheduled
from tunerl.space.space import Params, short_name
from tunerl.spec import tree
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.env_keys import SEARCHABLE_ENV_KEYS, Env
from tunerl.spec.problems import ABSENT

_NET_ARCH = "hyperparams.policy_kwargs.net_arch"


class TrainedValues:
    """A point of the space together with the file's fixed values, their schedules, and SB3's default network."""

    def __init__(self, state: RunState, params: Params) -> None:
        self._state = state
        self._params = params
        self._space = state.space.branch(params)
        self._config = self._space.fill_in(params)
        self._active = self._space.draw(lambda parameter: params.get(parameter.name))
        names = dict.fromkeys([*params, *self._active, *self._fixed_names()])
        schedules = {f"{name}.schedule" for name in names}
        self.names = [name for name in names if name not in schedules]
        """The settings' dotted names, the searched ones first. A schedule is part of its value's text."""

    def _fixed_names(self) -> list[str]:
        hyperparams = self._config.get("hyperparams") or {}
        env = self._config["env"]
        names = [f"hyperparams.{key}" for key in hyperparams if key != "policy_kwargs"]
        names += [f"hyperparams.policy_kwargs.{key}" for key in hyperparams.get("policy_kwargs") or {}]
        names += [
            f"env.{key}"
            for key in SEARCHABLE_ENV_KEYS
            if key in env and env[key] != Env.model_fields[key].default
        ]
        names += [f"env.kwargs.{key}" for key in env.get("kwargs") or {}]
        return [name for name in names if not any(_is_nested(name, searched) for searched in self._params)]

    def _value(self, name: str) -> Any:
        value = tree.get(self._config, tree.split(name, self._config))
        if value is ABSENT and name == _NET_ARCH and self._has_sb3s_own_mlp():
            return ALGORITHMS[self._space.spec.algo].defaults.get("net_arch", ABSENT)
        return self._params.get(name, ABSENT) if value is ABSENT else value

    def _has_sb3s_own_mlp(self) -> bool:
        spec = self._space.spec
        is_mlp = spec.policy in (None, "MlpPolicy") and self._state.tasks[0].kind.observations != "image"
        return is_mlp and spec.algo in ALGORITHMS

    def text(self, name: str) -> str:
        """A setting's value as text, or a dash if a `when` has switched it off or it is another algorithm's."""
        value = self._value(name)
        if is_scheduled(value):
            schedule = "" if value["schedule"] == "constant" else f", {value['schedule']}"
            return setting(value["value"]) + schedule
        if value is not ABSENT:
            return setting(value)
        may_be_unused = name in self._space.parameters or self._state.experiment.searches_algo
        return NOTHING if may_be_unused and name not in self._active else "default"

    def rows(self) -> list[tuple[str, str]]:
        return [(short_name(name), self.text(name)) for name in self.names]


def _is_nested(first: str, second: str) -> bool:
    """Whether one of two dotted names is a part of the other's value."""
    return first.startswith(f"{second}.") or second.startswith(f"{first}.")


def setting_rows(state: RunState, configs: list[Params]) -> list[tuple[str, ...]]:
    """A table of configs side by side: each setting's name, and then its value in each of them."""
    sides = [TrainedValues(state, params) for params in configs]
    names = dict.fromkeys(name for side in sides for name in side.names)
    return [(short_name(name), *(side.text(name) for side in sides)) for name in names]
