"""Numbers and findings in words, the same in the terminal and on the page."""

import json
import math
from statistics import fmean

from tunerl.analysis.intervals import Interval
from tunerl.runs import ranking
from tunerl.runs.insights import head_start
from tunerl.runs.ranking import Best, confirmation
from tunerl.runs.seed_scores import SeedScores
from tunerl.runs.state import RunState

NOTHING = "\N{EN DASH}"
_LIKE_STEPS = 0.1


def number(value: float | None) -> str:
    """A score or a measure, to about four digits."""
    if value is None or not math.isfinite(value):
        return NOTHING
    if 999.95 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return _short_exponent(f"{value + 0.0:.4g}" if abs(value) >= 10 else _significant(value + 0.0, 3))


def setting(value: object) -> str:
    """A parameter's value, much as a space file would hold it, to three digits."""
    if isinstance(value, str):
        return value
    if not isinstance(value, float) or not math.isfinite(value):
        return json.dumps(value, ensure_ascii=False)
    if 0.9 < value < 1:
        # What counts in a discount is its distance from 1, so 0.9997 must not become 1.
        return f"{value:.{1 - math.floor(math.log10(1 - value))}f}".rstrip("0")
    return f"{value:.0f}" if 100 <= abs(value) < 1e12 else _short_exponent(_significant(value, 3))


def _significant(value: float, digits: int) -> str:
    if 0 < abs(value) < 0.001:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):g}e{exponent}"
    return f"{value:.{digits}g}"


def _short_exponent(text: str) -> str:
    return text.replace("e-0", "e-").replace("e+", "e")


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    if round(seconds) < 60:
        return f"{round(seconds)} s"
    if round(seconds) < 3600:
        return "{} min {:02} s".format(*divmod(round(seconds), 60))
    return "{} h {:02} min".format(*divmod(round(seconds / 60), 60))


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def trial_limit(state: RunState) -> str:
    """What follows a count of the search's trials."""
    return "" if state.is_open_ended else f" of {state.trial_limit:,}"


def shortened(text: str, most: int) -> str:
    """Both ends of a long text, as an error may have its point at either."""
    return text if len(text) <= most else f"{text[: most // 2]} [...] {text[-(most // 2) :]}"


def with_interval(interval: Interval) -> str:
    return "{} (95% interval {} to {})".format(*interval_numbers(interval))


def interval_numbers(interval: Interval) -> list[str]:
    """The mean and both ends, with more digits where the usual ones would hide the interval's width."""
    values = interval.mean, interval.low, interval.high
    texts, margin = [number(value) for value in values], interval.high - interval.mean
    if len(set(texts)) == len(texts) or not 1e-9 * abs(interval.mean) < margin < math.inf:
        return texts
    decimals = max(1 - math.floor(math.log10(margin)), 0)
    return [f"{value:,.{decimals}f}" for value in values]


def verdict_sentences(state: RunState, best: Best | None) -> list[str]:
    """What the run found and how far to trust it. The first sentence holds the score to quote."""
    if best is None:
        so_far = "has completed yet" if state.status in ("running", "interrupted") else "completed"
        return [f"No trial {so_far}, so there is no winner."]
    if not state.completed_scores:
        steps = f"{best.timesteps:,} of its {state.spec.total_timesteps:,} steps"
        return [
            f"No trial completed in the time. Trial {best.trial} has the best model so far, after {steps}."
        ]
    if best.test and best.baseline:
        sentences = _tested(state, best, best.test, best.baseline)
    else:
        sentences = _untested(state, best)
    return sentences + _true_steps(state, best) + _short_confirmation(state) + _after_population(state)


def _true_steps(state: RunState, best: Best) -> list[str]:
    """Where a last rollout, or the time budget, took a side far from the steps that the file asks for."""
    asked, sides = state.spec.total_timesteps, {"The winner": best.timesteps}
    tests = [trial.timesteps for trial in ranking.baseline_tests(state) if trial.state == "completed"]
    if tests and not best.is_baseline:
        sides["the baseline"] = round(fmean(tests))
    if state.spec.search.stopper or all(
        abs(steps - asked) <= _LIKE_STEPS * asked for steps in sides.values()
    ):
        return []
    trained = ", and ".join(f"{side} trained {steps:,} steps" for side, steps in sides.items())
    cause = ": training ends only with a whole rollout" if max(sides.values()) > asked else ""
    return [f"{trained}, where total_timesteps is {asked:,}{cause}."]


