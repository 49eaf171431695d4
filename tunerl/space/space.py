"""A spec as a set of parameters: drawing them, and turning a draw into a config."""

import copy
import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tunerl.errors import suggest
from tunerl.space.distributions import Distribution, same
from tunerl.space.parameter_nodes import (
    Leaf,
    check_schedule,
    find_component_arguments,
    find_leaves,
    is_scheduled,
)
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.constraints import Constraint
from tunerl.spec.env_keys import SEARCHABLE_ENV_KEYS
from tunerl.spec.model import Spec
from tunerl.spec.problems import ABSENT, KeyPath, SpecError, format_key, show
from tunerl.spec.values import is_number

MAX_GRID_POINTS = 100_000
BASELINE: KeyPath = ("baseline",)
_DRAWS_TO_SATISFY_CONSTRAINTS = 10_000
_EVALUATION_PREFIXES = ("env.eval_kwargs.", "env.test_kwargs.")
_SETTABLE_ENV_KEYS = (*SEARCHABLE_ENV_KEYS, "kwargs", "wrappers", "vec_wrappers")

# One point of a space: values by dotted name, such as {"hyperparams.gamma": 0.98}.
Params = dict[str, Any]


@dataclass(frozen=True)
class Parameter:
    """One searched key of a space, with its distribution."""

    name: str
    path: KeyPath
    distribution: Distribution
    algo: str | None = None
    """The algorithm that it belongs to, if the algorithm is searched."""

    @property
    def key(self) -> str:
        """Its name, prefixed with its algorithm if that is searched, so that it is unique in an experiment."""
        return self.name if self.algo is None else f"{self.algo}: {self.name}"


def short_name(name: str) -> str:
    """A parameter's name or key without prefixes such as `hyperparams.`, for compact display."""
    algo, colon, name = name.rpartition(": ")
    for prefix in ("hyperparams.", "policy_kwargs.", "env."):
        name = name.removeprefix(prefix)
    return algo + colon + name


