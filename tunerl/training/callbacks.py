"""Makes the SB3 callbacks that a config names."""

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
    """The callbacks, each followed by those that it holds, as a CallbackList or `EveryNTimesteps` does."""
    listed = []
    for callback in callbacks:
        listed.append(callback)
        if isinstance(callback, CallbackList):
            listed += with_members(callback.callbacks)
        elif isinstance(callback, EventCallback) and callback.callback is not None:
            listed += with_members([callback.callback])
    return listed
