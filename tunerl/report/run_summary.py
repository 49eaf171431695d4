"""What there is to say about a run. The terminal, the page, `status --json` and the trackers only render it."""

from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any

from tunerl.analysis.edges import Edge
from tunerl.findings import insights, ranking
from tunerl.findings.ranking import Best
from tunerl.planning.race_budget import make_budget
from tunerl.report import steering_notes, winner_history
from tunerl.report.command_lines import CommandLines
from tunerl.report.export_note import describe_export
from tunerl.report.forecast import seconds_left
from tunerl.report.headline import Headline, choose_headline
from tunerl.report.limits import describe_limits, describe_miss, describe_miss_of_settings, outcome_rows
from tunerl.report.next_steps import NextStep, suggest_steps
from tunerl.report.quote import write_quote
from tunerl.report.range_advice import edge_warnings
from tunerl.report.reason import describe_evidence
from tunerl.report.several_envs import EnvScores, make_env_scores
from tunerl.report.shortfalls import find_shortfalls
from tunerl.report.verdict import verdict_sentences
from tunerl.runs.clock import SimulatedClock
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState

_STATUS_FORMAT = 1


class RunSummary:
    """A run's result, standings, warnings and advice.

    Each part is worked out when it is first read, and then kept. So make a new summary once the state has changed.

    :param folder_path: The run's folder.
    :param shown_as: How a page names that folder. By default, paths and commands suit the shell of this process.
    """

    def __init__(self, state: RunState, folder_path: Path, shown_as: Path | None = None) -> None:
        self.state = state
        self.folder = RunFolder(folder_path)
        self._shown_as = shown_as

    @cached_property
    def commands(self) -> CommandLines:
        if self._shown_as is None:
            return CommandLines.for_this_shell(self.folder.path)
        return CommandLines(self._shown_as)

    @cached_property
    def best(self) -> Best | None:
        """The winner, or the leader so far, with its test results."""
        return ranking.best(self.state)

    @cached_property
    def ranks(self) -> dict[str, int]:
        """By id, the place of each trial that can win, counted from 1."""
        return {trial.id: rank for rank, trial in enumerate(ranking.rank_trials(self.state), 1)}

    @cached_property
    def standings(self) -> list[Trial]:
        """Each trial of the search once: those that can win, best first, and then the others."""
        contenders = [self.state.trials[trial_id] for trial_id in self.ranks]
        return contenders + [trial for trial in ranking.leaderboard(self.state) if trial.id not in self.ranks]

    @cached_property
    def trial_states(self) -> Counter[str]:
        """How many of the search's trials are in each state."""
        return Counter(trial.state for trial in self.state.in_phase("search"))

    @cached_property
    def headline(self) -> Headline:
        return choose_headline(self.state, self.best)

    @cached_property
    def evidence(self) -> str:
        """One sentence on how far the score can be trusted."""
        return describe_evidence(self.state, self.best)

    @cached_property
    def missed_limits(self) -> list[str]:
        """A sentence on the limits of `search.require` that the result misses, if it does."""
        return describe_miss(self.state, self.best) + describe_miss_of_settings(self.state, self.best)

    @cached_property
    def reason(self) -> str:
        """Why the headline says what it does. A missed limit is never left out."""
        if self.headline.is_about_a_miss:
            return " ".join(self.missed_limits)
        if self.headline.is_about_limits:
            return " ".join(self.missed_limits + describe_limits(self.state, self.best))
        return " ".join([*self.missed_limits, self.evidence])

    @cached_property
    def env_scores(self) -> EnvScores | None:
        """With several envs, the result on each."""
        return make_env_scores(self.state, self.best)

    @cached_property
    def verdict(self) -> list[str]:
        """Sentences on what the run found, and how far to trust it. A missed limit comes first, and then the score."""
        first, *others = verdict_sentences(self.state, self.best)
        return [
            *self.missed_limits,
            first,
            *describe_limits(self.state, self.best),
            *others,
        ]

    @cached_property
    def outcome_rows(self) -> list[list[str]]:
        """A table of the success rate and the metrics of the limits, with its head. Empty if there is none of those."""
        return outcome_rows(self.state, self.best)

    @cached_property
    def quote(self) -> str | None:
        """A paragraph for a paper, once the run has finished with a test score."""
        return write_quote(self.state, self.best)

    @cached_property
    def winner_changes(self) -> list[str]:
        """Sentences on the winners that `best/` does not hold, being worse or replaced, and where they are kept."""
        changes = winner_history.describe_changes(self.state, self.folder, self.commands.path)
        return describe_export(self.state, self.commands.path) + changes

    @cached_property
    def shortfalls(self) -> list[str]:
        """Warnings about what the time budget left out. They lapse once a resume has made up for it."""
        return find_shortfalls(self.state)

    @cached_property
    def warnings(self) -> list[str]:
        """The shortfalls, and then the warnings in the journal."""
        return list(dict.fromkeys(self.shortfalls + self.state.warnings))

    @cached_property
    def importance(self) -> dict[str, float] | None:
        """Each parameter's share of importance, largest first. A race has too few and too unequal trials for that."""
        return None if self.state.is_race else insights.importance(self.state)

    @cached_property
    def edges(self) -> list[Edge]:
        """The ends of ranges that the best trials crowd."""
        return [] if self.state.is_race else insights.crowded_ranges(self.state)

    @property
    def edge_warnings(self) -> list[str]:
        return edge_warnings(self.state, self.edges)

    @cached_property
    def next_steps(self) -> list[NextStep]:
        """The commands to offer, most urgent first."""
        return suggest_steps(self.state, self.best, self.edges, self.commands)

    @property
    def first_step(self) -> NextStep | None:
        """The one step to offer where there is room for no more: the most urgent that the result calls for."""
        return next((step for step in self.next_steps if step.prompt), None)

    @cached_property
    def requests(self) -> list[str]:
        """Sentences on who has added, stopped or finished what."""
        return steering_notes.describe_requests(self.state)

    @cached_property
    def steering_steps(self) -> list[NextStep]:
        """The commands that steer the search, while it is live."""
        return steering_notes.steering_steps(self.state, self.commands)

    @cached_property
    def seconds_left(self) -> float | None:
        """For a live run, the forecast at its last event."""
        if self.state.status != "running":
            return None
        clock = SimulatedClock()
        clock.start_at(self.state.elapsed)
        return seconds_left(self.state, make_budget(self.state, clock), clock.now)

    def to_json(self) -> dict[str, Any]:
        """What `status --json` prints."""
        return {
            "format": _STATUS_FORMAT,
            "state": self.state.status,
            "error": self.state.error,
            "warnings": self.warnings,
            "trials": [trial.to_json() for trial in self.state.trials.values()],
            "requests": steering_notes.requests_as_json(self.state),
            "standings": [trial.id for trial in self.standings],
            "best": self.best and self.best.to_json(),
        }
