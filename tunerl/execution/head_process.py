"""The process that starts a local Ray and holds it, on behalf of `LocalHead`.

A plain `ray.init()` listens on the machine's network address, and its dashboard process asks cloud metadata
addresses what machine this is, even with the dashboard and usage reports switched off.
tests/execution/test_local_ray.py traces that neither happens here.
"""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import psutil
import ray

from tunerl.errors import RunError
from tunerl.execution import ray_internals
from tunerl.execution.ray_settings import driver_settings, is_loopback
from tunerl.processes.child import Parent
from tunerl.processes.scoped import environment

# Checkpoints go through the run folder, so the object store stays nearly empty.
_OBJECT_STORE_BYTES = 80 * 2**20
_VITAL_PROCESSES = ("raylet", "gcs_server")
_POLL_SECONDS = 0.3


def hold(parent: Parent, cpus: int, gpus: int, dashboard: bool, verbose: bool) -> None:
    """Starts Ray, sends its address, and holds it until this process is killed.

    If a process dies that Ray can't do without, its name follows in a second message.
    """
    with ExitStack() as stack:
        if not (dashboard or verbose):  # only these show what the monitors report
            stack.enter_context(ray_internals.without_monitors())
        try:
            addresses = start_ray(stack, cpus, gpus, dashboard)
        except RunError as error:
            parent.send(refusal=str(error))
            return
        vital = [child for child in psutil.Process().children() if child.name() in _VITAL_PROCESSES]
        parent.send(**addresses)
        parent.send(dead=_wait_for_death(vital).name())
        threading.Event().wait()


def _wait_for_death(processes: list[psutil.Process]) -> psutil.Process:
    while True:
        for process in processes:
            if process.status() == psutil.STATUS_ZOMBIE:
                return process
        time.sleep(_POLL_SECONDS)


def start_ray(stack: ExitStack, cpus: int, gpus: int, dashboard: bool) -> dict[str, str | None]:
    """Starts Ray on loopback, and returns its `address` and `dashboard_url`. Keep `stack` open while it runs."""
    stack.enter_context(driver_settings(loopback=True))
    closed_port = stack.enter_context(socket.socket())
    closed_port.bind(("127.0.0.1", 0))
    start_dashboard = _behind_proxy(closed_port.getsockname()[1]) if dashboard else lambda start: None
    with ray_internals.dashboard_started_by(start_dashboard), ray_internals.agent_on_any_free_port():
        context: Any = ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=gpus,
            include_dashboard=dashboard,
            object_store_memory=_OBJECT_STORE_BYTES,
            log_to_driver=False,
        )
    if not is_loopback(address := context.address_info["gcs_address"]):
        raise ray_internals.guard_failure(f"it listens on {address}")
    url = f"http://{context.dashboard_url}" if dashboard and context.dashboard_url else None
    return {"address": address, "dashboard_url": url}


def _behind_proxy(closed_port: int) -> Callable[[Callable[[], None]], None]:
    """A wrapper for starting a process, so that its requests to other hosts end at a closed loopback port."""
    proxy = f"http://127.0.0.1:{closed_port}"
    local = "127.0.0.1,localhost"

    def start_behind_proxy(start: Callable[[], None]) -> None:
        with environment(http_proxy=proxy, https_proxy=proxy, no_proxy=local, NO_PROXY=local):
            start()

    return start_behind_proxy
