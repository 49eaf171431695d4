"""Every check that needs SB3 or the env, made before any training starts."""

import math
import warnings
from dataclasses import dataclass
from statistics import fmean, stdev

from stable_baselines3.common.callbacks import BaseCallback

from tunerl.checks.baseline import algorithm_defaults, env_defaults
from tunerl.checks.compatibility import check_builds, check_compatible
from tunerl.checks.probe import EnvFacts, check_env_arguments, check_same_spaces, probe
from tunerl.checks.rollouts import rollout_warnings
from tunerl.envs import registrations
from tunerl.errors import InputError, suggest
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.built_in_spaces import with_built_in_space
from tunerl.spec.code import CodeRoot
from tunerl.spec.config import TrainConfig
from tunerl.spec.metric import Metric, info_metric
from tunerl.spec.model import Spec
from tunerl.spec.portfolio import openers, portfolio
from tunerl.spec.problems import SpecError, dotted
from tunerl.spec.seeds import SeedPlan
from tunerl.spec.space import Params, Space
from tunerl.spec.validation import check_combinations
from tunerl.spec.values import split_component
from tunerl.training.isolation import Generators
from tunerl.training.loop import make_callbacks
from tunerl.training.models import Blueprint, algorithm_class
from tunerl.training.snapshots import pretrained

_MOST_VALUES_TRIED = 50


@dataclass(frozen=True)
class Preflight:
    spec: Spec
    """With the built-in space in place, if that was asked for."""
    baseline: Params
    env: EnvFacts
    engine: str
    engine_reason: str
    warnings: list[str]

    @property
    def openers(self) -> list[Params]:
        """The configs that the search tries after the baseline."""
        search = self.spec.search
        if search.searcher.name != "auto" or search.scheduler.changes_values:
            return []
        configs = portfolio(self.spec.algo, self.env.kind, self.spec.total_timesteps)
        return openers(Space(self.spec), configs, self.baseline)

    @property
    def random_policy(self) -> dict[str, float]:
        """The random policy's result, by the name of the metric."""
        values = {metric.name: self._random_values(metric) for metric in (Metric(), self.spec.metric)}
        return {name: fmean(each) for name, each in values.items() if each}

    @property
    def random_policy_error(self) -> float:
        """The standard error of that result in the search's metric, or 0 where that is unknown."""
        values = self._random_values(self.spec.metric)
        return stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0.0

    def _random_values(self, metric: Metric) -> list[float]:
        """Random actions may give an infinite time or cost that no trained policy does. Those are left out."""
        values = self.env.random_score.by_episode(metric) if self.env.random_score else []
        return [float(value) for value in values if math.isfinite(value)]


def preflight(spec: Spec, code: CodeRoot, *, searching: bool) -> Preflight:
    """Checks a spec against SB3 and its env, and settles what it left open.

    Call it within `code.entered()`. Raises SpecError.
    """
    callers = registrations.callers_registrations()
    algorithm_class(spec)
    check_env_arguments(spec)
    space = Space(spec)
    defaults = env_defaults(space)
    wants_episodes = (
        searching or spec.search.metric != "mean_reward" or "replay_buffer_class" in (spec.hyperparams or {})
    )
    seed = SeedPlan(spec.search.seed).random_policy
    with registrations.noting_use(callers) as made:
        env = probe(
            space.config(space.baseline(defaults)), code, seed, spec.eval.episodes if wants_episodes else 0
        )
    spec = _with_registrations(space, [env.registered_id, *made], callers)
    space = Space(spec)
    if searching and spec.hyperparams is None:
        spec = with_built_in_space(spec, env.kind)
        check_combinations(spec)
        space = Space(spec)
        defaults = env_defaults(space)
    baseline = space.baseline(defaults | algorithm_defaults(space, env.observation_space))
    config = space.config(baseline)
    with Generators(0).active(), warnings.catch_warnings(action="ignore"):
        blueprint = _check_baseline(space, baseline, env)
        _check_draws(space, baseline, env)
        _check_callbacks(config)
        if config.algo in ALGORITHMS:
            check_builds(config, blueprint, env)
        if start := pretrained(config):
            start.initialise(blueprint.build(0), str(config.init_from))
    _check_metric(spec, env)
    if config.env.eval_kwargs:
        check_same_spaces(config, code, env)
    notes = _warnings(space, config, blueprint, env)
    return Preflight(spec, baseline, env, blueprint.engine, blueprint.engine_reason, notes)


