"""What to do with a run's result, as commands to copy."""

import json
import math
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from tunerl.analysis.edges import Edge
from tunerl.findings import delivery, ranking
from tunerl.findings.ranking import Best
from tunerl.findings.rising import rising_tasks
from tunerl.report.command_lines import CommandLines
from tunerl.report.range_advice import widening_options
from tunerl.report.shortfalls import find_shortfalls
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.space.lengths import scale_to_length
from tunerl.space.parameter_nodes import is_scheduled
from tunerl.space.space import short_name
from tunerl.spec.config import TrainConfig
from tunerl.spec.search_keys import MAX_SEEDS

_TIMES_AS_LONG = 3
_ON_SEVERAL_SEEDS = ("--seeds", "5")


@dataclass(frozen=True)
class NextStep:
    """A command, or a piece of Python, for the user to copy."""

    title: str
    code: str
    note: str = ""
    prompt: str = ""
    """The words before it in the terminal, which offers only the steps that this run's result calls for."""


def export_places(state: RunState, trial: Trial) -> list[str]:
    """The paths of this winner's exports within the run's folder, one for each task that it has reached."""
    best = PurePosixPath("" if state.experiment.kind == "training" else "best")
    return [str(best / task.subfolder) for task in state.tasks[: trial.tasks_reached]]


