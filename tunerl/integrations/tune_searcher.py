"""Adapts a Tune searcher for use as a search's searcher.

A Tune searcher learns only of trials that it suggested. So a resume asks a new one for the same suggestions, in
the journal's order, and gives it the recorded results. One that then suggests something else is given them with
`add_evaluated_point`, as the baseline and other given configs always are.
"""

import logging
from typing import Any

from ray.tune import search

from tunerl.errors import RunError, suggest
from tunerl.findings.outcomes import promise
from tunerl.integrations.param_space import domain_of, domains_of
from tunerl.integrations.refusals import ReportedResults, UnsupportedComponent, check_has_method
from tunerl.processes.scoped import seeded
from tunerl.runs import events
from tunerl.runs.records import FAILED_STATES, Trial
from tunerl.runs.state import RunState
from tunerl.runs.tune_results import result_of
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.rescaling import StandIn, make_stand_ins
from tunerl.space.space import Params, short_name
from tunerl.spacefile.python_values import PlainData
from tunerl.spec.experiment import Experiment
from tunerl.tuning.searchers import Searcher, random_draw

_log = logging.getLogger(__name__)
_MOST_REFUSED_IN_A_ROW = 1000


class TuneSearcher(Searcher):
    """Proposes configs by asking a Tune searcher. It refuses one that needs more than one score per config."""

    def __init__(self, searcher: search.Searcher, experiment: Experiment, results: ReportedResults) -> None:
        self._searcher: Any = searcher
        self._ids: dict[str, str] = {}
        """The searcher's id by ours. They differ where a constraint refused its first suggestion."""
        self._ended: set[str] = set()
        self._refused: set[str] = set()
        self._is_reproducible = True
        _refuse_unsupported(searcher)
        spec = experiment.first
        metric = searcher.metric or (spec.metric.name if spec.search.objective == "final" else "score")
        results.check(metric)
        results.check_mode(metric, searcher.mode)
        check_has_method(searcher, search.Searcher, "suggest")
        mode = searcher.mode or results.mode_of(metric) or spec.metric.mode
        space = ExperimentSpace(experiment)
        stand_ins = _stand_ins_for(searcher, space)
        domains = {}
        for key, domain in domains_of(space).items():
            if key in stand_ins:
                domains[stand_ins[key].name] = domain_of(stand_ins[key].distribution)
            else:
                domains[key] = domain
        with seeded(f"{spec.search.seed}/start"):
            has_taken_space = searcher.set_search_properties(metric, mode, domains)
        self._stand_ins = list(stand_ins.values()) if has_taken_space else []
        # The base class returns False too, and a searcher that inherits the method may need no metric.
        has_refused = not has_taken_space and type(searcher).__module__.startswith("ray.")
        if has_refused and not (searcher.metric and searcher.mode):
            raise UnsupportedComponent(
                "has a space of its own, and then takes no metric from the search. Give it metric and mode"
            )

    def propose(self, state: RunState) -> Params | None:
        return self._ask(state, state.next_trial_id, state.n_search_trials)

    def _ask(self, state: RunState, trial_id: str, number: int) -> Params | None:
        """Asks for suggestions until one meets the constraints. Returns None if the searcher has no more.

        Each refused suggestion is reported as an error, and the next gets a new id, as an id may be used only once.
        """
        for _ in range(_MOST_REFUSED_IN_A_ROW):
            suggestion_id = f"{trial_id}-{len(self._refused)}" if trial_id in self._refused else trial_id
            with seeded(f"{state.settings.search.seed}/{suggestion_id}"):
                suggestion = self._searcher.suggest(suggestion_id)
            if suggestion is None or suggestion == search.Searcher.FINISHED:
                return None
            suggested = _expand_names(self._decode(suggestion), state.space)
            params = state.space.point(_fallback_values(state, number) | suggested)
            if state.space.allows(params):
                self._ids[trial_id] = suggestion_id
                return params
            self._withdraw(suggestion_id)
        raise RunError(
            f"search.searcher: the constraints refused {_MOST_REFUSED_IN_A_ROW:,} of its suggestions in a row. "
            "Loosen them, or the ranges."
        )

    def _decode(self, suggestion: Params) -> Params:
        values = dict(suggestion)
        for stand_in in self._stand_ins:
            if stand_in.name in values:
                values[stand_in.key] = stand_in.decode(values.pop(stand_in.name))
        return values

    def _encode(self, values: Params) -> Params:
        point = dict(values)
        for stand_in in self._stand_ins:
            point[stand_in.name] = stand_in.encode(point.pop(stand_in.key))
        return point

    def _withdraw(self, suggestion_id: str) -> None:
        self._refused.add(suggestion_id)
        self._searcher.on_trial_complete(suggestion_id, error=True)

    def observe(self, event: events.Event, state: RunState) -> None:
        if not isinstance(event, events.TrialEvent) or (trial := state.trials[event.trial]).phase != "search":
            return
        if trial.id in self._ended:
            return  # a trial of a race may go on after its end, but a searcher can't hear of two ends
        if trial.ended:
            self._ended.add(trial.id)
        if isinstance(event, events.TrialCreated):
            if trial.id not in self._ids and trial.origin is None and self._is_reproducible:
                self._replay_suggestion(state, trial)
        elif isinstance(event, events.Evaluated | events.Ended):
            if trial.id in self._ids:
                self._tell(self._ids[trial.id], trial, state)
            elif trial.ended and not self._add_point(state, trial) and trial.origin is None:
                self.warning = (
                    f"The searcher {type(self._searcher).__name__} goes on without the earlier results: it does "
                    "not repeat its suggestions, and has no add_evaluated_point. Give it a seed, or that method."
                )

    def _replay_suggestion(self, state: RunState, trial: Trial) -> None:
        """On a resume, asks for an earlier trial's config again, and notes if the searcher now suggests another."""
        if self._ask(state, trial.id, state.n_search_trials - 1) != trial.params:
            self._is_reproducible = False
            if trial.id in self._ids:
                self._withdraw(self._ids.pop(trial.id))

    def _tell(self, suggestion_id: str, trial: Trial, state: RunState) -> None:
        if trial.state in (*FAILED_STATES, "stopped"):  # a searcher learns nothing from an error
            self._searcher.on_trial_complete(suggestion_id, error=True)
        elif trial.ended:
            result = _result_for_searcher(state, trial) if trial.curve else None
            self._searcher.on_trial_complete(suggestion_id, result=result)
        else:
            self._searcher.on_trial_result(suggestion_id, _result_for_searcher(state, trial))

    def _add_point(self, state: RunState, trial: Trial) -> bool:
        """Gives the searcher a trial that it did not suggest. Returns False if the searcher can't take it."""
        if not state.space.contains(trial.params):
            return True
        value = None
        if trial.score is not None:
            value = _result_for_searcher(state, trial).get(self._searcher.metric, trial.score)
        # As in Tune, a pruned trial counts with its last result. Most searchers would ignore one marked `pruned`.
        flags = {"error": True} if value is None else {}
        point = self._encode(_fallback_values(state, 0) | state.space.by_key(trial.params))
        try:
            self._searcher.add_evaluated_point(point, value, **flags)
        except (NotImplementedError, TypeError, ValueError):  # no such method, or a space of its own
            _log.debug("the searcher does not take trial %s", trial.id, exc_info=True)
            return False
        return True


