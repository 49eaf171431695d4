"""Reads the keys that make a file more than one spec: a list of envs, a choice of algorithms, `per_algo` and `auto`."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tunerl.errors import suggest
from tunerl.secrecy.literals import FROM_ENV
from tunerl.space.distributions import KINDS
from tunerl.space.space import BASELINE, Space
from tunerl.spacefile.goal import GOAL, find_key_for_settings
from tunerl.spacefile.validation import validate
from tunerl.spec import tree
from tunerl.spec.env_keys import SEARCHABLE_ENV_KEYS
from tunerl.spec.experiment import ALGO, Data, Experiment
from tunerl.spec.model import Spec
from tunerl.spec.problems import ABSENT, KeyPath, Origin, SpecError
from tunerl.spec.values import AlgorithmName, Count, lower_case

MOST_ENVS = 32
STEPS = "total_timesteps"
PER_ALGO_KEYS = (STEPS, "hyperparams", "constraints", "policy", "env", "engine", "init_from", "callbacks")
# The `env` keys that `per_algo` may set. The others decide what a score means, so all algorithms share them.
PER_ALGO_ENV_KEYS = (*SEARCHABLE_ENV_KEYS, "fold_normalize", "max_open", "vec_env")
# These stand in for `auto` until the env has been measured.
_STAND_IN_ALGO = "ppo"
STAND_IN_STEPS = 100_000
_LONGEST_NAME = 100
_TRY_FIRST = ("search", "try_first")


def is_auto(value: Any) -> bool:
    return value is None or value is ABSENT or lower_case(value) == "auto"


def read_experiment(data: Any, origin: Origin) -> Experiment:
    """Validates a space file's data and builds its `Experiment`. Raises InputError.

    A file that sets no `search.goal` and leaves its steps to tunerl gets the goal `agent`, unless it has a key that
    only a search for settings can follow.
    """
    experiment = _read(data, origin)
    conflict = find_key_for_settings(experiment)
    if experiment.is_race and conflict is not None:
        with origin.locating():
            raise conflict
    if experiment.file is None or tree.get(data, GOAL) is not ABSENT:
        return experiment
    if not ExpandedFile(experiment.file, origin).has_auto_steps:
        return experiment
    # The goal is written down, as it must outlast the choice of a number of steps.
    data = experiment.to_data()
    tree.put(data, GOAL, "agent" if conflict is None else "settings")
    return _read(data, origin)


def _read(data: Any, origin: Origin) -> Experiment:
    if not _needs_expansion(data):
        return Experiment.of(validate(data, origin))
    with origin.locating():
        file = ExpandedFile(data, origin)
        specs = {}
        for algo in file.algos:
            specs[algo] = [file.spec(algo, task) for task in range(len(file.envs))]
        experiment = Experiment(_align_evaluations(specs), file.listed_names, file.searches_algo, file.data)
        _check_methods(experiment)
        _check_shared_parameters(experiment)
    return experiment


def _needs_expansion(data: Any) -> bool:
    """Whether the data is more than one plain spec, with one algorithm, one env and a number of steps."""
    if not isinstance(data, dict):
        return False
    if "per_algo" in data or isinstance(data.get("env"), list) or isinstance(data.get(ALGO), dict | list):
        return True
    if any(isinstance(config, dict) and ALGO in config for _, config in _written_configs(data)):
        return True
    has_auto = is_auto(data.get(ALGO)) or is_auto(data.get(STEPS))
    return has_auto and bool(data.get("env"))


def _written_configs(data: Data) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the baseline and each `try_first` config with its key path, counting a lone `try_first` as a list."""
    yield BASELINE, data.get("baseline")
    configs = tree.get(data, _TRY_FIRST)
    if not isinstance(configs, list):
        configs = [configs]
    for index, config in enumerate(configs):
        yield (*_TRY_FIRST, index), config