def _with_registrations(space: Space, made: list[str | None], callers: registrations.Registry) -> Spec:
    """Adds the ids that the env needs and that no import of its own would register."""
    spec = space.spec
    used = [*made, *spec.env.eval_kwargs.values()]
    used += [value for key in spec.env.kwargs for value in space.possible_values(("env", "kwargs", key))]
    module = (spec.env.id or "").rpartition(":")[0]
    if (
        spec.env.registrations
        or module not in ("", "__main__")
        or not (path := registrations.carried(callers, used))
    ):
        return spec
    return spec.model_copy(update={"env": spec.env.model_copy(update={"registrations": path})})


def _check_baseline(space: Space, baseline: Params, env: EnvFacts) -> Blueprint:
    try:
        return check_compatible(space.config(baseline), env)
    except SpecError as error:
        for key in space.spec.baseline:
            if f".{key}." in f".{dotted(error.path)}.":
                raise SpecError(("baseline", key), error.problem, error.value) from None
        raise


def _check_draws(space: Space, baseline: Params, env: EnvFacts) -> None:
    """Tries each choice, and both ends and the inside of each range, with the baseline for the rest."""
    for parameter in space.parameters.values():
        if parameter.path[0] == "hyperparams" or parameter.path[1] == "normalize":
            inside = parameter.distribution.from_unit(2**-0.5)
            for value in [*parameter.distribution.extremes()[:_MOST_VALUES_TRIED], inside]:
                params = baseline | {parameter.name: value}
                check_compatible(
                    space.config(params),
                    env,
                    construct=parameter.distribution.kind == "choice" and space.allows(params),
                )


def _check_callbacks(config: TrainConfig) -> None:
    try:
        callbacks = make_callbacks(config)
    except InputError:
        raise
    except Exception as error:
        raise SpecError(
            ("callbacks",), f"making one raised {type(error).__name__}: {error}. Check its arguments."
        ) from error
    for index, callback in enumerate(callbacks):
        if not isinstance(callback, BaseCallback):
            raise SpecError(
                ("callbacks", index),
                "is not an SB3 callback. Subclass BaseCallback.",
                config.callbacks[index],
            )


def _given_metrics(env: EnvFacts) -> list[str]:
    episodes = env.random_score.episodes if env.random_score else []
    success = ["success_rate"] if any(episode.success is not None for episode in episodes) else []
    keys = sorted({info_metric(key) for episode in episodes for key in episode.info})
    return ["mean_reward", "mean_length", *success, *keys]


def _check_metric(spec: Spec, env: EnvFacts) -> None:
    given, metric = _given_metrics(env), spec.search.metric
    if env.random_score and metric not in given:
        key = spec.metric.info_key or "is_success"
        problem = (
            f"the env never gave info[{key!r}] in {len(env.random_score.episodes)} episodes of random actions. "
            f"It gives: {', '.join(given)}. Use one of these, or give the key in every episode."
        )
        raise SpecError(("search", "metric"), problem, metric)


def _warnings(space: Space, config: TrainConfig, blueprint: Blueprint, env: EnvFacts) -> list[str]:
    notes = []
    for parameter in space.parameters.values():
        if parameter.path[:2] == ("env", "kwargs") and parameter.path[2] not in config.env.eval_kwargs:
            notes.append(
                f"{parameter.name} is searched and reaches evaluation too, so trials are scored on different "
                "tasks. Give it one value under env.eval_kwargs."
            )
        if parameter.path[:2] == ("env", "wrappers") and "TimeLimit" in parameter.name:
            notes.append(
                f"{parameter.name} is searched, so trials are scored on episodes of different lengths."
            )
    if any(split_component(wrapper)[0].endswith("NormalizeObservation") for wrapper in config.env.wrappers):
        notes.append(
            "NormalizeObservation keeps statistics of its own in each env, which reach neither evaluation nor "
            "the export, so scores will be wrong. Use env.normalize in its place."
        )
    given = _given_metrics(env)
    for key in config.log.info if isinstance(config.log.info, dict) and env.random_score else ():
        if info_metric(key) not in given:
            hint = suggest(key, filter(None, (Metric(name).info_key for name in given)))
            notes.append(f"log.info.{key}: the env gave no such number under random actions. {hint}".strip())
    return notes + rollout_warnings(space, config, blueprint.algorithm)
