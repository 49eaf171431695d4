"""Checks a config that a user adds to a running search, as the search checked its `search.try_first` at the start."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tunerl.errors import InputError, TunerlError, suggest
from tunerl.processes.output_log import OutputLog
from tunerl.runs.state import RunState
from tunerl.secrecy import literals
from tunerl.space.space import Params, Space
from tunerl.spacefile.python_values import PlainData
from tunerl.spacefile.secret_checks import check_references, check_secrets
from tunerl.spacefile.validation import validate
from tunerl.spec import overlays
from tunerl.spec.env_keys import WRAPPER_KEYS
from tunerl.spec.experiment import ALGO
from tunerl.spec.model import Spec
from tunerl.spec.problems import ABSENT, KeyPath, Origin, SpecError, format_key
from tunerl.spec.values import lower_case
from tunerl.usercode import pickled_modules
from tunerl.usercode.code_root import CodeRoot

# The place in a spec at which the config is checked.
_AT: KeyPath = ("search", "try_first", 0)


def check_added_config(state: RunState, run_path: Path, written: dict[str, Any], label: str) -> Params:
    """The params of a config that is written as `baseline` is. Raises InputError if the run can't train it.

    :param label: How the user gave the config, for the start of an error.
    """
    origin = Origin(label, in_file=_within_config)
    with origin.locating():
        config = PlainData().convert(written, _AT)
        algo = _pop_algorithm(state, config)
        _check_storable(state, config, origin)
    specs = [_with_config(spec, config, origin) for spec in state.experiment.specs[algo]]
    code = CodeRoot.of_run(state.experiment.first, run_path)
    with OutputLog() as log, log.capturing(), code.entered(), origin.locating():
        return state.space.of_algo(algo, _check_against_envs(state, specs, code))


def _within_config(path: KeyPath) -> KeyPath:
    return path[len(_AT) :] if path[: len(_AT)] == _AT else path


def _pop_algorithm(state: RunState, config: dict[str, Any]) -> str:
    """Removes `algo` from the config, and returns it. By default it is the baseline's."""
    algos = list(state.experiment.specs)
    named = config.pop(ALGO, algos[0])
    for algo in algos:
        if algo in (named, lower_case(named)):
            return algo
    raise SpecError((ALGO,), f"is not an algorithm of this run. {suggest(named, algos)}", named)


def _check_storable(state: RunState, config: dict[str, Any], origin: Origin) -> None:
    """Refuses a secret, and whatever the run's workers could not look up."""
    known = state.experiment.to_data()
    data = {literals.NOT_SECRET: known.get(literals.NOT_SECRET) or [], "search": {"try_first": [config]}}
    literals.remember_secrets(data)
    check_references(data)
    for path, variable in literals.references(data).items():
        if variable not in literals.references(known).values():
            raise SpecError(path, f"the run's workers were started without {variable}. Start a new search.")
    check_secrets(data, origin)
    for key, value in config.items():
        if any(module in repr(value) and module not in repr(known) for module in pickled_modules.SOURCES):
            problem = (
                "is defined in a script or a notebook, where no worker can import it. Put it in a module."
            )
            raise SpecError((key,), problem)


def _with_config(spec: Spec, config: dict[str, Any], origin: Origin) -> Spec:
    data = spec.to_data()
    data["search"]["try_first"] = [copy.deepcopy(config)]
    return validate(data, origin)


def _check_against_envs(state: RunState, specs: list[Spec], code: CodeRoot) -> Params:
    """The config's params, checked on each env. These checks import SB3, so the quick ones have come first."""
    from gymnasium import spaces

    from tunerl.checks.baseline import algorithm_defaults, env_defaults
    from tunerl.checks.preflight import check_spec, probe_env
    from tunerl.checks.probe import EnvFacts, Prober
    from tunerl.checks.unknown_names import find_unknown_in_written_configs

    for spec in specs:
        for error in find_unknown_in_written_configs(spec, []):
            raise error

    first = specs[0]
    if first.env.single_instance and first.resources.max_concurrent == 1:
        # Such an env may be a robot, or have one licence. It belongs to the trial that is training.
        space = Space(first)
        params = space.written_out(env_defaults(space) | algorithm_defaults(space, spaces.Box(0, 1)))[_AT]
        _check_same_task(state, specs, params)
        return params

    known: dict[str, EnvFacts] = {}
    envs = [probe_env(spec, code, searching=False, say=None, known=known) for spec in specs]
    # The space's own draws have been built before, as those of a built-in space have.
    checked = [check_spec(spec, env, is_built_in=True, all_envs=envs) for spec, env in envs]
    params = checked[0].written[_AT]
    _check_same_task(state, specs, params)
    for task, spec in enumerate(specs):
        config = Space(spec).config(params)
        usual = state.space.config(state.baseline.params, task).env
        if any(getattr(config.env, key) != getattr(usual, key) for key in ("kwargs", *WRAPPER_KEYS)):
            with _blaming_config():
                Prober(code, spec.search.trial_timeout).probe(config.as_in_training())
    return params


@contextmanager
def _blaming_config() -> Iterator[None]:
    """The env works with the baseline's arguments, so a failure in the block is the fault of the config."""
    try:
        yield
    except TunerlError as error:
        raise InputError(f"The env does not work with this config. {error}") from None


def _check_same_task(state: RunState, specs: list[Spec], params: Params) -> None:
    """Refuses a config that would be evaluated on another task than the run's trials, where it might win unfairly."""
    searched = {parameter.name for parameter in state.space.parameters.values()}
    given = [setting for queued in state.queue for setting in queued.params.items()]
    unchecked = [
        name for name, value in params.items() if name not in searched and (name, value) not in given
    ]
    for task, spec in enumerate(specs):
        env = Space(spec).config(params).env
        usual = state.space.config(state.baseline.params, task).env
        changed = [
            ("env", "kwargs", *path)
            for path in _different_paths(env.evaluation_kwargs, usual.evaluation_kwargs)
            if overlays.setting_at(env.eval_kwargs, path) != overlays.AS_TRAINED
        ]
        for key, key_in_evaluation in WRAPPER_KEYS.items():
            if getattr(env, key_in_evaluation) is None and getattr(env, key) != getattr(usual, key):
                changed += [(name,) for name in unchecked if name.startswith(f"env.{key}")]
        for path in changed:
            problem = (
                "would change the env on which this trial is scored, and the easiest task must not win. Only a new "
                "search can vary it, with env.eval_kwargs or env.eval_wrappers to fix the task."
            )
            raise SpecError(path, problem, params.get(format_key(path), ABSENT))


def _different_paths(first: Any, second: Any, path: KeyPath = ()) -> Iterator[KeyPath]:
    """The paths of the innermost values that differ."""
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        first = dict(enumerate(first))
        second = dict(enumerate(second))
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _different_paths(first.get(key, ABSENT), second.get(key, ABSENT), (*path, key))
    elif first != second:
        yield path