class ExpandedFile:
    """The data of a file that is more than one plain spec, with its short forms expanded. Raises SpecError.

    It gives a `Spec` for each algorithm on each env. A file with `algo: {choice: [ppo, sac]}` and three envs has
    six. Each is the file with that one env, and with the algorithm's `per_algo` keys merged in.
    """

    def __init__(self, data: Data, origin: Origin) -> None:
        self.data = copy.deepcopy(data)
        self._origin = origin
        env = self.data.get("env")
        if isinstance(env, list):
            self.envs = [_with_id(entry) for entry in env]
            self.data["env"] = self.envs
            self.listed_names = _env_names(self.envs)
        else:
            self.envs = [_with_id(env)]
            self.data["env"] = self.envs[0]
            self.listed_names = []
        try_first = tree.get(self.data, _TRY_FIRST)
        if isinstance(try_first, dict):
            tree.put(self.data, _TRY_FIRST, [try_first])
        # How each key of `per_algo` was spelt, so that an error can point to it.
        self._typed_names: dict[str, str] = {}
        self.per_algo = self._read_per_algo(self.data.get("per_algo") or {})
        self.data["per_algo"] = self.per_algo
        self.searches_algo = isinstance(self.data.get(ALGO), dict | list) or is_auto(self.data.get(ALGO))
        self.algos = self._read_algos()

    def _read_per_algo(self, section: Any) -> dict[str, Data]:
        per_algo = {}
        for typed_name, entry in _require_mapping(section, ("per_algo",)).items():
            at: KeyPath = ("per_algo", typed_name)
            algo = _validate_value(AlgorithmName, typed_name, at)
            if algo in per_algo:
                raise SpecError(at, f"{algo} is here twice. Keep one.")
            keys = _require_mapping(entry or {}, at)
            _refuse_unknown(keys, PER_ALGO_KEYS, at)
            env_keys = _require_mapping(keys.get("env") or {}, (*at, "env"))
            _refuse_unknown(env_keys, PER_ALGO_ENV_KEYS, (*at, "env"))
            per_algo[algo] = keys
            self._typed_names[algo] = typed_name
        return per_algo

    def _read_algos(self) -> list[str]:
        """Reads the algorithms of the file, with the baseline's first."""
        given = self.data.get(ALGO)
        if is_auto(given):
            baseline_algo = self._algos_of_configs()[0]
            algos = [baseline_algo or _STAND_IN_ALGO, *self.per_algo, *self.named_algos]
            return list(dict.fromkeys(algos))
        options = None
        if isinstance(given, dict) and len(given) == 1:
            options = given.get("choice")
        if self.searches_algo and not (isinstance(options, list) and options):
            raise SpecError((ALGO,), "to search several, write {choice: [ppo, sac]}, or auto.", given)
        algos = [_validate_value(AlgorithmName, name, (ALGO,)) for name in options or [given]]
        if len(set(algos)) < len(algos):
            raise SpecError((ALGO,), "names an algorithm twice. Keep one.", given)
        for algo in self.per_algo.keys() - algos:
            problem = f"`algo` does not have {algo}. Add it there, or remove this."
            raise SpecError(("per_algo", self._typed_names[algo]), problem)
        baseline_algo = self._algos_of_configs(algos)[0]
        return sorted(algos, key=lambda algo: algo != baseline_algo)

    def _algos_of_configs(self, allowed: list[str] | None = None) -> list[str | None]:
        """The algorithm that the baseline names, and then that of each `try_first` config. None where there is none."""
        return [self._algo_in(config, at, allowed) for at, config in _written_configs(self.data)]

    @staticmethod
    def _algo_in(config: Any, at: KeyPath, allowed: list[str] | None) -> str | None:
        if not isinstance(config, dict) or ALGO not in config:
            return None
        algo = _validate_value(AlgorithmName, config[ALGO], (*at, ALGO))
        if allowed is not None and algo not in allowed:
            raise SpecError((*at, ALGO), f"is not searched. {suggest(algo, allowed)}", config[ALGO])
        return algo

    def algo_at(self, at: KeyPath) -> str:
        """The algorithm of the baseline or `try_first` config at this path."""
        return self._algo_in(tree.get(self.data, at), at, None) or self.algos[0]

    @property
    def named_algos(self) -> list[str]:
        """The algorithms that the baseline and the `try_first` configs name."""
        return [algo for algo in self._algos_of_configs() if algo]

    def steps(self, algo: str, task: int) -> int | None:
        """The `total_timesteps` of this algorithm on env number `task`, or None for `auto`.

        An env's value comes before an algorithm's, and that before the file's. If all three are set, the steps are
        env * algorithm / file. With 100,000 for the env, 10,000 for SAC and 50,000 in the file, SAC trains 20,000.
        """
        file_steps = self._steps_at((STEPS,))
        algo_steps = self._steps_at(("per_algo", algo, STEPS))
        env_steps = self._steps_at(("env", task, STEPS))
        if file_steps and algo_steps and env_steps:
            return max(round(env_steps * algo_steps / file_steps), 1)
        return env_steps or algo_steps or file_steps

    def _steps_at(self, at: KeyPath) -> int | None:
        value = tree.get(self.data, at)
        if is_auto(value):
            return None
        return _validate_value(Count, value, at)

    @property
    def has_auto_steps(self) -> bool:
        """Whether the length of any training is left open, also that of an algorithm which `auto` may yet add."""
        algos = list(self.algos)
        if is_auto(self.data.get(ALGO)):
            algos.append("another")  # any name without a `per_algo` entry
        return any(self.steps(algo, task) is None for algo in algos for task in range(len(self.envs)))

    def spec(self, algo: str, task: int) -> Spec:
        """Builds and validates the spec of this algorithm on env number `task`."""
        data = copy.deepcopy(self.data)
        del data["per_algo"]
        data["env"] = self.envs[task]
        if self.listed_names:
            data["env"] = {key: value for key, value in data["env"].items() if key not in ("name", STEPS)}
        for at, config in _written_configs(self.data):
            if not isinstance(config, dict):
                continue
            if self.algo_at(at) == algo:
                tree.put(data, at, {key: value for key, value in config.items() if key != ALGO})
            else:
                # Another algorithm's config is emptied and not removed, so that the rest keep their paths.
                tree.put(data, at, {})
        steps = self.steps(algo, task)
        data = merge(data, self.per_algo.get(algo, {}))
        data |= {ALGO: algo, STEPS: steps or STAND_IN_STEPS}
        spec = validate(data, self.origin_of(algo, task))
        if steps is None and spec.search.time_budget is None:
            problem = "is missing" if self.data.get(STEPS) is None else "`auto` needs a time budget"
            advice = f"Add a line such as '{STEPS}: 100_000', or give search.time_budget to have them chosen."
            raise SpecError((STEPS,), f"{problem}. {advice}")
        return spec

    def origin_of(self, algo: str, task: int) -> Origin:
        """The `Origin` that maps the keys of one algorithm's spec on one env to their places in the file."""
        algo_keys = self.per_algo.get(algo, {})

        def in_file(path: KeyPath) -> KeyPath:
            key = path[:2] if path[:1] in (("env",), ("hyperparams",)) else path[:1]
            if path and tree.get(algo_keys, key) is not ABSENT and key != ("env",):
                return ("per_algo", self._typed_names[algo], *path)
            if self.listed_names and path[:1] == ("env",):
                return ("env", task, *path[1:])
            return path

        return replace(self._origin, in_file=in_file)


