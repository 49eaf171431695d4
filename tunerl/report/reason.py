"""The one sentence that goes with a run's headline. `verdict.py` has the full account."""

from tunerl.analysis.intervals import LEAST_SEEDS_FOR_VERDICT, Interval
from tunerl.findings.ranking import Best
from tunerl.report.verdict import verdict_sentences, why_untested
from tunerl.report.wording import count, number, winner_role
from tunerl.runs.state import RunState

_COMPARISONS = {"better": "better than", "worse": "worse than", "unclear": "with no clear difference from"}


def describe_evidence(state: RunState, best: Best | None) -> str:
    """How far the score can be trusted, such as "On 5 fresh seeds the winner is ahead by 12, too far to be luck"."""
    if state.experiment.kind == "training" and state.has_completed_trial:
        return "This is one seed, and another may score very differently."
    if best is None or state.experiment.kind == "training":
        return verdict_sentences(state, best)[0]
    if state.is_race:
        return _of_race(state, best)
    if not state.completed_scores:
        steps = f"{best.timesteps:,} of its {state.trials[best.trial].planned_steps:,} steps"
        return f"Trial {best.trial} has the best model so far, after {steps}."
    if not state.is_search:
        return _of_seed_set(best)
    if best.is_baseline:
        outcome = "found nothing" if state.status == "finished" else "has so far found nothing"
        return f"The search {outcome} better than the baseline's settings."
    if best.test is None:
        return f"The score is optimistic: it has not been tested on fresh seeds{why_untested(state, best)}."
    if best.baseline is None or best.difference is None:
        return "Too few of the baseline's test seeds have a score to compare with."
    return _of_test(state, best, best.difference, min(len(best.test.counted), len(best.baseline.counted)))


def _of_race(state: RunState, best: Best) -> str:
    if best.agent is None:
        return "The score is optimistic, as this model was picked for being the best, luck included."
    if not state.experiment.has_fresh_episodes:
        return "The score is optimistic, as the same episodes chose this model."
    return f"The score is this one model's. {_of_race_settings(best)}"


def _of_race_settings(best: Best) -> str:
    """What the winner's settings do on other seeds. They are tested only if the task was solved early."""
    if best.test is None:
        return "Its settings may do worse on another seed."
    tested = f"On {count(len(best.test.counted), 'fresh seed')} its settings score {number(best.test.mean)}"
    if best.is_baseline or best.baseline is None or best.verdict is None:
        return f"{tested}."
    return f"{tested}, {_COMPARISONS[best.verdict]} the baseline's {number(best.baseline.mean)}."


def _of_seed_set(best: Best) -> str:
    if best.test is None:
        return "Only one seed has a score, and another may score very differently."
    seeds = count(len(best.test.counted), "seed")
    if best.test.all_tie:
        return f"All {seeds} scored the same, though a rare failure could still have been missed."
    return f"The score is the mean of {seeds}, and its interval shows how far luck could have moved it."


def _of_test(state: RunState, best: Best, difference: Interval, seeds: int) -> str:
    role = winner_role(state)
    if difference.mean == 0:
        return f"The {role} and the baseline scored the same on {seeds} fresh seeds."
    side = "ahead" if state.metric.gain(difference.mean) > 0 else "behind"
    # A number on the common scale would mean nothing before that has been explained.
    amount = "in the mean over the envs" if state.listed_tasks else f"by {number(abs(difference.mean))}"
    if seeds < LEAST_SEEDS_FOR_VERDICT:
        return f"The {role} is {side} {amount}, but {seeds} fresh seeds are too few for a verdict."
    luck = "which could be luck" if best.verdict == "unclear" else "too far to be luck"
    return f"On {seeds} fresh seeds the {role} is {side} {amount}, {luck}."
