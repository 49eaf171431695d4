"""What a search takes from earlier runs and Optuna studies: their best configs, and which seeds they have used."""

import os
from dataclasses import dataclass
from itertools import chain, count, zip_longest
from pathlib import Path

from tunerl.errors import InputError
from tunerl.findings import ranking
from tunerl.findings.chance import has_learnt
from tunerl.findings.race_results import steps_to_repeat
from tunerl.preparation.optuna_studies.fitting import StudyFit
from tunerl.preparation.optuna_studies.reading import file_of, read_study
from tunerl.preparation.optuna_studies.study import Study
from tunerl.runs.events import EarlierRun
from tunerl.runs.journal import read_run
from tunerl.runs.state import RunState
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.lengths import group_of
from tunerl.space.parameter_nodes import is_scheduled
from tunerl.space.portfolio import openers
from tunerl.space.space import Params, Space
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.experiment import ALGO
from tunerl.spec.model import Spec
from tunerl.spec.problems import ABSENT, SpecError
from tunerl.spec.references import resolve_references
from tunerl.spec.search_keys import OptunaStudy
from tunerl.spec.values import is_number

WARM_START = ("search", "warm_start")
_CONFIGS_OF_A_RUN = 4
# Of a long run's trials, many near the top are alike once they are fitted into another space.
_TRIALS_LOOKED_AT = 20
_SEED_STEP = 1000
_BUFFER = "hyperparams.buffer_size"
_NOTHING_FROM_A_RUN = (
    "The warm start takes nothing from {}: its best trials learnt nothing, or are the baseline in the values that "
    "this space searches."
)


@dataclass(frozen=True)
class Source:
    """An entry of `search.warm_start`, and what it holds."""

    entry: str | OptunaStudy
    """As the new run stores it: with an absolute path, and with the study's name."""
    content: RunState | Study


def read_sources(spec: Spec, root: Path) -> list[Source]:
    """The runs and studies that `search.warm_start` names, each once. Raises SpecError."""
    sources: list[Source] = []
    for entry in spec.search.warm_start:
        source = _read_run(entry, root) if isinstance(entry, str) else _read_study(entry, root)
        if all(source.entry != other.entry for other in sources):
            sources.append(source)
    return sources


def _read_run(name: str, root: Path) -> Source:
    path = (root / Path(name).expanduser()).resolve()
    try:
        return Source(str(path), read_run(path))
    except InputError as error:
        problem = str(error)
        if os.path.isfile(path) or ":/" in name:
            problem = (
                "is not a run's folder. For an Optuna study, set search.warm_start to {optuna: STORAGE}."
            )
        raise SpecError(WARM_START, problem, name) from None


def _read_study(entry: OptunaStudy, root: Path) -> Source:
    at = (*WARM_START, "optuna")
    storage = resolve_references(entry.optuna, at)
    try:
        file = file_of(storage, root)
        study = read_study(file or storage, entry.study)
    except InputError as error:
        raise SpecError(at, str(error), entry.optuna) from None
    is_written_path = file is not None and isinstance(entry.optuna, str)
    location = str(file) if is_written_path else entry.optuna
    return Source(OptunaStudy(optuna=location, study=study.name), study)


def with_fresh_seeds(spec: Spec, sources: list[Source]) -> Spec:
    """The spec, with the sources' settled entries, and with a `search.seed` that none of the earlier runs used.

    Otherwise their test seeds would have helped to choose the config that is then tested on them.
    """
    runs = [source.content for source in sources if isinstance(source.content, RunState)]
    used = {seed for state in runs for seed in _search_seeds(state)}
    seeds = (seed % 2**31 for seed in count(spec.search.seed, _SEED_STEP))
    keys = {
        "seed": next(seed for seed in seeds if seed not in used),
        "warm_start": [source.entry for source in sources],
    }
    return spec.model_copy(update={"search": spec.search.model_copy(update=keys)})


def take_configs(
    sources: list[Source], space: ExperimentSpace, baselines: dict[str, Params], is_algo_auto: bool
) -> tuple[list[EarlierRun], list[str]]:
    """The best configs of each source, fitted into the new space, and warnings of what could not be taken."""
    taken = []
    warnings = []
    for source in sources:
        if isinstance(source.content, Study):
            run, warning = _earlier_study(source.content, space, baselines, is_algo_auto)
        else:
            run = earlier_run(Path(str(source.entry)), source.content, space, baselines)
            warning = None if run.configs else _NOTHING_FROM_A_RUN.format(run.name)
        taken.append(run)
        if warning:
            warnings.append(warning)
    return taken, warnings


