"""The kind of task that an env sets, as far as the choice of a space and of first configs depends on it."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class TaskKind:
    continuous: bool = False
    """Whether the actions are."""
    observations: Literal["floats", "image", "dict", "other"] = "floats"
    inputs: int = 8
    """The numbers in one observation, with a one-hot vector for a discrete part."""
    is_slow: bool = False
    """Whether a step of the env takes half a millisecond or more."""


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
