"""Starts a local Ray that stays on loopback. Every local Ray of the project starts here.

A plain `ray.init()` listens on the machine's network address, and its dashboard process asks cloud metadata
addresses what machine this is, even with the dashboard and usage reports switched off.
tests/execution/test_local_ray.py traces that neither happens here.
"""

import ipaddress
import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import ray

from tunerl.execution import janitor, ray_internals, signals
from tunerl.process import environment

_log = logging.getLogger(__name__)
# Checkpoints go through the run folder, so the object store stays nearly empty.
_OBJECT_STORE_BYTES = 80 * 2**20
# Ray puts sockets about 75 bytes below its temp folder, and a socket's path may have 103.
_USABLE_TEMP_ROOT = re.compile(r"[\w/.-]{1,12}", re.ASCII)
# Ray's settings, which it reads from variables too. Tune's actors never use the workers that it starts in advance.
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}


@dataclass(frozen=True)
class LocalRay:
    address: str
    dashboard_url: str | None
    token: str | None
    """What Ray's dashboard asks for. None where the user has set up Ray's authentication."""


def is_loopback(address: str) -> bool:
    """For HOST:PORT."""
    host = address.rpartition(":")[0].strip("[]")
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def is_verbose() -> bool:
    """Whether the `tunerl` logger shows debug lines, in which case Ray's are shown too."""
    return _log.isEnabledFor(logging.DEBUG)


@contextmanager
def ray_quieted() -> Iterator[None]:
    """Holds back Ray's log lines and warnings, which are about a Tune experiment that the user never sees."""
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.INFO if is_verbose() else logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            if not is_verbose():
                warnings.filterwarnings("ignore", module=r"ray(\.|$)")
            yield
    finally:
        logger.setLevel(level)


def connect(**arguments: Any) -> Any:
    """`ray.init`, without its changes to this process's logging and signal handlers."""
    with signals.handlers_kept():
        return ray.init(configure_logging=False, log_to_driver=is_verbose(), **arguments)


@contextmanager
def driver_settings(loopback: bool) -> Iterator[None]:
    """For this process and its children, while they use a Ray."""
    with ExitStack() as stack:
        stack.enter_context(ray_quieted())
        stack.enter_context(environment(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"))
        stack.enter_context(ray_internals.without_uv_upload())
        if loopback:
            stack.enter_context(environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            stack.enter_context(ray_internals.loopback_addresses())
        yield


@contextmanager
def local_ray(
    cpus: int, gpus: int = 0, *, dashboard: bool = False, preload: str | None = None
) -> Iterator[LocalRay]:
    """Starts a Ray on this machine. When the block ends, however it ends, nothing of it is left.

    Workers import the module `preload` as soon as they start. Raises RunError if Ray can't be kept on loopback.
    """
    with ExitStack() as stack:
        stack.enter_context(driver_settings(loopback=True))
        token = stack.enter_context(_throwaway_token())
        folder = stack.enter_context(_janitored_folder())
        stack.callback(ray.shutdown)
        closed_port = stack.enter_context(socket.socket())
        closed_port.bind(("127.0.0.1", 0))
        start_dashboard = _behind_proxy(closed_port.getsockname()[1]) if dashboard else lambda start: None
        with (
            _children_environment(folder, preload),
            signals.sigterm_blocked(),
            ray_internals.dashboard_started_by(start_dashboard),
        ):
            context = connect(
                address="local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=dashboard,
                object_store_memory=_OBJECT_STORE_BYTES,
            )
        if not is_loopback(address := context.address_info["gcs_address"]):
            raise ray_internals.guard_failure(f"it listens on {address}")
        _log.debug("started Ray %s at %s, with %s CPUs, in %s", ray.__version__, address, cpus, folder)
        url = f"http://{context.dashboard_url}" if dashboard and context.dashboard_url else None
        yield LocalRay(address, url, token)


def _behind_proxy(closed_port: int) -> Callable[[Callable[[], None]], None]:
    """Starts a process whose requests to other hosts all end at a closed port on loopback."""
    proxy, local = f"http://127.0.0.1:{closed_port}", "127.0.0.1,localhost"

    def start_behind_proxy(start: Callable[[], None]) -> None:
        with environment(http_proxy=proxy, https_proxy=proxy, no_proxy=local, NO_PROXY=local):
            start()

    return start_behind_proxy


def _children_environment(folder: str, preload: str | None) -> AbstractContextManager[None]:
    variables = {
        janitor.MARKER: folder,
        "TMPDIR": folder,
        "RAY_TMPDIR": folder,
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
    }
    # Without this a worker overwrites its environment, marker included, with its process title.
    variables["SPT_NOENV"] = "1"
    if preload:
        variables["RAY_preload_python_modules"] = preload
    return environment(**variables, **_NO_SPARE_WORKERS)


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
    forget_token = ray_internals.token_forgetter()
    if forget_token is None or any(name.startswith("RAY_AUTH_") for name in os.environ):
        yield None
        return
    token = secrets.token_hex(16)
    with environment(RAY_AUTH_TOKEN=token):
        forget_token()
        try:
            yield token
        finally:
            forget_token()
