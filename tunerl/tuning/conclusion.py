"""What a command has to say once it has no more to train."""

from tunerl.errors import RunError
from tunerl.runs.journal import Journal
from tunerl.runs.records import FAILED_STATES
from tunerl.tuning.circuit_breaker import first_failure
from tunerl.tuning.phases import repeats_are_done


def conclude(journal: Journal) -> None:
    """Warns of a result that is less than it seems. Raises RunError if there is no winner."""
    state = journal.state
    if not state.completed_scores:
        raise RunError(_why_no_winner(journal))
    if state.nothing_has_learnt:
        journal.warn(
            "No trial scored clearly better than random play. Raise total_timesteps, or widen the space. "
            "If the env's scores are noisy, raise eval.episodes."
        )
    if state.deadline is not None and not repeats_are_done(state):
        journal.warn(
            "The time budget cut confirmation or the test short. `resume --time-budget` goes on with them."
        )


def _why_no_winner(journal: Journal) -> str:
    trials = journal.state.in_phase("search")
    if journal.state.search_ended_by == "time_budget":
        return "The time budget ended before any trial completed. Give resume a --time-budget."
    if any(trial.state in FAILED_STATES for trial in trials):
        return f"No trial completed. {first_failure(journal, trials)}\nGive resume more --trials."
    return (
        "No trial completed: the scheduler stopped them all. Give resume more --trials, or use a milder one."
    )
