"""Facts about an env: the kind of task, which selects the built-in space and openers, and how it behaves."""

import math
from dataclasses import dataclass, field
from typing import Literal

Observations = Literal["floats", "image", "dict", "other"]
Fingerprint = dict[str, list[float]]
_HARDEST_FIRST: tuple[Observations, ...] = ("dict", "image", "other", "floats")


@dataclass(frozen=True)
class TaskKind:
    """The properties of an env that decide the built-in space, the openers and the cost estimates."""

    continuous: bool = False
    """Whether the action space is continuous."""
    observations: Observations = "floats"
    inputs: int = 8
    """The size of a flattened observation, with a discrete part counted as a one-hot vector."""
    is_slow: bool = False
    """Whether a step of the env takes half a millisecond or more."""
    has_own_units: bool = False
    """Whether the bounds of the actions lie far from -1 and 1."""

    @classmethod
    def common(cls, kinds: list["TaskKind"]) -> "TaskKind":
        """The kind whose built-in space suits all of `kinds`."""
        seen = {kind.observations for kind in kinds}
        hardest = next(observations for observations in _HARDEST_FIRST if observations in seen)
        return cls(
            continuous=all(kind.continuous for kind in kinds),
            observations=hardest,
            inputs=max(kind.inputs for kind in kinds),
            is_slow=any(kind.is_slow for kind in kinds),
            has_own_units=any(kind.has_own_units for kind in kinds),
        )


@dataclass(frozen=True)
class EnvBehaviour:
    """What an env did under fixed seeds and actions. None stands for not known."""

    repeats: bool | None = None
    """Whether a seed gives the same episode again."""
    varies: bool | None = None
    """Whether episodes differ at all."""
    fingerprint: Fingerprint = field(default_factory=dict)
    """The sequences of numbers that were reproducible, by the name of what they measure."""
    source: str | None = None
    """A checksum of the files that define the env and its wrappers."""


def differences(first: Fingerprint, second: Fingerprint) -> list[str]:
    """The names of the sequences that differ between two fingerprints, over the length that both have."""

    def are_alike(a: list[float], b: list[float]) -> bool:
        rounding = 1e-5 * max(map(abs, a), default=0)
        return all(math.isclose(x, y, rel_tol=1e-3, abs_tol=rounding) for x, y in zip(a, b, strict=False))

    return [name for name in first if name in second and not are_alike(first[name], second[name])]
