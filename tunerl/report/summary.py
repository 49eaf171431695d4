"""The first lines that a command prints about a run, and the full account that `status` gives."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from tunerl.findings import ranking
from tunerl.findings.ranking import Best
from tunerl.findings.seed_scores import SeedScores
from tunerl.report.command_lines import CommandLines, format_path
from tunerl.report.experiment_tables import algo_rows, plan_lines, steps_text
from tunerl.report.next_steps import export_places
from tunerl.report.race_wording import race_plan_lines
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import describe_scale, explain_label, scale_rows
from tunerl.report.terminal_board import tally
from tunerl.report.text_tables import Table, as_text
from tunerl.report.trained_values import TrainedValues
from tunerl.report.wording import count, duration, number, warm_start, winner_role
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import FAILED_STATES
from tunerl.runs.state import RunState
from tunerl.space.space import short_name

if TYPE_CHECKING:
    from tunerl.report.dashboard import Addresses

_WIDTH = 100


def command(name: str, path: Path, *options: str) -> str:
    """A `tunerl` command line that the user can paste."""
    return CommandLines.for_this_shell(path).build(name, *options)


def resume_command(folder: RunFolder, address: str | None = None) -> str:
    options = ["--address", address] if address else []
    return command("resume", folder.path, *options)


def opening(state: RunState, folder: RunFolder, engine: str | None) -> list[str]:
    """The lines printed when a command starts: what is trained, where, and the plan."""
    experiment = state.experiment
    lines = [f"{experiment.algo_label} on {experiment.env_label}: {_subject(state)}"]
    is_held_out = experiment.kind == "seeds" and state.has_held_out_split
    objective = state.scoring(is_held_out).objective
    if (label := explain_label(state, objective)) != "mean_reward":
        lines.append(f"Metric: {label}")
    lines += _add_label("Limits:", [limit.text for limit in state.criteria.requirements])
    if (then := state.criteria.then) is not None:
        extreme = "lowest" if then.mode == "min" else "highest"
        lines.append(f"Then:   the {extreme} {then.name}")
    lines += _add_label("Chosen:", state.header.choices)
    lines.append(f"Run:    {format_path(folder.path)}")
    if engine:
        lines.append(f"Engine: {engine}")
    if state.header.warm_start:
        lines.append(f"Warm:   {warm_start(state)}")
    if state.is_race:
        lines += _add_label("Plan:", race_plan_lines(experiment))
    elif state.is_search:
        lines += _add_label("Plan:", plan_lines(experiment, state.trial_limit))
    if state.has_deadline:
        is_shared = state.is_search and not state.is_race and state.settings.confirm
        reserve = ", with a part kept for confirmation and test" if is_shared else ""
        seconds_left = max(state.deadline - state.elapsed, 0)
        lines.append(f"Time:   {duration(seconds_left)}{reserve}")
    if state.trials and experiment.kind != "training":
        lines.append(f"So far: {tally(RunSummary(state, folder.path))}")
    return lines


def _subject(state: RunState) -> str:
    if not state.is_search:
        trainings = "one training" if state.experiment.kind == "training" else f"{state.trial_limit} seeds"
        if state.has_timed_trainings:
            return f"{trainings}, for as long as the time allows"
        return f"{trainings} of {steps_text(state.experiment)}"
    search = state.settings.search
    text = count(len(state.space.varied_parameters), "parameter")
    if state.is_race:
        return f"a race for the best agent, over {text}"
    text += f", searcher {search.searcher.label}, scheduler {search.scheduler.label}"
    if search.stopper:
        text += f", stopper {search.stopper.label}"
    return text


def _add_label(label: str, lines: list[str]) -> list[str]:
    """Indents the lines, and puts the label before the first."""
    labelled = []
    for index, line in enumerate(lines):
        prefix = label if index == 0 else ""
        labelled.append(f"{prefix:<8}{line}")
    return labelled


def _wrap(sentences: list[str], prefix: str = "") -> list[str]:
    """A line or more for each sentence. A path stays in one piece, so that it can be copied."""
    lines = []
    for sentence in sentences:
        lines += textwrap.wrap(prefix + sentence, _WIDTH, break_long_words=False, break_on_hyphens=False)
    return lines


def result(summary: RunSummary) -> list[str]:
    """The headline with its reason, the figures behind it, and the winner's settings."""
    state = summary.state
    best = summary.best
    if best is None or state.experiment.kind == "training":
        return _wrap(summary.verdict)
    lines = _wrap([f"{summary.headline.text}. {summary.reason}"])
    if (env_scores := summary.env_scores) is not None:
        heads, *rows = env_scores.rows
        lines += ["", env_scores.title, *as_text(Table(heads, rows, 1)), *_wrap([describe_scale(state)])]
    not_yet_said = [sentence for sentence in summary.verdict if sentence not in summary.reason]
    lines += ["", *_wrap(not_yet_said)]
    role = "baseline" if best.is_baseline else winner_role(state)
    side = role if state.is_search else "scores"
    lines += _by_seed(side, best.test)
    if not best.is_baseline:
        lines += _by_seed("baseline", best.baseline)
    if not state.is_search:
        return lines
    for heads, *rows in filter(None, (summary.outcome_rows, scale_rows(state), algo_rows(state))):
        lines += ["", *as_text(Table(heads, rows, 1))]
    return [*lines, "", *_winner(state, best), *_wrap(summary.winner_changes)]


