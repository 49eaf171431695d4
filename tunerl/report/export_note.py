"""What a run's `best/` holds, where that is not its winner."""

from collections.abc import Callable

from tunerl.caller import action
from tunerl.findings import delivery, ranking
from tunerl.runs.state import RunState

_BY_REASON = {
    "verdict": "tested worse than the baseline",
    "every_seed": "lost to the baseline on every test seed",
    "mean": "fell behind the baseline by more than the spread of the test seeds explains",
}


def describe_export(state: RunState, path_of: Callable[[str], str], is_brief: bool = False) -> list[str]:
    """Sentences for a run whose winner fell behind the baseline in its test. For any other there are none.

    :param path_of: How to write the path of a folder within the run.
    :param is_brief: Leaves out how sure the reason is, for the closing lines.
    """
    exported = state.exported
    best = path_of("best")
    if exported is not None and exported.set_aside is not None:
        return [
            f"{best} holds the baseline, as {_why(state, exported.set_aside, is_brief)} "
            f"That trial's export is in {path_of('winner')}."
        ]
    worse = delivery.worse_winner(state)
    if (
        exported is not None
        and worse is not None
        and exported.winner == worse.id
        and state.status != "running"
    ):
        return [
            f"{best} still holds the winner, although {_why(state, worse.id, is_brief)} "
            f"{action('resume')} puts the baseline there."
        ]
    return []


def _why(state: RunState, trial: str, is_brief: bool) -> str:
    setback = delivery.find_setback(state, state.trials[trial])
    if setback is None:  # The run has gone on since its export.
        return f"trial {trial} was behind the baseline at the last export."
    text = f"trial {trial} {_BY_REASON[setback.reason]}"
    if is_brief:
        return f"{text}."
    if setback.test != ranking.quoted_test(state):
        return f"{text}. That was an earlier test, and no later one has found it better."
    if setback.reason == "verdict":
        return f"{text}."
    return f"{text}. That is too little for a verdict, but it makes the baseline the safer choice."