def longer_trainings(state: RunState, tasks: list[int]) -> dict[str, list[str]]:
    """The options of `train` that give the exported config more steps on these tasks, keyed by the export's path."""
    winner = delivery.choose_trial_to_deliver(state)
    assert winner is not None
    places = export_places(state, winner)
    trainings = {}
    for task in tasks:
        steps = winner.timesteps if winner.horizon.seconds else winner.horizon.steps[task]
        config = state.space.config(winner.params, task)
        changes = {"total_timesteps": _TIMES_AS_LONG * steps} | _rescale_hyperparams(config)
        options = [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
        trainings[places[task]] = [*_ON_SEVERAL_SEEDS, *options]
    return trainings


def _rescale_hyperparams(config: TrainConfig) -> dict[str, Any]:
    """The learning rate and sizes for a longer training, by key. With the config's own, that training may collapse."""
    values = {
        name: value["value"] if is_scheduled(value) else value for name, value in config.hyperparams.items()
    }
    # The replay buffer keeps its size, which may be all that the memory holds.
    values.pop("buffer_size", None)
    changes: dict[str, Any] = {}
    for name, value in scale_to_length(config.algo, values, _TIMES_AS_LONG).items():
        key = f"hyperparams.{name}"
        if is_scheduled(config.hyperparams[name]):
            key += ".value"
        if name == "learning_rate":
            changes[key] = float(f"{value:.2g}")
        elif value > 0 and (doublings := round(math.log2(value / values[name]))):
            # Sizes are doubled, so that a batch still divides a rollout.
            changes[key] = int(values[name]) * 2**doublings
    return changes


def suggest_steps(
    state: RunState, best: Best | None, edges: list[Edge], commands: CommandLines
) -> list[NextStep]:
    """The next commands, most urgent first."""
    steps = _resume(state, best, commands) + _retry(state, commands)
    if state.status != "finished":
        if best is not None or (state.experiment.kind == "training" and ranking.best_unfinished(state)):
            code = commands.build("export", "--to", commands.beside("agent"))
            steps.append(NextStep("Export the best model so far", code))
        return steps
    if best is None:
        return steps
    winner = state.trials[best.trial]
    steps.append(_load(state, winner, commands))
    if state.is_race:
        steps += _after_race(state, best, commands)
    elif winner.state == "completed":
        longer = _train_longer(state, commands)
        further = _go_further(state, edges, commands)
        # A range that is too narrow, as for the learning rate, may be why the curves were still rising.
        steps += (further + longer) if edges else (longer + further)
    return [*steps, _evaluate(state, winner, commands)]


def _resume(state: RunState, best: Best | None, commands: CommandLines) -> list[NextStep]:
    options = _resume_options(state, best)
    if options is None:
        return []
    return [NextStep("Go on with the run", commands.build("resume", *options), prompt="To go on:")]


def _resume_options(state: RunState, best: Best | None) -> list[str] | None:
    """The options with which `resume` would get further. None if the run is live, lacks nothing, or needs a retry."""
    if state.status == "running":
        return None
    ended_by = state.round.search_ended_by
    more_time = _as_much_time_again(state)
    if state.status == "finished":
        lacks_seeds = not state.is_search and ended_by == "time_budget"
        return more_time if lacks_seeds or find_shortfalls(state) else None
    if best is not None or ended_by is None:
        return []
    if ended_by == "time_budget":
        return more_time
    if _has_retryable_failures(state) or state.experiment.kind == "training":
        return None
    return ["--trials", str(2 * state.n_search_trials)]


def _as_much_time_again(state: RunState) -> list[str]:
    minutes = max(round(state.elapsed / 60), 1)
    return ["--time-budget", f"{minutes}m"]


def _after_race(state: RunState, best: Best, commands: CommandLines) -> list[NextStep]:
    steps = []
    can_go_on = any(trial.may_go_on for trial in state.in_phase("search"))
    if can_go_on and state.round.search_ended_by != "target":
        code = commands.build("resume", *_as_much_time_again(state))
        note = "The agent is replaced only by a better one."
        steps.append(
            NextStep("Train the leaders further", code, note, prompt="To train the leaders further:")
        )
    if best.test is None:
        code = commands.build("train", *_ON_SEVERAL_SEEDS, within="best")
        note = "This trains them afresh on each seed."
        steps.append(NextStep("Test the settings", code, note, prompt="To test the settings on other seeds:"))
    return steps


def _has_retryable_failures(state: RunState) -> bool:
    """Whether trials failed in a way that may not happen again, and that a plain resume would leave as it is."""
    return any(
        trial.state in ("crashed", "timed_out") and (trial.restarted or trial.id not in state.to_repeat)
        for trial in state.trials.values()
    )


def _retry(state: RunState, commands: CommandLines) -> list[NextStep]:
    if state.status == "running" or not _has_retryable_failures(state):
        return []
    code = commands.build("resume", "--retry-failed")
    return [NextStep("Run what failed again", code, prompt="To run what crashed or timed out again:")]


def _load(state: RunState, winner: Trial, commands: CommandLines) -> NextStep:
    first, *others = export_places(state, winner)
    quoted_path = json.dumps(commands.path(first), ensure_ascii=False)
    code = f"import tunerl\nagent = tunerl.load({quoted_path})"
    note = "That folder's `config.yaml` has every setting, and its `README.md` the code for plain SB3."
    note += "".join(f" See also `{place}`." for place in others)
    title = "Load the winner" if state.is_search and not state.is_race else "Load the best model"
    if state.exported is not None and state.exported.set_aside is not None:
        title = "Load the baseline"
    return NextStep(title, code, note)


def _evaluate(state: RunState, winner: Trial, commands: CommandLines) -> NextStep:
    code = commands.build("evaluate", "--episodes", "100", within=export_places(state, winner)[0])
    return NextStep("Score the agent on more episodes", code, prompt="To score the agent on more episodes:")


def _train_longer(state: RunState, commands: CommandLines) -> list[NextStep]:
    delivered = delivery.choose_trial_to_deliver(state)
    if delivered is None or delivered.candidate.earlier:
        return []  # A config holds only the last values of a population's schedule.
    rising = rising_tasks(state)
    trainings = longer_trainings(state, rising or list(range(len(state.tasks))))
    code = "\n".join(commands.build("train", *options, within=place) for place, options in trainings.items())
    if not rising:
        return [NextStep("Train it longer", code)]
    prompt = "The curves were still rising at the end. To train longer:"
    return [NextStep("Train it longer, as its curves were still rising", code, prompt=prompt)]


def _go_further(state: RunState, edges: list[Edge], commands: CommandLines) -> list[NextStep]:
    if state.experiment.kind == "training":
        return [NextStep("Train it on several seeds", commands.build("train", *_ON_SEVERAL_SEEDS))]
    if state.experiment.kind == "seeds":
        seeds = min(2 * state.trial_limit, MAX_SEEDS)
        step = NextStep("Add seeds", commands.build("resume", "--trials", str(seeds)))
        return [step] if seeds > state.trial_limit else []
    options = widening_options(state, edges, commands.path())
    if not (options and state.space.parameters):
        return []
    code = commands.build("search", *options, "--out", commands.beside("next"), within="space.yaml")
    if not edges:
        return [NextStep("Search on from this run's best configs", code)]
    names = ", ".join(short_name(edge.name) for edge in edges)
    prompt = "To search there, building on this run:"
    return [NextStep(f"Search a wider range of {names}", code, prompt=prompt)]