def _stand_ins_for(searcher: search.Searcher, space: ExperimentSpace) -> dict[str, StandIn]:
    """Stand-ins for a searcher that converts Tune's domains to a library's own, which keeps little but the bounds.

    Any other gets the true names and values, and the right scale from each domain's `sample`.
    """
    if isinstance(searcher, search.ConcurrencyLimiter):
        return _stand_ins_for(searcher.searcher, space)
    if not hasattr(searcher, "convert_search_space"):
        return {}
    # Some, such as BayesOptSearch, drop a logarithm too.
    return make_stand_ins(space, ("near_one", "pow2", "loguniform"), searcher)


def _fallback_values(state: RunState, number: int) -> Params:
    """Fallback values for all parameters: for those that a suggestion leaves out, or a `when` switches off."""
    middle = {
        name: parameter.distribution.from_unit(0.5) for name, parameter in state.space.parameters.items()
    }
    return middle | state.space.by_key(random_draw(state, number))


def _expand_names(suggestion: dict[str, Any], space: ExperimentSpace) -> Params:
    """Plain values by their full names. A searcher with a space of its own may use the short ones."""
    names = {short_name(name): name for name in space.parameters} | {name: name for name in space.parameters}
    for key in suggestion.keys() - names:
        problem = f"it suggested '{key}', which the space does not search. {suggest(key, space.parameters)}"
        raise RunError(f"search.searcher: {problem}")
    return {
        names[key]: PlainData().convert(value, ("search", "searcher", "suggestion"))
        for key, value in suggestion.items()
    }


def _refuse_unsupported(searcher: search.Searcher) -> None:
    if isinstance(searcher, search.Repeater):
        raise UnsupportedComponent("makes several trials of each config. Use search.seeds_per_trial")
    if isinstance(searcher.metric, list):
        raise UnsupportedComponent("has several objectives, and a search ranks by one. Give it one metric")
    if type(searcher).__name__ == "TuneBOHB":  # its module can't be imported without its own packages
        raise UnsupportedComponent("needs HyperBand, which pauses trials. Use tpe with asha")
    if isinstance(searcher, search.ConcurrencyLimiter):
        _refuse_unsupported(searcher.searcher)


def _result_for_searcher(state: RunState, trial: Trial) -> dict[str, Any]:
    """The trial's last result. Where that misses a limit, its metric is lowered, as a searcher sees nothing else."""
    result = result_of(trial, state.metric)
    last = trial.curve[-1]
    # With several envs, `score_excess` has the misses on the earlier ones.
    excess = max(last.excess, last.score_excess)
    result[state.metric.name] = promise(state, result[state.metric.name], excess)
    result["score"] = promise(state, result["score"], last.score_excess)
    return result
