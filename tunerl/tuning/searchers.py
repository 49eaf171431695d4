"""Proposes the configs of the search phase. Each searcher is rebuilt from the journal on resume."""

import random
import warnings
from typing import Any, Protocol

from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.spec.distributions import Choice
from tunerl.spec.model import Population, Tpe
from tunerl.spec.space import Parameter, Params

_PROPOSALS_BEFORE_RANDOM = 20


class Searcher(Protocol):
    def propose(self, number: int) -> Params | None:
        """The config of search trial `number`, from 1, or None if no more exist."""


def make_searcher(state: RunState) -> Searcher:
    search = state.spec.search
    if search.searcher.name == "grid":
        return GridSearcher(state)
    # A population is drawn before there is any result to learn from.
    if isinstance(search.searcher, Tpe) and not isinstance(search.scheduler, Population):
        return TpeSearcher(state, search.searcher)
    return RandomSearcher(state)


class GridSearcher:
    def __init__(self, state: RunState) -> None:
        self._points = [point for point in state.space.grid() if point != state.baseline_params]

    def propose(self, number: int) -> Params | None:
        return self._points[number - 1] if number <= len(self._points) else None


class RandomSearcher:
    def __init__(self, state: RunState) -> None:
        self._state = state

    def propose(self, number: int) -> Params:
        return self._state.space.sample(random.Random(f"{self._state.spec.search.seed}/{number}"))


class TpeSearcher:
    """Optuna's TPE, on the scale where each distribution is uniform."""

    def __init__(self, state: RunState, options: Tpe) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._state = state
        # With the trial count in the seed, a resumed search does not draw its first configs again.
        seed = random.Random(f"{state.spec.search.seed}/{len(state.trials)}").getrandbits(32)
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(n_startup_trials=options.startup_trials, seed=seed)
        self.study = optuna.create_study(sampler=sampler, direction="maximize")
        self._asked: dict[int, optuna.Trial] = {}
        self._known = 0

    def propose(self, number: int) -> Params:
        self.catch_up()
        self._known = number + 1
        # Among results that may all be chance, TPE settles on the configs that hardly train, as those are steady.
        exploring = number % 2 == 0 and self._state.nothing_has_learnt
        for _ in range(0 if exploring else _PROPOSALS_BEFORE_RANDOM):
            asked, params = self._ask()
            if self._state.space.allows(params):
                self._asked[number] = asked
                return params
            self._tell(asked, None)
        params = RandomSearcher(self._state).propose(number)
        self._register(number, params)
        return params

    def catch_up(self) -> None:
        """Tells the study of the trials that it did not propose, and of those that have ended."""
        trials = self._state.in_phase("search")
        for number in range(self._known, len(trials)):
            if self._state.space.contains(trials[number].params):
                self._register(number, trials[number].params)
        self._known = len(trials)
        for number in [number for number in self._asked if trials[number].ended]:
            self._tell(self._asked.pop(number), trials[number])

    def _register(self, number: int, params: Params) -> None:
        parameters = self._state.space.parameters
        self.study.enqueue_trial({name: _encode(parameters[name], value) for name, value in params.items()})
        self._asked[number] = self._ask()[0]

    def _ask(self) -> tuple[Any, Params]:
        asked = self.study.ask()

        def choose(parameter: Parameter) -> Any:
            distribution = parameter.distribution
            if isinstance(distribution, Choice):
                positions = range(len(distribution.options))
                return distribution.options[asked.suggest_categorical(parameter.name, positions)]
            return distribution.from_unit(asked.suggest_float(parameter.name, 0, 1))

        return asked, self._state.space.draw(choose)

    def _tell(self, asked: Any, trial: Trial | None) -> None:
        """TPE ranks pruned trials below completed ones, by how far they got, and ignores failed ones."""
        from optuna.trial import TrialState

        sign = self._state.spec.search.sign
        if trial is None:
            self.study.tell(asked, state=TrialState.FAIL)
        elif trial.state == "completed" and trial.score is not None:
            self.study.tell(asked, _with_tie_break(sign * trial.score, sign * trial.area))
        else:
            # A trial that diverged, crashed or hung reports nothing, which ranks it last of all.
            if trial.score is not None:
                asked.report(sign * trial.score, trial.index)
            self.study.tell(asked, state=TrialState.PRUNED)


def _encode(parameter: Parameter, value: Any) -> float:
    distribution = parameter.distribution
    return distribution.index(value) if isinstance(distribution, Choice) else distribution.to_unit(value)


def _with_tie_break(score: float, area: float) -> float:
    """Where many trials reach a task's ceiling, the leaderboard's second key still steers the search."""
    return score + 1e-9 * area
