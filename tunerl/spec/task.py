"""The kind of task that an env sets, as far as the choice of a space and of first configs depends on it."""

from dataclasses import dataclass, field
from typing import Literal

Observations = Literal["floats", "image", "dict", "other"]
_HARDEST_FIRST: tuple[Observations, ...] = ("dict", "image", "other", "floats")


@dataclass(frozen=True)
class TaskKind:
    continuous: bool = False
    """Whether the actions are."""
    observations: Observations = "floats"
    inputs: int = 8
    """The numbers in one observation, with a one-hot vector for a discrete part."""
    is_slow: bool = False
    """Whether a step of the env takes half a millisecond or more."""

    @classmethod
    def common(cls, kinds: list["TaskKind"]) -> "TaskKind":
        """One whose built-in space suits them all."""
        seen = {kind.observations for kind in kinds}
        hardest = next(each for each in _HARDEST_FIRST if each in seen)
        is_continuous, is_slow = all(kind.continuous for kind in kinds), any(kind.is_slow for kind in kinds)
        return cls(is_continuous, hardest, max(kind.inputs for kind in kinds), is_slow)


@dataclass(frozen=True)
class EnvBehaviour:
    """What an env did under fixed seeds and actions. None stands for not known."""

    repeats: bool | None = None
    """Whether a seed gives the same episode again."""
    varies: bool | None = None
    """Whether episodes differ at all."""
    fingerprint: dict[str, list[float]] = field(default_factory=dict)
    """By what they measure, the sequences of numbers that did repeat."""
    source: str | None = None
    """A checksum of the files that define the env and its wrappers."""

    @classmethod
    def together(cls, by_name: dict[str, "EnvBehaviour"]) -> "EnvBehaviour":
        """Of several envs, as far as a resume compares it."""
        marks = {
            f"{what} of {name}": m for name, each in by_name.items() for what, m in each.fingerprint.items()
        }
        return cls(fingerprint=marks)
