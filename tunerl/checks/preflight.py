"""Every check that needs SB3 or the env, made before any training starts."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from stable_baselines3.common.callbacks import BaseCallback

from tunerl.analysis.scales import Scale
from tunerl.checks.baseline import algorithm_defaults, baseline_config, env_defaults
from tunerl.checks.compatibility import check_builds, check_compatible
from tunerl.checks.default_arguments import find_spelled_defaults
from tunerl.checks.env_arguments import check_env_arguments, find_unknown_env_arguments
from tunerl.checks.env_warnings import action_warnings, env_warnings
from tunerl.checks.gpu_warnings import idle_gpu_warnings
from tunerl.checks.idle_keys import idle_key_warnings
from tunerl.checks.matching import Matcher
from tunerl.checks.metrics import check_metrics
from tunerl.checks.pretrained import check_pretrained, with_pretrained_network
from tunerl.checks.probe import EnvFacts, Prober
from tunerl.checks.random_play import SECONDS_FOR_SCORE
from tunerl.checks.rollouts import rollout_warnings
from tunerl.checks.trial_points import Edge, edge_points, is_env_argument, mixed_choices
from tunerl.checks.vector_envs import with_vector_size
from tunerl.envs import registrations
from tunerl.errors import InputError
from tunerl.runs.tasks import Task
from tunerl.space.portfolio import openers, portfolio
from tunerl.space.space import BASELINE, Params, Space
from tunerl.spacefile.expansion import PER_ALGO_ENV_KEYS
from tunerl.spacefile.validation import check_combinations
from tunerl.spec import tree
from tunerl.spec.config import TrainConfig
from tunerl.spec.metric import Metric
from tunerl.spec.model import Spec
from tunerl.spec.problems import KeyPath, SpecError, format_key
from tunerl.spec.score_range import score_range
from tunerl.spec.seeds import LARGEST_SEED, SeedPlan, scoring_seed
from tunerl.training.arguments import find_unnamed, raise_if_refused
from tunerl.training.callbacks import make_callbacks
from tunerl.training.isolation import Generators, compute_settings
from tunerl.training.models import Blueprint, algorithm_class
from tunerl.training.policy_runner import takes_masks
from tunerl.usercode.code_root import CodeRoot

_STEPS_OF_AN_UNSEEN_EPISODE = 400


@dataclass(frozen=True)
class Preflight:
    """The result of checking one spec: the resolved spec, its baseline, facts about its env, and warnings."""

    spec: Spec
    """The spec, with the built-in space filled in if that was asked for."""
    baseline: Params
    env: EnvFacts
    engine: str
    engine_reason: str
    warnings: list[str]
    written: dict[KeyPath, Params]
    """The baseline and the configs to try first, by their places in the file, with values as the space draws them."""
    spelled_defaults: Params

    @property
    def openers(self) -> list[Params]:
        """The configs that the `auto` searcher begins with."""
        if not self.spec.search.has_openers:
            return []
        spec = self.spec
        configs = portfolio(
            spec.algo, self.env.kind, spec.total_timesteps, self.engine, spec.resources.threads
        )
        return openers(Space(self.spec), configs, self.baseline)

    @property
    def random_policy(self) -> dict[str, float]:
        """The random policy's result, by the name of the metric."""
        by_metric = {metric.name: self.random_values(metric) for metric in (Metric(), self.spec.metric)}
        return {name: fmean(values) for name, values in by_metric.items() if values}

    def make_task(self, listed_name: str | None = None) -> Task:
        """What a run records of this env. One that the file lists gets a scale, so that its scores can be averaged."""
        env = self.env
        metric = self.spec.metric
        in_test = replace(self, env=env.held_out or env)
        lengths = [episode.length for episode in env.random_score.episodes] if env.random_score else []
        task = Task(
            name=listed_name or self.spec.env.label,
            kind=env.kind,
            chance=self.random_policy.get(metric.name),
            chance_error=self.random_policy_error,
            chance_episodes=len(lengths) or None,
            chance_in_test=in_test.random_policy.get(metric.name),
            random_return=self.random_policy.get(Metric().name),
            reward_threshold=env.reward_threshold,
            behaviour=env.behaviour,
            spelled_defaults=self.spelled_defaults,
            slow_step_seconds=env.step_seconds if env.kind.is_slow else None,
            episode_steps=fmean(lengths or [env.step_limit or _STEPS_OF_AN_UNSEEN_EPISODE]),
        )
        if listed_name is None:
            return task
        scale = Scale.of(self.random_values(metric), self._goals(), metric.sign)
        chance_in_test = scale.zero if task.chance_in_test is None else task.chance_in_test
        return replace(task, is_listed=True, scale=scale, chance=scale.zero, chance_in_test=chance_in_test)

    def _goals(self) -> list[float | None]:
        """The scores that could count as solving the env, the most trusted first."""
        spec = self.spec
        good_end = 1 if spec.metric.mode == "max" else 0
        stated = spec.env.score_range[good_end] if spec.env.score_range else None
        threshold = self.env.reward_threshold if spec.metric.name == "mean_reward" else None
        return [stated, threshold, score_range(spec)[good_end]]

    @property
    def random_policy_error(self) -> float:
        """The standard error of the random policy's score in the search's metric, or 0 if it is unknown."""
        values = self.random_values(self.spec.metric)
        return stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0.0

    def random_values(self, metric: Metric) -> list[float]:
        """The random policy's finite values of a metric, one for each episode.

        Random actions may give an infinite time or cost that no trained policy does. Those are left out.
        """
        values = self.env.random_score.by_episode(metric) if self.env.random_score else []
        return [float(value) for value in values if math.isfinite(value)]


