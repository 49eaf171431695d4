"""Makes the SB3 callbacks that a config names, and looks into them."""

import inspect
from types import CodeType

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

from tunerl.spec.config import TrainConfig
from tunerl.spec.references import resolved_arguments
from tunerl.spec.values import split_component
from tunerl.usercode.code_root import resolve


def make_callbacks(config: TrainConfig) -> list[BaseCallback]:
    """A new callback for each of the config's. For an object that was given in Python, that is a copy."""
    callbacks = []
    for position, component in enumerate(config.callbacks):
        path, arguments = split_component(component)
        at = ("callbacks", position)
        callbacks.append(resolve(path, at)(**resolved_arguments(arguments, (*at, path))))
    return callbacks


def with_members(callbacks: list[BaseCallback]) -> list[BaseCallback]:
    """The callbacks, each followed by those that it calls: a CallbackList's, or an EvalCallback's for its events."""
    listed = []
    for callback in callbacks:
        listed.append(callback)
        if isinstance(callback, CallbackList):
            listed += with_members(callback.callbacks)
        elif isinstance(callback, EventCallback):
            children = [callback.callback, getattr(callback, "callback_on_new_best", None)]
            listed += with_members([child for child in children if child is not None])
    return listed


def reaches_into_envs(callbacks: list[BaseCallback]) -> bool:
    """Whether the code of these callbacks may take hold of an env itself, as in `training_env.envs[0]`."""
    classes = {base for callback in callbacks for base in type(callback).__mro__}
    waiting = [member for base in classes for member in vars(base).values()]
    seen = set()
    while waiting:
        member = waiting.pop()
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        if str(function.__module__).startswith("stable_baselines3"):
            continue
        words = _words_of(function.__code__)
        if words & {"envs", "unwrapped"}:
            return True
        helpers = [function.__globals__.get(word) for word in words]
        decorated = inspect.getclosurevars(function).nonlocals.values()
        waiting += filter(inspect.isfunction, [*helpers, *decorated])
    return False


def _words_of(code: CodeType) -> set[str]:
    """The names and the strings in this code, and in the functions and comprehensions within it."""
    words = {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))}
    return words.union(*map(_words_of, filter(inspect.iscode, code.co_consts)))