def _earlier_study(
    study: Study, space: ExperimentSpace, baselines: dict[str, Params], is_algo_auto: bool
) -> tuple[EarlierRun, str | None]:
    """Takes a study's best configs. One warning names all that could not be used."""
    name = f"the Optuna study {study.name}"
    fit = StudyFit(study, space, baselines)
    configs = fit.configs(_CONFIGS_OF_A_RUN, _TRIALS_LOOKED_AT)
    started = [trial for trial in study.trials if trial.state != "WAITING"]
    run = EarlierRun(name=name, trials=len(started) if configs else 0, search_seeds=[], configs=configs)
    unused = "; ".join(fit.unused)
    if configs:
        if unused:
            return run, f"The warm start can't use these parameters of {name}: {unused}."
        return run, None

    reason = "its best trials are the baseline in the values that this space searches."
    if not study.best_trials():
        reason = "none of its trials has parameters and a finite score."
    elif others := fit.other_algorithms:
        tuned = " or ".join(others)
        # What `auto` chooses depends on the machine's speed, so a file must not fail by it.
        if not is_algo_auto:
            problem = f"{name} tuned {tuned}, whose settings say nothing of {space.experiment.algo_label}."
            raise SpecError(WARM_START, f"{problem} Name another, or change `algo`.")
        reason = f"it tuned {tuned}, which `algo: auto` left out. To search that, set `algo`."
    elif unused:
        reason = f"its best trials differ from the baseline only in {unused}."
    return run, f"The warm start takes nothing from {name}: {reason}"


def _search_seeds(state: RunState) -> list[int]:
    """The `search.seed` of a run, and those of the runs that it started warm from."""
    seeds = {state.settings.search.seed}
    for run in state.header.warm_start:
        seeds.update(run.search_seeds)
    return sorted(seeds)


def earlier_run(
    path: Path, state: RunState, space: ExperimentSpace, baselines: dict[str, Params]
) -> EarlierRun:
    """Takes an earlier run's best configs, and fits them into the new space.

    `baselines` is keyed by algorithm. If no trial clearly beat the random policy, only the winner is taken, and not
    even that if all scores tie.
    """
    # An earlier algorithm's configs go to the same algorithm in the new search, or else to a related one.
    new_algos = {group_of(algo): algo for algo in baselines} | {algo: algo for algo in baselines}
    new_algo_of = {
        algo: new_algos.get(algo) or new_algos.get(group_of(algo)) for algo in state.experiment.specs
    }
    if not any(new_algo_of.values()):
        tuned = state.experiment.algo_label
        problem = f"that run tuned {tuned}, whose settings say nothing of {space.experiment.algo_label}."
        raise SpecError(WARM_START, f"{problem} Name another.", str(path))
    unfinished = [
        trial
        for trial in ranking.leaderboard(state)
        if trial.curve and trial.error is None and trial.state != "completed"
    ]
    usable = [trial for trial in ranking.rank_trials(state) + unfinished if new_algo_of[state.algo_of(trial)]]
    trials = [trial for trial in usable if has_learnt(state, trial)]
    if not trials and len(set(state.completed_scores)) > 1:
        trials = usable[:1]
    configs = []
    for trial in trials[:_TRIALS_LOOKED_AT]:
        algo = str(new_algo_of[state.algo_of(trial)])
        algo_space = space.branch({ALGO: algo})
        config = state.space.config(trial.params)
        if trial.horizon.may_grow:
            config = config.with_steps(steps_to_repeat(trial))
        wanted = _values_for(algo_space, config)
        configs += [space.of_algo(algo, params) for params in openers(algo_space, [wanted], baselines[algo])]
    return EarlierRun(
        name=path.name,
        trials=state.n_search_trials,
        search_seeds=_search_seeds(state),
        configs=in_turns(configs)[:_CONFIGS_OF_A_RUN],
    )


def _values_for(space: Space, config: TrainConfig) -> Params:
    """A config's values by the names of another space, whether its own run had searched them or fixed them."""
    data = config.to_data()
    values = {f"hyperparams.{name}": value for name, value in config.hyperparams.items() if is_number(value)}
    values["env.n_envs"] = config.env.n_envs
    for name, parameter in space.parameters.items():
        value = tree.get(data, parameter.path)
        if is_scheduled(value):
            value = value["value"]
        elif name == "env.normalize" and value not in parameter.distribution:
            value = value is not False
        elif parameter.path[-1] == "schedule" and value is ABSENT:
            value = "constant"
        if value is not ABSENT:
            values[name] = value
    # What carries over to another length is the share of the training that the buffer holds.
    if _BUFFER in values and (growth := space.spec.total_timesteps / config.total_timesteps) != 1:
        values[_BUFFER] = round(min(values[_BUFFER], config.total_timesteps) * growth)
    return values


def in_turns(*lists: list[Params]) -> list[Params]:
    """Interleaves the lists, with no config twice: the first of each, then the second of each, and so on."""
    merged: list[Params] = []
    for config in chain.from_iterable(zip_longest(*lists)):
        if config is not None and config not in merged:
            merged.append(config)
    return merged


def warm_openers(runs: list[EarlierRun], usual: list[Params]) -> list[Params]:
    """Interleaves the earlier runs' configs with the usual openers, which stay in case those runs mislead."""
    return in_turns(in_turns(*(run.configs for run in runs)), usual)
