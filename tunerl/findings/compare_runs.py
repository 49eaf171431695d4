"""Compares several runs: each one's tested config, and how each pair of them differs."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from statistics import fmean
from typing import TypedDict

from tunerl.analysis import intervals
from tunerl.analysis.intervals import Bounds, Interval, Verdict
from tunerl.findings.compare_entries import OTHER_BEHAVIOUR, Entry
from tunerl.findings.seed_scores import SeedScores
from tunerl.findings.test_result import difference_of

MOST_ENTRIES = 21
# Budgets that differ by no more than this share count as equal.
_LIKE_BUDGETS = 0.1


class Estimate(TypedDict):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class ComparedEntry(TypedDict):
    """One run's test scores and their summary statistics."""

    name: str
    path: str
    algo: str
    env: str
    metric: str
    mode: str
    objective: str
    timesteps: int
    seconds: float
    search_trials: int
    seeds: list[int]
    scores: list[float | None]
    failed_as: float | None
    lost_seeds: list[int]
    mean: float
    low: float
    high: float
    iqm: Estimate
    by_env: dict[str, Estimate]


class ComparedPair(TypedDict):
    """How run `a` compares with run `b`."""

    a: str
    b: str
    verdict: Verdict | None
    why_no_verdict: str | None
    difference: Estimate | None
    probability_of_improvement: Estimate | None


class Compared(TypedDict):
    """The result of `compare`."""

    entries: list[ComparedEntry]
    pairs: list[ComparedPair]
    warnings: list[str]
    files: list[str]


def build_comparison(entries: list[Entry]) -> Compared:
    """Summarises each entry, compares each pair, and warns where the runs are not alike."""
    entries = [_on_common_scale(entry, entries) for entry in entries]
    pairs = list(combinations(entries, 2))
    comparable = [(a, b) for a, b in pairs if a.mismatch(b) is None]
    verdicts = intervals.holm([partial(_verdict, a, b) for a, b in comparable])
    by_names = {(a.name, b.name): verdict for (a, b), verdict in zip(comparable, verdicts, strict=True)}
    return {
        "entries": list(map(_entry, entries)),
        "pairs": [_pair(a, b, by_names.get((a.name, b.name))) for a, b in pairs],
        "warnings": _warnings(entries),
        "files": [],
    }


def _on_common_scale(entry: Entry, entries: list[Entry]) -> Entry:
    """The entry on the scales of the first one that has the same tasks and metric."""
    return entry.on_scales_of(next(first for first in entries if first.mismatch(entry) is None))


def _verdict(a: Entry, b: Entry, alpha: float) -> Verdict:
    difference, _ = difference_of(a.scores, b.scores, alpha)
    return intervals.verdict(difference, a.state.metric.mode)


def _estimate(interval: Interval) -> Estimate:
    return {"value": interval.mean, "low": interval.low, "high": interval.high}


def _entry(entry: Entry) -> ComparedEntry:
    from tunerl.analysis.bootstrap import interquartile_mean  # SciPy's statistics are slow to import

    scores = entry.scores
    state = entry.state
    iqm = interquartile_mean(scores.strata or [scores.counted], _extremes_by_stratum(scores))
    return {
        "name": entry.name,
        "path": str(entry.path),
        "algo": state.algo_of(entry.trials[0]),
        "env": state.experiment.env_label,
        "metric": state.experiment.metric_label,
        "mode": state.metric.mode,
        "objective": scores.objective,
        "timesteps": entry.timesteps,
        "seconds": fmean(trial.seconds for trial in entry.trials),
        "search_trials": entry.search_trials,
        "seeds": scores.seeds,
        "scores": scores.scores,
        "failed_as": scores.failed_as,
        "lost_seeds": scores.lost_seeds,
        "mean": scores.mean,
        "low": scores.low,
        "high": scores.high,
        "iqm": _estimate(iqm if scores.strata else iqm.within(scores.limits)),
        "by_env": {name: _estimate(on_env.interval) for name, on_env in entry.by_env.items()},
    }


def _extremes_by_stratum(scores: SeedScores) -> list[Bounds]:
    if not scores.strata:
        return [scores.unseen_scores]
    return [intervals.reach(stratum, scores.unseen_scores) for stratum in scores.strata]


def _pair(a: Entry, b: Entry, verdict: Verdict | None) -> ComparedPair:
    """Compares two entries. If their tasks or metrics differ, the pair has no figures and no verdict."""
    from tunerl.analysis.bootstrap import probability_of_improvement

    pair = ComparedPair(
        a=a.name,
        b=b.name,
        verdict=verdict,
        why_no_verdict=a.mismatch(b),
        difference=None,
        probability_of_improvement=None,
    )
    if verdict is not None:
        pair["difference"] = _estimate(difference_of(a.scores, b.scores)[0])
        pair["probability_of_improvement"] = _estimate(probability_of_improvement(_gains(a), _gains(b)))
    return pair


def _gains(entry: Entry) -> list[list[float]]:
    """Its scores on each env, turned so that larger is better."""
    strata = entry.scores.strata or [entry.scores.counted]
    return [list(map(entry.state.metric.gain, stratum)) for stratum in strata]


def _warnings(entries: list[Entry]) -> list[str]:
    def listed(value: Callable[[Entry], object], among: list[Entry] = entries) -> str:
        return "; ".join(f"{entry.name}: {value(entry)}" for entry in among)

    def are_unlike(amounts: list[int]) -> bool:
        return bool(amounts) and max(amounts) > (1 + _LIKE_BUDGETS) * min(amounts)

    notes = []
    searches = [entry for entry in entries if entry.search_trials]
    if any(not entry.has_tasks_of(entries[0]) for entry in entries):
        notes.append(f"The envs differ ({listed(lambda entry: entry.task)}).")
    for a, b in combinations(entries, 2):
        if a.mismatch(b) == OTHER_BEHAVIOUR:
            notes.append(
                f"The envs of {a.name} and {b.name} have the same settings, but respond otherwise to the same "
                "actions. Their code, their data or a library differs."
            )
    if len({entry.metric for entry in entries}) > 1:
        notes.append(f"The metrics differ ({listed(lambda entry: entry.metric)}).")
    if are_unlike([entry.timesteps for entry in entries]):
        notes.append(f"The training budgets differ ({listed(lambda entry: f'{entry.timesteps:,} steps')}).")
    if are_unlike([entry.search_trials for entry in searches]):
        notes.append(
            f"The search budgets differ ({listed(lambda e: f'{e.search_trials:,} trials', searches)})."
        )
    for entry in entries:
        if entry.state.status != "finished":
            notes.append(
                f"{entry.name} is {entry.state.status}, and has {len(entry.scores.seeds)} seeds so far."
            )
        if missed := entry.missed_limits:
            notes.append(
                f"The seeds of {entry.name} miss its search.require on average: {', '.join(missed)}."
            )
        lost = len(entry.scores.lost_seeds)
        if lost:
            notes.append(f"{lost} of the seeds of {entry.name} crashed or timed out, and did not count.")
        if diverged := len(entry.scores.failed_seeds) - lost:
            notes.append(
                f"{diverged} of the seeds of {entry.name} diverged. Each counts as {entry.scores.failed_as:.4g}, the "
                "worst result of its run, and is left out of the curves."
            )
    return notes
