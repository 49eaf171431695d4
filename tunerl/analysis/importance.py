"""Which parameters set the best trials apart, by Optuna's PED-ANOVA.

That evaluator needs only the order of the trials, so a pruned trial counts as well as a completed one,
and it weighs a conditional parameter within the trials in which it was active.
"""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tunerl.spec.distributions import Choice, Distribution

_TOP_SHARE = 1 / 3
_LEAST_TOP_TRIALS = 5


def trials_needed(parameters: int) -> int:
    """With fewer, the order of the parameters is mostly noise."""
    return max(15, 2 * parameters)


def parameter_importance(
    distributions: Mapping[str, Distribution], draws: Sequence[Mapping[str, Any]], scores: Sequence[float]
) -> dict[str, float] | None:
    """Shares that sum to 1, largest first, or None without enough to go on. A higher score is better.

    A value that is absent from a draw, or lies outside its distribution, is left out of that draw.
    """
    if len(draws) < trials_needed(len(distributions)):
        return None
    cutoff = sorted(scores, reverse=True)[max(_LEAST_TOP_TRIALS, round(_TOP_SHARE * len(scores))) - 1]
    # Where the cutoff is also the worst score, only those above it stand out.
    worst = min(scores)
    top = [score >= cutoff and score > worst for score in scores]
    if sum(top) < 2:
        return None
    drawn = [{n: draw[n] for n, d in distributions.items() if n in draw and draw[n] in d} for draw in draws]
    varied = {
        name: distribution
        for name, distribution in distributions.items()
        if len({distribution.to_unit(draw[name]) for draw in drawn if name in draw}) > 1
    }
    weights = _ped_anova(varied, drawn, top) if len(varied) > 1 else {}
    total = sum(weights.values())
    return {name: weight / total for name, weight in weights.items()} if total > 0 else None


def _ped_anova(
    distributions: Mapping[str, Distribution], draws: Sequence[Mapping[str, Any]], top: Sequence[bool]
) -> dict[str, float]:
    import optuna  # slow to import, and most commands need no importance
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    domains: dict[str, BaseDistribution] = {
        name: CategoricalDistribution(range(len(d.options)))
        if isinstance(d, Choice)
        else FloatDistribution(0, 1)
        for name, d in distributions.items()
    }
    # create_study would announce the new study on standard error.
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        study = optuna.create_study(direction="maximize")
    finally:
        optuna.logging.set_verbosity(verbosity)
    for draw, is_top in zip(draws, top, strict=True):
        params = {
            name: d.index(draw[name]) if isinstance(d, Choice) else d.to_unit(draw[name])
            for name, d in distributions.items()
            if name in draw
        }
        active = {name: domains[name] for name in params}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=active, value=float(is_top)))
    # The top trials tie at 1, so a quantile that takes one of them takes exactly them.
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / len(draws))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Some regimes for parameter")
        return evaluator.evaluate(study)
