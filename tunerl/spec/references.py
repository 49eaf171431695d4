"""Reads the environment variables that a spec refers to with `{from_env: NAME}`.

A spec keeps its references for good. Each process reads a variable just as it passes the value to the user's code.
"""

from typing import Any

from tunerl.secrecy.literals import FROM_ENV, is_reference, read_variable, references, with_references
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import KeyPath, SpecError


class UnsetVariableError(SpecError):
    """A spec refers to an environment variable that this process lacks."""


def resolve_references(value: Any, at: KeyPath) -> Any:
    """A copy of a value at the key `at`, with the variable's text in place of each reference."""
    if is_reference(value):
        return _read(value[FROM_ENV], at)
    if isinstance(value, dict):
        return resolved_arguments(value, at)
    if isinstance(value, list):
        return [resolve_references(item, (*at, index)) for index, item in enumerate(value)]
    return value


def resolved_arguments(arguments: dict[str, Any], at: KeyPath) -> dict[str, Any]:
    """As `resolve_references`, for the arguments of a call. One of them may itself be named `from_env`."""
    return {name: resolve_references(value, (*at, name)) for name, value in arguments.items()}


def require_variables(data: Any) -> None:
    """Raises UnsetVariableError unless every variable that a spec's data refers to is set."""
    for path, name in references(data).items():
        _read(name, path)


def shareable(config: TrainConfig) -> TrainConfig:
    """The config as an export has it, with a reference for each secret that a run of an earlier release wrote out."""
    data = {"env": config.env.model_dump(), "callbacks": config.callbacks}
    replaced = with_references(data, config.not_secret or ())
    return config if replaced == data else config.changed(**replaced)


def variables_for_shareable(config: TrainConfig) -> dict[str, str]:
    """The variables with which `shareable(config)` builds the same env as the config itself."""
    written = config.to_data()
    values = {name: tree.get(written, path) for path, name in references(shareable(config).to_data()).items()}
    return {name: str(value) for name, value in values.items() if not is_reference(value)}


def _read(name: str, at: KeyPath) -> str:
    value = read_variable(name, at)
    if value is None:
        raise UnsetVariableError(
            at, f"the environment variable {name} is not set. Set it, as in: export {name}=..."
        )
    return value
