"""Carries what a user's callbacks have changed from one checkpoint into the training that goes on from it."""

import inspect
import pickle
from contextlib import suppress
from typing import Any, TypedDict

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from tunerl.training.callbacks import with_members
from tunerl.training.continuing import begin_new_episodes
from tunerl.training.detached_pickles import pickle_detached
from tunerl.training.env_calls import EnvCall, EnvCalls

# Pickled values, by the name of their attribute.
Attributes = dict[str, bytes]

# SB3 sets these on every callback.
_SET_BY_SB3 = {"locals", "globals", "model", "parent", "num_timesteps"}
# SB3 derives these from hyperparameters, so a callback has to replace them to change a rate.
_SCHEDULES = {"lr_schedule", "exploration_schedule"}


class CallbackState(TypedDict):
    """All that callbacks have changed since the start of a training. Its pickle names no class of tunerl."""

    callbacks: dict[tuple[int, str], Attributes]
    """By each callback's position and class name."""
    model: Attributes
    env_calls: list[EnvCall]


class CallbackKeeper(BaseCallback):
    """Lets the callbacks before it in the list go on where those of a checkpoint left off.

    A race pauses its trials, and each continues with new callbacks and new envs. Say that a curriculum had set its
    own `level` to 2, and called `env_method("make_harder")` twice. The new callback then gets that `level`, and the
    new envs get those two calls.

    Only changes after the callbacks' `on_training_start` are kept. So the files and connections that a callback
    opens there are its own, and population-based training can give it other arguments.

    :param envs: The innermost training VecEnv.
    :param earlier: What `to_bytes` gave at the checkpoint, if the training goes on from one.
    """

    needs_steps = False

    def __init__(self, callbacks: list[BaseCallback], envs: VecEnv, seed: int, earlier: bytes | None) -> None:
        super().__init__()
        members = enumerate(with_members(callbacks))
        self._callbacks = {(position, type(member).__name__): member for position, member in members}
        self._envs = envs
        self._seed = seed
        self._earlier = earlier
        self._env_calls: EnvCalls | None = None

    def _on_training_start(self) -> None:
        self._at_start = {key: _attributes_of(callback) for key, callback in self._callbacks.items()}
        self._settings_at_start = _settings_of(self.model)
        self._env_calls = EnvCalls(self._envs)
        if self._earlier is not None:
            self._restore(pickle.loads(self._earlier), self._env_calls)

    def _on_step(self) -> bool:
        return True

    def _restore(self, state: CallbackState, env_calls: EnvCalls) -> None:
        for key, callback in self._callbacks.items():
            _set_attributes(callback, state["callbacks"].get(key, {}))
        _set_attributes(self.model, state["model"])
        if state["env_calls"]:
            env_calls.repeat(state["env_calls"])
            env_calls.add(state["env_calls"])
            begin_new_episodes(self.model, self._seed)

    def repeat_env_calls(self) -> None:
        """Tells envs that have been opened anew what the closed ones were told."""
        if self._env_calls is not None:
            self._env_calls.repeat(self._env_calls.recorded)

    def to_bytes(self) -> bytes | None:
        if self._env_calls is None:  # training has yet to start
            return self._earlier
        callbacks = {}
        for key, callback in self._callbacks.items():
            callbacks[key] = dict(_attributes_of(callback).items() - self._at_start[key].items())
        settings = _settings_of(self.model)
        replaced = {
            name: value for name, value in settings.items() if value is not self._settings_at_start.get(name)
        }
        state = CallbackState(
            callbacks=callbacks, model=_pickled(replaced), env_calls=self._env_calls.recorded
        )
        return pickle.dumps(state)

    def close(self) -> None:
        if self._env_calls is not None:
            self._env_calls.stop()


def can_be_kept(callbacks: list[BaseCallback]) -> bool:
    """Whether there are callbacks, and none reaches into the envs as in `training_env.envs[0]`.

    Such a change is not recorded. A callback that remembered making it would not make it again.
    """
    classes = {base for callback in with_members(callbacks) for base in type(callback).__mro__}
    methods = [method for base in classes for method in vars(base).values() if inspect.isfunction(method)]
    return bool(callbacks) and not any("envs" in method.__code__.co_names for method in methods)


def _attributes_of(callback: BaseCallback) -> Attributes:
    return _pickled({name: value for name, value in vars(callback).items() if name not in _SET_BY_SB3})


def _settings_of(model: Any) -> dict[str, Any]:
    """The model's hyperparameters, as opposed to what it learns and counts."""
    names = {*inspect.signature(type(model)).parameters, *_SCHEDULES}
    return {name: value for name, value in vars(model).items() if name in names}


def _pickled(values: dict[str, Any]) -> Attributes:
    pickles = {name: pickle_detached(value) for name, value in values.items()}
    return {name: pickled for name, pickled in pickles.items() if pickled is not None}


def _set_attributes(owner: object, attributes: Attributes) -> None:
    for name, pickled in attributes.items():
        with suppress(ImportError, AttributeError):  # the user has since renamed or removed its class
            vars(owner)[name] = pickle.loads(pickled)
