"""Where the time of a run went."""

from tunerl.runs.records import FAILED_STATES, Trial
from tunerl.runs.state import RunState

USES = {
    "completed": "completed trials",
    "pruned": "pruned trials",
    "running": "unfinished trials",
    "confirm": "confirmation",
    "test": "test",
    "failed": "failed trials",
    "idle": "start-up, waiting and export",
}


def time_shares(state: RunState) -> dict[str, float]:
    """Each use's share of the workers' time, by its key in `USES`. The shares add up to 1."""
    seconds = dict.fromkeys(USES, 0.0)
    for trial in state.trials.values():
        seconds[_use_of(trial)] += trial.total_seconds
        if trial.state == "running":
            seconds[_use_of(trial)] += state.elapsed - trial.busy_since
    seconds["idle"] = max(state.worker_seconds - sum(seconds.values()), 0)
    return {use: each / sum(seconds.values()) for use, each in seconds.items() if each > 0}


def _use_of(trial: Trial) -> str:
    if trial.state in FAILED_STATES:
        return "failed"
    if trial.phase != "search":
        return trial.phase
    return trial.state if trial.ended else "running"


def evaluation_share(state: RunState) -> float:
    """The part of the trials' own time that went to evaluations, and not to training."""
    evaluated = [trial for trial in state.trials.values() if trial.evaluations]
    training = sum(trial.spent("train_seconds") * trial.width for trial in evaluated)
    evaluating = sum(trial.spent("eval_seconds") * trial.width for trial in evaluated)
    return evaluating / (training + evaluating) if evaluating else 0.0
