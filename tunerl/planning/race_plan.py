"""Plans a race for the best agent: how many configs start, and when the weaker ones are cut. It sees no score."""

import math
from dataclasses import dataclass

from tunerl.runs.events import Cut, RacePlanned


@dataclass(frozen=True)
class RacePolicy:
    """The numbers of a race. `benchmarks/race_replay.py` compares them with others on recorded curves."""

    probing_share: float = 0.25
    """The share of a probing worker's time that goes to the configs which are cut."""
    least_probing_share: float = 0.1
    probing_workers: int = 2
    """Probing is planned for so many workers, unless the user asks for more configs. The others add long trainings."""
    finalist_share: float = 0.55
    """The least share of the budget for a finalist: half for training, and a little for its checkpoints."""
    lateness: float = 1.25
    """Probing that takes this many times as long as planned is broken off."""
    cuts: int = 3
    last_losers_per_worker: float = 0.5
    """The losers of the last cut, for each probing worker. Each cut before it has twice as many as the next."""
    least_episodes: int = 3
    """What a trial must have played, in all its evaluations, before a cut. With less time, fewer configs start."""
    evaluations: int = 48
    """Of a finalist, unless they would then lie closer than `least_interval`."""
    least_interval: float = 1.5
    """In seconds. Each evaluation comes with a checkpoint and a report."""
    window: int = 3
    """A trial's level is the best of so many evaluations, so that one dip does not cost it its place."""
    optimism: float = 1.0
    """The share of its latest gain that a trial is expected to repeat, each time that its training doubles."""
    stall_share: float = 0.03
    """A trial has stalled if its evaluations have stayed within this share of each other for half of its training."""
    keeps_families: bool = True
    """Whether each family of algorithms keeps a place for the first half of the race."""
    least_speedup: float = 1.15
    """What the best trial must gain from the cores of leaders that can't catch up with it, for those to stop."""


RACE_POLICY = RacePolicy()


def seconds_of_finalist(
    seconds: float,
    budget: float,
    workers: int,
    entrants: int | None = None,
    policy: RacePolicy = RACE_POLICY,
) -> float:
    """How long a finalist trains, where each worker has `seconds` out of the command's whole `budget`."""
    probing = _seconds_of_probing(seconds, budget, policy)
    return seconds - probing * _probing_workers(workers, entrants, policy) / workers


def _seconds_of_probing(seconds: float, budget: float, policy: RacePolicy) -> float:
    """The time that one probing worker gives to the configs which are cut."""
    room_for_probing = (seconds - policy.finalist_share * budget) / policy.lateness
    probing = min(policy.probing_share * seconds, room_for_probing)
    return max(probing, policy.least_probing_share * seconds)


def _probing_workers(workers: int, entrants: int | None, policy: RacePolicy) -> int:
    """The number of workers that give a share of their time to probing. It grows with the configs to be cut."""
    losers = 0 if entrants is None else entrants - workers
    losers_per_worker = policy.last_losers_per_worker * (2**policy.cuts - 1)
    needed = math.ceil(losers / losers_per_worker)
    return min(workers, max(needed, policy.probing_workers))


def plan_by_clock(
    seconds: float,
    budget: float,
    interval: float,
    workers: int,
    entrants: int | None = None,
    policy: RacePolicy = RACE_POLICY,
    episodes: float = math.inf,
) -> RacePlanned:
    """The plan for workers that have `seconds` each, with an evaluation every `interval` seconds.

    For example, with 570 s of a budget of 600, two workers and an interval of 9 s, nine configs train for 27 s. Five go
    on to 45 s, three to 99 s, and two to 428 s.

    :param entrants: The number of configs that start. By default, as many as there is time to tell apart.
    :param episodes: How many each evaluation plays.
    """
    finalist = seconds_of_finalist(seconds, budget, workers, entrants, policy)
    evaluations = max(round(finalist / interval), 2)
    allowance = (seconds - finalist) * workers / interval
    earliest_cut = max(policy.least_episodes / episodes, 1)
    entrants, cuts = _plan_cuts(allowance, evaluations, workers, entrants, policy, earliest_cut)
    # A cut waits for all its trials, so probing lasts as long however many other workers there are.
    latest_probing = policy.lateness * _seconds_of_probing(seconds, budget, policy)
    final = seconds - latest_probing - cuts[-1].after * interval
    return RacePlanned(
        entrants=entrants, cuts=cuts, evaluations=evaluations, seconds=finalist, final_seconds=max(final, 0)
    )


def plan_by_steps(
    evaluations: int, workers: int, entrants: int, policy: RacePolicy = RACE_POLICY
) -> RacePlanned:
    """The plan without a time budget, in which a finalist trains all its steps."""
    probing = evaluations * policy.probing_share / (1 - policy.probing_share)
    entrants, cuts = _plan_cuts(probing * workers, evaluations, workers, entrants, policy)
    return RacePlanned(entrants=entrants, cuts=cuts, evaluations=evaluations)


def _plan_cuts(
    allowance: float,
    evaluations: int,
    workers: int,
    entrants: int | None,
    policy: RacePolicy,
    earliest_cut: float = 1,
) -> tuple[int, list[Cut]]:
    """Successive halving, in which the losers of each cut use an equal part of the `allowance` of evaluations."""
    if entrants is None:
        probing_workers = _probing_workers(workers, entrants, policy)
        last_losers = max(round(policy.last_losers_per_worker * probing_workers), 1)
        losers = [last_losers * 2**place for place in reversed(range(policy.cuts))]
        # A cut that would come after too few evaluations is left out, with its losers.
        while len(losers) > 1 and allowance / len(losers) / losers[0] < earliest_cut:
            del losers[0]
        allowance_per_cut = allowance / len(losers)
    else:
        losers = _halves(max(entrants - workers, 0), policy.cuts)
        # Too few losers to fill every cut don't get the rest: a cut that late would hold up the final.
        allowance_per_cut = allowance / policy.cuts
    entrants = entrants or workers + sum(losers)

    keep_after = {}
    keep = entrants
    for count in losers:
        keep -= count
        after = round(allowance_per_cut / count)
        keep_after[min(max(after, 1), math.ceil(evaluations / 2))] = keep
    # With no losers there is still one cut, after which the trials are given the time that is really left.
    return entrants, [Cut(after, keep) for after, keep in keep_after.items()] or [Cut(1, entrants)]


def _halves(total: int, parts: int) -> list[int]:
    """Splits a number into parts of which each is about half the one before, as 7 into 4, 2 and 1. None is 0."""
    later = [total * 2**place // (2**parts - 1) for place in reversed(range(parts - 1))]
    return [count for count in (total - sum(later), *later) if count]
