"""Records what callbacks tell the training envs, so that new envs can be told the same."""

import heapq
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from itertools import count
from typing import Any, TypedDict

from stable_baselines3.common.vec_env import VecEnv

from tunerl.errors import cause_of
from tunerl.training.live_objects import MOST_BYTES, LiveObjects

# tunerl and SB3 call these methods themselves.
_OWN_METHODS = {"take_episodes", "fault_of_last_step", "reopen", "close", "action_masks", "compute_reward"}
# These only report. To repeat them gains nothing, and could overwrite a file with the data of a new env.
_REPORTING = re.compile(r"(get|save|write|dump|export|log|print|plot|render)(_|$)")
# A method that is called more often sets a value again and again, so its early calls no longer matter.
_MOST_CALLS = 1000


class EnvCall(TypedDict):
    """One call of a VecEnv's `env_method` or `set_attr`."""

    kind: str
    name: str
    """Of the env's method or attribute."""
    subject: str
    """The name, with a method's first argument if that is text, as in `set_param wind`. Each has its own limit."""
    arguments: bytes
    """A pickle of the other positional arguments and the keyword arguments."""


class EnvCalls:
    """The calls of `env_method` and `set_attr` that a VecEnv gets from now on.

    :param envs: The innermost VecEnv, to which all wrappers pass such calls.
    """

    def __init__(self, envs: VecEnv, live: LiveObjects) -> None:
        self._envs = envs
        self.live = live
        self.missed: str | None = None
        """The name of a method or attribute whose arguments could not be recorded, if there was one."""
        self._numbers = count()
        self._by_subject: dict[str, deque[tuple[int, EnvCall]]] = defaultdict(deque)
        self._bytes: Counter[str] = Counter()
        self._unrecorded: dict[str, Any] = {"env_method": envs.env_method, "set_attr": envs.set_attr}
        # Not a VecEnvWrapper: SB3's EvalCallback demands that its env has the same wrappers as the training env.
        vars(envs).update(env_method=self._env_method, set_attr=self._set_attr)

    def stop(self) -> None:
        for kind in self._unrecorded:
            vars(self._envs).pop(kind, None)

    @property
    def recorded(self) -> list[EnvCall]:
        """The calls, in their order."""
        return [call for _, call in heapq.merge(*self._by_subject.values())]

    def take(self) -> list[EnvCall]:
        """Returns the calls so far, and begins a new record."""
        calls = self.recorded
        self._by_subject.clear()
        self._bytes.clear()
        self.missed = None
        return calls

    def add(self, call: EnvCall) -> None:
        subject = call["subject"]
        calls = self._by_subject[subject]
        calls.append((next(self._numbers), call))
        self._bytes[subject] += len(call["arguments"])
        while len(calls) > _MOST_CALLS or self._bytes[subject] > MOST_BYTES:
            _, oldest = calls.popleft()
            self._bytes[subject] -= len(oldest["arguments"])

    def repeat(self, calls: Iterable[EnvCall]) -> None:
        """Makes these calls without recording them. One that fails is named in the trial's output."""
        failures = {}
        for call in calls:
            try:
                arguments, keywords = self.live.loads(call["arguments"])
                self._unrecorded[call["kind"]](call["name"], *arguments, **keywords)
            except Exception as error:  # such as a method that sums up the episodes so far
                failures[call["name"]] = cause_of(error)
        for name, cause in failures.items():
            print(
                f"tunerl: a callback's earlier call of `{name}` could not be repeated on the new envs: {cause}"
            )

    def _env_method(self, method_name: str, *arguments: Any, **keywords: Any) -> Any:
        if method_name in _OWN_METHODS or _REPORTING.match(method_name):
            return self._unrecorded["env_method"](method_name, *arguments, **keywords)
        return self._make("env_method", method_name, arguments, keywords)

    def _set_attr(self, attr_name: str, *arguments: Any, **keywords: Any) -> None:
        self._make("set_attr", attr_name, arguments, keywords)

    def _make(self, kind: str, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        pickled = self.live.dumps((arguments, keywords))  # first, as the env may change its arguments
        result = self._unrecorded[kind](name, *arguments, **keywords)
        if pickled is None:
            self.missed = name
            return result
        has_key = kind == "env_method" and len(arguments) > 1 and isinstance(arguments[0], str)
        subject = f"{name} {arguments[0]}" if has_key else name
        self.add(EnvCall(kind=kind, name=name, subject=subject, arguments=pickled))
        return result