def merge(base: Any, override: Any) -> Any:
    """Merges `override` into a copy of `base`, key by key. A distribution, a list or any other value replaces."""
    if _is_section(base) and _is_section(override):
        return base | {key: merge(base.get(key), value) for key, value in override.items()}
    if override is None and isinstance(base, dict):
        # A key with nothing below it, such as `env:`, changes nothing.
        return base
    return override


def _is_section(node: Any) -> bool:
    """Whether a node is a mapping of keys, and not one that stands for a single value."""
    return isinstance(node, dict) and node.keys().isdisjoint((*KINDS, "value", FROM_ENV))


def _with_id(env: Any) -> Any:
    return {"id": env} if isinstance(env, str) else env


def _require_mapping(value: Any, at: KeyPath) -> Data:
    if not isinstance(value, dict):
        raise SpecError(at, "must be a mapping. Write its keys below it, indented.", value)
    return value


def _refuse_unknown(section: Data, known: tuple[str, ...], at: KeyPath) -> None:
    for key, value in section.items():
        if key not in known:
            raise SpecError((*at, key), f"can't be set for one algorithm. {suggest(key, known)}", value)


def _validate_value(kind: Any, value: Any, at: KeyPath) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error")
        problem = str(cause or "must be a whole number from 1, such as 100_000, or auto.")
        raise SpecError(at, problem, value) from None


