"""A run's verdict in a few words."""

from dataclasses import dataclass

from tunerl.analysis.intervals import Verdict
from tunerl.findings.ranking import Best
from tunerl.report.limits import has_baseline_missed
from tunerl.runs.state import RunState

_BY_VERDICT = {
    "better": "Better than the baseline",
    "worse": "Worse than the baseline",
    "unclear": "No clear difference from the baseline",
}


@dataclass(frozen=True)
class Headline:
    """The title of a run's result."""

    text: str
    label: str | None = None
    """A shorter form, for a list of runs."""
    verdict: Verdict | None = None
    """How the winner compares with the baseline, if that is what the headline says."""
    is_about_limits: bool = False
    is_about_a_miss: bool = False


def choose_headline(state: RunState, best: Best | None) -> Headline:
    if state.experiment.kind == "training":
        return Headline("One training", "one training")
    if best is None:
        text = "No result yet" if state.status in ("running", "interrupted") else "No result"
        if state.is_search:
            return Headline(text)
        return Headline(text, "set of seeds")
    if not state.is_search:
        return Headline(f"One config on {state.trial_limit} seeds", "set of seeds")

    is_over = state.status == "finished"
    if is_over and best.meets_requirements is False:
        return Headline("The limits are not met", "limits missed", is_about_limits=True, is_about_a_miss=True)
    if is_over and best.meets_requirements and has_baseline_missed(state):
        return Headline("Within the limits, which the baseline misses", "limits met", is_about_limits=True)
    if state.is_race:
        if not is_over:
            return Headline(f"Trial {best.trial} leads the race", f"trial {best.trial} leads")
        if state.round.search_ended_by == "target":
            return Headline("An agent that solves the task", "solved")
        return Headline("The best agent of the race", "one agent")
    if not state.completed_scores:
        return Headline("No trial completed in the time", "none completed")
    if best.is_baseline:
        label = "baseline won" if is_over else "baseline leads"
        return Headline(f"The {label}", label)
    label = f"trial {best.trial} leads"
    if is_over:
        label = best.verdict or "not tested"
    if best.verdict is not None:
        return Headline(_BY_VERDICT[best.verdict], label, best.verdict)
    if best.failed_seeds:
        if is_over:
            label = "no verdict"
        return Headline("No verdict: test seeds failed", label)
    if not is_over:
        return Headline(f"Trial {best.trial} leads", label)
    return Headline(f"Trial {best.trial} won, but is untested", label)