def probe_env(
    spec: Spec,
    code: CodeRoot,
    searching: bool,
    say: Callable[[str], None] | None,
    known: dict[str, EnvFacts],
    seconds_used: float = 0,
) -> tuple[Spec, EnvFacts]:
    """Opens the spec's env and learns its facts. Call it within `code.entered()`. Raises SpecError.

    :param say: Is told of a slow env's progress.
    :param known: Caches the results, so that no env is probed twice.
    :param seconds_used: How long other checks have played this env. A slow one then gets fewer random episodes.
    """
    callers = registrations.callers_registrations()
    check_env_arguments(spec)
    key = key_of_env(spec)
    if key not in known:
        known[key] = _probe(Space(spec), code, searching, say, seconds_used)
    spec = with_vector_size(spec, known[key])
    return _with_registrations(Space(spec), known[key].made_ids, callers), known[key]


def key_of_env(spec: Spec) -> str:
    """The cache key of a probe's result. It is the same for all specs whose envs have the same facts."""
    plays_masked = takes_masks(algorithm_class(spec))
    keys = spec.env.model_dump(exclude={*PER_ALGO_ENV_KEYS, "sequential", "envs_per_process"})
    return repr((keys, plays_masked, spec.env.is_vector))


def check_spec(
    spec: Spec,
    env: EnvFacts,
    is_built_in: bool,
    all_envs: Sequence[tuple[Spec, EnvFacts]] = (),
) -> Preflight:
    """Checks the spec against SB3 and the probed env. Fill in any built-in space first.

    :param all_envs: If the algorithm is tuned for several envs, its spec on each of them, with that env's facts.
    """
    if is_built_in:
        check_combinations(spec)
    space = Space(with_pretrained_network(spec))
    written = space.written_out(env_defaults(space) | algorithm_defaults(space, env.observation_space))
    baseline = written[BASELINE]
    config = space.config(baseline)
    edges = list(edge_points(space, baseline))
    # Threads gain nothing on such small models, and on a busy machine they wait for each other for seconds.
    with Generators(0).active(), compute_settings(1), warnings.catch_warnings(action="ignore"):
        blueprint = _check_written(space, BASELINE, baseline, env)
        for at, params in written.items():
            if params != baseline:
                _check_written(space, at, params, env)
        _check_draws(space, edges, env, builds=not is_built_in or spec.policy is not None)
        # Only after the checks, so that an error names a key and a value as the file has them.
        tasks = [(Space(with_pretrained_network(task_spec)), facts) for task_spec, facts in all_envs]
        matcher = Matcher(tasks or [(space, env)])
        written = {at: matcher.match(params) for at, params in written.items()}
        baseline = written[BASELINE]
    for split in filter(None, (env, env.held_out)):
        check_metrics(spec, split)
    notes = env_warnings(config, env) + rollout_warnings(space, config, blueprint.algorithm)
    notes += action_warnings(space.spec, config, env)
    notes += idle_key_warnings(space, baseline, blueprint.algorithm, env)
    notes += idle_gpu_warnings(config, env)
    defaults = find_spelled_defaults(config)
    engine = blueprint.engine, blueprint.engine_reason
    return Preflight(space.spec, baseline, env, *engine, notes, written, defaults)


