"""Resolves `algo: auto` and `total_timesteps: auto`, from the envs' spaces and a short timed training."""

import math
from importlib.util import find_spec

from gymnasium import spaces

from tunerl.checks.compatibility import can_be_scaled_to
from tunerl.checks.probe import EnvFacts
from tunerl.planning.costs import SECONDS_TO_START
from tunerl.planning.evaluation_plan import EVALUATION_SHARE, LEAST_EARLY_EPISODES
from tunerl.planning.planner import seconds_for_one_training
from tunerl.planning.race_plan import seconds_of_finalist
from tunerl.preparation.evaluations import may_shorten_evaluations
from tunerl.preparation.timings import TaskCost
from tunerl.report.wording import duration
from tunerl.spec.search_keys import MAX_TRIALS, Search
from tunerl.spec.task import TaskKind

_LEAST_STEPS = 100
_MOST_STEPS = 1_000_000_000
# An algorithm is dropped if it gets too few steps to learn anything, while another gets several times as many.
_STEPS_TO_LEARN = 2000
_SEVERAL_TIMES = 5
# TQC and TRPO start more slowly than SAC and PPO, and can overtake them within this time.
_SECONDS_FOR_CONTRIB = 60
_STEPS_TO_LEARN_FROM_IMAGES = 500_000


def suitable_algorithms(envs: list[EnvFacts], finalist_seconds: float = 0) -> tuple[list[str], str]:
    """The algorithms that `algo: auto` searches on these envs, and the reason to show the user.

    One is fast per step. Where there is one that fits, a second is sample-efficient. TD3 is never among them: in
    `benchmarks/long_curves/` it is not ahead of these at any time.

    :param finalist_seconds: In a race, how long a finalist trains.
    """
    actions = [env.action_space for env in envs]
    if all(env.has_masks for env in envs):
        return ["maskable_ppo"], "the env masks its actions"
    if any(env.kind.observations == "image" for env in envs):
        return ["ppo"], "images would fill the memory of a replay buffer"
    if all(isinstance(space, spaces.Discrete) for space in actions):
        return ["ppo", "dqn"], "the actions are discrete; PPO is quick for each step, and DQN needs few steps"
    if all(isinstance(space, spaces.Box) and can_be_scaled_to(space) for space in actions):
        reason = "the actions are continuous; PPO is quick for each step, and SAC needs few steps"
        if finalist_seconds >= _SECONDS_FOR_CONTRIB and find_spec("sb3_contrib"):
            return ["ppo", "sac", "tqc", "trpo"], f"{reason}; TQC and TRPO often overtake them"
        return ["ppo", "sac"], reason
    return ["ppo"], "neither DQN nor SAC takes these actions"


def seconds_of_a_trial(search: Search, workers: int) -> float:
    """The seconds that the time budget allows for one seed of a trial, over all tasks. In a race, for a finalist."""
    budget = search.time_budget or 0
    # Checking and timing the env take about as long as starting Ray's workers.
    usable = max(budget - 2 * SECONDS_TO_START, budget / 2)
    if search.goal == "agent":
        is_limited = "trials" in search.model_fields_set and search.trials != MAX_TRIALS
        return seconds_of_finalist(usable, budget, workers, search.trials if is_limited else None)
    return seconds_for_one_training(usable, workers) / search.seeds_per_trial


def steps_within(seconds: float, fixed: list[TaskCost], open_ended: list[TaskCost]) -> int:
    """The steps for each open-ended task with which a training takes about `seconds`, to two digits.

    The `fixed` tasks keep their own steps.
    """
    costs = fixed + open_ended
    per_step = seconds_per_step(open_ended)
    evaluating = 0.0
    for cost in costs:
        spec = cost.preflight.spec
        if spec.eval.every and cost in open_ended:
            per_step += cost.evaluation_seconds / spec.eval.every
        else:
            evaluating += cost.evaluation_seconds * spec.n_evaluations
    spec = costs[0].preflight.spec
    if may_shorten_evaluations(spec):
        least_share = (
            1 + (spec.n_evaluations - 1) * LEAST_EARLY_EPISODES / spec.eval.episodes
        ) / spec.n_evaluations
        evaluating = min(max(EVALUATION_SHARE * seconds, least_share * evaluating), evaluating)
    settled = evaluating + sum(cost.train_seconds for cost in fixed)
    steps = max(seconds - settled, seconds / 2) / per_step
    steps = min(max(steps, _LEAST_STEPS), _MOST_STEPS)
    return int(round(steps, 1 - math.floor(math.log10(steps))))


def seconds_per_step(costs: list[TaskCost]) -> float:
    """The time for one step of training on each of these tasks."""
    return sum(cost.train_seconds / cost.preflight.spec.total_timesteps for cost in costs)


def too_slow(steps: dict[str, int]) -> list[str]:
    """The algorithms to drop, given the steps that the budget allows each."""
    most = max(steps.values(), default=0)
    return [
        algo
        for algo, algo_steps in steps.items()
        if algo_steps < _STEPS_TO_LEARN and algo_steps * _SEVERAL_TIMES <= most
    ]


def warn_of_few_steps(steps: int, kinds: list[TaskKind], budget: float, gpus: float = 0) -> list[str]:
    """A warning if the budget gives even the quickest algorithm too few steps to learn much."""
    has_images = any(kind.observations == "image" for kind in kinds)
    needed = _STEPS_TO_LEARN_FROM_IMAGES if has_images else _STEPS_TO_LEARN
    if steps >= needed:
        return []
    subject = "Learning from images" if has_images else "Learning"
    gpu = " A GPU (resources.gpus) would shorten that." if has_images and not gpus else ""
    return [
        f"The time budget gives a training only about {steps:,} steps, so expect a weak agent. {subject} seldom "
        f"takes under {needed:,}, which would need a search.time_budget of about {duration(budget * needed / steps)} "
        f"here.{gpu}"
    ]
