"""Carries Gymnasium ids that only the calling program has registered to workers, resumes and exports."""

import runpy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tunerl.spec import carrier
from tunerl.spec.code import resolve
from tunerl.spec.model import Env
from tunerl.spec.problems import SpecError

Registry = dict[str, EnvSpec]


@cache
def _gymnasiums_own() -> Registry:
    """What a new process finds in the registry. Gymnasium keeps no list of that, so its module is run again."""
    present = dict(gym.registry)
    gym.registry.clear()
    try:
        runpy.run_path(str(gym.envs.__file__))
        return dict(gym.registry)
    finally:
        gym.registry.clear()
        gym.registry.update(present)


def callers_registrations() -> Registry:
    """The ids that a new process would lack. Ask before the space's own modules are imported."""
    own = _gymnasiums_own()
    # Some of Gymnasium's entry points are functions, which are new objects each time that its module is run.
    return {
        name: each
        for name, each in gym.registry.items()
        if name not in own
        or (each != own[name] and getattr(each.entry_point, "__module__", None) != gym.envs.__name__)
    }


@contextmanager
def noting_use(registrations: Registry) -> Iterator[list[str]]:
    """Lists those of the ids that are made within the block, also by another env or by a factory."""
    made: list[str] = []

    def noting(entry: EnvSpec) -> EnvSpec:
        def create(**kwargs: Any) -> Any:
            made.append(entry.id)
            creator: Any = entry.entry_point
            return (load_env_creator(creator) if isinstance(creator, str) else creator)(**kwargs)

        return replace(entry, entry_point=create)

    present = {name: gym.registry[name] for name in registrations if name in gym.registry}
    gym.registry.update({name: noting(entry) for name, entry in present.items() if entry.entry_point})
    try:
        yield made
    finally:
        gym.registry.update(present)


def carried(registrations: Registry, used: Iterable[object]) -> str | None:
    """An import path for those of the registrations that are named in `used`, with or without a version."""
    names = {name for name in used if isinstance(name, str)}
    needed = {n: each for n, each in registrations.items() if n in names or n.rpartition("-v")[0] in names}
    for name, each in needed.items():
        if isinstance(each.entry_point, str) and each.entry_point.startswith("__main__:"):
            needed[name] = replace(each, entry_point=resolve(each.entry_point, ("env",)))
    try:
        return carrier.carry(needed, "registrations") if needed else None
    except Exception as error:
        problem = (
            f"is registered in this process only, and can't be pickled for the workers ({error}). "
            "Register it in a module, and write module:Id."
        )
        raise SpecError(("env",), problem, next(iter(needed))) from error


@contextmanager
def registered(env: Env) -> Iterator[None]:
    """Puts an env's carried ids into Gymnasium's registry. What the program itself has there comes back after."""
    ours: Registry = resolve(env.registrations, ("env", "registrations")) if env.registrations else {}
    theirs = {name: gym.registry[name] for name in ours if name in gym.registry}
    gym.registry.update(ours)
    try:
        yield
    finally:
        gym.registry.update(theirs)
