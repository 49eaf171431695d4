"""Starts a local Ray that stays on loopback. Every local Ray of the project starts here.

A plain `ray.init()` listens on the machine's network address, and its dashboard process asks cloud metadata
addresses what machine this is, even with the dashboard and usage reports switched off. Ray has no public
switch for either, so its private names are used here. tests/tuning/test_startup.py watches them.
"""

import logging
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray._private.node import Node

from tunerl.tuning import janitor

# Checkpoints go through the run folder, so the object store stays nearly empty.
_OBJECT_STORE_BYTES = 80 * 2**20
# Ray puts sockets about 70 bytes below its temp folder, and a socket's path may have 103.
_USABLE_TEMP_ROOT = re.compile(r"[\w/.-]{1,16}", re.ASCII)
# Tune's actors have an environment of their own, so they never use the workers that Ray starts in advance.
_NO_SPARE_WORKERS = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@dataclass(frozen=True)
class LocalRay:
    address: str
    dashboard_url: str | None
    token: str | None
    """What Ray's dashboard asks for. None where the user has set up Ray's authentication."""


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def driver_settings(loopback: bool) -> Iterator[None]:
    """For this process and its children. Ray reads these on import, which a user's script may have done."""
    with ExitStack() as stack:
        stack.enter_context(environment(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"))
        stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        stack.enter_context(patch.object(sys, "excepthook", sys.excepthook))
        stack.enter_context(patch("ray._private.utils.set_sigterm_handler"))
        # It prints paragraphs about each dead worker or node, of which the journal has a line.
        stack.enter_context(patch("ray._private.worker.listen_error_messages"))
        if loopback:
            stack.enter_context(environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        yield


@contextmanager
def local_ray(
    cpus: int, gpus: int = 0, *, dashboard: bool = False, preload: Sequence[str] = ()
) -> Iterator[LocalRay]:
    """When the block ends, however it ends, nothing of this Ray is left.

    Workers import the `preload` modules as soon as they start.
    """
    with ExitStack() as stack:
        stack.enter_context(driver_settings(loopback=True))
        token = stack.enter_context(_throwaway_token())
        folder = stack.enter_context(_janitored_folder())
        stack.callback(_disconnect)
        stack.enter_context(_api_server(dashboard))
        with _children_marked(folder), _children_deaf_to_sigterm(), _without_monitoring(not dashboard):
            context: Any = ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=dashboard,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
                _system_config=_NO_SPARE_WORKERS | {"preload_python_modules": list(preload)},
                **QUIET,
            )
        url = f"http://{context.dashboard_url}" if dashboard and context.dashboard_url else None
        yield LocalRay(context.address_info["gcs_address"], url, token)


@contextmanager
def _without_monitoring(unwatched: bool) -> Iterator[None]:
    """One machine needs no autoscaler, and logs and metrics need no collecting unless a dashboard shows them.

    That halves the time that Ray takes to start.
    """
    with ExitStack() as stack:
        if unwatched:
            stack.enter_context(patch.object(Node, "start_monitor"))
            stack.enter_context(patch.object(Node, "start_log_monitor"))
            stack.enter_context(patch("ray._private.utils.get_dashboard_dependency_error", ImportError))
        yield


def _disconnect() -> None:
    """Leaves Ray's processes to the janitor, which is seconds quicker than Ray's gentle way with each."""
    with patch.object(Node, "kill_all_processes", lambda *_, **__: None):
        ray.shutdown()


@contextmanager
def _children_deaf_to_sigterm() -> Iterator[None]:
    """Slurm and systemd signal every process at once. Leaving a Ray that is already dead blocks for a minute."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _children_marked(folder: str) -> Any:
    # Without SPT_NOENV a worker overwrites its environment, marker included, with its process title.
    return environment(**{janitor.MARKER: folder}, TMPDIR=folder, SPT_NOENV="1", RAY_CHDIR_TO_TRIAL_DIR="0")


@contextmanager
def _janitored_folder() -> Iterator[str]:
    root = tempfile.gettempdir()
    folder = tempfile.mkdtemp(prefix="tunerl-", dir=root if _USABLE_TEMP_ROOT.fullmatch(root) else "/tmp")
    command = [sys.executable, "-P", janitor.__file__, folder]
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True
    ) as process:
        try:
            yield folder
        finally:
            process.communicate()


@contextmanager
def _throwaway_token() -> Iterator[str | None]:
    """Keeps other users of the machine out, without the file that Ray would leave in the home folder."""
    if any(name.startswith("RAY_AUTH_") for name in os.environ):
        yield None
        return
    token = secrets.token_hex(16)
    with environment(RAY_AUTH_TOKEN=token):
        AuthenticationTokenLoader.instance().reset_cache()
        try:
            yield token
        finally:
            AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _api_server(wanted: bool) -> Iterator[None]:
    """Leaves the dashboard process out, or gives it a proxy that is a closed loopback port."""
    start = Node.start_api_server
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))

        def start_behind_proxy(node: Node, **arguments: Any) -> None:
            proxy, local = f"http://127.0.0.1:{closed_port.getsockname()[1]}", "127.0.0.1,localhost"
            if wanted:
                with environment(http_proxy=proxy, https_proxy=proxy, no_proxy=local, NO_PROXY=local):
                    start(node, **arguments | {"raise_on_failure": False})

        with patch.object(Node, "start_api_server", start_behind_proxy):
            yield
