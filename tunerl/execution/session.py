"""One command's work on a run: getting a Ray, running trials on it, and letting go."""

import importlib.util
from collections.abc import Callable
from contextlib import ExitStack

import ray

from tunerl.checks import machine
from tunerl.execution import cluster
from tunerl.execution.local_ray import LocalRay, local_ray
from tunerl.execution.signals import deferred_interrupts
from tunerl.execution.tune_loop import run_jobs
from tunerl.execution.worker import Project
from tunerl.files import remove
from tunerl.runs import events
from tunerl.runs.journal import Journal
from tunerl.spec.code import CodeRoot
from tunerl.spec.model import Resources
from tunerl.tuning.coordinator import Coordinator


def check_supply(need: Resources, address: str | None) -> None:
    """What can be known of the machines before Ray starts."""
    if address is not None:
        cluster.check_address(address)
    elif not ray.is_initialized():
        machine.local_workers(need)


def run_trials(
    coordinator: Coordinator, code: CodeRoot, address: str | None, dashboard: bool, say: Callable[[str], None]
) -> None:
    """Runs all that the journal's state calls for. A Ray that the caller has started is used as it is."""
    journal = coordinator.journal
    spec, folder, need = journal.state.spec, journal.folder, journal.state.spec.resources
    remove(folder.scratch)
    folder.scratch.mkdir()
    is_own = address is None and not ray.is_initialized()
    is_joined = address is not None and not ray.is_initialized()
    with ExitStack() as stack:
        stack.callback(remove, folder.scratch)
        coordinator.advance()
        if not coordinator.has_work():
            return
        interrupts = stack.enter_context(deferred_interrupts())
        # An exception in the midst of Ray's start can crash it. Joining may take long, and must stay breakable.
        if address is None:
            interrupts.defer()
        if is_own:
            _start_ray(stack, need, dashboard, say)
        elif is_joined:
            stack.enter_context(cluster.joined(str(address), code))
        growing = not is_own and _check_cluster(journal, address, say)
        interrupts.defer()
        if not (workers := cluster.workers(need, growing)):
            raise cluster.refuse_need(need)
        journal.record(events.WorkersFound(count=workers))
        if not interrupts.received():
            project = Project.of(spec, code, folder.path, shipped=is_joined)
            run_jobs(coordinator, project, lambda: cluster.workers(need, growing), interrupts.received)
    # The time budget may have ended the loop before the search phase could be closed.
    coordinator.running.clear()
    coordinator.advance()


def _start_ray(stack: ExitStack, need: Resources, dashboard: bool, say: Callable[[str], None]) -> None:
    has_dashboard = all(map(importlib.util.find_spec, ("aiohttp_cors", "opencensus", "prometheus_client")))
    cpus, gpus = machine.supply(need)
    started = stack.enter_context(
        local_ray(cpus, gpus, dashboard=dashboard and has_dashboard, preload="tunerl.execution.preload")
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
