"""Builds a `Spec` from plain data, and rewords pydantic's errors for the user."""

import typing
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

from tunerl.errors import InputError, suggest
from tunerl.space.space import Space
from tunerl.spec import tree
from tunerl.spec.algorithms import hyperparameter
from tunerl.spec.env_keys import ARGUMENT_LAYERS, Env
from tunerl.spec.methods import LEAST_REDUCTION_FACTOR, Asha, ImportedClass
from tunerl.spec.model import MAX_EVALUATIONS, UNLIMITED_STEPS, Spec
from tunerl.spec.problems import ABSENT, KeyPath, Origin, SpecError, format_key
from tunerl.spec.search_keys import MOST_TRIED_FIRST
from tunerl.spec.values import is_number

_MAX_REPORTED = 30
_EXAMPLES = {"env": "CartPole-v1", "algo": "ppo", "total_timesteps": "100_000"}
_OTHER_TOOLS_KEYS = {
    "n_timesteps": "total_timesteps",
    "n_trials": "trials",
    "num_samples": "trials",
    "eval_freq": "every",
    "n_eval_episodes": "episodes",
    "env_wrapper": "wrappers",
    "vec_env_wrapper": "vec_wrappers",
    "sampler": "searcher",
    "pruner": "scheduler",
}
_WORDING = {
    "model_type": "must be a mapping. Write its keys below it, indented.",
    "dict_type": "must be a mapping. Write its keys below it, indented.",
    "list_type": "must be a list. Write it in [brackets].",
    "string_type": "must be text. Put it in quotes.",
    "int_parsing": "must be a whole number, such as 10, 100_000 or 1e6.",
    "int_type": "must be a whole number, such as 10, 100_000 or 1e6.",
    "int_from_float": "must be a whole number. Round it, and write thousands as 100_000.",
    "too_long": f"has too many configs. Keep at most {MOST_TRIED_FIRST}.",
    "bool_parsing": "must be true or false.",
}


class UnknownKeysError(InputError):
    """A file has keys that tunerl does not know, at these paths. It may have other faults too."""

    def __init__(self, message: str, paths: Sequence[KeyPath] = ()) -> None:
        super().__init__(message)
        self.paths = paths


def validate(data: Any, origin: Origin) -> Spec:
    """Builds a `Spec` from plain data. Raises InputError, with a line for each key that is wrong."""
    if not isinstance(data, dict):
        example = ", ".join(f"'{key}: {value}'" for key, value in _EXAMPLES.items())
        raise InputError(f"{origin.name}: holds no keys. The shortest file has the lines {example}.")
    try:
        spec = Spec.model_validate(data)
    except ValidationError as error:
        raise _input_error(error, data, origin) from None
    with origin.locating():
        check_combinations(spec)
    return spec


def _input_error(error: ValidationError, data: Any, origin: Origin) -> InputError:
    findings = error.errors()
    problems = [_reword(finding, data) for finding in findings]
    # A value that fits no member of a union is reported for each member: the deepest says the most.
    deepest = [problem for problem in problems if not _has_problem_below(problem.path, problems)]
    first_at_key = {problem.path: problem for problem in reversed(deepest)}
    lines = [origin.describe(problem) for problem in reversed(first_at_key.values())]
    message = "\n".join(lines[:_MAX_REPORTED])
    unknown_keys = [
        origin.in_file(_path_in(data, finding["loc"]))
        for finding in findings
        if finding["type"] == "extra_forbidden"
    ]
    if unknown_keys:
        return UnknownKeysError(message, unknown_keys)
    return InputError(message)


def refuse_subproc(env: Env) -> None:
    """Refuses `vec_env: subproc`. Call it for a factory that returns a vector env."""
    if env.vec_env == "subproc":
        raise SpecError(
            ("env", "vec_env"), "does not apply to a factory's own vector env. Remove it.", env.vec_env
        )


def check_vector_keys(env: Env) -> None:
    """Raises SpecError for keys of `env` that mix single envs with a vector env."""
    if (name := env.n_envs_kwarg) is not None:
        at = ("env", "n_envs_kwarg")
        if env.factory is None:
            raise SpecError(at, "is for `factory`. For an id's own vector env, set `vec_env: native`.", name)
        refuse_subproc(env)
        for layer in ARGUMENT_LAYERS:
            arguments = getattr(env, layer)
            if name in arguments:
                problem = "is filled in, as `n_envs_kwarg` names it. Remove it, and set env.n_envs."
                raise SpecError(("env", layer, name), problem, arguments[name])
    if env.is_vector and env.parallel:
        raise SpecError(("env", "parallel"), "is for single envs, and this is a vector env. Remove it.", True)
    for key in ("wrappers", "eval_wrappers"):
        if env.is_vector and getattr(env, key):
            if env.factory:
                fix = "Wrap the envs in the factory, or use `vec_wrappers`."
            else:
                fix = "Remove them, or `vec_env: native`."
            problem = f"are for single envs, and this is a vector env. {fix}"
            raise SpecError(("env", key), problem, getattr(env, key))


