"""The workers of a command: those of a Ray of fixed size, or those that an autoscaler adds as the run needs them."""

import math
import time
from collections import deque
from collections.abc import Callable

import ray
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

from tunerl.errors import RunError
from tunerl.execution.capacity import Capacity, has_several_nodes
from tunerl.execution.ray_internals import AutoscalerReport, autoscaler_report
from tunerl.report.wording import count, duration
from tunerl.runs.clock import Clock
from tunerl.runs.state import RunState
from tunerl.spec.problems import SpecError
from tunerl.tuning.executor import JobSource

# Without `max_concurrent`. A search with only a time budget would otherwise rent all that a cloud account allows.
DEFAULT_MOST_WORKERS = 64
# A worker takes seconds to start, so it is kept through a short lull, such as that between two phases.
_SECONDS_TO_KEEP_IDLE = 30
_SECONDS_BETWEEN_REQUESTS = 1
# Looking after each request takes a call to Ray. A larger cluster grows in several waves.
_MOST_OPEN_REQUESTS = 128
_POLL_SECONDS = 0.25

# An autoscaler reports every 5 s. Its first report may be older than the request.
_REPORTS_TO_DECLINE = 4
_SECONDS_OF_SILENCE = 120
_SECONDS_FOR_A_FIRST_WORKER = 1800
_SECONDS_FOR_MORE_WORKERS = 600
_LEAST_SECONDS_FOR_A_LATE_NODE = 30
# The wait for each further node, as a multiple of the time that the first one took.
_PATIENCE = 1.5


