"""Formats events as plain lines, for a pipe or a log."""

from statistics import fmean

from tunerl.report.race_wording import describe_leaders, describe_plan
from tunerl.report.steering_notes import describe_request
from tunerl.report.winner_history import replaced_winner
from tunerl.report.wording import count, duration, number, on_task
from tunerl.runs import events
from tunerl.runs.records import Evaluation, Trial, mean_measures
from tunerl.runs.state import RunState
from tunerl.spec.config import TrainConfig
from tunerl.spec.criteria import WEIGHTS, Criteria
from tunerl.spec.model import Spec

_WHY_SEARCH_ENDED = {
    "trials": "all its trials have run",
    "target": "a trial reached the target",
    "time_budget": "its share of the time budget is used",
    "searcher": "the searcher has no more configs",
    "stopper": "the stopper ended it",
    "finish": "a user has finished it",
}


def _result(criteria: Criteria, most_steps: int, evaluations: list[Evaluation], value: float) -> str:
    steps = round(fmean(evaluation.timesteps for evaluation in evaluations))
    mean = fmean(evaluation.mean_reward for evaluation in evaluations)
    spread = fmean(evaluation.std_reward for evaluation in evaluations)
    width = min(len(f"{most_steps:,}"), len("10,000,000"))
    text = f"steps {steps:>{width},}  return {number(mean)} +- {number(spread)}"
    measures = mean_measures(evaluations) | {criteria.metric.name: value}
    for name in dict.fromkeys([criteria.metric.name, *criteria.further_names]):
        if name not in ("mean_reward", WEIGHTS):
            text += f"  {name} {number(measures.get(name))}"
    return text


def evaluation_line(spec: Spec | TrainConfig, evaluation: Evaluation, value: float) -> str:
    """The line that a single training prints after each evaluation."""
    elapsed = duration(evaluation.train_seconds + evaluation.eval_seconds)
    result = _result(spec.criteria, spec.total_timesteps, [evaluation], value)
    return f"[{elapsed:>10}] {result}  {evaluation.steps_per_second:,.0f} steps/s"


def event_line(state: RunState, event: events.Event) -> str | None:
    """The progress line for an event, or None if the user has no need to see it."""
    text = None
    match event:
        case events.TrialEvent():
            trial = state.trials[event.trial]
            news = _news(state, trial, event)
            text = news and f"{_subject(state, trial, event)}  {news}"
        case events.Request():
            text = describe_request(state, event)
        case events.WorkersFound() if state.experiment.kind != "training":
            text = f"running {count(event.count, 'trial')} at a time"
        case events.RacePlanned():
            text = describe_plan(event)
        case events.LeadersChosen() if state.round.finish is None:
            text = describe_leaders(event)
        case events.SearchEnded() if state.is_race:
            text = "the race is over" + (": the task is solved" if event.reason == "target" else "")
        case events.SearchEnded() if state.is_search:
            text = f"the search phase is over: {_WHY_SEARCH_ENDED[event.reason]}"
        case events.SearchReopened():
            text = "the search goes on in the time that is left"
        case events.FinalistsChosen() if len(event.trials) > 1:
            text = f"the finalists are trials {', '.join(event.trials)}"
        case events.FinalistsRanked() if event.dropped:
            text = f"out of confirmation: {', '.join(event.dropped)}"
        case events.WinnerChosen() if earlier := replaced_winner(state):
            text = f"trial {event.trial} replaces trial {earlier} as the winner"
        case events.Generation() if event.exploits:
            copies = ", ".join(f"{exploit.trial} copies {exploit.donor}" for exploit in event.exploits)
            text = f"after evaluation {event.index}: {copies}"
    return text and f"[{duration(event.elapsed):>10}] {text}"


def _subject(state: RunState, trial: Trial, event: events.TrialEvent) -> str:
    if state.experiment.kind == "training":
        return "training"
    is_only_phase = not state.is_search or (state.is_race and trial.phase == "search")
    subject = f"{'trial' if is_only_phase else trial.phase} {trial.id}"
    if trial.source:
        subject += f" (config {trial.source})"
    if len(state.experiment.specs) > 1:
        subject += f" {state.algo_of(trial)}"
    if isinstance(event, events.Evaluated):
        subject += on_task(state.tasks[trial.curve[-1].task])
    return subject


def _news(state: RunState, trial: Trial, event: events.TrialEvent) -> str | None:
    match event:
        case events.Evaluated() if trial.ended or not _repeats_last_result(trial):
            ending = f"  {trial.state}" if trial.ended else ""
            return (
                _result(state.criteria, state.experiment.most_steps, event.evaluations, event.value) + ending
            )
        case events.Ended() if trial.is_too_large:
            return f"not trained, as its {trial.weights:,} weights miss search.require"
        case events.TrialCreated() if trial.id in state.added_trials:
            return f"is the config that {state.added_trials[trial.id].by} added"
        case events.Ended() if trial.has_dropped_out or not state.is_race:
            return f"{trial.state.replace('_', ' ')}{_cause_once(state, trial.error)}"
        case events.Restarted() if event.is_automatic:
            return "starts again, for a second try"
        case events.Died() if event.is_crash:
            first_line = event.error.partition("\n")[0]
            return f"is tried again, after {first_line}"
        case events.Died():
            return "lost its worker, and is tried again from its checkpoint"
    return None


def _repeats_last_result(trial: Trial) -> bool:
    """Whether the latest result repeats the one before, as one rollout passed several evaluation steps."""
    return len(trial.curve) > 1 and trial.curve[-2].timesteps == trial.timesteps


def _cause_once(state: RunState, error: str | None) -> str:
    if error is None or state.experiment.kind == "training":  # whose command ends with that error
        return ""
    alike = [trial for trial in state.trials.values() if trial.error == error]
    if len(alike) > 1:
        return f", as trial {min(alike, key=lambda trial: trial.ended_at or 0).id} did"
    # While no trial has worked, the search may be about to stop and print this same error.
    worked = any(trial.curve and trial.error is None for trial in state.trials.values())
    return f": {error.splitlines()[0]}" if worked and error else f" (see trials/{alike[0].id}/)"