def check_combinations(spec: Spec) -> None:
    """Checks the rules that span several keys, and the values of keys that may hold a distribution."""
    space = Space(spec)
    check_vector_keys(spec.env)
    if (then := spec.criteria.then) is not None and then.name == spec.search.metric:
        raise SpecError(("search", "then", "metric"), "is search.metric already. Name another.", then.name)
    _check_env_values(space)
    _check_evaluation_count(spec)
    if spec.log.info_skip and spec.log.info != "auto":
        raise SpecError(("log", "info_skip"), "applies to `info: auto` only. Remove it.", spec.log.info_skip)
    _check_methods(space)
    space.check_satisfiable()
    _check_written_configs(space)


def _check_env_values(space: Space) -> None:
    """Checks every value that the searchable keys of `env` may take, which pydantic can't do for a distribution."""
    spec = space.spec
    for key in ("n_envs", "frame_stack"):
        most = hyperparameter(key).highest
        for value in space.possible_values(("env", key)):
            if value is None and key == "frame_stack":
                continue
            if not (is_number(value) and 1 <= value <= most and value == int(value)):
                raise SpecError(
                    ("env", key), f"must be a whole number from 1 to {most}, without quotes.", value
                )
            if key == "n_envs" and value > 1 and spec.env.single_instance and not spec.env.is_vector:
                raise SpecError(("env", key), "single_instance allows one env. Set n_envs to 1.", value)
            if key == "n_envs" and spec.env.max_open and value >= spec.env.max_open:
                problem = f"leaves evaluation no env beside {value} in training. Raise it, or remove it."
                raise SpecError(("env", "max_open"), problem, spec.env.max_open)
        _refuse_fractions(space, f"env.{key}")
    for value in space.possible_values(("env", "normalize")):
        if not isinstance(value, bool | dict):
            raise SpecError(("env", "normalize"), "must be true, false or VecNormalize's arguments.", value)
    for value in space.possible_values(("env", "scale_actions")):
        if not isinstance(value, bool):
            raise SpecError(("env", "scale_actions"), "must be true or false.", value)