def _head_start(state: RunState, best: Best) -> list[str]:
    if (found := head_start(state, state.trials[best.trial])) is None:
        return []
    level, steps, baseline_steps = found
    reaches = f"The winner reaches {number(level)} in {steps:,.0f} steps"
    if math.isinf(baseline_steps):
        return [f"{reaches}, and most of the baseline's seeds never do."]
    return [f"{reaches}, {steps / baseline_steps:.0%} of the baseline's {baseline_steps:,.0f}."]


def _short_confirmation(state: RunState) -> list[str]:
    race, usual = confirmation(state), state.usual_repeats
    if state.status != "finished" or not usual.confirmations or len(state.completed_scores) < 2:
        return []
    if not race.rounds and (race.runners or not state.repeats.confirmations):
        return ["Confirmation was cut short, so the winner was chosen on the search scores alone."]
    seeds = usual.confirmations // usual.finalists
    if state.spec.races or len(race.order) < 2 or race.rounds >= seeds:
        return []
    return [f"Confirmation was cut short, so the winner was chosen on {race.rounds} of its {seeds} seeds."]


def _baseline_on_top(state: RunState) -> tuple[str, str]:
    """The baseline is tested while the search still runs, so a test score does not mean that it won."""
    if state.status == "finished":
        return "The baseline won", "the search found nothing better"
    return "The baseline leads", "the search has found nothing better so far"


def _tested(state: RunState, best: Best, test: SeedScores, baseline: SeedScores) -> list[str]:
    score = f"{with_interval(test.interval)} on {count(len(test.scores), 'fresh seed')}"
    if best.is_baseline or best.difference is None:
        sentences = [f"{': '.join(_baseline_on_top(state))}. It scores {score}."]
    else:
        outcome = {
            "better": "The winner is better than the baseline",
            "worse": "The winner is worse than the baseline, so keep the baseline",
        }.get(best.verdict or "", "These seeds can't tell the winner from the baseline")
        sentences = [
            f"Trial {best.trial} scores {score}, and the baseline {with_interval(baseline.interval)}.",
            f"{outcome}: the difference is {with_interval(best.difference)}.",
            *_head_start(state, best),
            *_failed_seeds("winner", test),
        ]
    sentences += _failed_seeds("baseline", baseline) + tied_seeds(best)
    planned = max(state.repeats.test_seeds, state.usual_repeats.test_seeds)
    if min(len(test.scores), len(baseline.scores)) < planned:
        sentences.append(f"Not all {planned} test seeds have ended{_why_unfinished(state)}.")
    return sentences


def tied_seeds(best: Best) -> list[str]:
    sides = {"winner": None if best.is_baseline else best.test, "baseline": best.baseline}
    tied = [
        f"the {side}'s"
        for side, seeds in sides.items()
        if seeds and None not in seeds.scores and len(set(seeds.scores)) == 1
    ]
    if not tied:
        return []
    intervals = "its interval has" if len(tied) == 1 else "their intervals have"
    seeds = " and ".join(tied).capitalize()
    return [f"{seeds} seeds all tied, so {intervals} no width. A further seed could still differ."]


def _failed_seeds(side: str, seeds: SeedScores) -> list[str]:
    if not (failed := seeds.scores.count(None)):
        return []
    return [
        f"{failed} of the {side}'s {len(seeds.scores)} test seeds failed, and "
        f"{'counts' if failed == 1 else 'each counts'} as {number(seeds.failed_as)}: the worst result "
        "of the search, of the test and of a random policy."
    ]


def _untested(state: RunState, best: Best) -> list[str]:
    score = f"a search score of {number(best.search_score)}"
    verb = "won" if state.status == "finished" else "leads"
    lead = f"Trial {best.trial} {verb}, with {score}."
    if best.is_baseline:
        standing, meaning = _baseline_on_top(state)
        lead = f"{standing}, with {score}: {meaning}."
    reason = _why_unfinished(state) if state.spec.confirm else ", as `confirm` is off"
    return [
        lead,
        f"It has not been tested on fresh seeds{reason}.",
        "A search score is optimistic: it was picked for being the best, luck included.",
    ]


def _why_unfinished(state: RunState) -> str:
    if state.status == "running":
        return " yet"
    if state.status == "finished" and state.deadline is not None:
        return ", as the time budget ran out"
    return ", as the run stopped early; `tunerl resume` goes on with it"


def _after_population(state: RunState) -> list[str]:
    scheduler = state.spec.search.scheduler
    if not scheduler.changes_values:
        return []
    sentences = [f"With {scheduler.label}, the settings changed during training; these are the final values."]
    if state.spec.confirm:
        sentences.append(
            "Confirm and test train those values from scratch and hold them constant, "
            "so they do not confirm the schedule."
        )
    holds = "holds" if state.status == "finished" else "will hold"
    return [*sentences, f"best/ {holds} the population's own model, which was trained on the schedule."]
