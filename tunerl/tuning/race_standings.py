"""Which trials of a race deserve its workers."""

import math
from functools import cached_property

from tunerl.findings.chance import TIE, size_of_result
from tunerl.findings.race_results import competitors
from tunerl.planning.race_plan import RacePolicy
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.algorithms import family
from tunerl.tuning.race_curves import RaceCurves, has_collapsed, level, outlook, scatter


def family_of(state: RunState, trial: Trial) -> str | None:
    return family(state.algo_of(trial))


def _tiebreak(trial: Trial) -> float:
    return trial.curve[-1].tiebreak if trial.curve else 0


class Standings:
    """The order of a race's trials at one moment.

    :param evaluations_left: How many more a trial would get if it trained from now on. None in a race by steps.
    """

    def __init__(
        self, state: RunState, policy: RacePolicy, curves: RaceCurves, evaluations_left: float | None
    ) -> None:
        self._state = state
        self._curves = curves
        self._policy = policy
        self._evaluations_left = evaluations_left

    def by_outlook(self, trials: list[Trial]) -> list[Trial]:
        """The trials, the most promising first."""
        return sorted(trials, key=lambda trial: (self._outlook(trial), _tiebreak(trial)), reverse=True)

    def for_cut(self, trials: list[Trial]) -> list[Trial]:
        """The trials in the order in which they pass a cut: by turns the best now, and the most promising.

        An outlook overrates a noisy trial that is far behind, and a level overrates one that is stuck. So a trial that
        has stalled passes only by its outlook.
        """
        by_level = sorted(trials, key=lambda trial: (self._level(trial), _tiebreak(trial)), reverse=True)
        in_turns = []
        for high, promising in zip(by_level, self.by_outlook(trials), strict=True):
            in_turns += [promising] if self._curves.has_stalled(high) else [high, promising]
        return self._with_variety(list({trial.id: trial for trial in in_turns}.values()))

    def by_claim(self, leaders: list[Trial], waiting: list[Trial]) -> list[Trial]:
        """Like `by_outlook`, but a leader keeps its place unless a waiting trial is clearly ahead of it."""
        claims = self._claims(leaders, waiting)
        return self._with_variety(sorted(leaders + waiting, key=lambda trial: claims[trial.id], reverse=True))

    def hopeful(self, leaders: list[Trial], waiting: list[Trial]) -> list[Trial]:
        """Those trials of `by_claim` that may yet reach the level which the best leader has now.

        If the best trial has stalled, all count as hopeful, as their time would be of no use to it.
        """
        ranked = self.by_claim(leaders, waiting)
        if self._front_runner is not None and self._curves.has_stalled(self._front_runner):
            return ranked
        claims = self._claims(leaders, waiting)
        best_level = max(map(self._level, leaders), default=-math.inf)
        untried = {trial.id for trial in self._first_of_untried_families(ranked)}
        return [trial for trial in ranked if claims[trial.id] >= best_level or trial.id in untried]

    def _claims(self, leaders: list[Trial], waiting: list[Trial]) -> dict[str, float]:
        claims = {trial.id: self._outlook(trial) for trial in waiting}
        finalist = self._finalist(leaders)
        for leader in leaders:
            claims[leader.id] = self._claim_of(leader, is_finalist=leader is finalist)
        return claims

    def _with_variety(self, ranked: list[Trial]) -> list[Trial]:
        """The same order, but with a trial of each untried family moved up behind the best."""
        ahead = ranked[:1] + self._first_of_untried_families(ranked)
        return list({trial.id: trial for trial in ahead + ranked}.values())

    def _first_of_untried_families(self, ranked: list[Trial]) -> list[Trial]:
        """The first trial of each family of algorithms that has not had the time to show what it can do.

        On-policy and off-policy algorithms start at such different paces that early results can't rank them. One may
        settle at once on doing nothing, while the other falls over for minutes and then goes far beyond it. So a family
        counts as untried while the time left would more than double its longest training, unless that has stalled.
        """
        if not self._policy.keeps_families:
            return []
        families: dict[str | None, list[Trial]] = {}
        for trial in ranked:
            families.setdefault(family_of(self._state, trial), []).append(trial)
        return [members[0] for members in families.values() if self._is_untried(members)]

    def _is_untried(self, members: list[Trial]) -> bool:
        furthest = max(members, key=lambda trial: trial.index)
        if self._evaluations_left is None:
            has_had_its_time = furthest.index >= self._left_for(furthest)
        else:
            has_had_its_time = furthest.seconds >= self._seconds_left
        return not has_had_its_time and not self._curves.has_stalled(furthest)

    @property
    def _seconds_left(self) -> float:
        return (self._evaluations_left or 0) * (self._state.header.evaluation_interval or 0)

    def _finalist(self, leaders: list[Trial]) -> Trial | None:
        """The leader that is to train for a finalist's share of the budget: the most promising that still can."""
        state = self._state
        leaders = [
            trial for trial in leaders if not self._curves.has_stalled(trial) or trial is self._front_runner
        ]
        share = self._policy.finalist_share * state.deadline
        in_time = [trial for trial in leaders if trial.seconds + self._seconds_left >= share]
        finalist = max(in_time, key=self._outlook, default=None)
        if finalist is None and all(trial.seconds < share for trial in state.in_phase("search")):
            finalist = max(leaders, key=lambda trial: trial.seconds, default=None)
        return finalist if finalist and finalist.seconds < share < math.inf else None

    def _claim_of(self, leader: Trial, is_finalist: bool) -> float:
        state = self._state
        window = self._policy.window
        assert state.race is not None
        values = self._curves.results(leader)
        since_chosen = leader.index - state.race.leaders.get(leader.id, 0)
        if since_chosen * self._models_per_evaluation(leader) < window:
            return math.inf  # it has only just got its place
        if is_finalist and not has_collapsed(values, window):
            return math.inf
        return self._outlook(leader) + scatter(values, window)

    def _level(self, trial: Trial) -> float:
        return level(self._curves.results(trial), self._policy.window)

    @cached_property
    def _front_runner(self) -> Trial | None:
        """The trial with the highest level. Of trials that tie, it is the one that has trained longest."""
        levels = [(self._level(trial), trial) for trial in competitors(self._state)]
        best = max((level for level, _ in levels), default=0)
        least = best - TIE * size_of_result(self._state, best)
        in_front = [trial for level, trial in levels if level >= least]
        return max(in_front, key=lambda trial: trial.seconds, default=None)

    def _outlook(self, trial: Trial) -> float:
        if trial.restarted and not trial.curve:
            return math.inf  # the user has asked for it
        if self._curves.has_stalled(trial):
            # Behind another, it will not be the agent however long it trains. Any trial that still moves may be.
            return self._level(trial) if trial is self._front_runner else -math.inf
        values = self._curves.results(trial)
        models_left = self._left_for(trial) * self._models_per_evaluation(trial)
        return outlook(values, models_left, self._policy.window, self._policy.optimism)

    def _models_per_evaluation(self, trial: Trial) -> float:
        """Below 1 if the trial's rollouts pass several evaluation steps."""
        return len(self._curves.results(trial)) / len(trial.curve) if trial.curve else 1

    def _left_for(self, trial: Trial) -> float:
        """How many more evaluations the trial would get, if it trained from now on."""
        if self._evaluations_left is None:
            return trial.n_evaluations - trial.index
        return self._evaluations_left
