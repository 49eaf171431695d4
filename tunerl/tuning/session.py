"""One command's work on a run: getting a Ray, running trials on it, and letting go."""

import importlib.util
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import ray

from tunerl.errors import RunError
from tunerl.runs import ranking
from tunerl.runs.folder import remove
from tunerl.runs.journal import Journal
from tunerl.runs.records import FAILED_STATES
from tunerl.spec.code import Code
from tunerl.spec.model import Resources
from tunerl.training import machine
from tunerl.tuning import cluster
from tunerl.tuning.coordinator import Coordinator
from tunerl.tuning.failures import first_failure
from tunerl.tuning.startup import LocalRay, local_ray
from tunerl.tuning.tune_loop import run_jobs


def check_supply(need: Resources, address: str | None) -> None:
    """What can be known of the machines before Ray starts."""
    if address is not None:
        cluster.check_address(address)
    elif not ray.is_initialized():
        machine.local_workers(need)


def run_trials(
    journal: Journal, code: Code, address: str | None, dashboard: bool, say: Callable[[str], None]
) -> None:
    """Runs all that the journal's state calls for. A Ray that the caller has started is used as it is."""
    state, folder = journal.state, journal.folder
    need = state.spec.resources
    remove(folder.scratch)
    for trial in state.trials.values():
        folder.tidy(trial)
    folder.scratch.mkdir()
    callers_ray = ray.is_initialized()
    coordinator = Coordinator(journal, code, shipped=address is not None and not callers_ray)
    with ExitStack() as stack:
        stack.callback(remove, folder.scratch)
        if coordinator.has_work():
            signals = stack.enter_context(_deferred_interrupts())
            # An exception in the midst of Ray's start can crash it. Joining may take long, and must stay breakable.
            if address is None:
                signals.install()
            own_ray = address is None and not callers_ray
            if own_ray:
                _start_ray(stack, need, dashboard, say)
            elif address is not None and not callers_ray:
                stack.enter_context(cluster.joined(address, code))
            growing = not own_ray and _check_cluster(journal, address, say)
            signals.install()
            if not (workers := cluster.workers(need, growing)):
                raise cluster.refuse_need(need)
            journal.record("workers", count=workers)
            if not signals.received.is_set():
                run_jobs(
                    coordinator, lambda: cluster.workers(need, growing), signals.received.is_set, callers_ray
                )
    # The time budget may have ended the loop before the planner could close the search phase.
    coordinator.planner.next_trial(busy=())
    if not ranking.finalists(state):
        raise RunError(_why_no_winner(journal))
    if state.nothing_has_learnt:
        journal.warn(
            "No trial scored clearly better than random play. Raise total_timesteps, or widen the space. "
            "If the env's scores are noisy, raise eval.episodes."
        )
    if state.deadline is not None and not coordinator.planner.repeats_are_done():
        journal.warn(
            "The time budget cut confirmation or the test short. `resume --time-budget` goes on with them."
        )


def _start_ray(stack: ExitStack, need: Resources, dashboard: bool, say: Callable[[str], None]) -> None:
    has_dashboard = all(map(importlib.util.find_spec, ("aiohttp_cors", "opencensus", "prometheus_client")))
    cpus, gpus = machine.supply(need)
    started = stack.enter_context(
        local_ray(cpus, gpus, dashboard=dashboard and has_dashboard, preload=["tunerl.tuning.preload"])
    )
    if dashboard:
        say(_dashboard_line(started))


def _check_cluster(journal: Journal, address: str | None, say: Callable[[str], None]) -> bool:
    """Returns whether the cluster can grow."""
    need = journal.state.spec.resources
    if len(ray.nodes()) > 1 or address is not None:
        cluster.check_storage(journal.folder, need)
    growing = cluster.can_grow()
    if growing and not cluster.workers(need, growing=False):
        say(f"{cluster.refuse_need(need)} Waiting, as the cluster's autoscaler may add a larger node.")
    return growing


def _dashboard_line(started: LocalRay) -> str:
    if started.dashboard_url is None:
        return "Ray's dashboard did not start. It needs the 'dashboard' extra: pip install \".[dashboard]\""
    return f"Ray dashboard: {started.dashboard_url}" + (f" (token: {started.token})" if started.token else "")


def _why_no_winner(journal: Journal) -> str:
    trials = journal.state.in_phase("search")
    if journal.state.search_ended_by == "time_budget":
        return "The time budget ended before any trial completed. Give resume a --time-budget."
    if any(trial.state in FAILED_STATES for trial in trials):
        return f"No trial completed. {first_failure(journal, trials)}\nGive resume more --trials."
    return "No trial completed. Give resume more --trials."


class _Signals:
    def __init__(self) -> None:
        self.received = threading.Event()

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: self.received.set())


@contextmanager
def _deferred_interrupts() -> Iterator[_Signals]:
    """Once installed, Ctrl-C and SIGTERM let the workers close their envs and Ray shut down, and raise then."""
    signals = _Signals()
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signals
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in before.items():
                signal.signal(number, handler)
    if signals.received.is_set():
        raise KeyboardInterrupt
