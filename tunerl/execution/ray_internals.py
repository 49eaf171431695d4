"""Every private name of Ray that tunerl uses, each with what happens if a release of Ray drops it.

The two that keep a local Ray on loopback have no fallback: without them, no Ray starts.
"""

import importlib
import inspect
import json
import logging
import pickle
import re
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial, partialmethod
from pathlib import Path
from typing import Any

import ray

from tunerl.errors import RunError
from tunerl.processes.scoped import replaced

_log = logging.getLogger(__name__)
SUPPORTED = "ray>=2.58,<2.62"
_SECONDS_OF_A_RECENT_FAILURE = 120


def _find(module: str, *names: str) -> Any:
    """The object, or None if this release of Ray does not have it."""
    try:
        attribute = importlib.import_module(module)
        for name in names:
            attribute = getattr(attribute, name)
    except (ImportError, AttributeError):
        _log.debug("Ray %s has no %s", ray.__version__, ".".join((module, *names)))
        return None
    return attribute


def guard_failure(detail: str) -> RunError:
    return RunError(
        f"tunerl can't keep Ray {ray.__version__} on this machine's loopback address: {detail}. "
        f'Install a supported release: pip install "{SUPPORTED}". '
        "Or start Ray yourself, and give tunerl its address."
    )


def _require(module: str, *names: str) -> Any:
    if (attribute := _find(module, *names)) is None:
        raise guard_failure(f"it has no {'.'.join((module, *names))}")
    return attribute


def check_guard() -> None:
    """Raises RunError if a local Ray could not be kept on loopback."""
    _require("ray._private.ray_constants", "ENABLE_RAY_CLUSTER")
    _require("ray._private.node", "Node", "start_api_server")


def loopback_addresses() -> AbstractContextManager[None]:
    """Makes Ray listen on loopback. Its variable for that is read on import, which a caller may have done."""
    _require("ray._private.ray_constants", "ENABLE_RAY_CLUSTER")
    return replaced(_require("ray._private.ray_constants"), "ENABLE_RAY_CLUSTER", False)


@contextmanager
def dashboard_started_by(start: Callable[[Callable[[], None]], None]) -> Iterator[None]:
    """Hands the start of Ray's dashboard process to `start`, which is given the function that does it.

    That process asks cloud metadata addresses what machine this is, and has no switch.
    """
    original = _require("ray._private.node", "Node", "start_api_server")
    calls = []

    def start_api_server(node: Any, **arguments: Any) -> None:
        calls.append(node)
        start(lambda: original(node, **arguments | {"raise_on_failure": False}))

    with replaced(_require("ray._private.node", "Node"), "start_api_server", start_api_server):
        yield
    if not calls:
        raise guard_failure("it started without calling Node.start_api_server")


def agent_on_any_free_port() -> AbstractContextManager[None]:
    """Lets the system choose the port of Ray's dashboard agent, for which `ray.init` has no argument.

    If Ray lacks the name, a second Ray on the machine spends seconds trying the usual port, and on a busy machine
    may not start in time.
    """
    return _node_defaults(dashboard_agent_listen_port=0)


def without_monitors() -> AbstractContextManager[None]:
    """Leaves out the processes that run Ray's autoscaler and forward its logs, for which `ray.init` has no argument.

    If Ray lacks the names, they start, and each takes about a second of a core.
    """
    return _node_defaults(no_monitor=True, include_log_monitor=False)


def _node_defaults(**defaults: Any) -> AbstractContextManager[None]:
    settings = _find("ray._private.parameter", "RayParams")
    if settings is None or not defaults.keys() <= inspect.signature(settings).parameters.keys():
        return nullcontext()
    return replaced(settings, "__init__", partialmethod(settings.__init__, **defaults))


def without_counting_callbacks() -> AbstractContextManager[None]:
    """Skips a count that Tune makes for its usage statistics, even where those are off.

    If Ray lacks the name, each search imports MLflow and W&B wherever they are installed, which takes two seconds.
    """
    usage = _find("ray.air._internal.usage")
    if not hasattr(usage, "tag_callbacks"):
        return nullcontext()
    return replaced(usage, "tag_callbacks", lambda callbacks: False)


def with_job_id(job_id: str) -> AbstractContextManager[None]:
    """Makes `ray.init` register this process under a given job id, for which it has no argument.

    If Ray lacks the name, a driver whose GCS dies just as a trial starts can't be freed by a stand-in.
    """
    state = _find("ray._private.state")
    if not hasattr(state, "next_job_id"):
        return nullcontext()
    return replaced(state, "next_job_id", lambda: ray.JobID(bytes.fromhex(job_id)))


