"""Translates a trial's parameters into SB3's arguments, from the names of the Zoo and of Optuna's SB3 example.

Any other name is taken as it is. An argument goes by its last name alone, such as `net_arch`, as it does in a study.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tunerl.preparation.optuna_studies.study import Study, StudyTrial
from tunerl.spec.algorithms import hyperparameter
from tunerl.spec.values import is_number

_RENAMED = {
    "lr": "learning_rate",
    "lr_schedule": "learning_rate.schedule",
    "noise_type": "action_noise.type",
    "noise_std": "action_noise.sigma",
}
# Patterns of names whose number stands for another, with the argument's name as the group.
_ENCODINGS: dict[str, Callable[[float], float]] = {
    r"one_minus_(\w+)": lambda gap: 1 - gap,
    r"(\w+)_pow": lambda exponent: 2 ** min(exponent, 64),
    r"exponent_(\w+)": lambda exponent: 2 ** min(exponent, 64),
}
_NETWORKS = {
    "tiny": [64],
    "small": [64, 64],
    "medium": [256, 256],
    "big": [400, 300],
    "large": [256, 256, 256],
    "verybig": [512, 512, 512],
}
_NETWORKS_OF_ARS = {"linear": [], "tiny": [16], "small": [32]}


@dataclass(frozen=True)
class Argument:
    """A value that a trial trained with."""

    value: Any
    source: str | None = None
    """The study's parameter that gave it. None for one that was fixed, or that follows from others."""


Arguments = dict[str, Argument]


def translate(trial: StudyTrial) -> Arguments:
    """The arguments that a trial's parameters stand for, by SB3's names."""
    arguments = {}
    for source, stored in trial.params.items():
        name, value = _decode(source, stored)
        arguments[name] = Argument(_true_value(trial, name, value), source)

    size = trial.params.get("net_arch")
    networks = _NETWORKS_OF_ARS if "delta_std" in arguments else _NETWORKS
    has_zoo_network = isinstance(size, str) and size in networks
    if has_zoo_network:
        arguments["net_arch"] = Argument(networks[str(size)], "net_arch")
        _apply_zoo_conventions(trial, arguments)
    _derive_arguments(arguments)
    return arguments


def _decode(name: str, value: Any) -> tuple[str, Any]:
    for pattern, decode in _ENCODINGS.items():
        if is_number(value) and (match := re.fullmatch(pattern, name)):
            return match[1], decode(value)
    return _RENAMED.get(name, name), value


def _true_value(trial: StudyTrial, name: str, value: Any) -> Any:
    """The number that the objective noted beside a parameter, or else the parameter's own value.

    Optuna's SB3 example draws 1 - gamma under the name `gamma`, and notes the discount as the attribute `gamma_`.
    """
    noted = trial.user_attrs.get(f"{name}_", trial.user_attrs.get(name))
    return noted if is_number(noted) and is_number(value) else value


def _apply_zoo_conventions(trial: StudyTrial, arguments: Arguments) -> None:
    """Adds what the Zoo's samplers do with their draws, of which a study shows no sign."""
    if "train_freq" in arguments:
        arguments.setdefault("gradient_steps", Argument(arguments["train_freq"].value))
    # Before it drew powers of two, the Zoo cut an on-policy batch down to the steps of one env.
    sizes = [trial.params.get(name) for name in ("batch_size", "n_steps")]
    if "gae_lambda" in arguments and all(map(is_number, sizes)):
        shorter = min(arguments["batch_size"].value, arguments["n_steps"].value)
        arguments["batch_size"] = Argument(shorter, "batch_size")


def _derive_arguments(arguments: Arguments) -> None:
    """Replaces the Zoo's parameters that give one argument in terms of another."""
    values = {name: argument.value for name, argument in arguments.items()}

    def are_positive(*names: str) -> bool:
        return all(is_number(values.get(name)) and values[name] > 0 for name in names)

    def replace(source: str, name: str, value: Any) -> None:
        del arguments[source]
        arguments[name] = Argument(value, source)

    if are_positive("train_freq", "subsample_steps"):
        replace(
            "subsample_steps", "gradient_steps", max(values["train_freq"] // values["subsample_steps"], 1)
        )
    if are_positive("n_delta", "top_frac_size"):
        replace("top_frac_size", "n_top", max(int(values["top_frac_size"] * values["n_delta"]), 1))
    if values.get("episodic") is True:
        # It trained after each episode, with one update for each of its steps. This is the same number of updates.
        replace("episodic", "train_freq", 1)
        arguments["gradient_steps"] = Argument(-1)
    elif values.get("episodic") is False:
        del arguments["episodic"]
    if "action_noise.type" in values and values["action_noise.type"] is None:
        # The Zoo draws a `noise_std` even then.
        arguments["action_noise.type"] = Argument("none")
        arguments["action_noise.sigma"] = Argument(0.0, "noise_type")
    if "learning_rate" in values:
        arguments.setdefault("learning_rate.schedule", Argument("constant"))


def misleading_names(study: Study) -> set[str]:
    """The arguments, such as `gamma`, that belong near 1 and are below 0.5 in every trial.

    The objective most likely subtracted them from 1, but nothing in the study says so.
    """
    values: dict[str, list[Any]] = {}
    for trial in study.trials:
        for name, argument in translate(trial).items():
            if hyperparameter(name).near_one and argument.source == name and is_number(argument.value):
                values.setdefault(name, []).append(argument.value)
    return {name for name, drawn in values.items() if max(drawn) < 0.5}
