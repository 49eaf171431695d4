"""Failed trials, grouped by what went wrong."""

from dataclasses import dataclass, field

from tunerl.runs.records import FAILED_STATES
from tunerl.runs.state import RunState


@dataclass
class Failure:
    """A group of trials that failed the same way. `cause` and `error` are those of its first trial."""

    state: str
    cause: str
    error: str
    trials: list[str] = field(default_factory=list)


def failures(state: RunState) -> list[Failure]:
    """The failed trials in groups, largest first. Errors that differ only in their numbers share a group."""
    groups: dict[tuple[str, str], Failure] = {}
    for trial in state.trials.values():
        if trial.state in FAILED_STATES:
            error = (trial.error or "").strip() or "No message was left."
            cause = error.splitlines()[0]
            groups.setdefault(trial.failure_kind, Failure(trial.state, cause, error)).trials.append(trial.id)
    return sorted(groups.values(), key=lambda failure: -len(failure.trials))
