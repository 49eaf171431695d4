"""The leaderboard and the progress bar."""

import unicodedata
from pathlib import Path

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tunerl.findings import ranking
from tunerl.planning.race_budget import make_budget
from tunerl.report.forecast import seconds_left
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import mark_partial
from tunerl.report.steering_notes import label_trial
from tunerl.report.wording import duration, number, phases_in_order, settings
from tunerl.runs.clock import Clock
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.secrecy.masking import mask

_STYLES = {"completed": "green", "running": "cyan", "pending": "dim", "pruned": "dim", "stopped": "yellow"}


def printable(text: str) -> str:
    """The text with spaces in place of control characters, with which a name or an error could drive the terminal.

    Secrets are masked too.
    """
    return "".join(map(_blank_if_control, mask(text)))


def _blank_if_control(character: str) -> str:
    if character.isprintable() or character == "\n" or unicodedata.category(character) == "Zs":
        return character
    return " "


def board(state: RunState, trials: list[Trial]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold", expand=True)
    objective = state.settings.search.objective
    score_head = state.experiment.metric_label
    if objective != "final":
        score_head += f" ({objective})"
    for name in ("trial", "state"):
        table.add_column(Text(printable(name)), justify="left", no_wrap=True)
    for name in ("steps", score_head):
        table.add_column(Text(printable(name)), justify="right", no_wrap=True)
    table.add_column("settings", ratio=1, no_wrap=True, overflow="ellipsis")
    for trial in trials:
        score = number(trial.score)
        if trial.curve and (not trial.ended or trial.state == "stopped"):
            score = f"({number(trial.curve[-1].value)})"
        score = mark_partial(trial, score)
        label = Text(trial.state, _STYLES.get(trial.state, "red"))
        about = Text(printable(_about(state, trial)), "dim")
        table.add_row(trial.id, label, f"{trial.timesteps:,}", score, about)
    return table


def _about(state: RunState, trial: Trial) -> str:
    if trial.error:
        return trial.error.replace("\n", " ")
    if not state.is_search:
        return f"seed {trial.seeds[0]}"
    if trial.source:
        return f"{trial.phase} of {trial.source}"
    text = settings(trial.params).replace("\n", " ")
    if ranking.is_baseline(state, trial):
        text = f"baseline: {text or 'defaults'}"
    return ": ".join(filter(None, [label_trial(state, trial), text]))


def tally(summary: RunSummary) -> str:
    """The search's trials by state, such as "12 pruned, 4 completed"."""
    states = summary.trial_states.most_common()
    return ", ".join(f"{amount} {name.replace('_', ' ')}" for name, amount in states)


class LiveView:
    """Renders the progress bar and the leaderboard of a live run."""

    def __init__(self, state: RunState, clock: Clock, folder_path: Path) -> None:
        self._state = state
        self._clock = clock
        self._folder_path = folder_path
        self._budget = make_budget(state, clock)
        self._has_begun = False

    def render(self, rows: int) -> RenderableType:
        state = self._state
        summary = RunSummary(state, self._folder_path)
        running = [trial for trial in state.trials.values() if trial.state == "running"]
        self._has_begun |= bool(running)
        bar = self._bar(self._activity(running))
        running = running[: rows // 2]
        leaders = [trial for trial in summary.standings if trial.curve and trial.state != "running"]
        table = board(state, leaders[: rows - len(running)] + running)
        return Group(Text(), bar, Text(tally(summary), "dim"), table)

    def _activity(self, running: list[Trial]) -> str:
        state = self._state
        if state.round.search_ended_by:
            busy_phases = {trial.phase for trial in running}
            later_phases = [phase for phase in phases_in_order(state) if phase != "search"]
            return next((phase for phase in later_phases if phase in busy_phases), "finishing")
        if not self._has_begun:
            return "starting workers"
        if state.experiment.kind == "training":
            return "training"
        if (race := state.race) is not None:
            if race.is_final:
                return "race, final"
            return f"race, heat {race.cuts_made + 1}/{len(race.plan.cuts)}"
        ended = sum(trial.ended for trial in state.in_phase("search"))
        limit = "" if state.is_open_ended else f"/{state.total_trials}"
        label = "search" if state.is_search else "seeds"
        return f"{label} {ended}{limit}"

    def _bar(self, activity: str) -> Table:
        now = self._clock.now
        left = seconds_left(self._state, self._budget, now)
        times = duration(now)
        progress = ProgressBar(total=1, completed=0)
        if left is not None:
            times += f", about {duration(left)} left"
            progress = ProgressBar(total=max(now + left, 1), completed=now)
        bar = Table.grid(padding=(0, 1), expand=True)
        bar.add_column(no_wrap=True)
        bar.add_column(ratio=1)
        bar.add_column(no_wrap=True)
        bar.add_row(Text(activity, "bold"), progress, times)
        return bar