class Space:
    """The search space of one spec: its parameters, conditions and constraints.

    A point of the space maps the dotted name of each active parameter to a value. A parameter is active if its
    `when` holds. `config` puts a point's values in place of the distributions:

        space = Space(spec)                     # hyperparams: {gamma: {near_one: [0.9, 0.999]}, n_steps: 64}
        point = space.sample(random.Random(0))  # {"hyperparams.gamma": 0.998}
        space.config(point).hyperparams         # {"gamma": 0.998, "n_steps": 64}
    """

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._data = spec.to_data()
        self._leaves = {leaf.name: leaf for leaf in find_leaves(self._data)}

        # Conditions and constraints may name fixed values too.
        sections = {key: self._data.get(key, {}) for key in ("env", "hyperparams")}
        self._fixed = dict(self._fixed_values(sections))
        self._fixed_in_components: Params = {}
        for path in find_component_arguments(self._data):
            self._fixed_in_components.update(self._fixed_values(tree.get(self._data, path), path))
        self._fixed |= self._fixed_in_components

        self._conditions = {name: self._read_condition(leaf) for name, leaf in self._leaves.items()}
        self.parameters = {
            leaf.name: Parameter(leaf.name, leaf.path, leaf.distribution)
            for leaf in self._parents_first()
            if leaf.distribution
        }
        # These are only a part of a hyperparameter, such as the width of one layer in `net_arch`.
        self._part_parameters = [
            parameter
            for parameter in self.parameters.values()
            if _whole_value(parameter.path) != parameter.path
        ]
        self._constraints = self._read_constraints()

    def _read_constraints(self) -> list[tuple[Constraint, dict[str, str]]]:
        """Parses each constraint, and pairs it with the dotted name of each short name in it."""
        constraints = [
            Constraint(text, ("constraints", index)) for index, text in enumerate(self.spec.constraints)
        ]
        if self.spec.hyperparams is None:
            # They speak of the built-in space, and are checked once that is in place.
            return []
        pairs = []
        for constraint in constraints:
            full_names = {
                name: self._full_name(name, constraint.path, constraint.text) for name in constraint.names
            }
            pairs.append((constraint, full_names))
        return pairs

    def draw(self, choose: Callable[[Parameter], Any]) -> Params:
        """Builds a point by calling `choose` for each parameter whose `when` holds. ABSENT leaves a parameter out."""
        params: Params = {}
        for name, parameter in self.parameters.items():
            if self._is_active(name, params) and (value := choose(parameter)) is not ABSENT:
                params[name] = value
        return params

    def samples(self, count: int) -> list[Params]:
        """Draws `count` points from a fixed seed, for checks and estimates. Empty if nothing is searched."""
        if not self.parameters:
            return []
        rng = random.Random(0)
        return [self.sample(rng) for _ in range(count)]

    def allows(self, params: Params) -> bool:
        return self.broken_constraint(params) is None

    def broken_constraint(self, params: Params) -> str | None:
        """The first constraint that these values do not satisfy, as it was written."""
        for constraint, names in self._constraints:
            values = {short: self._value(full, params) for short, full in names.items()}
            present = {name: value for name, value in values.items() if value is not ABSENT}
            if not constraint.holds(present):
                return constraint.text
        return None

    @property
    def constrained(self) -> set[str]:
        """The dotted names that appear in a constraint."""
        return {name for _, names in self._constraints for name in names.values()}

    def active(self, values: Params) -> Params:
        """The values without those of parameters that their `when` switches off."""
        drawn = self.draw(lambda parameter: values.get(parameter.name, ABSENT))
        return drawn | {name: value for name, value in values.items() if name not in self.parameters}

    def contains(self, params: Params) -> bool:
        """Whether a searcher could have drawn these values."""
        # Drawing them again shows whether an active parameter is missing, or an inactive one is set.
        redrawn = self.draw(lambda parameter: params.get(parameter.name, parameter.distribution.from_unit(0)))
        if redrawn.keys() != params.keys():
            return False
        is_in_range = all(value in self.parameters[name].distribution for name, value in params.items())
        return is_in_range and self.allows(params)

    def sample(self, rng: random.Random) -> Params:
        """Draws a random point, again and again until one meets the constraints. Raises SpecError if none does."""
        for _ in range(_DRAWS_TO_SATISFY_CONSTRAINTS):
            params = self.draw(lambda parameter: parameter.distribution.from_unit(rng.random()))
            if self.allows(params):
                return params
        problem = f"refused {_DRAWS_TO_SATISFY_CONSTRAINTS:,} draws in a row. Loosen them, or the ranges."
        raise SpecError(("constraints",), problem, self.spec.constraints)

    def check_satisfiable(self) -> None:
        self.sample(random.Random(0))

    def is_satisfiable(self) -> bool:
        try:
            self.check_satisfiable()
        except SpecError:
            return False
        return True

    def check_fixed(self, command: str) -> None:
        """Raises SpecError if anything is searched, as `command` takes fixed values only."""
        for parameter in self.parameters.values():
            problem = f"is a distribution, and `{command}` takes fixed values. Give one, or use `search`."
            raise SpecError(parameter.path, problem)

    def check_grid(self) -> None:
        """Raises SpecError if a grid can't list the space, as a range is continuous or the points are too many."""
        sizes = []
        for parameter in self.parameters.values():
            if (values := parameter.distribution.values()) is None:
                problem = f"a grid can't list a {parameter.distribution.kind} range. Use choice, int or pow2."
                raise SpecError(parameter.path, problem)
            # `len` overflows for a huge range.
            sizes.append(values.stop - values.start if isinstance(values, range) else len(values))
        if (points := math.prod(sizes)) > MAX_GRID_POINTS:
            problem = (
                f"has {points:,} points, and the limit is {MAX_GRID_POINTS:,}. Use tpe, or fewer values."
            )
            raise SpecError(("search", "searcher"), problem, "grid")

    def grid(self) -> list[Params]:
        """Lists every point that meets the constraints. The last parameter varies fastest."""
        points: list[Params] = [{}]
        for name, parameter in self.parameters.items():
            values = parameter.distribution.values() or []
            extended = []
            for point in points:
                if self._is_active(name, point):
                    extended += [point | {name: value} for value in values]
                else:
                    extended.append(point)
            points = extended
        return [point for point in points if self.allows(point)]

    def possible_values(self, path: KeyPath) -> list[Any]:
        """The values that `path` may have in a trial: a fixed value, every choice, or both ends of a range.

        Values from the baseline and `search.try_first` are included.
        """
        if leaf := self._leaves.get(format_key(path)):
            values = leaf.distribution.extremes() if leaf.distribution else [leaf.value]
        else:
            values = [tree.get(self._data, path)]
        values += [given.get(format_key(path), ABSENT) for given in self._given.values()]
        return [value for value in values if value is not ABSENT]

    def baseline(self, defaults: Mapping[str, Any]) -> Params:
        """The file's `baseline`, with `defaults` for the searched parameters that it leaves open."""
        return self._complete(self._given[BASELINE], defaults)

    def written_out(self, defaults: Mapping[str, Any]) -> dict[KeyPath, Params]:
        """The baseline and each `search.try_first` config, completed with `defaults`, by their paths in the file."""
        return {at: self._complete(given, defaults) for at, given in self._given.items()}

    def _complete(self, given: Params, defaults: Mapping[str, Any]) -> Params:
        """Gives a value to each searched parameter that a written config leaves open, where `defaults` has one."""
        partly_given = {
            _whole_value(parameter.path) for parameter in self.parameters.values() if parameter.name in given
        }

        def value_of(parameter: Parameter) -> Any:
            if parameter.name in given:
                return given[parameter.name]
            if parameter.path[0] == "callbacks" and "callbacks" in given:
                return ABSENT  # the written list takes the place of the searched one
            if _whole_value(parameter.path) in partly_given:
                # SB3 has no default for the rest of a list that is given in part.
                return parameter.distribution.from_unit(0.5)
            return defaults.get(parameter.name, ABSENT)

        params = self.draw(value_of)
        # SB3's defaults are constants, whatever schedule the file gives the searched value.
        for name in params.keys() - given.keys():
            if self._leaves[name].schedule not in (ABSENT, "constant"):
                params[f"{name}.schedule"] = "constant"
        return params | given

    def config(self, params: Params) -> TrainConfig:
        """The config with these values in place of the distributions. One without a value is left out."""
        return TrainConfig.of_file(self.fill_in(params))

    def fill_in(self, params: Params) -> dict[str, Any]:
        """The data that `config` would validate for these values."""
        data = self._fill(self._data, (), params)
        for name, value in params.items():
            if name not in self._leaves and not _is_schedule(name):
                tree.put(data, tree.split(name, data), copy.deepcopy(value))
        schedules = {f"{name}.schedule": leaf.schedule for name, leaf in self._leaves.items()} | params
        for name, schedule in schedules.items():
            # A searched schedule that `params` leaves out is still its distribution, and counts as constant.
            if not (_is_schedule(name) and isinstance(schedule, str)) or schedule == "constant":
                continue
            path = tree.split(name, data)[:-1]
            if is_number(start := tree.get(data, path)):
                tree.put(data, path, {"value": start, "schedule": schedule})
        return data

    def _fill(self, node: Any, path: KeyPath, params: Params) -> Any:
        """Copies a node with values in place of its leaves. Returns ABSENT where SB3's default is to apply."""
        name = format_key(path)
        if name in self._leaves:
            return copy.deepcopy(self._value(name, params))
        if any(_whole_value(part.path) == path for part in self._missing_parts(params)):
            return ABSENT
        if isinstance(node, dict):
            children = {key: self._fill(child, (*path, key), params) for key, child in node.items()}
            kept = {key: child for key, child in children.items() if child is not ABSENT}
            if node and not kept and path[0] == "hyperparams":
                return ABSENT
            return kept
        if isinstance(node, list):
            items = [self._fill(child, (*path, index), params) for index, child in enumerate(node)]
            kept_items = [item for item in items if item is not ABSENT]
            if node and not kept_items:
                return ABSENT
            return kept_items
        return node

    def _missing_parts(self, params: Params) -> Iterator[Parameter]:
        """The active parameters inside a list or a `net_arch` that `params` omits, as a baseline may."""
        return (
            part
            for part in self._part_parameters
            if part.name not in params and self._is_active(part.name, params)
        )

    def _value(self, name: str, params: Params) -> Any:
        if name in params:
            return params[name]
        if name in self._leaves:
            return self._leaves[name].value if self._is_active(name, params) else ABSENT
        return self._fixed[name]

    def _is_active(self, name: str, params: Params) -> bool:
        """Whether each key in the leaf's `when` has one of the values that are listed for it."""
        for parent, accepted in self._conditions[name].items():
            if not any(same(self._value(parent, params), value) for value in accepted):
                return False
        return True

    def _fixed_values(self, node: Any, path: KeyPath = ()) -> Iterator[tuple[str, Any]]:
        """Yields the dotted name and the value of each key below a section, apart from the leaves."""
        if format_key(path) in self._leaves:
            return
        if len(path) > 1:
            yield format_key(path), node
        if isinstance(node, dict):
            for key, child in node.items():
                yield from self._fixed_values(child, (*path, key))

    def _full_name(self, name: str, at: KeyPath, value: object) -> str:
        """Expands a short name, such as `gamma`, to the dotted name that ends with it."""
        known = [*self._leaves, *self._fixed]
        for exact in (name, f"hyperparams.{name}", f"env.{name}"):
            if exact in known:
                return exact
        matches = [full for full in known if full.endswith(f".{name}")]
        # The fixed argument of a wrapper or a callback is meant only if nothing else has the name.
        matches = [full for full in matches if full not in self._fixed_in_components] or matches
        # A condition or a constraint is about training, unless only evaluation has such a name.
        matches = [full for full in matches if not full.startswith(_EVALUATION_PREFIXES)] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise SpecError(at, f"'{name}' could mean {' or '.join(matches)}. Write it in full.", value)
        likely = [short_name(full) for full in known if full in self._leaves or full.startswith("hyper")]
        hint = suggest(name, likely)
        raise SpecError(at, f"'{name}' is not set in this file. {hint or 'Give it a value.'}", value)

    def _read_condition(self, leaf: Leaf) -> dict[str, list[Any]]:
        """Reads a leaf's `when` as the values that switch the leaf on, by the dotted name of each parent."""
        at = (*leaf.path, "when")
        condition = {}
        for name, wanted in leaf.when.items():
            parent = self._full_name(str(name), at, leaf.when)
            accepted = [wanted]
            if isinstance(wanted, list):
                # A list may be one value, such as a `net_arch`, or several.
                accepted += wanted
            condition[parent] = accepted
            distribution = self._leaves[parent].distribution if parent in self._leaves else None
            if distribution is None:
                continue
            if not (distribution.values() and any(value in distribution for value in accepted)):
                problem = f"{name} is never drawn as {show(wanted)}. Name one of its listed values."
                raise SpecError(at, problem, leaf.when)
        return condition

    def _parents_first(self) -> list[Leaf]:
        """Orders the leaves so that each comes after those that its `when` names. Raises SpecError for a cycle."""
        parents = {name: when.keys() & self._leaves.keys() for name, when in self._conditions.items()}
        sorter = TopologicalSorter(parents)
        try:
            depth: dict[str, int] = {}
            for name in sorter.static_order():
                depth[name] = 1 + max((depth.get(parent, 0) for parent in self._conditions[name]), default=0)
        except CycleError as error:
            circle = error.args[1]
            problem = f"the conditions form a circle: {' -> '.join(circle)}. Remove one."
            raise SpecError((*self._leaves[circle[0]].path, "when"), problem) from None
        return sorted(self._leaves.values(), key=lambda leaf: depth[leaf.name])

    @cached_property
    def _given(self) -> dict[KeyPath, Params]:
        """The values that the baseline and each `search.try_first` config set, by the config's path in the file."""
        places = [BASELINE, *(("search", "try_first", i) for i in range(len(self.spec.search.try_first)))]
        return {at: self._expand_names(tree.get(self._data, at), at) for at in places}

    def _expand_names(self, config: dict[str, Any], at: KeyPath) -> Params:
        """Converts a written config, such as `{gamma: 0.9, n_envs: 4}`, to values by their dotted names."""
        params: Params = {}
        for key, value in config.items():
            section = key.split(".")[0]
            if section in _SETTABLE_ENV_KEYS:
                name = f"env.{key}"
            elif section in ("env", "hyperparams", "callbacks"):
                name = key
            else:
                name = f"hyperparams.{key}"
            # A short name also means the one searched key that ends with it, such as an argument of the env.
            searched = [full for full in self._leaves if full.endswith(f".{key}")]
            if len(searched) == 1 and name not in self._fixed:
                name = searched[0]
            params |= self._flatten(name, value, (*at, key))
        return params

    def _flatten(self, name: str, value: Any, at: KeyPath) -> Params:
        """Splits one value of a written config into values by dotted name. A leaf or a `net_arch` stays whole."""
        parts = name.split(".")
        if parts[0] == "env" and parts[1:] and parts[1] not in _SETTABLE_ENV_KEYS:
            raise SpecError(
                at, f"of `env`, only these can be set here: {', '.join(_SETTABLE_ENV_KEYS)}.", value
            )
        if is_scheduled(value):
            check_schedule(at, value["value"], value["schedule"])
            return {name: value["value"], f"{name}.schedule": value["schedule"]}
        if isinstance(value, dict) and value and name not in self._leaves and parts[-1] != "net_arch":
            params: Params = {}
            for key, child in value.items():
                params |= self._flatten(f"{name}.{key}", child, (*at, key))
            return params
        if len(parts) == 1 and name != "callbacks":
            raise SpecError(at, "must be a mapping. Write its keys below it, indented.", value)
        return {name: value}


def _whole_value(path: KeyPath) -> KeyPath:
    """The path of the list or `net_arch` that contains `path`, or else `path` itself.

    SB3 has a default for such a value as a whole, but none for a part of it.
    """
    if path[0] != "hyperparams":
        return path
    for length in range(2, len(path)):
        if isinstance(path[length], int) or path[length - 1] == "net_arch":
            return path[:length]
    return path


def _is_schedule(name: str) -> bool:
    return name.startswith("hyperparams.") and name.endswith(".schedule") and name.count(".") == 2
