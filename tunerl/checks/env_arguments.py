"""Finds the code that makes an env, and checks the names of its arguments without opening it."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from tunerl.envs.building import registered_spec
from tunerl.envs.registrations import registered
from tunerl.errors import missing_extra
from tunerl.spec.env_keys import ARGUMENT_LAYERS, WRAPPER_KEYS
from tunerl.spec.model import TrainingKeys
from tunerl.spec.problems import KeyPath, SpecError
from tunerl.spec.values import split_component
from tunerl.training.arguments import find_unknown_names
from tunerl.usercode.code_root import import_module, resolve

_TAKEN_BY_MAKE = ("max_episode_steps", "disable_env_checker")
_EXTRAS = {"Box2D": "box2d", "MuJoCo": "mujoco"}
_NAME_THE_MODULE = " Name the module that registers it: write module:Id, as in ale_py:ALE/Pong-v5."


def env_source(spec: TrainingKeys) -> tuple[Any, dict[str, Any]]:
    """The class or function that makes the env, and the arguments that are registered with its id."""
    if spec.env.factory is not None:
        return resolve(spec.env.factory, ("env", "factory")), {}
    at = ("env", "id")
    label = spec.env.label
    module = label.rpartition(":")[0]
    if module:
        import_module(module, at, label)
    try:
        with registered(spec.env):
            entry = registered_spec(label)
        if spec.env.is_vector and entry.vector_entry_point is None:
            problem = f"{label} has no vector form of its own. Use `dummy` or `subproc`."
            raise SpecError(("env", "vec_env"), problem, spec.env.vec_env)
        if not spec.env.is_vector and entry.entry_point is None:
            raise SpecError(at, "has only a vector form. Add `vec_env: native` under `env`.", label)
        creator = entry.vector_entry_point if spec.env.is_vector else entry.entry_point
        return gym.envs.registration.load_env_creator(creator) if isinstance(
            creator, str
        ) else creator, entry.kwargs
    except (gym.error.Error, ImportError) as error:
        for package, extra in _EXTRAS.items():
            if f"{package} is not installed" in str(error):
                raise SpecError(at, str(missing_extra("This env", extra)), label) from None
        advice = "" if module or "Did you mean" in str(error) else _NAME_THE_MODULE
        raise SpecError(at, f"{error}{advice}", label) from None


def check_env_arguments(spec: TrainingKeys) -> None:
    """Checks the argument names of the env, its wrappers and the callbacks. Their values are not checked."""
    for error in find_unknown_env_arguments(spec):
        raise error


def find_unknown_env_arguments(
    spec: TrainingKeys, find: Callable[..., list[SpecError]] = find_unknown_names
) -> list[SpecError]:
    """The errors that `find` gives for the arguments of the env, its wrappers and the callbacks."""
    creator, _ = env_source(spec)
    errors = []
    for key in ARGUMENT_LAYERS:
        arguments = getattr(spec.env, key)
        passed_on = {k: v for k, v in arguments.items() if spec.env.factory or k not in _TAKEN_BY_MAKE}
        errors += find(creator, passed_on, ("env", key))
    for key in ("index_kwarg", "n_envs_kwarg"):
        if (name := getattr(spec.env, key)) is not None:
            errors += [SpecError(("env", key), error.problem, name) for error in find(creator, {name: 0}, ())]
    lists: list[tuple[KeyPath, list[Any]]] = [
        (("env", key), getattr(spec.env, key) or []) for key in (*WRAPPER_KEYS, *WRAPPER_KEYS.values())
    ]
    lists.append((("callbacks",), spec.callbacks))
    for at, components in lists:
        for index, (path, arguments) in enumerate(map(split_component, components)):
            target = resolve(path, (*at, index))
            if (
                at[-1] in ("wrappers", "eval_wrappers")
                and isinstance(target, type)
                and issubclass(target, VecEnv)
            ):
                place = str(at[-1]).replace("wrappers", "vec_wrappers")
                errors.append(SpecError((*at, index), f"wraps a vector env. List it under `{place}`.", path))
            errors += find(target, arguments, (*at, index, path), hidden=("env", "venv"))
    return errors
