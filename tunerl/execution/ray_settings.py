"""The settings that a tunerl process applies while it starts or uses Ray."""

import ipaddress
import logging
import os
import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import ray

from tunerl.execution import ray_internals
from tunerl.processes import signals
from tunerl.processes.scoped import environment, variables_kept
from tunerl.usercode import ray_job

_log = logging.getLogger(__name__)


def is_loopback(address: str) -> bool:
    """Whether a HOST:PORT address is a loopback address."""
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
    handlers = list(logger.handlers)
    logger.setLevel(logging.INFO if is_verbose() else logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            if not is_verbose():
                warnings.filterwarnings("ignore", module=r"ray(\.|$)")
            yield
    finally:
        logger.setLevel(level)
        logger.handlers = handlers


def connect(**arguments: Any) -> Any:
    """`ray.init`, without its changes to this process's logging and signal handlers."""
    with signals.handlers_kept():
        return ray.init(configure_logging=False, log_to_driver=is_verbose(), **arguments)


@contextmanager
def outside_ray_job() -> Iterator[None]:
    """For a block that starts or joins a local Ray, which has none of the packages of a job that this runs in."""
    with variables_kept(ray_job.CONFIG_VARIABLE):
        os.environ.pop(ray_job.CONFIG_VARIABLE, None)
        yield


def has_users_token() -> bool:
    """Whether the user's environment gives Ray a token."""
    return bool(os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"))


def authentication_variables(token: str | None = None) -> dict[str, str]:
    """The variables that make Ray ask for this token, or for the user's. A mode that the user has set stands.

    Before 2.60, Ray ignores a token unless the mode is set too.
    """
    variables = {}
    if token is not None:
        variables["RAY_AUTH_TOKEN"] = token
    if (token is not None or has_users_token()) and not os.environ.get("RAY_AUTH_MODE"):
        variables["RAY_AUTH_MODE"] = "token"
    return variables


@contextmanager
def authenticating(variables: dict[str, str]) -> Iterator[None]:
    """Applies the result of `authentication_variables` to this process, for the block."""
    try:
        with environment(**variables):
            ray_internals.reread_authentication()
            yield
    finally:
        ray_internals.reread_authentication()


@contextmanager
def driver_settings(loopback: bool) -> Iterator[None]:
    """Applies tunerl's Ray settings to this process and its children, for the block."""
    with ExitStack() as stack:
        stack.enter_context(ray_quieted())
        stack.enter_context(variables_kept("PYTHONBREAKPOINT"))
        stack.callback(random.setstate, random.getstate())
        stack.enter_context(environment(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0"))
        stack.enter_context(ray_internals.without_uv_upload())
        if loopback:
            stack.enter_context(environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"))
            stack.enter_context(ray_internals.loopback_addresses())
        yield
