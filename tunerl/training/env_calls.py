"""Records what callbacks tell the training envs, so that new envs can be told the same."""

import heapq
import pickle
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from itertools import count
from typing import Any, TypedDict

from stable_baselines3.common.vec_env import VecEnv

from tunerl.errors import cause_of
from tunerl.training.detached_pickles import pickle_detached

# tunerl and SB3 call these methods themselves.
_OWN_METHODS = {"take_episodes", "fault_of_last_step", "reopen", "close", "action_masks"}
# These only report. To repeat them gains nothing, and could overwrite a file with the data of a new env.
_REPORTING = re.compile(r"(get|save|write|dump|export|log|print|plot|render)(_|$)")
# A method that is called more often sets a value at each step, so its early calls no longer matter.
_MOST_CALLS = 1000


class EnvCall(TypedDict):
    """One call of a VecEnv's `env_method` or `set_attr`."""

    kind: str
    name: str
    """Of the env's method or attribute."""
    arguments: bytes
    """A pickle of the other positional arguments and the keyword arguments."""


class EnvCalls:
    """The calls of `env_method` and `set_attr` that a VecEnv gets from now on.

    :param envs: The innermost VecEnv, to which all wrappers pass such calls.
    """

    def __init__(self, envs: VecEnv) -> None:
        self._envs = envs
        self._numbers = count()
        self._by_name: dict[str, deque[tuple[int, EnvCall]]] = defaultdict(lambda: deque(maxlen=_MOST_CALLS))
        self._unrecorded: dict[str, Any] = {"env_method": envs.env_method, "set_attr": envs.set_attr}
        # Not a VecEnvWrapper: SB3's EvalCallback demands that its env has the same wrappers as the training env.
        vars(envs).update(env_method=self._env_method, set_attr=self._set_attr)

    def stop(self) -> None:
        for kind in self._unrecorded:
            vars(self._envs).pop(kind, None)

    @property
    def recorded(self) -> list[EnvCall]:
        """The calls, in their order."""
        return [call for _, call in heapq.merge(*self._by_name.values())]

    def add(self, calls: Iterable[EnvCall]) -> None:
        for call in calls:
            self._by_name[call["name"]].append((next(self._numbers), call))

    def repeat(self, calls: Iterable[EnvCall]) -> None:
        """Makes these calls without recording them. One that fails is named in the trial's output."""
        failures = {}
        for call in calls:
            try:
                arguments, keywords = pickle.loads(call["arguments"])
                self._unrecorded[call["kind"]](call["name"], *arguments, **keywords)
            except Exception as error:  # such as a method that sums up the episodes so far
                failures[call["name"]] = cause_of(error)
        for name, cause in failures.items():
            print(f"A callback's earlier call of `{name}` could not be repeated on the new envs: {cause}")

    def _env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> Any:
        if method_name in _OWN_METHODS or _REPORTING.match(method_name):
            return self._unrecorded["env_method"](method_name, *arguments, **keywords)
        return self._make("env_method", method_name, arguments, keywords)

    def _set_attr(self, attr_name: str, *arguments: Any, **keywords: Any) -> None:
        self._make("set_attr", attr_name, arguments, keywords)

    def _make(self, kind: str, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        pickled = pickle_detached((arguments, keywords))  # first, as the env may change its arguments
        result = self._unrecorded[kind](name, *arguments, **keywords)
        if pickled is not None:
            self.add([EnvCall(kind=kind, name=name, arguments=pickled)])
        return result