def _by_seed(side: str, scores: SeedScores | None) -> list[str]:
    if scores is None:
        return []
    texts = []
    for seed, score in zip(scores.seeds, scores.scores, strict=True):
        if score is not None:
            texts.append(number(score))
        elif seed in scores.lost_seeds:
            texts.append("lost")
        else:
            texts.append("diverged")
    listed = ", ".join(texts)
    return textwrap.wrap(f"  {side:<8} by seed: {listed}", _WIDTH, subsequent_indent=" " * 20)


def _winner(state: RunState, best: Best) -> list[str]:
    title = f"{winner_role(state).capitalize()}: trial {best.trial}"
    if best.is_baseline:
        title += ", the baseline"
    if not state.is_race:
        title += f" (search score {number(best.search_score)})"
    values = TrainedValues(state, best.params).rows()
    width = max((len(name) for name, _ in values), default=0)
    return [title, *(f"  {name:<{width}}  {text}" for name, text in values)]


def advice(summary: RunSummary) -> list[str]:
    """The warnings about the result, and the commands that it calls for."""
    lines = _wrap(summary.warnings, "Warning: ")
    if summary.state.status == "finished":
        lines += _wrap(summary.edge_warnings, "Warning: ")
    for step in summary.next_steps:
        if step.prompt:
            lines += [step.prompt, *textwrap.indent(step.code, "  ").splitlines()]
    return lines


def describe_steering(summary: RunSummary) -> list[str]:
    """The lines on what users have added, stopped or finished."""
    return _wrap(summary.requests)


def account(summary: RunSummary) -> list[str]:
    """The lines on a finished search or set of seeds: steps saved, the first failure, importance and paths."""
    state = summary.state
    if state.status != "finished" or state.experiment.kind == "training":
        return []
    lines = []
    saved, full = ranking.steps_saved(state)
    has_rungs = state.settings.search.scheduler.rungs(state.experiment.n_evaluations)
    if state.is_search and not state.is_race and full and (saved or has_rungs):
        lines.append(f"Early stopping saved {saved:,} of {full:,} steps ({saved / full:.0%}).")
    if failed := [trial for trial in state.trials.values() if trial.state in FAILED_STATES]:
        lines.append(f"First failure: trial {failed[0].id}: {failed[0].error}")
    if summary.importance:
        most_important = list(summary.importance.items())[:3]
        top = [f"{short_name(name)} {share:.0%}" for name, share in most_important]
        lines.append(f"Mattered most: {', '.join(top)}.")
    if summary.best is not None:
        places = export_places(state, state.trials[summary.best.trial])
        lines += _add_label("Agent:", list(map(summary.commands.path, places)))
    return [*lines, f"Report: {format_path(summary.folder.report)}"]


def addresses(served: "Addresses") -> list[str]:
    lines = [f"Dashboard: {served.page}"]
    if served.tensorboard:
        lines.append(f"TensorBoard: {served.tensorboard}")
    return [*lines, *served.notes]
