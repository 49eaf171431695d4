"""Confirmation: the finalists train on fresh seeds, and the best of them is chosen."""

import math
from statistics import fmean

from tunerl.findings import outcomes, ranking
from tunerl.findings.chance import TIE, size_of_result
from tunerl.findings.race_results import standing_of
from tunerl.findings.seed_scores import fresh_trials, seed_scores
from tunerl.planning.policy import LEAST_SEEDS
from tunerl.planning.sizes import count_finalists
from tunerl.runs import events
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.tuning.phase import NewTrial, Phase


class ConfirmPhase(Phase):
    """Trains the finalists seed by seed, and ranks them after each.

    With `seeds: auto` it is a race: clear losers drop out, and the others get their trainings. Say that four finalists
    have ten trainings. All four train the first seed. If two then drop out, the other two train three more seeds each.

    An earlier winner is always a finalist, and leads until it is clearly behind. Its rivals were picked for their luck,
    and a narrow lead on a few seeds is more often luck again than a gain.
    """

    name = "confirm"

    def wanted(self) -> Trial | NewTrial | None:
        current = self.state.round
        if not current.finalists or current.choice is not None:
            return None
        # Where nobody drops out, the later seeds are certain to be needed.
        return self.first_free(
            self._next_seed() if self.state.settings.drops_losers else self._coming_seeds()
        )

    def spare(self) -> Trial | NewTrial | None:
        """A trial of the seeds to come. While the search's last trials run, those are for its leaders so far."""
        state = self.state
        if state.round.choice is None and state.settings.drops_losers and state.has_completed_trial:
            if state.round.finalists:
                return self.first_free(self._coming_seeds())
            finalists, confirmations = self._choose_finalists()
            seeds = range(confirmations // len(finalists) if len(finalists) > 1 else 0)
            return self.first_free(self._trials(finalists, seeds))
        # Where time is no constraint, nothing that was begun is left half done.
        return None if state.has_deadline else self.first_free(list(state.in_phase(self.name)))

    def unwanted(self, running: list[Trial]) -> list[Trial]:
        state = self.state
        if not (state.has_deadline and state.round.finalists):
            return []
        if state.round.choice is not None:
            return running
        still_in = [state.trials[trial_id].candidate for trial_id in state.round.runners]
        return [trial for trial in running if trial.candidate not in still_in]

    def advance(self) -> None:
        state = self.state
        current = state.round
        if current.search_ended_by is None or current.choice is not None or not state.has_completed_trial:
            return
        if not current.finalists:
            finalists, confirmations = self._choose_finalists()
            ids = [trial.id for trial in finalists]
            self.journal.record(events.FinalistsChosen(trials=ids, confirmations=confirmations))
        while runners := self._runners():
            trials = self._trials(runners, range(current.seeds_ranked, current.seeds_ranked + 1))
            if not all(isinstance(trial, Trial) and trial.ended for trial in trials):
                break
            self._rank(runners)
        if not runners or self.clock.now >= self.budget.cut_off:
            self._end(is_out_of_time=bool(self._runners_within(current.confirmations)))

    def _choose_finalists(self) -> tuple[list[Trial], int]:
        """The finalists, best first, and the trainings that they share."""
        state = self.state
        confirm = state.settings.confirm
        incumbent = ranking.incumbent(state)
        defenders = [incumbent] if incumbent else []
        finalists = defenders or ranking.leaders(state)[:1]
        if confirm and self.budget.usual_sizes.confirmations:
            trainings = max(self.budget.plan.sizes.confirmations, LEAST_SEEDS)
            places = min(count_finalists(confirm, trainings, bool(defenders)), trainings)
            finalists = _best_configs(state, defenders, places)
        while len(finalists) > 1:
            confirmations = self.budget.confirmations_among(finalists)
            if confirmations >= len(finalists):
                return finalists, confirmations
            # One slow config must not cost the others their confirmation.
            slowest = max(reversed(finalists[1:]), key=lambda t: self.budget.trial_seconds(t.candidate))
            finalists.remove(slowest)
        return finalists, 0

    @property
    def _trainings_allowed(self) -> int:
        """The trainings that the finalists were given, or as many of those as still fit into the time."""
        given = self.state.round.confirmations
        return min(given, self.budget.plan.sizes.confirmations) if self.state.has_deadline else given

    def _runners(self) -> list[Trial]:
        """The finalists that are to train the next seed. Empty once the choice is clear or the trainings are spent."""
        return self._runners_within(self._trainings_allowed)

    def _runners_within(self, trainings: int) -> list[Trial]:
        state = self.state
        trainings_left = max(trainings - state.round.seeds_counted.total(), 0)
        runners = [state.trials[trial_id] for trial_id in state.round.runners]
        confirm = state.settings.confirm
        set_seeds = confirm.seeds if confirm and confirm.seeds != "auto" else None
        if set_seeds and (state.round.seeds_ranked >= set_seeds or trainings_left < len(runners)):
            return []
        runners = runners[:trainings_left]
        return runners if len(runners) > 1 else []

    def _next_seed(self) -> list[Trial | NewTrial]:
        first = self.state.round.seeds_ranked
        return self._trials(self._runners(), range(first, first + 1))

    def _coming_seeds(self) -> list[Trial | NewTrial]:
        """The trials that are left if no finalist drops out."""
        runners = self._runners()
        confirm = self.state.settings.confirm
        if not (runners and confirm):
            return []
        first = self.state.round.seeds_ranked
        trainings_left = self._trainings_allowed - self.state.round.seeds_counted.total()
        last = first + trainings_left // len(runners)
        if confirm.seeds != "auto":
            last = min(last, confirm.seeds)
        return self._trials(runners, range(first, last))

    def _trials(self, finalists: list[Trial], repeats: range) -> list[Trial | NewTrial]:
        """The trials, existing or new, of these finalists on these seeds.

        They are ordered seed by seed, so that the finalists can be compared fairly wherever time runs out.
        """
        known = {(trial.candidate, trial.repeat): trial for trial in reversed(self.state.in_phase(self.name))}
        trials: list[Trial | NewTrial] = []
        for repeat in repeats:
            seeds, eval_seed = self.seeds.repeat("confirm", repeat, len(self.state.tasks))
            for finalist in finalists:
                new = NewTrial(
                    params=finalist.params,
                    seeds=seeds,
                    eval_seed=eval_seed,
                    source=finalist.id,
                    repeat=repeat,
                    replays=bool(finalist.candidate.earlier),
                )
                trials.append(known.get((finalist.candidate, repeat), new))
        return trials

    def _rank(self, runners: list[Trial]) -> None:
        state = self.state
        current = state.round
        trained = [trial.id for trial in runners]
        repeats = {}
        for trial_id in current.finalists:
            seeds = current.seeds_counted[trial_id] + (trial_id in trained)
            repeats[trial_id] = fresh_trials(state, "confirm", state.trials[trial_id].candidate)[:seeds]
        ranked, behind = compare_finalists(state, trained, repeats)
        if defender := self._unbeaten_incumbent(behind, trained):
            ranked.sort(key=lambda trial_id: trial_id != defender)
        losers = [trial_id for trial_id in behind if trial_id != defender and state.settings.drops_losers]
        unfunded = [trial_id for trial_id in current.runners if trial_id not in trained]
        dropped = losers + unfunded
        earlier_dropped = [trial_id for trial_id in current.finalists if trial_id in current.dropped]
        order = [trial_id for trial_id in ranked if trial_id not in losers] + dropped + earlier_dropped
        self.journal.record(events.FinalistsRanked(trained=trained, order=order, dropped=dropped))

    def _unbeaten_incumbent(self, behind: list[str], trained: list[str]) -> str | None:
        """The id of the earlier winner, if it keeps the lead after this seed. A race can't take that on one seed."""
        state = self.state
        incumbent = ranking.incumbent(state)
        if incumbent is None or incumbent.id not in trained:
            return None
        is_too_early = state.settings.drops_losers and state.round.seeds_ranked + 1 < LEAST_SEEDS
        return incumbent.id if is_too_early or incumbent.id not in behind else None

    def _end(self, is_out_of_time: bool) -> None:
        state = self.state
        current = state.round
        chosen = current.finalists[0]
        has_rivals = len({t.candidate for t in state.in_phase("search") if t.state == "completed"}) > 1
        was_shrunk = has_rivals and current.confirmations < self.budget.usual_sizes.confirmations
        self.journal.record(events.ConfirmationEnded(trial=chosen, is_short=is_out_of_time or was_shrunk))


def _best_configs(state: RunState, first: list[Trial], count: int) -> list[Trial]:
    """The given trials and then the best completed ones, with no config twice."""
    by_config = {trial.candidate: trial for trial in first}
    completed = [trial for trial in ranking.leaderboard(state) if trial.state == "completed"]
    if state.criteria.then is not None:
        # Fresh seeds must be able to show that the leaders by `search.then` are behind on the metric after all.
        completed.insert(1, max(completed, key=lambda trial: _standing_on_metric(state, trial)))
    for trial in completed:
        if len(by_config) < count:
            by_config.setdefault(trial.candidate, trial)
    return list(by_config.values())


def _standing_on_metric(state: RunState, trial: Trial) -> tuple[float, ...]:
    """A trial's standing as if there were no `search.then`."""
    standing = standing_of(state, trial)
    return standing.nearness, standing.gain, state.metric.gain(trial.area)


def compare_finalists(
    state: RunState, names: list[str], repeats: dict[str, list[Trial]]
) -> tuple[list[str], list[str]]:
    """The finalists in their order, and those of them that are clearly behind.

    Those that meet `search.require` in the mean come first, and the others follow by how far they miss it. Among those
    that can't be told from the best on the metric, `search.then` decides.
    """
    results = {name: outcomes.config_measures(state, repeats[name]) for name in names}
    excess = {name: outcomes.excess_of(state, results[name]) for name in names}
    missing = sorted((name for name in names if excess[name] > 0), key=excess.__getitem__)
    tie = TIE if state.settings.drops_losers else 0
    ranked = best_first(state, [name for name in names if name not in missing], repeats, tie)
    shown = [name for name in ranked if results[name]]
    if missing and not shown:
        return missing + ranked, []
    behind = clear_losers(state, ranked, repeats)
    if state.criteria.then is not None:
        means = _mean_gains(state, shown, repeats)
        behind = [name for name in behind if means.get(name, -math.inf) < _level_of_tie(state, means, TIE)]
        tied = [name for name in shown if name not in behind]
        tied.sort(key=lambda name: sum(map(state.criteria.tiebreak, results[name])), reverse=True)
        ranked = tied + [name for name in ranked if name not in tied]
    # One seed may miss a limit by chance.
    behind += [name for name in missing if _count_misses(repeats[name]) == len(repeats[name]) >= LEAST_SEEDS]
    return ranked + missing, behind


def _mean_gains(state: RunState, names: list[str], repeats: dict[str, list[Trial]]) -> dict[str, float]:
    """Each finalist's mean score, where larger is better. One whose seeds were all lost has none."""
    scores = {name: seed_scores(state, repeats[name]).counted for name in names}
    return {name: state.metric.gain(fmean(counted)) for name, counted in scores.items() if counted}


def _level_of_tie(state: RunState, means: dict[str, float], tie: float) -> float:
    best = max(means.values(), default=0)
    return best - tie * size_of_result(state, best)


def _count_misses(trials: list[Trial]) -> int:
    return sum(trial.score is not None and trial.curve[-1].score_excess > 0 for trial in trials)


def best_first(state: RunState, names: list[str], repeats: dict[str, list[Trial]], tie: float) -> list[str]:
    """Sorts finalists by mean score. Ties go to the one that diverges or misses a limit less, then learns sooner.

    A finalist whose seeds were all lost has shown nothing yet, and follows the others.
    """
    gain = state.metric.gain
    means = _mean_gains(state, names, repeats)
    level_of_tie = _level_of_tie(state, means, tie)

    def standing(name: str) -> tuple[float, ...]:
        areas = [trial.area for trial in repeats[name] if trial.score is not None]
        divergences = len(seed_scores(state, repeats[name]).counted) - len(areas)
        return (
            -min(means[name], level_of_tie),
            divergences + _count_misses(repeats[name]),
            -gain(fmean(areas or [0])),
        )

    return sorted(means, key=standing) + [name for name in names if name not in means]


def clear_losers(state: RunState, ranked: list[str], repeats: dict[str, list[Trial]]) -> list[str]:
    """The finalists that are clearly behind the first. One with no fresh score is behind nobody.

    The variance is pooled over all finalists. A search score may be lucky, so it can only keep a config in: a loser
    must be behind both without it and with it as one more seed.
    """
    scores = {}
    for name, trials in repeats.items():
        if counted := seed_scores(state, trials).counted:
            scores[name] = [state.trials[name].score or 0, *counted]
    if ranked[0] not in scores:
        return []
    squares = sum((score - fmean(sample)) ** 2 for sample in scores.values() for score in sample)
    variance = squares / sum(len(sample) - 1 for sample in scores.values())

    def is_behind(name: str, first: int) -> bool:
        sample = scores[name][first:]
        gap = state.metric.gain(fmean(scores[ranked[0]][first:]) - fmean(sample))
        return gap > outcomes.CLEAR_GAP * math.sqrt(2 * variance / len(sample))

    return [
        name for name in ranked if name in scores and is_behind(name, first=1) and is_behind(name, first=0)
    ]