def _env_names(envs: list[Any]) -> list[str]:
    """The validated name of each env. The names are also used for folders."""
    if not 1 <= len(envs) <= MOST_ENVS:
        raise SpecError(("env",), f"has {len(envs):,} envs. List from 1 to {MOST_ENVS}.")
    names: list[str] = []
    for task, env in enumerate(envs):
        label = _require_mapping(env, ("env", task)).get("id") or env.get("factory") or "env"
        name = env.get("name")
        if name is None:
            name = str(label).replace("/", "_")
        if not _is_folder_name(name):
            problem = (
                f"names a folder. Use text of up to {_LONGEST_NAME} bytes, with no slash and no dot in front."
            )
            raise SpecError(("env", task, "name"), problem, name)
        if name.casefold() in map(str.casefold, names):
            raise SpecError(("env", task, "name"), "two envs have this name. Give each its own.", name)
        names.append(name)
    return names


def _is_folder_name(name: Any) -> bool:
    if not (isinstance(name, str) and name.isprintable()):
        return False
    if not 0 < len(name.encode()) <= _LONGEST_NAME:
        return False
    has_slash = "/" in name or "\\" in name
    return name == name.strip().lstrip(".") and not has_slash


def _align_evaluations(specs: dict[str, list[Spec]]) -> dict[str, list[Spec]]:
    """Gives all specs the same number of evaluations, so that these fall at equal fractions of each training.

    That is the first spec's number, or the nearest below it that fits them all.
    """
    all_specs = [spec for algo_specs in specs.values() for spec in algo_specs]
    count = all_specs[0].n_evaluations
    # A short training can't always be split into that many intervals of whole steps. One interval always fits.
    while any(_with_evaluations(spec, count).n_evaluations != count for spec in all_specs):
        count -= 1
    aligned = {}
    for algo, algo_specs in specs.items():
        aligned[algo] = [_with_evaluations(spec, count) for spec in algo_specs]
    return aligned


def _with_evaluations(spec: Spec, count: int) -> Spec:
    if spec.n_evaluations == count:
        return spec
    every = math.ceil(spec.total_timesteps / count)
    return spec.model_copy(update={"eval": spec.eval.model_copy(update={"every": every})})


def _check_methods(experiment: Experiment) -> None:
    search = experiment.first.search
    if search.scheduler.changes_values and (experiment.listed_names or experiment.searches_algo):
        problem = (
            "copies models between trials, so it needs one named algorithm and one env. Use auto or asha."
        )
        raise SpecError(("search", "scheduler"), problem, search.scheduler.label)
    if search.stopper and experiment.listed_names:
        problem = "would complete a trial that has not met every env. Remove it."
        raise SpecError(("search", "stopper"), problem, search.stopper.label)


def _check_shared_parameters(experiment: Experiment) -> None:
    """Raises SpecError unless every env searches the same parameters, with the same distributions."""
    problem = "one config is for all envs, so each needs the same distribution. Repeat it, or drop it."
    for first, *others in experiment.specs.values():
        expected = Space(first).parameters
        for task, spec in enumerate(others, 1):
            parameters = Space(spec).parameters
            for name, parameter in (expected | parameters).items():
                if expected.get(name) != parameters.get(name):
                    raise SpecError(("env", task, *parameter.path[1:]), problem)
