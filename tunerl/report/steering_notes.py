"""Says who has added, stopped or finished what, and offers the commands that do so."""

from typing import Any

from tunerl.report.command_lines import CommandLines
from tunerl.report.next_steps import NextStep
from tunerl.report.wording import duration, settings
from tunerl.runs import events
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.space.space import Params, short_name
from tunerl.spec.problems import ABSENT
from tunerl.spec.values import is_number


def describe_config(state: RunState, params: Params) -> str:
    """An added config by what sets it apart from the baseline, as most of its values are only defaults."""
    baseline = state.baseline.params
    differences = {name: value for name, value in params.items() if baseline.get(name, ABSENT) != value}
    return f"a config with {settings(differences)}" if differences else "a config like the baseline"


def describe_request(state: RunState, request: events.Request) -> str:
    """Such as "ada stopped trial 0007"."""
    match request:
        case events.ConfigAdded():
            return f"{request.by} added {describe_config(state, request.params)}"
        case events.StopRequested():
            return f"{request.by} stopped trial {request.trial}"
    return f"{request.by} asked to finish the search"


def describe_requests(state: RunState) -> list[str]:
    """A sentence for each request that the run has accepted, in their order."""
    sentences = []
    for request in state.requests.values():
        sentence = f"After {duration(request.elapsed)}, {describe_request(state, request)}."
        if isinstance(request, events.ConfigAdded):
            sentence += f" {_fate_of(state, request)}"
        sentences.append(sentence)
    return sentences


def _fate_of(state: RunState, request: events.ConfigAdded) -> str:
    if trial_id := trial_of(state, request):
        return f"That is trial {trial_id}."
    if state.round.search_ended_by is None and state.round.finish is None:
        return "It waits for a worker."
    return "The search ended before it had a worker."


def trial_of(state: RunState, request: events.Request) -> str | None:
    """The id of the trial that a request has stopped or has led to."""
    if isinstance(request, events.StopRequested):
        return request.trial
    return next((trial_id for trial_id, added in state.added_trials.items() if added is request), None)


def requests_as_json(state: RunState) -> list[dict[str, Any]]:
    commands = {events.ConfigAdded: "add", events.StopRequested: "stop", events.FinishRequested: "finish"}
    return [
        {
            "command": commands[type(request)],
            "by": request.by,
            "elapsed": request.elapsed,
            "trial": trial_of(state, request),
            "params": request.params if isinstance(request, events.ConfigAdded) else None,
        }
        for request in state.requests.values()
    ]


def label_trial(state: RunState, trial: Trial) -> str:
    """Such as "added by ada". Empty for a trial that no user has touched."""
    labels = []
    if added := state.added_trials.get(trial.id):
        labels.append(f"added by {added.by}")
    if stop := state.stop_requests.get(trial.id):
        labels.append(f"stopped by {stop.by}")
    return ", ".join(labels)


def explain_trial(state: RunState, trial: Trial) -> str | None:
    """Sentences on what users have done to this trial, if anything."""
    sentences = []
    if added := state.added_trials.get(trial.id):
        sentences.append(f"It was added by {added.by}.")
    if trial.state == "stopped":
        stop = state.stop_requests.get(trial.id)
        cause = f"by {stop.by}" if stop else "as the search was finished early,"
        sentences.append(f"It was stopped {cause} after {trial.timesteps:,} steps.")
        sentences.append("That says nothing of its config, so it has no score and the searcher ignores it.")
    return " ".join(sentences) or None


def stop_command(state: RunState, trial: Trial, commands: CommandLines) -> str | None:
    """The command that stops this trial, if it can be stopped now."""
    is_stoppable = trial.phase == "search" and not trial.ended and trial.id not in state.stop_requests
    if not (is_stoppable and state.is_search and state.status == "running"):
        return None
    return commands.build("stop", trial.id)


def steering_steps(state: RunState, commands: CommandLines) -> list[NextStep]:
    """The commands that steer a live search. Empty for any other run, and once the search phase is ending."""
    current = state.round
    if not state.is_search or state.status != "running" or current.search_ended_by or current.finish:
        return []
    note = "Write your own values. What you leave out has SB3's default."
    steps = [NextStep("Add a config", commands.build("add", "--set", _example_setting(state)), note)]
    stoppable = [trial for trial in state.unfinished("search") if stop_command(state, trial, commands)]
    if running := [trial for trial in stoppable if trial.state == "running"]:
        note = "Open any unfinished trial for its own command."
        steps.append(NextStep(f"Stop trial {running[-1].id}", commands.build("stop", running[-1].id), note))
    then = "The best agent is scored and exported." if state.is_race else "The winner is chosen as usual."
    return [*steps, NextStep("Finish the search now", commands.build("finish"), then)]


def _example_setting(state: RunState) -> str:
    """A KEY=VALUE that `add` takes: the middle of a searched range of numbers, if the space has one."""
    for parameter in state.space.branch(state.baseline.params).parameters.values():
        value = parameter.distribution.from_unit(0.5)
        if parameter.path[0] == "hyperparams" and len(parameter.path) == 2 and is_number(value):
            return f"{short_name(parameter.name)}={value if isinstance(value, int) else f'{value:.3g}'}"
    return "learning_rate=0.001"
