"""The sizes that a space file asks for, before a time budget has its say."""

import math
from dataclasses import dataclass

from tunerl.planning.policy import LEAST_SEEDS, POLICY, Policy
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.space.space import Params
from tunerl.spec.experiment import Experiment, SharedSettings
from tunerl.spec.methods import Asha
from tunerl.spec.problems import SpecError
from tunerl.spec.search_keys import MAX_TRIALS, Confirm

# Two finalists on two seeds each.
LEAST_CONFIRMATIONS = 2 * LEAST_SEEDS


@dataclass(frozen=True)
class Sizes:
    """How much confirmation and the test train."""

    confirmations: int = 0
    """Trainings, over all finalists."""
    test_seeds: int = 0
    """Seeds, for the winner and for the baseline."""


def usual_sizes(
    settings: SharedSettings, trials: int, has_incumbent: bool = False, policy: Policy = POLICY
) -> Sizes:
    """The sizes for a search of so many trials. A time budget may shrink them, and may grow those that are `auto`.

    :param has_incumbent: Whether an earlier winner defends its place, as one more finalist.
    """
    confirm = settings.confirm
    if not confirm:
        return Sizes()
    by_trials = 0 if trials == MAX_TRIALS else round(trials / policy.trials_per_confirmation)
    confirmations = min(max(by_trials, LEAST_CONFIRMATIONS), policy.most_confirmations)
    finalists = math.ceil(math.sqrt(confirmations)) if confirm.top == "auto" else confirm.top
    finalists = min(finalists, trials)
    if has_incumbent:
        confirmations += confirmations // finalists
        finalists += 1
    if finalists == 1:
        confirmations = 0
    elif confirm.seeds == "auto":
        confirmations = max(confirmations, LEAST_SEEDS * finalists)
    else:
        confirmations = finalists * confirm.seeds
    test_seeds = policy.usual_test_seeds if confirm.test_seeds == "auto" else confirm.test_seeds
    return Sizes(confirmations, test_seeds)


def count_finalists(confirm: Confirm, confirmations: int, has_incumbent: bool = False) -> int:
    """Among how many configs a confirmation of this size chooses, an earlier winner included."""
    if confirm.top != "auto":
        return confirm.top + has_incumbent
    if confirm.seeds != "auto":
        return max(confirmations // confirm.seeds, 2)
    return math.ceil(math.sqrt(confirmations))


def affordable_test_seeds(seconds_of_pair: float, policy: Policy = POLICY) -> int:
    """The seeds of a test that no time budget sizes, given what winner and baseline together take on one seed."""
    seeds = int(policy.test_seconds / max(seconds_of_pair, 1e-6))
    return min(max(seeds, policy.usual_test_seeds), policy.most_test_seeds)


def count_trials(experiment: Experiment, given: list[Params], asked: int | None = None) -> int:
    """The number of search trials, from the space, the searcher, the scheduler and the time budget.

    :param given: The baseline, and the configs that follow it whatever the searcher is.
    :param asked: A number in place of the file's `search.trials`.
    """
    search = experiment.settings.search
    space = ExperimentSpace(experiment)
    if asked is None and "trials" in search.model_fields_set:
        asked = search.trials
    if asked is not None and asked < len(given):
        problem = f"is too few for the baseline and search.try_first. Use at least {len(given)}."
        raise SpecError(("search", "trials"), problem, asked)
    if search.searcher.name == "grid":
        points = len(given) + sum(point not in given for point in space.grid())
        return min(asked or points, points)
    if asked is not None:
        return asked
    # A race has a use for more seeds of one config.
    if not space.parameters and not experiment.is_race:
        return len(given)
    fills_time = search.time_budget and (search.searcher.name == "auto" or experiment.is_race)
    usual = search.scheduler.default_trials or (MAX_TRIALS if fills_time else search.trials)
    return max(usual, len(given))


def with_trials(experiment: Experiment, trials: int) -> Experiment:
    return experiment.with_shared(search=experiment.settings.search.model_copy(update={"trials": trials}))


def expected_share(experiment: Experiment, trials: int) -> float:
    """The share of its steps that a search trial is expected to train, allowing for early stopping.

    Under ASHA, the k-th trial to reach a rung passes with a probability near max(1 / k, 1 / factor).
    """
    scheduler = experiment.settings.search.scheduler
    if not isinstance(scheduler, Asha):
        return 1.0
    factor = scheduler.reduction_factor
    alive = trials
    reached = 0
    evaluations = 0
    for rung in [*scheduler.rungs(experiment.n_evaluations), experiment.n_evaluations]:
        evaluations += alive * (rung - reached)
        early = min(alive, math.ceil(factor))
        alive = round(sum(max(1 / k, 1 / factor) for k in range(1, early + 1)) + (alive - early) / factor)
        reached = rung
    return evaluations / (trials * experiment.n_evaluations)
