"""Makes Gymnasium ids that only the calling program has registered available to workers, resumes and exports."""

import runpy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tunerl.spec.env_keys import Env
from tunerl.spec.problems import SpecError
from tunerl.usercode import pickled_modules
from tunerl.usercode.code_root import resolve

Registry = dict[str, EnvSpec]


@cache
def _gymnasiums_own() -> Registry:
    """The registry as a new process would find it. Gymnasium keeps no copy, so its `envs` module is run again."""
    present = dict(gym.registry)
    gym.registry.clear()
    try:
        runpy.run_path(str(gym.envs.__file__))
        return dict(gym.registry)
    finally:
        gym.registry.clear()
        gym.registry.update(present)


def callers_registrations() -> Registry:
    """The registrations that a new process would lack. Call it before the space's own modules are imported."""
    built_in = _gymnasiums_own()
    # Some of Gymnasium's entry points are functions, which are new objects each time that its module is run.
    return {
        name: env_spec
        for name, env_spec in gym.registry.items()
        if name not in built_in
        or (
            env_spec != built_in[name]
            and getattr(env_spec.entry_point, "__module__", None) != gym.envs.__name__
        )
    }


@contextmanager
def noting_use(registrations: Registry) -> Iterator[list[str]]:
    """Yields a list that collects which of these ids are made within the block, even by another env or a factory."""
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


def pack_registrations(registrations: Registry, used: Iterable[object]) -> str | None:
    """Pickles the registrations named in `used`, with or without a version, for the workers.

    Returns an import path for them, or None if there are none.
    """
    names = {name for name in used if isinstance(name, str)}
    needed = {
        n: env_spec for n, env_spec in registrations.items() if n in names or n.rpartition("-v")[0] in names
    }
    for name, env_spec in needed.items():
        if isinstance(env_spec.entry_point, str) and env_spec.entry_point.startswith("__main__:"):
            needed[name] = replace(env_spec, entry_point=resolve(env_spec.entry_point, ("env",)))
    try:
        return pickled_modules.carry(needed, "registrations") if needed else None
    except Exception as error:
        problem = (
            f"is registered in this process only, and can't be pickled for the workers ({error}). "
            "Register it in a module, and write module:Id."
        )
        raise SpecError(("env",), problem, next(iter(needed))) from error


@contextmanager
def registered(env: Env) -> Iterator[None]:
    """Adds the env's carried ids to Gymnasium's registry, and on exit restores any entries that they replaced."""
    ours: Registry = resolve(env.registrations, ("env", "registrations")) if env.registrations else {}
    theirs = {name: gym.registry[name] for name in ours if name in gym.registry}
    gym.registry.update(ours)
    try:
        yield
    finally:
        gym.registry.update(theirs)
