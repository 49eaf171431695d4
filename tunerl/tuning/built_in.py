"""The searchers and schedulers that a space file names by a word."""

from tunerl.spec.methods import Asha, Grid, Median, Tpe
from tunerl.spec.model import Spec
from tunerl.tuning.schedulers import AshaScheduler, MedianScheduler, Scheduler
from tunerl.tuning.searchers import GridSearcher, RandomSearcher, Searcher


def searcher_of(spec: Spec) -> Searcher:
    options = spec.search.searcher
    if isinstance(options, Grid):
        return GridSearcher()
    # A population is drawn before there is any result to learn from.
    if isinstance(options, Tpe) and not spec.search.scheduler.changes_values:
        from tunerl.tuning.optuna_searchers import TpeSearcher  # Optuna is slow to import

        return TpeSearcher(options)
    return RandomSearcher()


def scheduler_of(spec: Spec) -> Scheduler:
    options = spec.search.scheduler
    if isinstance(options, Asha):
        return AshaScheduler(options, spec.n_evaluations)
    return MedianScheduler(options) if isinstance(options, Median) else Scheduler()
