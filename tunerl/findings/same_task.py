"""Decides whether two runs were scored on the same task, from their settings and from what they stored of their envs.

Random play may never reach what an argument changes, so the env's arguments must agree. Wrappers may differ, as in an
ablation, if random play has scored alike with both.
"""

import re
from dataclasses import dataclass
from typing import Any

from tunerl.runs.tasks import Task
from tunerl.secrecy.literals import is_reference, references
from tunerl.secrecy.output_filter import MASK
from tunerl.spec.config import TrainConfig
from tunerl.spec.problems import ABSENT
from tunerl.spec.task import Fingerprint, differences
from tunerl.spec.values import split_component

_OWN_REWARD = (None, "env")
_IN_THE_TEST = " in the test"
_IN_TRAINING = " in training"
_NUMBERED_MASK = re.compile(re.escape(MASK) + r"\d*")


@dataclass(frozen=True)
class ScoredTask:
    """The env on which a run's tested config was scored."""

    config: TrainConfig
    baseline: TrainConfig
    """The config with which the fingerprint was taken."""
    task: Task

    def is_same_as(self, other: "ScoredTask") -> bool:
        """Whether the settings of both describe one task. Its code or data may still have changed."""
        mine = [self._arguments_beside(other), self._wrappers]
        theirs = [other._arguments_beside(self), other._wrappers]
        if self._fixed_settings != other._fixed_settings or not _agree(mine[0], theirs[0]):
            return False
        if not self._has_wrappers_of(other):
            return self._scores_as(other)
        # A variable may hold another split or level, and then the env behaves otherwise.
        has_unknown_values = mine != theirs or bool(references(mine))
        return not (has_unknown_values and differences(self._fingerprint, other._fingerprint))

    def behaves_otherwise(self, other: "ScoredTask") -> bool:
        """Whether the env has responded otherwise to the same actions, as after an edit of its code or its data."""
        if not self._has_wrappers_of(other):
            return False
        # The fingerprints of baselines with other settings may differ for that reason alone.
        has_same_source = self.task.behaviour.source == other.task.behaviour.source
        if has_same_source and self._traced_settings != other._traced_settings:
            return False
        return bool(differences(self._fingerprint, other._fingerprint))

    @property
    def _traced_settings(self) -> tuple[object, ...]:
        env = self.baseline.env
        return env.held_out_kwargs, env.evaluation_wrappers, env.evaluation_vec_wrappers

    def _has_wrappers_of(self, other: "ScoredTask") -> bool:
        is_same_reward = self.config.env.reward_from == other.config.env.reward_from
        return is_same_reward and _agree(self._wrappers, other._wrappers)

    def _scores_as(self, other: "ScoredTask") -> bool:
        """Whether random play has shown that the wrappers of both leave scores and episodes alike."""
        for side in (self, other):
            if side.config.env.evaluation_wrappers != side.baseline.env.evaluation_wrappers:
                return False  # the search has changed them since the fingerprint
        if not _agree(self._task_wrappers, other._task_wrappers):
            return False
        first = self._fingerprint
        second = other._fingerprint
        # If no episode has ended in the time of the trace, there are only the rewards so far.
        scores = "returns" if first.get("returns") and second.get("returns") else "rewards"
        needed = {scores, "episode lengths"}
        if not all(first.get(name) and second.get(name) for name in needed):
            return False
        return not any(name in needed or name.startswith("values of") for name in differences(first, second))

    @property
    def _fixed_settings(self) -> tuple[object, ...]:
        env = self.config.env
        scored_wrapper = None if env.reward_from in _OWN_REWARD else env.reward_from
        return env.label, scored_wrapper, self.config.eval.deterministic, self.config.eval.max_episode_steps

    def _arguments_beside(self, other: "ScoredTask") -> dict[str, Any]:
        """The env's arguments, without those that spell out a default which `other` leaves unsaid."""
        defaults = self.task.spelled_defaults
        others = other.config.env.held_out_kwargs
        arguments = self.config.env.held_out_kwargs.items()
        return {
            name: value for name, value in arguments if name in others or defaults.get(name, ABSENT) != value
        }

    @property
    def _wrappers(self) -> list[list[Any]]:
        return _as_pairs(self.config.env.evaluation_wrappers + self.config.env.evaluation_vec_wrappers)

    @property
    def _task_wrappers(self) -> list[list[Any]]:
        """The wrappers that set the task beyond random play: a time limit, the scored one, and those of the VecEnv."""
        names = ("TimeLimit", self.config.env.reward_from)
        return _as_pairs(self.config.env.evaluation_vec_wrappers) + [
            [path, arguments]
            for path, arguments in _as_pairs(self.config.env.evaluation_wrappers)
            if re.split(r"[.:]", path)[-1] in names or "max_episode_steps" in arguments
        ]

    @property
    def _fingerprint(self) -> Fingerprint:
        """The fingerprint of the env of the test."""
        whole = self.task.behaviour.fingerprint
        if self.config.env.test_kwargs:
            return {
                name.removesuffix(_IN_THE_TEST): whole[name] for name in whole if name.endswith(_IN_THE_TEST)
            }
        return {name: marks for name, marks in whole.items() if not name.endswith(_IN_TRAINING)}


def _as_pairs(wrappers: list[Any]) -> list[list[Any]]:
    return [list(split_component(wrapper)) for wrapper in wrappers]


def _agree(first: Any, second: Any) -> bool:
    """Whether two values are equal, but for secrets and references, which say who connects and not what is played."""
    if _is_hidden(first) and _is_hidden(second):
        are_texts = isinstance(first, str) and isinstance(second, str)
        return not are_texts or _NUMBERED_MASK.sub("", first) == _NUMBERED_MASK.sub("", second)
    if isinstance(first, dict) and isinstance(second, dict):
        return all(_agree(first.get(key, ABSENT), second.get(key, ABSENT)) for key in first | second)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_agree, first, second))
    return bool(first == second)


def _is_hidden(value: Any) -> bool:
    return value is ABSENT or is_reference(value) or (isinstance(value, str) and MASK in value)
