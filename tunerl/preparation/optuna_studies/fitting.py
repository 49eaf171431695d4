"""Fits the best trials of an Optuna study into a search space, and says what of them can't be used."""

import math
from collections.abc import Collection
from itertools import islice
from typing import Any

from tunerl.preparation.optuna_studies.context import ALGO_PARAMETERS, fixed_arguments, possible_algorithms
from tunerl.preparation.optuna_studies.names import Arguments, misleading_names, translate
from tunerl.preparation.optuna_studies.study import Study
from tunerl.space.distributions import Distribution, Range
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.lengths import group_of
from tunerl.space.portfolio import openers
from tunerl.space.space import Params, Space
from tunerl.spec.algorithms import ALGORITHMS, HYPERPARAMETERS
from tunerl.spec.experiment import ALGO
from tunerl.spec.problems import ABSENT, show
from tunerl.spec.values import is_number

_ENVS = "env.n_envs"
_TRAIN_FREQ = "hyperparams.train_freq"
_UPDATES = "hyperparams.gradient_steps"
# Searched or not, these say how much work a trial did between updates, which `openers` keeps the same.
_AMOUNTS_OF_WORK = (_ENVS, "hyperparams.n_steps", _TRAIN_FREQ, _UPDATES)


class StudyFit:
    """Turns a study's best trials into points of a space.

    :param baselines: By algorithm. They give the values that the study does not.
    """

    def __init__(self, study: Study, space: ExperimentSpace, baselines: dict[str, Params]) -> None:
        self._study = study
        self._space = space
        self._baselines = baselines
        self._fixed = fixed_arguments(study)
        self._misleading = misleading_names(study)
        self._not_searched: set[str] = set()
        self._not_offered: set[str] = set()

    def configs(self, most: int, most_trials: int) -> list[Params]:
        """Up to `most` different points, best first, from the best `most_trials` that suit an algorithm."""
        configs: list[Params] = []
        suitable = filter(self._heirs, map(translate, self._study.best_trials()))
        for arguments in islice(suitable, most_trials):
            for algo in self._heirs(arguments):
                algo_space = self._space.branch({ALGO: algo})
                wanted = self._values_for(algo_space, arguments, self._baselines[algo])
                algo_points = openers(algo_space, [wanted], self._baselines[algo])
                points = [self._space.of_algo(algo, point) for point in algo_points]
                configs += [point for point in points if point not in configs]
            if len(configs) >= most:
                break
        return configs[:most]

    @property
    def other_algorithms(self) -> list[str]:
        """The algorithms that the study tuned, if none of its best trials suits one of the space. Else empty."""
        trials = [translate(trial) for trial in self._study.best_trials()]
        if any(map(self._heirs, trials)):
            return []
        tuned = [algo for arguments in trials for algo in possible_algorithms(self._study, arguments)]
        return list(dict.fromkeys(tuned))

    @property
    def unused(self) -> list[str]:
        """Phrases that name the parameters which `configs` has had to leave out, each with its reason."""
        reasons = {
            "not searched here": self._not_searched,
            "no such value here": self._not_offered,
            "always below 0.5, so it may stand for 1 minus the value": self._misleading,
        }
        return [f"{', '.join(sorted(names))} ({reason})" for reason, names in reasons.items() if names]

    def _heirs(self, arguments: Arguments) -> list[str]:
        """The algorithms of the space that get a trial: its own, else related ones, else a class of the user's."""
        possible = possible_algorithms(self._study, arguments)
        groups = set(map(group_of, possible))
        same = [algo for algo in self._baselines if algo in possible]
        related = [algo for algo in self._baselines if group_of(algo) in groups]
        return same or related or [algo for algo in self._baselines if algo not in ALGORITHMS]

    def _values_for(self, space: Space, arguments: Arguments, baseline: Params) -> Params:
        """A trial's arguments by the names of the space. Empty if the space takes none that the study searched."""
        values = {}
        takes_a_parameter = False
        for name, argument in (self._fixed | arguments).items():
            if name in ALGO_PARAMETERS or name in self._misleading:
                continue
            full_name = _find_name(name, space.parameters)
            if full_name is None:
                if (work := _find_name(name, _AMOUNTS_OF_WORK)) and _is_finite(argument.value):
                    values[work] = argument.value
                if argument.source:
                    self._not_searched.add(argument.source)
                continue
            value = _as_offered(argument.value, space.parameters[full_name].distribution)
            if value is not ABSENT:
                values[full_name] = value
                takes_a_parameter |= argument.source is not None
            elif argument.source:
                self._not_offered.add(f"{argument.source} = {show(argument.value, 30)}")
        return _with_countable_work(values, space.config(baseline).env.n_envs) if takes_a_parameter else {}


def _with_countable_work(values: Params, usual_envs: int) -> Params:
    """The values, with a number of envs, and with a positive number for each amount of work that they give."""
    values = {_ENVS: usual_envs} | values
    if values.get(_UPDATES) == -1 and all(_is_finite(values.get(name)) for name in (_TRAIN_FREQ, _ENVS)):
        values[_UPDATES] = values[_TRAIN_FREQ] * values[_ENVS]
    return {
        name: value
        for name, value in values.items()
        if name not in _AMOUNTS_OF_WORK or (_is_finite(value) and value > 0)
    }


def _find_name(name: str, full_names: Collection[str]) -> str | None:
    """The dotted name that a study's short name means, such as `env.kwargs.gravity` for `gravity`."""
    for prefix in ("", "hyperparams.", "hyperparams.policy_kwargs.", "env."):
        if prefix + name in full_names:
            return prefix + name
    # A wrapper's or a callback's own `gamma` is not the algorithm's.
    if name in HYPERPARAMETERS:
        return None
    endings = [full_name for full_name in full_names if full_name.endswith(f".{name}")]
    return endings[0] if len(endings) == 1 else None


def _as_offered(value: Any, distribution: Distribution) -> Any:
    """The value as the distribution spells it, or as it is if it has a nearest value there. Else ABSENT."""
    if isinstance(distribution, Range):
        return value if _is_finite(value) else ABSENT
    for option in distribution.options:
        if _plain(option) == _plain(value):
            return option
    if _is_finite(value) and any(map(is_number, distribution.options)):
        return value
    networks = [option for option in distribution.options if _is_network(_plain(option))]
    if _is_network(value) and networks:
        return min(networks, key=lambda option: abs(sum(_plain(option)) - sum(value)))
    return ABSENT


def _plain(value: Any) -> Any:
    """One spelling for what can be written in several ways: `torch.nn.ReLU` is `relu`, and a network is its actor."""
    if isinstance(value, str):
        name = value.removeprefix("torch.").removeprefix("nn.").removeprefix("optim.")
        return name.lower().replace("_", "").replace("-", "")
    return value["pi"] if isinstance(value, dict) and "pi" in value else value


def _is_network(value: Any) -> bool:
    return isinstance(value, list) and all(map(is_number, value))


def _is_finite(value: Any) -> bool:
    return is_number(value) and math.isfinite(value)
