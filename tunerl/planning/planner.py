"""Shares the time that is left among search, confirmation and test. It sees counts and seconds, and never a score."""

import heapq
import math
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Literal

from tunerl.planning.policy import LEAST_SEEDS, POLICY, Policy
from tunerl.planning.sizes import LEAST_CONFIRMATIONS, Sizes


@dataclass(frozen=True, kw_only=True)
class Durations:
    """Forecasts, in seconds of one worker."""

    search_trial: float
    """The mean over the search's trials, of which most stop early."""
    finalist: float
    """One whole training of a config that may win, as the mean over those."""
    winner: float
    """The same for the config that is tested: the slowest that may win, or 0 once the baseline itself has won."""
    baseline: float
    finish: float
    """From the end of the last training to the end of the command."""
    overrun: float = 0
    """How much longer a config's training may take on another seed."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What a round of phases asks for, and how much of it is done."""

    search_trials: float
    """The trials that the search may still run. It is 0 once the search has ended."""
    usual: Sizes
    """The sizes without a time budget."""
    firm: Sizes = field(default_factory=Sizes)
    """The sizes that may exceed their phase's share of the budget, such as those that the user has set."""
    most: Sizes
    """The sizes to which confirmation and test may grow."""
    least: Sizes = field(default_factory=Sizes)
    """If these do not fit, there is no confirmation or test at all."""
    is_first_round: bool = True
    test_seeds_begun: int = 0
    """The size with which the test is running."""
    confirmations_done: tuple[float, ...] = ()
    """How far each training of confirmation has come, from 0 to 1."""
    winner_tests_done: tuple[float, ...] = ()
    baseline_tests_done: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What is to run from now on, and how long each phase will take on the given workers."""

    sizes: Sizes
    search_trials: int
    search_seconds: float
    confirm_seconds: float
    test_seconds: float
    spare_seconds: float
    """Kept from the search and from confirmation, in case the smallest test takes longer than foreseen."""
    finish_seconds: float

    @property
    def seconds_after_search(self) -> float:
        return self.confirm_seconds + self.test_seconds + self.spare_seconds + self.finish_seconds

    @property
    def seconds(self) -> float:
        return self.search_seconds + self.seconds_after_search


def make_plan(
    work: Workload,
    durations: Durations,
    seconds_left: float,
    budget: float,
    workers: int,
    policy: Policy = POLICY,
) -> Plan:
    """Sizes confirmation and test, and gives the search the rest of the time.

    Confirmation and test grow step by step, in the order of their worth, each as far as the time allows:

    1. A test of two seeds, without which there is no score to quote.
    2. Confirmation, as choosing the right winner matters more than measuring it finely.
    3. A test of the usual seeds, and then of more.

    While the search runs, each step stays within its share of the budget. Once it has ended, they share all that is
    left. For example, with 1,000 s on one worker and trainings of 20 s, confirmation gets 10 trainings and the test 5
    seeds, and the search has 600 s.

    :param seconds_left: Until the command should have ended. Infinite without a time budget.
    :param budget: The whole time of this round, to which the shares refer.
    """
    sizer = _Sizer(work, durations, workers)
    usable = seconds_left - durations.finish
    spare_seconds = 0.0
    if math.isinf(seconds_left):
        sizer.sizes = work.usual
    elif work.search_trials:
        room = _room_beside_search(work, durations, budget, policy)
        _reserve(sizer, work, budget, room, policy)
        spare_seconds = min(sizer.spare_seconds(), sizer.seconds_left_over(sizer.sizes, room))
    else:
        _fill(sizer, work, budget, usable, policy)

    confirm_seconds = sizer.seconds_of("confirmations", sizer.sizes.confirmations)
    test_seconds = sizer.seconds_of("test_seeds", sizer.sizes.test_seeds)
    time_for_search = max(usable - confirm_seconds - test_seconds - spare_seconds, 0)
    seconds_per_trial = max(durations.search_trial, 1e-6) / max(min(workers, work.search_trials), 1)
    search_seconds = min(work.search_trials * seconds_per_trial, time_for_search)
    return Plan(
        sizes=sizer.sizes,
        search_trials=round(search_seconds / seconds_per_trial),
        search_seconds=search_seconds,
        confirm_seconds=confirm_seconds,
        test_seconds=test_seconds,
        spare_seconds=spare_seconds,
        finish_seconds=durations.finish,
    )


def _room_beside_search(work: Workload, durations: Durations, budget: float, policy: Policy) -> float:
    if work.is_first_round:
        return (1 - policy.search_share) * budget
    # There are leaders already, so confirming and testing them comes before searching for more.
    return budget - durations.finish - durations.finalist


def _reserve(sizer: "_Sizer", work: Workload, budget: float, room: float, policy: Policy) -> None:
    """Sizes the phases within their shares of the budget."""
    if not sizer.fits(work.least, room):
        return
    sizer.grow("test_seeds", min(LEAST_SEEDS, work.most.test_seeds), room)
    sizer.grow("confirmations", work.firm.confirmations, room)
    sizer.grow("test_seeds", work.firm.test_seeds, room)
    confirm_limit = policy.confirm_share * budget
    # With less, the same time does more for the winner if it goes to the search.
    if sizer.seconds_of("confirmations", LEAST_CONFIRMATIONS) <= confirm_limit:
        sizer.grow("confirmations", work.most.confirmations, room, confirm_limit)
    if work.usual.confirmations and not sizer.sizes.confirmations:
        return  # a winner that was not confirmed is not worth a larger test
    sizer.grow("test_seeds", work.usual.test_seeds, room, policy.test_share * budget)
    sizer.grow("test_seeds", work.most.test_seeds, room, confirm_limit)


def _fill(sizer: "_Sizer", work: Workload, budget: float, room: float, policy: Policy) -> None:
    """Sizes the phases to all the time that the search has left them."""
    # The search may have ended late by half of the margin. The other half is for a test that is slower than foreseen,
    # as training that is cut just before its end is lost.
    margin = policy.margin_share * budget
    room_if_late = room + margin / 2
    if not sizer.fits(work.least, room_if_late):
        return
    smallest_test = min(LEAST_SEEDS, work.most.test_seeds)
    sizer.grow("test_seeds", max(smallest_test, work.test_seeds_begun), room + margin)
    smallest_confirmation = min(LEAST_SEEDS, work.most.confirmations)
    sizer.grow("confirmations", max(smallest_confirmation, work.firm.confirmations), room_if_late)
    sizer.grow("test_seeds", work.firm.test_seeds, room_if_late)
    sizer.grow("confirmations", work.most.confirmations, room, policy.confirm_share * budget)
    sizer.grow("confirmations", work.usual.confirmations, room)
    sizer.grow("test_seeds", work.most.test_seeds, room)


_Size = Literal["confirmations", "test_seeds"]


class _Sizer:
    """Grows confirmation and test, and knows how long what is left of each would take."""

    def __init__(self, work: Workload, durations: Durations, workers: int) -> None:
        self._work = work
        self._durations = durations
        self._workers = workers
        self.sizes = Sizes()

    def seconds_of(self, phase: _Size, size: int) -> float:
        work = self._work
        durations = self._durations
        if phase == "confirmations":
            trainings = _seconds_left(size, durations.finalist, work.confirmations_done)
            # However many workers there are, the phase waits for its slowest finalist.
            slowest = max(trainings, default=0) * durations.winner / max(durations.finalist, 1e-6)
            return max(makespan(trainings, self._workers), slowest)
        trainings = _seconds_left(size, durations.winner, work.winner_tests_done)
        trainings += _seconds_left(size, durations.baseline, work.baseline_tests_done)
        return makespan(trainings, self._workers)

    def seconds_left_over(self, sizes: Sizes, room: float) -> float:
        confirming = self.seconds_of("confirmations", sizes.confirmations)
        return max(room, 0) - (confirming + self.seconds_of("test_seeds", sizes.test_seeds))

    def fits(self, sizes: Sizes, room: float) -> bool:
        return self.seconds_left_over(sizes, room) >= 0

    def spare_seconds(self) -> float:
        """The time beyond the test's forecast that the smallest test needs, if all its trainings overrun.

        A larger test can shrink when it is late. The smallest can't, and gives no score if it is cut short.
        """
        usual = self._durations
        winner = usual.winner + usual.overrun if usual.winner else 0
        slow = replace(usual, winner=winner, baseline=usual.baseline + usual.overrun)
        seeds = self.sizes.test_seeds
        needed = _Sizer(self._work, slow, self._workers).seconds_of("test_seeds", min(seeds, LEAST_SEEDS))
        return max(needed - self.seconds_of("test_seeds", seeds), 0)

    def grow(self, phase: _Size, target: int, room: float, own_limit: float = math.inf) -> None:
        """Grows a phase towards `target`, while both phases fit into `room` and this one into `own_limit`.

        It also grows for as long as that takes no more time, as when workers would be idle.
        """
        if phase == "confirmations":
            # It runs before the test, and would otherwise use up the time that is kept for the test.
            room -= self.spare_seconds()
        other: _Size = "test_seeds" if phase == "confirmations" else "confirmations"
        limit = min(own_limit, room - self.seconds_of(other, getattr(self.sizes, other)))
        limit = max(limit, self.seconds_of(phase, getattr(self.sizes, phase)))
        # One seed gives no interval, and one training compares nothing.
        larger = range(max(getattr(self.sizes, phase) + 1, LEAST_SEEDS), target + 1)
        fitting = bisect_left(larger, True, key=lambda size: self.seconds_of(phase, size) > limit)
        if fitting:
            self.sizes = replace(self.sizes, **{phase: larger[fitting - 1]})


def _seconds_left(trainings: int, seconds: float, done: tuple[float, ...]) -> list[float]:
    begun = [seconds * (1 - share) for share in done[:trainings]]
    return begun + [seconds] * (trainings - len(begun))


def makespan(trainings: list[float], workers: int) -> float:
    """The time in which the workers get through trainings of these lengths, the longest first."""
    loads = [0.0] * max(min(workers, len(trainings)), 1)
    for seconds in sorted(trainings, reverse=True):
        heapq.heapreplace(loads, loads[0] + seconds)
    return max(loads)


def seconds_for_one_training(usable: float, workers: int, policy: Policy = POLICY) -> float:
    """How long a training should take for `total_timesteps: auto`, where the phases have `usable` seconds in all.

    On a short budget, longer trainings raise the winner's score more than further trials do. Two cores and 280 s give
    20 s. With eight times a short budget, there are twice as many trainings, and each is four times as long.
    """
    core_seconds = usable * workers
    trainings = policy.trainings_per_budget * math.cbrt(max(core_seconds / policy.short_budget, 1))
    # The phases follow each other, so more workers can't make up for a training that takes much of the budget.
    longest = policy.confirm_share * usable / LEAST_SEEDS
    return min(core_seconds / trainings, longest)
