"""Stops a search whose trials keep failing, as that points to a fault that will fail them all."""

from tunerl.runs.folder import Storage
from tunerl.runs.records import FAILED_STATES, LOST_STATES, Trial
from tunerl.runs.state import RunState

_FIRST_ALIKE = 4
# Wide ranges make a few divergences in a row likely, so it takes more of those.
_FIRST_OF_ANY_KIND = 10
# Once trials have worked, a part of the space that crashes must not look like an outage.
_LATER_ALIKE = 10


def common_failure(state: RunState, fresh: list[Trial]) -> tuple[str, list[Trial]] | None:
    """The reason to stop the search and the failed trials that show it, or None.

    `fresh` are the trials that had not ended when this command began.
    """
    # The trials of a race get their scores only as it ends.
    has_raced = state.is_race and state.has_results
    if not has_raced and all(trial.score is None for trial in state.trials.values()):
        if _alike(first := fresh[:_FIRST_ALIKE], _FIRST_ALIKE):
            return f"The first {len(first)} trials failed the same way.", first
        first = fresh[:_FIRST_OF_ANY_KIND]
        if len(first) == _FIRST_OF_ANY_KIND and all(trial.state in FAILED_STATES for trial in first):
            return f"The first {len(first)} trials all failed.", first
        return None
    # A grid may try one bad value for many trials in a row, so its search trials don't count.
    telling = [t for t in fresh if t.ended and (t.source or state.settings.search.searcher.name != "grid")]
    last = sorted(telling, key=lambda trial: trial.ended_at or 0)[-_LATER_ALIKE:]
    if not _alike(last, _LATER_ALIKE) or any(trial.restarted for trial in last):
        return None
    if state.is_race and _has_trained_since(state, last[0].ended_at or 0):
        return None
    return f"The last {len(last)} trials failed the same way.", last


def _has_trained_since(state: RunState, moment: float) -> bool:
    """Whether a trial has trained soundly since then. In a race the sound trials do not end, and only others do."""
    for trial in state.unfinished("search"):
        has_result = bool(trial.curve) and trial.curve[-1].elapsed > moment
        has_kept_running = trial.state == "running" and trial.started_at < moment
        if has_result or has_kept_running:
            return True
    return False


def _alike(trials: list[Trial], count: int) -> bool:
    if len(trials) < count or any(trial.state not in LOST_STATES for trial in trials):
        return False
    return len({trial.failure_kind for trial in trials}) == 1


def first_failure(storage: Storage, trials: list[Trial]) -> str:
    """A message that describes the first failed trial, and says where its details are."""
    trial = next(trial for trial in trials if trial.state in FAILED_STATES)
    state = trial.state.replace("_", " ")
    return f"Trial {trial.id} {state}: {trial.error}\nThe details are in {storage.details_of(trial)}"
