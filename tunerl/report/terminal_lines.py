"""The plain lines that stand for events in a pipe or a log."""

from statistics import fmean

from tunerl.report.wording import count, duration, number
from tunerl.runs.records import Evaluation, Trial
from tunerl.runs.state import Event, RunState
from tunerl.spec.model import Spec

_WHY_SEARCH_ENDED = {
    "trials": "all its trials have run",
    "target": "a trial reached the target",
    "time_budget": "its share of the time budget is used",
}


def _result(spec: Spec, evaluations: list[Evaluation], value: float) -> str:
    steps = round(fmean(evaluation.timesteps for evaluation in evaluations))
    mean, spread = (fmean(getattr(e, name) for e in evaluations) for name in ("mean_reward", "std_reward"))
    text = f"steps {steps:>{len(f'{spec.total_timesteps:,}')},}  return {number(mean)} +- {number(spread)}"
    return text if spec.search.metric == "mean_reward" else f"{text}  {spec.search.metric} {number(value)}"


def evaluation_line(spec: Spec, evaluation: Evaluation, value: float) -> str:
    elapsed = duration(evaluation.train_seconds + evaluation.eval_seconds)
    return f"[{elapsed:>10}] {_result(spec, [evaluation], value)}  {evaluation.steps_per_second:,.0f} steps/s"


def event_line(state: RunState, event: Event) -> str | None:
    """None for an event that the user has no need to see."""
    trial = state.trials.get(event.get("trial", ""))
    text = None
    if trial is not None:
        subject = f"{trial.phase} {trial.id}" + (f" (config {trial.source})" if trial.source else "")
        if event["event"] == "evaluated" and (trial.ended or not _repeats_last_result(trial)):
            ending = f"  {trial.state}" if trial.ended else ""
            text = f"{subject}  {_result(state.spec, trial.evaluations[-len(trial.seeds) :], event['value'])}{ending}"
        elif event["event"] == "ended":
            text = f"{subject}  {trial.state.replace('_', ' ')}{_cause_once(state, trial.error)}"
        elif event["event"] == "died":
            text = f"{subject}  lost its worker, and is tried again from its checkpoint"
    elif event["event"] == "workers":
        text = f"running {count(event['count'], 'trial')} at a time"
    elif event["event"] == "search_ended":
        text = f"the search phase is over: {_WHY_SEARCH_ENDED[event['reason']]}"
    elif event["event"] == "generation" and event["exploits"]:
        copies = ", ".join(f"{exploit['trial']} copies {exploit['donor']}" for exploit in event["exploits"])
        text = f"after evaluation {event['index']}: {copies}"
    return text and f"[{duration(event['elapsed']):>10}] {text}"


def _repeats_last_result(trial: Trial) -> bool:
    """A rollout that passes several marks is scored once."""
    return len(trial.curve) > 1 and trial.curve[-2].timesteps == trial.timesteps


def _cause_once(state: RunState, error: str | None) -> str:
    if error is None:
        return ""
    alike = [trial for trial in state.trials.values() if trial.error == error]
    if len(alike) > 1:
        return f", as trial {min(alike, key=lambda trial: trial.ended_at or 0).id} did"
    # While nothing has worked, the search may be about to stop with this very error as its last words.
    worked = any(trial.curve and trial.error is None for trial in state.trials.values())
    return f": {error.splitlines()[0]}" if worked and error else f" (see trials/{alike[0].id}/)"
