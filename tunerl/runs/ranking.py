"""Who wins, and on what evidence. Leaderboard, report and export all ask here."""

from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from tunerl.analysis.intervals import Interval, Verdict, student, verdict, welch
from tunerl.runs.records import Phase, Trial
from tunerl.runs.state import BASELINE_ID, RunState
from tunerl.spec.space import Params

# Of `status --json`, which stays as it is when the journal's format changes.
_STATUS_FORMAT = 1
_STATE_ORDER = ("completed", "running", "pending", "pruned", "timed_out", "diverged", "crashed")


@dataclass(frozen=True)
class SeedScores:
    """A config's scores on fresh seeds. A failed seed has None, and counts as `failed_as` in the mean."""

    seeds: list[int]
    scores: list[float | None]
    failed_as: float | None

    @property
    def counted(self) -> list[float]:
        counted = (self.failed_as if score is None else score for score in self.scores)
        return [score for score in counted if score is not None]

    @property
    def interval(self) -> Interval:
        return student(self.counted)

    @property
    def mean(self) -> float:
        return self.interval.mean

    @property
    def low(self) -> float:
        return self.interval.low

    @property
    def high(self) -> float:
        return self.interval.high

    def to_json(self) -> dict[str, Any]:
        return asdict(self.interval) | asdict(self)


@dataclass(frozen=True)
class Best:
    """The winning config. `test`, `baseline` and `verdict` are None until both have two test seeds."""

    trial: str
    params: Params
    search_score: float
    test: SeedScores | None = None
    baseline: SeedScores | None = None
    difference: Interval | None = None
    verdict: Verdict | None = None
    is_baseline: bool = False

    def to_json(self) -> dict[str, Any]:
        tests = {name: getattr(self, name) and getattr(self, name).to_json() for name in ("test", "baseline")}
        return asdict(self) | tests


def leaderboard(state: RunState) -> list[Trial]:
    """The search phase's trials, best first. Ties go to the larger area under the curve, then the earlier."""
    gain = state.metric.gain

    def standing(trial: Trial) -> tuple[float, ...]:
        if not trial.curve:
            return _STATE_ORDER.index(trial.state), 1
        value = trial.curve[-1].value if trial.score is None else trial.score
        return _STATE_ORDER.index(trial.state), -trial.reach, -gain(value), -gain(trial.area)

    return sorted(state.in_phase("search"), key=standing)


def finalists(state: RunState) -> list[Trial]:
    """The best completed trials, one for each config, as many as are to be confirmed."""
    chosen: list[Trial] = []
    for trial in leaderboard(state):
        if trial.state != "completed" or len(chosen) == (state.spec.confirm.top if state.spec.confirm else 1):
            break
        if all(trial.candidate != other.candidate for other in chosen):
            chosen.append(trial)
    return chosen


def repeats(state: RunState, phase: Phase, source: str) -> list[Trial]:
    """The trials of a phase that train the config of search trial `source` again."""
    return [trial for trial in state.in_phase(phase) if trial.source == source]


def is_baseline(state: RunState, trial: Trial) -> bool:
    return trial.candidate == state.baseline


def seed_scores(state: RunState, trials: list[Trial]) -> SeedScores:
    ended = [trial for trial in trials if trial.ended]
    scores = [trial.score for trial in ended]
    failed_as = _worst_seen(state, ended[0].phase) if None in scores else None
    return SeedScores([trial.seeds[0] for trial in ended], scores, failed_as)


def _worst_seen(state: RunState, phase: Phase) -> float | None:
    """Over all configs of the phase, so that a failure can never beat a real result."""
    seen = [point.value for trial in state.in_phase("search") for point in trial.curve]
    others = [state.random_policy.get(state.metric.name), *(trial.score for trial in state.in_phase(phase))]
    seen += [value for value in others if value is not None]
    return min(seen, key=state.metric.gain, default=None)


def confirmed_seeds(state: RunState) -> set[int]:
    """The confirm seeds that every finalist has ended. Only these give a fair comparison."""
    ended = [{r.seeds[0] for r in repeats(state, "confirm", t.id) if r.ended} for t in finalists(state)]
    return set.intersection(*ended) if ended else set()


def confirmations(state: RunState, source: str, seeds: set[int]) -> list[Trial]:
    """The repeats of a search trial on these seeds of the confirm phase."""
    return [repeat for repeat in repeats(state, "confirm", source) if repeat.seeds[0] in seeds]


def ranked(state: RunState) -> list[Trial]:
    """The completed search trials: the finalists in their confirmed order, then the rest."""
    chosen, common, gain = finalists(state), confirmed_seeds(state), state.metric.gain

    def standing(trial: Trial) -> tuple[float, ...]:
        fair = confirmations(state, trial.id, common)
        scores = seed_scores(state, fair)
        areas = [repeat.area for repeat in fair if repeat.score is not None]
        return -gain(fmean(scores.counted)), scores.scores.count(None), -gain(fmean(areas or [0]))

    if common:
        chosen.sort(key=standing)
    ids = {trial.id for trial in chosen}
    return chosen + [t for t in leaderboard(state) if t.state == "completed" and t.id not in ids]


def baseline_tests(state: RunState) -> list[Trial]:
    return [t for t in repeats(state, "test", BASELINE_ID) if t.candidate == state.baseline]


def winner_tests(state: RunState, winner: Trial) -> list[Trial]:
    if is_baseline(state, winner):
        return baseline_tests(state)
    # Under pbt the first trial starts as the baseline and may end as something else, hence the candidate.
    return [t for t in repeats(state, "test", winner.id) if t.candidate == winner.candidate]


def best(state: RunState) -> Best | None:
    winner = next(iter(ranked(state)), None)
    if winner is None or winner.score is None:
        return None
    untested = Best(winner.id, winner.params, winner.score, is_baseline=is_baseline(state, winner))
    test = seed_scores(state, winner_tests(state, winner))
    baseline = seed_scores(state, baseline_tests(state))
    if min(len(test.scores), len(baseline.scores)) < 2:
        return untested
    difference = Interval(0, 0, 0) if untested.is_baseline else welch(test.counted, baseline.counted)
    outcome = verdict(difference, state.metric.mode)
    return replace(untested, test=test, baseline=baseline, difference=difference, verdict=outcome)


def steps_saved(state: RunState) -> tuple[int, int]:
    """The steps that early stopping saved, and those that the ended search trials would have taken."""
    total = state.spec.total_timesteps
    trials = [trial for trial in state.in_phase("search") if trial.state in ("completed", "pruned")]
    saved = sum(max(total - trial.timesteps, 0) * len(trial.seeds) for trial in trials)
    return saved, sum(total * len(trial.seeds) for trial in trials)


def status_json(state: RunState) -> dict[str, Any]:
    winner = best(state)
    return {
        "format": _STATUS_FORMAT,
        "state": state.status,
        "error": state.error,
        "trials": [trial.to_json() for trial in state.trials.values()],
        "best": winner and winner.to_json(),
    }
