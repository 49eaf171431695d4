"""Checks that the search's metric can be measured on the env, and means what it seems to."""

import math
from statistics import fmean

from tunerl.checks.probe import EnvFacts
from tunerl.spec.criteria import WEIGHTS
from tunerl.spec.metric import Metric, advice_on_missing, automatic_reduction, info_metric
from tunerl.spec.model import Spec
from tunerl.spec.problems import KeyPath, SpecError


def given_metrics(env: EnvFacts) -> list[str]:
    """The names of the metrics that the env provided under the random policy."""
    episodes = env.random_score.episodes if env.random_score else []
    names = ["mean_reward", "mean_length"]
    if any(episode.success is not None for episode in episodes):
        names.append("success_rate")
    return names + sorted({info_metric(key) for episode in episodes for key in episode.info})


def check_metrics(spec: Spec, env: EnvFacts) -> None:
    """Checks the search's metric, and those of its limits and of `search.then`."""
    _check_given(spec, env, spec.metric, ("search", "metric"), spec.search.metric)
    _check_score_range(spec, env)
    criteria = spec.criteria
    for limit in criteria.requirements:
        for name in limit.names:
            _check_given(spec, env, Metric(name), limit.path, limit.text)
    if criteria.then is not None:
        _check_given(spec, env, criteria.then, ("search", "then", "metric"), criteria.then.name)


def _check_given(spec: Spec, env: EnvFacts, metric: Metric, at: KeyPath, written: str) -> None:
    given = given_metrics(env)
    if env.random_score and metric.name not in (*given, WEIGHTS):
        wanted = metric.info_key or "is_success"
        problem = (
            f"the env never gave info[{wanted!r}] in {len(env.random_score.episodes)} episodes of random actions. "
            f"It gives: {', '.join(given)}. Use one of these, or give the key in every episode."
        )
        if metric.info_key:
            problem += (
                f" If only some episodes have it, write under `log`: info_default: {{{wanted}: NUMBER}}"
            )
        raise SpecError(at, problem, written)
    if key := metric.info_key:
        _check_info_key(spec, env, key, at, written)


def _check_score_range(spec: Spec, env: EnvFacts) -> None:
    values = env.random_score.by_episode(spec.metric) if env.random_score else []
    low, high = spec.env.score_range or (-math.inf, math.inf)
    if values and math.isfinite(mean := fmean(values)) and not low <= mean <= high:
        problem = f"random actions score {mean:g}, which lies outside of it. Give the limits of {spec.search.metric}."
        raise SpecError(("env", "score_range"), problem, spec.env.score_range)


def _check_info_key(spec: Spec, env: EnvFacts, key: str, at: KeyPath, written: str) -> None:
    episodes = env.random_score.episodes if env.random_score else []
    lacking = sum(key not in episode.info for episode in episodes)
    if lacking and key not in spec.log.info_default:
        problem = f"{lacking} of {len(episodes)} episodes of random actions never gave info[{key!r}]."
        raise SpecError(at, f"{problem} {advice_on_missing(key)}", written)
    is_listed = isinstance(spec.log.info, dict) and key in spec.log.info
    if not is_listed and env.reducers.get(key) == "last":
        usual = automatic_reduction(key)
        problem = (
            f"info[{key!r}] looks like a running total or a state, so its {usual} over an episode may mean nothing. "
            f"Under `log`, write one of these:\n  info: {{{key}: last}}    # its value at the end\n"
            f"  info: {{{key}: {usual}}}    # over all steps; sum, mean, min and max work alike"
        )
        raise SpecError(at, problem, written)
