"""The kind of task that an env sets, as far as the choice of a space and of first configs depends on it."""

from dataclasses import dataclass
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