def _check_evaluation_count(spec: Spec) -> None:
    is_timed = spec.total_timesteps == UNLIMITED_STEPS and spec.search.time_budget is not None
    if spec.n_evaluations > MAX_EVALUATIONS and not is_timed:
        least = -(-spec.total_timesteps // MAX_EVALUATIONS)
        problem = (
            f"makes more than {MAX_EVALUATIONS:,} evaluations. It counts env steps: use {least} or more."
        )
        raise SpecError(("eval", "every"), problem, spec.eval.every)


def _check_written_configs(space: Space) -> None:
    """Checks that the baseline and each `try_first` config make a valid config."""
    for at, params in space.written_out({}).items():
        try:
            space.config(params)
        except ValidationError as error:
            path = error.errors()[0]["loc"][:2]
            if path[0] == "callbacks":
                raise SpecError(at, "`callbacks` must be a list, as at the top of the file.") from None
            raise SpecError(at, f"{format_key(path)} must have the form that it has under `env`.") from None


def _check_methods(space: Space) -> None:
    """Checks that the searcher and the scheduler suit the space and each other."""
    searcher = space.spec.search.searcher
    scheduler = space.spec.search.scheduler
    if searcher.name == "grid":
        space.check_grid()
        if warm_start := space.spec.to_data()["search"]["warm_start"]:
            problem = "a grid tries every point anyway. Remove this, or use the searcher auto."
            raise SpecError(("search", "warm_start"), problem, warm_start)
    if isinstance(scheduler, Asha) and scheduler.reduction_factor < LEAST_REDUCTION_FACTOR:
        problem = (
            f"is so near 1 that no trial would stop. Use at least {LEAST_REDUCTION_FACTOR}; 2 to 4 is usual."
        )
        raise SpecError(("search", "scheduler", "reduction_factor"), problem, scheduler.reduction_factor)
    if scheduler.changes_values:
        _check_mutable(space)
        if isinstance(searcher, ImportedClass):
            problem = (
                f"has nothing to learn from, as {scheduler.label} draws all its members at the start and then "
                "changes their values. Remove it, or use another scheduler."
            )
            raise SpecError(("search", "searcher"), problem, searcher.label)


def _refuse_fractions(space: Space, name: str) -> None:
    if name in space.parameters and space.parameters[name].distribution.values() is None:
        raise SpecError(space.parameters[name].path, "takes whole numbers. Use int, pow2 or choice.")


def refuse_seeds(spec: Spec) -> None:
    """Refuses the seeds of a config in a file that is to be searched."""
    for path, seed in ((("seed",), spec.seed), (("eval", "seed"), spec.eval.seed)):
        if seed is not None:
            raise SpecError(path, "belongs to a config. A search derives its seeds from `search.seed`.", seed)


def _check_mutable(space: Space) -> None:
    problem = "can't change while a model trains, as pbt and pb2 require."
    for parameter in space.parameters.values():
        if is_structural(parameter.path):
            raise SpecError(parameter.path, f"{problem} Give it one fixed value.")
    for at, params in space.written_out({}).items():
        for name, value in params.items():
            if is_structural(tuple(name.split("."))):
                raise SpecError(at, f"{name} {problem} Set it for all trials.", value)


def is_structural(path: KeyPath) -> bool:
    """Whether the key at this path is fixed once a model is built, as the size of its network is."""
    return path[0] != "callbacks" and hyperparameter(path[1]).structural


def _has_problem_below(path: KeyPath, problems: list[SpecError]) -> bool:
    depth = len(path)
    return any(len(problem.path) > depth and problem.path[:depth] == path for problem in problems)


def _reword(finding: Any, data: Any) -> SpecError:
    """Turns one of pydantic's findings into an error that says how to mend the key."""
    kind = finding["type"]
    value = finding["input"]
    location = finding["loc"]
    if kind == "missing":
        return SpecError(
            location, f"is missing. Add a line such as '{location[0]}: {_EXAMPLES[location[0]]}'."
        )
    path = _path_in(data, location)
    if kind in ("extra_forbidden", "invalid_key"):
        return SpecError(path, f"unknown key. {_suggest_key(location)}", value)
    if kind == "value_error":
        return SpecError(path, str(finding["ctx"]["error"]), value)
    if kind == "literal_error":
        allowed = finding["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return SpecError(path, f"unknown value. {suggest(value, allowed)}", value)
    if path == ("confirm",):
        return SpecError(path, "must be false, or a mapping such as {top: 3, seeds: 3}.", value)
    if path == ("log", "info"):
        return SpecError(path, "must be `auto`, or a mapping such as {damage: sum}.", value)
    return SpecError(path, _WORDING.get(kind, finding["msg"].replace("Input should", "must") + "."), value)


def _path_in(data: Any, location: KeyPath) -> KeyPath:
    """Pydantic's location, less the names of union members, which are not keys of the file."""
    path = []
    for part in location:
        if (inner := tree.get(data, (part,))) is not ABSENT:
            path.append(part)
            data = inner
    return tuple(path)


def _sections(annotation: Any) -> list[type[BaseModel]]:
    """The models that a field's type allows, also inside unions and lists."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [section for argument in typing.get_args(annotation) for section in _sections(argument)]


def _names_of(section: type[BaseModel]) -> tuple[Any, ...]:
    if "name" not in section.model_fields:
        return ()
    return typing.get_args(section.model_fields["name"].annotation)


def _suggest_key(location: KeyPath) -> str:
    """Advice for an unknown key: the section where it belongs, or the known key that is most like it."""
    sections: list[type[BaseModel]] = [Spec]
    for part in location[:-1]:
        if part in sections[0].model_fields:
            sections = _sections(sections[0].model_fields[str(part)].annotation)
        else:
            # This part is no key, but the name of a union's member, such as `asha`.
            sections = [section for section in sections if part in _names_of(section)] or sections
    key = _OTHER_TOOLS_KEYS.get(str(location[-1]), str(location[-1]))
    if key not in sections[0].model_fields:
        for name, field in Spec.model_fields.items():
            if any(key in section.model_fields for section in _sections(field.annotation)):
                return f"Did you mean '{format_key((name, key))}'? Write it under `{name}`."
    if len(location) == 1 and get_close_matches(key, ["per_algo"], cutoff=0.8):
        return suggest(key, ["per_algo"])
    if len(location) == 1 and not get_close_matches(key, Spec.model_fields, cutoff=0.75):
        return f"The algorithm's arguments go under `hyperparams`. {suggest('', Spec.model_fields)}"
    return suggest(key, sections[0].model_fields)