class FixedPool:
    """The workers that fit on the nodes which are there. A node that joins or leaves changes their number."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self.bundle: dict[str, float] | None = None
        """What a trial reserves on its node. None on a single node, where their number alone keeps them in bounds."""

    def open(self) -> None:
        """Returns once trials can start. Raises SpecError if no node can take one."""
        if has_several_nodes():
            self._reserve()
        if not self._capacity.count_trials():
            raise self._capacity.refusal()

    def _reserve(self) -> None:
        self._capacity.reserve_memory()
        self.bundle = self._capacity.bundle()

    def count_workers(self) -> int:
        """How many jobs may run at a time now."""
        return self._within_limit(self._capacity.count_trials())

    def _within_limit(self, workers: int) -> int:
        return min(workers, self._capacity.need.max_concurrent or workers)

    def close(self) -> None:
        """Gives up whatever it has asked Ray for."""


class GrowingPool(FixedPool):
    """The workers of a cluster with an autoscaler.

    Only the workers that are there are counted, so no plan rests on a node that may never come. Those that the run
    could use beyond them are requested apart from the trials. Without `max_concurrent`, the requests stop at
    `DEFAULT_MOST_WORKERS`, but any further room that is already there is used.

    A race, or a run with a time budget, keeps its idle workers, as confirmation and the test will need them. Any other
    run ends a worker that has been idle for `_SECONDS_TO_KEEP_IDLE`, except for the last one in the cluster.
    """

    def __init__(
        self, capacity: Capacity, jobs: JobSource, state: RunState, clock: Clock, say: Callable[[str], None]
    ) -> None:
        super().__init__(capacity)
        self._jobs = jobs
        self._state = state
        self._clock = clock
        self._say = say
        self._most_workers = capacity.need.max_concurrent or DEFAULT_MOST_WORKERS
        # Such a run settles its sizes by the workers that it has, and counts on them to its end.
        self._is_planned_for_workers = state.has_deadline or state.is_race
        self._requests = _Requests()
        self._workers = 0
        self._next_request = 0.0
        self._recent_use: deque[tuple[float, float]] = deque()
        """When, and how many workers the run then had a use for."""

    def open(self) -> None:
        """Waits for the first worker, or for all if the run's plan depends on them. The run's clock stands meanwhile.

        Raises SpecError if the autoscaler adds no node that can take a trial, and RunError if none arrives.
        """
        wanted = int(min(max(self._jobs.demand().waiting, 1), self._most_workers))
        enough = wanted if self._is_planned_for_workers else 1
        self._capacity.reserve_memory()
        if self._capacity.count_trials() < enough:
            with self._clock.stopped():
                self._wait_for(enough, wanted)
        self._reserve()
        self._recent_use.append((time.monotonic(), math.inf))

    def _wait_for(self, enough: int, wanted: int) -> None:
        is_capped = wanted == DEFAULT_MOST_WORKERS and not self._capacity.need.max_concurrent
        limit = " For another number, set resources.max_concurrent." if is_capped else ""
        self._say(f"Asking the cluster's autoscaler for room for {count(wanted, 'trial')} at a time.{limit}")
        workers = self._capacity.count_trials()
        wait = _Wait(workers, seconds_of_run=self._state.deadline - self._clock.now)
        failure = None
        while workers < enough and not wait.is_over():
            self._requests.set(wanted, self._bundle_to_request())
            time.sleep(_POLL_SECONDS)
            self._capacity.reserve_memory()
            workers = self._capacity.count_trials()
            wait.note(workers, autoscaler_report())
            if wait.failure and not failure:
                failure = wait.failure
                self._say(f"The autoscaler could not start a node, and tries again: {failure}")
        self._requests.withdraw()
        if not workers:
            raise self._explain_lack(wait)
        room = count(self._within_limit(workers), "trial")
        self._say(f"After {duration(wait.seconds)} the cluster has room for {room}.")

    def _explain_lack(self, wait: "_Wait") -> SpecError | RunError:
        if not wait.is_declined:
            cause = (
                f"It could not start a node: {wait.failure}"
                if wait.failure
                else "`ray status` shows its state."
            )
            return RunError(
                f"The cluster's autoscaler has added no worker in {duration(wait.seconds)}. {cause}"
            )
        need = self._capacity.need
        key = "gpus" if need.gpus else "cpus"
        share = f"{need.cpus:g} of the CPUs" + (f" and {need.gpus:g} of the GPUs" if need.gpus else "")
        amount = getattr(need, key)
        return SpecError(
            ("resources", key),
            f"each trial needs {share} of one node. The cluster has no such node, and its autoscaler starts none. "
            "Ask for less, add a node type that has so much, or raise the cluster's max_workers.",
            int(amount) if amount % 1 == 0 else amount,
        )

    def _bundle_to_request(self) -> dict[str, float]:
        # An autoscaler takes a node type whose `memory` is not declared to have none, and would never start one.
        return self._capacity.bundle(with_memory=self._capacity.is_limited_by_memory())

    def count_workers(self) -> int:
        workers = super().count_workers()
        now = time.monotonic()
        if workers > self._workers:
            # The requests now hold the new room. A trial that had to wait for it would bring a node too many.
            self._requests.withdraw()
        self._workers = workers
        if now >= self._next_request:
            self._next_request = now + _SECONDS_BETWEEN_REQUESTS
            demand = self._jobs.demand()
            self._request_more(workers, demand.running, demand.waiting)
            self._recent_use.append((now, demand.running + demand.waiting))
            while self._recent_use[0][0] < now - _SECONDS_TO_KEEP_IDLE:
                self._recent_use.popleft()
        if self._is_planned_for_workers:
            return workers
        # Idle workers beyond this number are ended, and the autoscaler can then let their nodes go.
        return int(min(workers, max(max(use for _, use in self._recent_use), 1)))

    def _request_more(self, workers: int, running: int, waiting: float) -> None:
        # A request that Ray has placed holds room that is meant for a trial.
        if running < workers or self._requests.is_any_placed():
            self._requests.withdraw()
            return
        # A job that has no room yet is a request itself. But it names memory, so it may not bring a first node.
        missing = min(running + waiting, self._most_workers) - (running if workers else 0)
        self._requests.set(int(min(max(missing, 0), _MOST_OPEN_REQUESTS)), self._bundle_to_request())

    def close(self) -> None:
        self._requests.withdraw()


def has_autoscaler() -> bool:
    """Whether the Ray that this process has joined may add nodes."""
    if (report := autoscaler_report()) is not None:
        return report.can_add_nodes
    # An autoscaler may not have reported yet, and a cluster without a CPU is of no use unless it has one.
    return not ray.cluster_resources().get("CPU")


class _Requests:
    """Placement groups in which nothing runs. While one finds no room, the autoscaler sees a reason for a node.

    They end with this process. The demand of Ray's `request_resources` would keep the nodes after a crash.
    """

    def __init__(self) -> None:
        self._groups: list[PlacementGroup] = []
        self._bundle: dict[str, float] = {}

    def set(self, number: int, bundle: dict[str, float]) -> None:
        """Makes or removes requests until there are so many for this bundle."""
        if bundle != self._bundle:
            self.withdraw()
            self._bundle = bundle
        while len(self._groups) > number:
            remove_placement_group(self._groups.pop())
        while len(self._groups) < number:
            self._groups.append(placement_group([bundle]))

    def withdraw(self) -> None:
        while self._groups:
            remove_placement_group(self._groups.pop())

    def is_any_placed(self) -> bool:
        return any(placement_group_table(group)["state"] == "CREATED" for group in self._groups)


class _Wait:
    """Decides how long a command waits for the nodes that it has asked for at its start.

    The first new node gets `_SECONDS_FOR_A_FIRST_WORKER`, or `_SECONDS_FOR_MORE_WORKERS` if some workers are there.
    After each arrival, the next node gets `_PATIENCE` times as long as the first took, and at least
    `_LEAST_SECONDS_FOR_A_LATE_NODE`. The wait ends early if the autoscaler is silent, or starts no further node. The
    latter takes about 20 s to show, as when no node type fits a trial or `max_workers` is reached.

    :param workers: Those that are there already.
    :param seconds_of_run: The time budget that is left. Workers that are there wait no longer than that for others.
    """

    def __init__(self, workers: int, seconds_of_run: float) -> None:
        self._began = time.monotonic()
        self._workers = workers
        self._most_seconds: float = _SECONDS_FOR_A_FIRST_WORKER
        if workers:
            self._most_seconds = min(_SECONDS_FOR_MORE_WORKERS, seconds_of_run)
        self._seconds_for_next_node: float | None = None
        self._last_report: AutoscalerReport | None = None
        self._last_heard = 0.0
        self._reports_without_launch = 0
        self.failure: str | None = None
        """Why the autoscaler last failed to start a node."""

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_declined(self) -> bool:
        """Whether the autoscaler has seen the request, and starts no further node for it."""
        return self._reports_without_launch >= _REPORTS_TO_DECLINE

    def is_over(self) -> bool:
        is_silent = self.seconds - self._last_heard > _SECONDS_OF_SILENCE
        return self.is_declined or is_silent or self.seconds > self._most_seconds

    def note(self, workers: int, report: AutoscalerReport | None) -> None:
        if workers > self._workers:
            self._note_arrival()
        self._workers = workers
        if report is None or report == self._last_report:
            return
        self._last_report = report
        self._last_heard = self.seconds
        self.failure = report.failure or self.failure
        # With some workers, a run is better begun than kept waiting for a quota or for spot machines.
        is_trying = report.is_starting_nodes or (report.failure and not workers)
        self._reports_without_launch = 0 if is_trying else self._reports_without_launch + 1

    def _note_arrival(self) -> None:
        if self._seconds_for_next_node is None:
            self._seconds_for_next_node = max(_PATIENCE * self.seconds, _LEAST_SECONDS_FOR_A_LATE_NODE)
        self._most_seconds = self.seconds + self._seconds_for_next_node
        self._reports_without_launch = 0