def last_seed(config: TrainConfig, searching: bool) -> int:
    """The largest seed that the env must take. A single training uses only its config's own."""
    if searching:
        return LARGEST_SEED
    return max(config.seed + config.env.n_envs, scoring_seed(config.eval.seed) + config.eval.episodes)


def _probe(
    space: Space, code: CodeRoot, searching: bool, say: Callable[[str], None] | None, seconds_used: float
) -> EnvFacts:
    spec = space.spec
    config = baseline_config(space.spec)
    wants_episodes = (
        searching
        or spec.search.metric != "mean_reward"
        or spec.criteria.has_more_than_metric
        or "replay_buffer_class" in (spec.hyperparams or {})
    )
    seconds = max(SECONDS_FOR_SCORE - seconds_used, SECONDS_FOR_SCORE / 2)
    prober = Prober(code, spec.search.trial_timeout, last_seed(config, searching), say, seconds)
    seed = SeedPlan(spec.search.seed).random_policy
    episodes = spec.eval.episodes if wants_episodes else 0
    return prober.probe_splits(config, seed, episodes)


def _with_registrations(space: Space, made: list[str], callers: registrations.Registry) -> Spec:
    """Adds the ids that the env needs and that no import of its own would register."""
    spec = space.spec
    used = [*made, *spec.env.eval_kwargs.values(), *spec.env.test_kwargs.values()]
    used += [value for key in spec.env.kwargs for value in space.possible_values(("env", "kwargs", key))]
    module = (spec.env.id or "").rpartition(":")[0]
    if spec.env.registrations or module not in ("", "__main__"):
        return spec
    path = registrations.pack_registrations(callers, used)
    if not path:
        return spec
    env = spec.env.model_copy(update={"registrations": path})
    return spec.model_copy(update={"env": env})


def _check_written(space: Space, at: KeyPath, params: Params, env: EnvFacts) -> Blueprint:
    """Checks the baseline or a `try_first` config, and reports an error at the key that it has in that config."""
    config = space.config(params)
    try:
        if at != BASELINE:
            check_env_arguments(config)
        _check_callbacks(config)
        return _check_config(config, env, builds=True)
    except SpecError as error:
        for key in tree.get(space.spec.to_data(), at):
            if f".{key}." in f".{format_key(error.path)}.":
                raise SpecError((*at, key), error.problem, error.value) from None
        if at == BASELINE:
            raise
        raise SpecError(at, f"with this config, {error}") from None


def _check_draws(space: Space, edges: list[Edge], env: EnvFacts, builds: bool) -> None:
    """Checks the configs at the edges of the space and, with `builds`, builds their models and mixes of choices.

    Building takes time, so it is skipped for built-in spaces, which are known to build with SB3's own policies.
    """
    for parameter, params in edges:
        if is_env_argument(parameter.path):
            continue
        is_drawn = space.allows(params)
        if parameter.path[0] == "callbacks":
            if is_drawn:
                _check_drawn_callbacks(space.config(params), parameter.path, params[parameter.name])
            continue
        construct = is_drawn and parameter.distribution.kind == "choice"
        _check_config(space.config(params), env, builds and is_drawn, construct)
    if builds:
        for params in mixed_choices(space):
            _check_config(space.config(params), env, builds=True)


def _check_config(config: TrainConfig, env: EnvFacts, builds: bool, construct: bool = True) -> Blueprint:
    blueprint = check_compatible(config, env, construct or builds)
    if builds:
        check_builds(config, blueprint, env)
        check_pretrained(config, blueprint)
    return blueprint


def _check_drawn_callbacks(config: TrainConfig, at: KeyPath, value: object) -> None:
    try:
        _check_callbacks(config)
    except SpecError as error:
        raise SpecError(at, f"with this value, {error.problem}", value) from error.__cause__


def _check_callbacks(config: TrainConfig) -> None:
    try:
        callbacks = make_callbacks(config)
    except InputError:
        raise
    except Exception as error:
        raise_if_refused(error, find_unknown_env_arguments(config, find_unnamed))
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
