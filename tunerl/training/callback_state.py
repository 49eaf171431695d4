"""Carries what a user's callbacks have changed from one checkpoint into the training that goes on from it."""

import pickle
from collections import deque
from collections.abc import Collection
from functools import cached_property
from inspect import signature
from typing import Any, TypedDict

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from tunerl.errors import cause_of
from tunerl.spec.values import is_number
from tunerl.training.callbacks import reaches_into_envs, with_members
from tunerl.training.continuing import begin_new_episodes
from tunerl.training.env_calls import EnvCall, EnvCalls
from tunerl.training.live_objects import LiveObjects
from tunerl.training.models import weights

# SB3 sets these on every callback.
_SET_BY_SB3 = {"locals", "globals", "model", "parent", "num_timesteps"}
# SB3 derives these from hyperparameters, so a callback has to replace them to change a rate.
_SCHEDULES = {"lr_schedule", "exploration_schedule"}

# For each attribute that has changed: its pickle, and its value at the start of training if that was a number.
Changes = dict[str, tuple[bytes, float | None]]


class CallbackState(TypedDict):
    """All that callbacks have changed since the start of a training. Its pickle names no class of tunerl."""

    changes: dict[str, Changes]
    """Of the model and of each callback, by its label."""
    trainable: list[bool]
    """Which of the model's weights are not frozen."""
    env_calls: list[EnvCall]


class _NotKept(Exception):
    """A change that no checkpoint can hold. The message says which."""


class CallbackKeeper(BaseCallback):
    """Lets the callbacks before it in the list go on where those of a checkpoint left off.

    A race pauses its trials, and each continues with new callbacks and new envs. Say that a curriculum had set its
    own `level` to 2, and called `env_method("make_harder")` twice. The new callback then gets that `level`, and the
    new envs get those two calls.

    Only changes after the callbacks' `on_training_start` are kept, so the files that a callback opens there are its
    own. And either all changes are kept or none, as a callback that remembers making one will not make it again.

    :param envs: The innermost training VecEnv.
    :param earlier: What `to_bytes` gave at the checkpoint, if the training goes on from one.
    """

    needs_steps = False

    def __init__(
        self, callbacks: list[BaseCallback], model: Any, envs: VecEnv, seed: int, earlier: bytes | None
    ) -> None:
        super().__init__()
        self._members = with_members(callbacks)
        self._seed = seed
        self._earlier = earlier
        self._env_calls = EnvCalls(envs, LiveObjects(model, self._members))
        self._calls_at_start: list[EnvCall] = []
        self._watched: dict[str, _Attributes] = {}
        self._has_explained = False

    def _on_training_start(self) -> None:
        # Again, as `learn()` has made further parts of the model by now.
        live = self._env_calls.live = LiveObjects(self.model, self._members)
        self._calls_at_start = self._env_calls.take()
        self._watched["the model"] = _Hyperparameters(self.model, live)
        for position, member in enumerate(self._members):
            self._watched[f"callback {position}, {type(member).__name__}"] = _Attributes(member, live)
        if self._earlier is not None:
            self._restore(pickle.loads(self._earlier))

    def _on_step(self) -> bool:
        return True

    def _restore(self, state: CallbackState) -> None:
        try:
            loaded = {
                label: self._watched[label].load(changes) for label, changes in state["changes"].items()
            }
        except Exception as error:  # the user's code has changed since
            print(f"tunerl: the callbacks start anew, as their state can't be loaded: {cause_of(error)}")
            return
        for label, values in loaded.items():
            self._watched[label].restore(values)
        for tensor, is_trainable in zip(weights(self.model), state["trainable"], strict=False):
            tensor.requires_grad_(is_trainable)
        if state["env_calls"]:
            self._env_calls.repeat(state["env_calls"])
            for call in state["env_calls"]:
                self._env_calls.add(call)
            begin_new_episodes(self.model, self._seed)

    def repeat_env_calls(self) -> None:
        """Tells envs that have been opened anew what the closed ones were told."""
        self._env_calls.repeat(self._calls_at_start + self._env_calls.recorded)

    def to_bytes(self) -> bytes | None:
        """The state for a checkpoint, or None if the callbacks will have to start anew."""
        if not self._watched:  # training has yet to start
            return self._earlier
        try:
            return pickle.dumps(self._state())
        except _NotKept as error:
            if not self._has_explained:
                print(
                    f"tunerl: after a pause, the callbacks and what they have set will start anew: {error}."
                )
            self._has_explained = True
            return None

    @cached_property
    def _reaches_into_envs(self) -> bool:
        return reaches_into_envs(self._members)

    def _state(self) -> CallbackState:
        if self._reaches_into_envs:
            raise _NotKept(
                "a callback uses `envs` or `unwrapped`, where tunerl sees only env_method and set_attr"
            )
        if self._env_calls.missed is not None:
            raise _NotKept(f"the arguments of `{self._env_calls.missed}` can't be stored")
        return CallbackState(
            changes={label: watched.changes() for label, watched in self._watched.items()},
            trainable=[tensor.requires_grad for tensor in weights(self.model)],
            env_calls=self._env_calls.recorded,
        )

    def close(self) -> None:
        self._env_calls.stop()


class _Attributes:
    """A callback's attributes, and how they have changed since this was made."""

    def __init__(self, owner: object, live: LiveObjects) -> None:
        self._owner = owner
        self._live = live
        self._at_start = self._values()
        self._pickles_at_start = {name: live.dumps(value) for name, value in self._at_start.items()}

    def _names(self) -> Collection[str]:
        return vars(self._owner).keys() - _SET_BY_SB3

    def _values(self) -> dict[str, Any]:
        return {name: vars(self._owner)[name] for name in self._names()}

    def _number_at_start(self, name: str) -> float | None:
        value = self._at_start.get(name)
        return value if is_number(value) else None

    def changes(self) -> Changes:
        """Raises _NotKept if a changed value can't be stored."""
        changes = {}
        for name, value in self._values().items():
            pickled = self._live.dumps(value)
            is_same_object = name in self._at_start and value is self._at_start[name]
            if pickled == self._pickles_at_start.get(name) and (pickled is not None or is_same_object):
                continue
            if pickled is None:
                raise _NotKept(f"{type(self._owner).__name__}.{name} can't be stored")
            changes[name] = pickled, self._number_at_start(name)
        return changes

    def load(self, changes: Changes) -> dict[str, Any]:
        """The values to restore. A number that has started from another value is left out: a population chose that."""
        return {
            name: self._live.loads(pickled)
            for name, (pickled, number_at_start) in changes.items()
            if number_at_start == self._number_at_start(name)
        }

    def restore(self, values: dict[str, Any]) -> None:
        attributes = vars(self._owner)
        for name, value in values.items():
            if not _refill(attributes.get(name), value):
                attributes[name] = value


def _refill(fresh: Any, saved: Any) -> bool:
    """Puts a saved container's items into the fresh one, which the callback may have shared with an env at the start.

    :return: False if they are no containers of one type.
    """
    if type(fresh) is not type(saved) or fresh is saved or not isinstance(saved, dict | set | list | deque):
        return False
    fresh.clear()
    if isinstance(saved, dict | set):
        fresh.update(saved)
    else:
        fresh.extend(saved)
    return True


class _Hyperparameters(_Attributes):
    """Those attributes of a model that are settings, as opposed to what it learns and counts."""

    def _names(self) -> Collection[str]:
        return vars(self._owner).keys() & {*signature(type(self._owner)).parameters, *_SCHEDULES}
