"""Finds all the names in a file that its env, wrappers, callbacks, algorithm or policy do not take, in one go."""

from contextlib import suppress
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from tunerl.checks.env_arguments import find_unknown_env_arguments
from tunerl.errors import InputError
from tunerl.space.distributions import KINDS
from tunerl.space.space import Space
from tunerl.spacefile.loading import SpaceFile
from tunerl.spec import tree
from tunerl.spec.model import Spec
from tunerl.spec.problems import KeyPath, SpecError, format_key
from tunerl.training.arguments import find_unknown_names
from tunerl.training.hyperparams import find_unknown_hyperparams, find_unknown_policy_kwargs
from tunerl.training.models import algorithm_class, policy_class

# The policy is not known before the env is, so a name passes here if the policy for either of these takes it.
_OBSERVATIONS = spaces.Box(0, 1), spaces.Dict({"part": spaces.Box(0, 1)})


def check_all_names(loaded: SpaceFile) -> None:
    """Raises InputError if several names are unknown. The check that meets a single one says more of its place."""
    lines = describe_unknown_names(loaded)
    if len(lines) > 1:
        raise InputError("\n".join(lines))


def describe_unknown_names(loaded: SpaceFile) -> list[str]:
    """A line for each unknown name, with its place in the file."""
    lines: dict[KeyPath, str] = {}
    for algo, specs in loaded.experiment.specs.items():
        for task, spec in enumerate(specs):
            origin = loaded.origin_of(algo, task)
            errors = []
            with suppress(InputError):  # a module that is missing is reported by the checks that follow
                errors += find_unknown_env_arguments(spec)
            with suppress(InputError):
                errors += _of_model(spec, spec.hyperparams or {}, spec.env.normalize)
                errors += find_unknown_in_written_configs(spec, errors)
            for error in errors:
                lines.setdefault(origin.in_file(error.path), origin.describe(error))
    return list(lines.values())


def _is_plain_mapping(value: Any) -> bool:
    return isinstance(value, dict) and value.keys().isdisjoint((*KINDS, "value"))


def _of_model(spec: Spec, hyperparams: dict[str, Any], normalize: Any) -> list[SpecError]:
    policies = []
    for observations in _OBSERVATIONS:
        with suppress(SpecError):
            policies.append(policy_class(spec, observations))
    errors = find_unknown_hyperparams(hyperparams, algorithm_class(spec), policies[0] if policies else object)
    if policies and _is_plain_mapping(arguments := hyperparams.get("policy_kwargs")):
        first, *others = (find_unknown_policy_kwargs(dict(arguments or {}), policy) for policy in policies)
        errors += [
            error
            for error in first
            if all(error.path in [other.path for other in policy_errors] for policy_errors in others)
        ]
    if _is_plain_mapping(normalize):
        errors += find_unknown_names(VecNormalize, normalize, ("env", "normalize"), hidden=("venv",))
    return errors


def find_unknown_in_written_configs(spec: Spec, known: list[SpecError]) -> list[SpecError]:
    """The errors in the baseline and in `try_first`, at the keys that they have there."""
    space = Space(spec)
    errors = []
    for at, params in space.written_out({}).items():
        config = space.config(params)
        for error in find_unknown_env_arguments(config) + _of_model(
            spec, config.hyperparams, config.env.normalize
        ):
            if error.path not in [known_error.path for known_error in known]:
                keys = [
                    key for key in tree.get(spec.to_data(), at) if f".{key}." in f".{format_key(error.path)}."
                ]
                errors.append(
                    SpecError((*at, keys[0] if keys else error.path[-1]), error.problem, error.value)
                )
    return errors