def without_uv_upload() -> AbstractContextManager[None]:
    """Stops Ray from uploading the current folder under `uv run`.

    If Ray lacks the private name, the environment variable alone has to do that.
    """
    if _find("ray._private.ray_constants", "RAY_ENABLE_UV_RUN_RUNTIME_ENV") is None:
        return nullcontext()
    return replaced(_find("ray._private.ray_constants"), "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False)


def reread_authentication() -> None:
    """Makes Ray read its `RAY_AUTH_` variables again. It reads the mode on import, and keeps the first token.

    If Ray lacks the names, this process is turned away by a Ray that it has not the token or the mode for.
    """
    settings = _find("ray._raylet", "Config")
    if hasattr(settings, "initialize"):
        settings.initialize("")
    loader = _find("ray._raylet", "AuthenticationTokenLoader")
    if hasattr(loader, "reset_cache"):
        loader.instance().reset_cache()


@dataclass(frozen=True)
class AutoscalerReport:
    """What a cluster's autoscaler said after its latest look at the cluster."""

    number: float
    """It differs from that of the report before."""
    can_add_nodes: bool
    """False for an autoscaler that only watches a cluster made by hand. Version 2 does not tell if it is one."""
    is_starting_nodes: bool
    failure: str | None
    """Why a node could not be started, if that was within the last two minutes."""


def autoscaler_report() -> AutoscalerReport | None:
    """The latest report of either version of the autoscaler.

    It is None if there is none, or if Ray lacks the names. A cluster that has any CPUs then counts as fixed.
    """
    try:
        store = importlib.import_module("ray.experimental.internal_kv")
        if importlib.import_module("ray.autoscaler.v2.utils").is_autoscaler_v2(fetch_from_server=True):
            return _report_of_version_2(store.internal_kv_get_gcs_client())
        status = store._internal_kv_get("__autoscaling_status")
        return _report_of_version_1(json.loads(status)) if status else None
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        _log.debug("no report of the autoscaler on Ray %s: %r", ray.__version__, error)
        return None


def _report_of_version_1(status: dict[str, Any]) -> AutoscalerReport:
    report = status["autoscaler_report"]
    failures = [
        (node_type["last_checked_timestamp"], node_type["unavailable_node_information"]["description"])
        for node_type in report["node_availability_summary"]["node_availabilities"].values()
        if not node_type["is_available"]
    ]
    # Where it only watches, it makes up a node type for each node.
    only_watches = any(
        re.fullmatch("node_[0-9a-f]{56}", name) for name in report["node_type_mapping"].values()
    )
    return AutoscalerReport(
        number=status["time"],
        can_add_nodes=not only_watches,
        is_starting_nodes=bool(report["pending_nodes"] or report["pending_launches"]),
        failure=_recent_failure(failures),
    )


def _report_of_version_2(client: Any) -> AutoscalerReport:
    reply = importlib.import_module("ray.core.generated.autoscaler_pb2").GetClusterStatusReply()
    reply.ParseFromString(client.get_cluster_status())
    report = reply.autoscaling_state
    failures = [(request.failed_ts, request.reason) for request in report.failed_instance_requests]
    return AutoscalerReport(
        number=report.last_seen_cluster_resource_state_version,
        can_add_nodes=True,
        is_starting_nodes=bool(report.pending_instance_requests or report.pending_instances),
        failure=_recent_failure(failures),
    )


def _recent_failure(failures: list[tuple[float, str]]) -> str | None:
    """The reason of the latest of these (time, reason) pairs, unless that is old."""
    when, reason = max(failures, default=(0, ""))
    if time.time() - when > _SECONDS_OF_A_RECENT_FAILURE:
        return None
    # Version 2 leaves the reason empty.
    return reason or "its monitor.log has the reason"


def pickled_error(trial: Any) -> BaseException | None:
    """The exception that ended a Tune trial. If it can't be read, the cause counts as a killed worker.

    `Trial.get_pickled_error` looks in the run's storage, which this local file has not been copied to yet.
    """
    with suppress(OSError, EOFError, TypeError, AttributeError, pickle.UnpicklingError):
        return pickle.loads(Path(trial.pickled_error_file).read_bytes())
    return None


def forget_stopped_trials(controller: Any) -> None:
    """Drops the trials that have stopped and given up their actors from Tune's loop, which keeps them all for good.

    If Ray lacks the names, the driver grows by some 30 kB for each job.
    """
    controller = getattr(controller, "_tune_controller", None)  # a scheduler is given a wrapper
    names = ("_trials", "_stopped_trials", "_trials_to_cache", "_trial_to_actor")
    if not all(hasattr(controller, name) for name in names):
        return
    stopped = {trial for trial in controller._stopped_trials if trial not in controller._trial_to_actor}
    controller._trials[:] = [trial for trial in controller._trials if trial not in stopped]
    controller._stopped_trials -= stopped
    controller._trials_to_cache -= stopped


def scheduler_clock(scheduler: Any) -> tuple[str | None, float | None]:
    """A Tune scheduler's `time_attr` and `max_t`: the result that it uses as time, and when a trial is done.

    Without these, each of its stops counts as pruning.
    """
    ends_trials = getattr(scheduler, "_stop_last_trials", True)
    return getattr(scheduler, "_time_attr", None), getattr(scheduler, "_max_t", None) if ends_trials else None


def asha_arguments(scheduler: Any) -> dict[str, Any] | None:
    """The arguments that made one of Tune's ASHA schedulers. Without the names, it keeps the `max_t` that it has."""
    try:
        names = ("time_attr", "metric", "mode", "max_t", "reduction_factor", "stop_last_trials")
        arguments = {name: getattr(scheduler, f"_{name}") for name in names}
        lowest_rung, _ = scheduler._brackets[0]._rungs[-1]
        return arguments | {"grace_period": lowest_rung, "brackets": len(scheduler._brackets)}
    except (AttributeError, LookupError):
        return None


def get_setting(part: Any, name: str) -> Any:
    """A constructor argument of one of Tune's parts, such as a stopper's `metric`.

    Without the name it is None, and a mistake in that argument shows only in training.
    """
    return getattr(part, f"_{name}", None)


def set_setting(part: Any, name: str, value: Any) -> None:
    """Changes what `get_setting` reads. Without the name, the part keeps Tune's default."""
    setattr(part, f"_{name}", value)


def pauses_instead_of_stopping(scheduler: Any) -> bool:
    """Whether a MedianStoppingRule has `hard_stop=False`.

    If Ray lacks the name, the rule's first pause ends the search with the same advice.
    """
    return not getattr(scheduler, "_hard_stop", True)


def _store(function: str) -> Any:
    """A function of Ray's key-value store. Without it, no job could be stopped, so no search starts."""
    if (kv_function := _find("ray.experimental.internal_kv", f"_internal_kv_{function}")) is None:
        raise RunError(f'tunerl can\'t stop trials on Ray {ray.__version__}. Run: pip install "{SUPPORTED}"')
    return partial(kv_function, namespace="tunerl")


def put_key(key: str) -> None:
    _store("put")(key, b"1")


def has_key(key: str) -> bool:
    return bool(_store("exists")(key))


def remove_key(key: str) -> None:
    _store("del")(key)


@dataclass(frozen=True)
class TrialStorage:
    """The members of Tune's StorageContext that its results and loggers read, for a folder of ours.

    The real one needs a running Ray, and writes into its folder. The tests of `result_grid` watch these names.
    """

    trial_fs_path: str
    trial_driver_staging_path: str
    experiment_fs_path: str
    experiment_driver_staging_path: str
    experiment_dir_name: str
    trial_dir_name: str
    storage_filesystem: Any


def set_checkpoint(trial: Any, folder: Path, metrics: dict[str, Any]) -> None:
    """Makes a folder the one checkpoint of a Tune trial. Without the names, its result has no checkpoint."""
    result = _find("ray.train._internal.session", "_TrainingResult")
    if result is not None:
        checkpoint = importlib.import_module("ray.tune").Checkpoint.from_directory(str(folder))
        trial.run_metadata.checkpoint_manager.register_checkpoint(
            result(checkpoint=checkpoint, metrics=metrics)
        )


def analysis_of_frames() -> Any:
    """An ExperimentAnalysis that takes each trial's `frame`, and reads no file. Without the names, it reads them."""

    class Analysis(importlib.import_module("ray.tune").ExperimentAnalysis):  # type: ignore[misc]
        def _fetch_trial_dataframe(self, trial: Any) -> Any:
            return trial.frame

        def _load_trials(self) -> list[Any]:
            return []

    return Analysis
