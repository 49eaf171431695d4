"""The quantity that a search optimises."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Mode = Literal["max", "min"]
METRICS = ("mean_reward", "success_rate", "mean_length")
_INFO_PREFIX = "info/"


def info_metric(key: str) -> str:
    """The name under which a key of the env's step infos is a metric."""
    return f"{_INFO_PREFIX}{key}"


def advice_on_missing(key: str) -> str:
    """What to do about episodes that lack the metric's key."""
    return (
        "A mean of the others could let one lucky episode win. Give such episodes a value, such as the worst "
        f"possible, under `log`: info_default: {{{key}: NUMBER}}"
    )


def automatic_reduction(key: str) -> str:
    """The default per-episode reduction ("mean" or "sum") for an info key that `log.info` does not list."""
    return "mean" if key.lower().endswith("count") else "sum"


def objective_suffix(objective: str) -> str:
    """The words after a metric's name which say that a score is not that of the final evaluation."""
    return {"best": " at the best evaluation", "mean": " averaged over the evaluations"}.get(objective, "")


@dataclass(frozen=True)
class Metric:
    """A metric's name, and whether a high or a low value is good."""

    name: str = "mean_reward"
    mode: Mode = "max"

    @property
    def info_key(self) -> str | None:
        """The key of the step infos that this metric is computed from, or None for a built-in metric."""
        if not self.name.startswith(_INFO_PREFIX):
            return None
        return self.name.removeprefix(_INFO_PREFIX)

    def label(self, reductions: Mapping[str, str] | str) -> str:
        """The metric's display name, with the per-episode reduction for an info key. `reductions` is `log.info`."""
        if not (key := self.info_key):
            return self.name
        listed = {} if isinstance(reductions, str) else reductions
        return f"{self.name} ({listed.get(key, automatic_reduction(key))} of each episode)"

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1

    def gain(self, value: float) -> float:
        """The value on a scale where larger is always better."""
        return self.sign * value

    def reaches(self, value: float, level: float) -> bool:
        """Whether `value` is at least as good as `level`."""
        return self.gain(value) >= self.gain(level)

    def best(self, values: Iterable[float]) -> float:
        return max(values, key=self.gain)
