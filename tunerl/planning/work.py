"""The work of one whole training, counted from its config."""

import math
from functools import cache
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

from tunerl.space.space import Params, Space
from tunerl.spec.algorithms import ALGORITHMS, Algorithm
from tunerl.spec.task import TaskKind
from tunerl.spec.values import is_number

# The multiplications in one pass through SB3's CNN, for each number of its image.
_CNN_WORK_PER_INPUT = 330
_STEPS_OF_AN_EPISODE = 200


class Work(NamedTuple):
    """Counts of the operations in one training, each of which takes a roughly constant time.

    For an algorithm of no known kind, only the first two are counted.
    """

    env_steps: float
    policy_calls: float
    passes: float = 0
    """The network passes made in updates, each on a whole minibatch."""
    multiplications: float = 0
    """The multiplications in those passes."""


@cache
def sets_work(name: str) -> bool:
    """Whether the parameter of this dotted name can change the counts."""
    counted = {"algo", "n_envs", *(key for algorithm in ALGORITHMS.values() for key in algorithm.defaults)}
    return name.endswith("policy_kwargs") or not counted.isdisjoint(name.split("."))


def work_of(space: Space, params: Params, task: TaskKind) -> Work:
    data = space.fill_in(params)
    steps = data["total_timesteps"]
    n_envs = data["env"].get("n_envs", 1)
    given = data.get("hyperparams", {})
    if (
        algorithm := ALGORITHMS.get(data["algo"]) or _guess_algorithm(given)
    ) is None or not algorithm.defaults:
        return Work(steps, steps / n_envs)
    settings = algorithm.defaults | {key: value for key, value in given.items() if is_number(value)}
    if algorithm.family == "on_policy":
        steps, updates, samples = _on_policy_counts(settings, steps, n_envs)
    else:
        if isinstance(given.get("train_freq"), list):
            amount, unit = given["train_freq"]
            settings["train_freq"] = amount * (_STEPS_OF_AN_EPISODE if unit == "episode" else 1)
        steps, updates, samples = _off_policy_counts(settings, steps, n_envs)
    passes = updates * algorithm.passes
    sample_passes = samples * algorithm.passes
    if "cg_max_steps" in algorithm.defaults:
        actor_passes = _passes_of_a_natural_gradient_step(settings["cg_max_steps"])
        passes += actor_passes * steps / max(settings["n_steps"] * n_envs, 1)
        sample_passes += actor_passes * steps / max(settings["sub_sampling_factor"], 1)
    size = _network_size((given.get("policy_kwargs") or {}).get("net_arch") or settings["net_arch"], task)
    return Work(steps, steps / n_envs, passes, sample_passes * size)


def _guess_algorithm(hyperparams: dict[str, Any]) -> Algorithm | None:
    """The built-in algorithm that a user's own class is costed as, guessed from its arguments, or None."""
    if hyperparams.keys() & {"train_freq", "gradient_steps", "learning_starts", "buffer_size"}:
        return ALGORITHMS["dqn" if any(key.startswith("exploration_") for key in hyperparams) else "sac"]
    if hyperparams.keys() & {"n_critic_updates", "cg_max_steps"}:
        return ALGORITHMS["trpo"]
    return ALGORITHMS["ppo"] if "n_epochs" in hyperparams else None


def _on_policy_counts(settings: dict[str, Any], steps: int, n_envs: int) -> tuple[int, float, float]:
    rollout = max(settings["n_steps"] * n_envs, 1)
    rollouts = math.ceil(steps / rollout)
    epochs = settings.get("n_epochs", settings.get("n_critic_updates", 1))
    minibatches = math.ceil(rollout / max(settings.get("batch_size", rollout), 1))
    return rollouts * rollout, rollouts * epochs * minibatches, rollouts * epochs * rollout


def _passes_of_a_natural_gradient_step(cg_max_steps: float) -> float:
    """The passes of TRPO's actor over one rollout. Its critic is counted as PPO's networks are."""
    # Besides the conjugate gradient steps, one product gives the first residual, and one the step's length.
    fisher_products = cg_max_steps + 2
    gradient = 3
    line_search = 2
    return 4 * fisher_products + gradient + line_search


def _off_policy_counts(settings: dict[str, Any], steps: int, n_envs: int) -> tuple[int, float, float]:
    rollout = max(settings["train_freq"] * n_envs, 1)
    rollouts = math.ceil(steps / rollout)
    per_rollout = rollout if settings["gradient_steps"] < 0 else settings["gradient_steps"]
    updates = max(rollouts - settings["learning_starts"] // rollout, 0) * per_rollout
    return rollouts * rollout, updates, updates * settings["batch_size"]


def _network_size(net_arch: Any, task: TaskKind) -> float:
    if isinstance(net_arch, list) and isinstance(net_arch[0], dict):
        net_arch = net_arch[0]  # the form before SB3 1.8
    networks = list(net_arch.values()) if isinstance(net_arch, dict) else [net_arch]
    inputs, first = (
        (512, task.inputs * _CNN_WORK_PER_INPUT) if task.observations == "image" else (task.inputs, 0)
    )
    return first + fmean(sum(a * b for a, b in pairwise([inputs, *widths, 1])) for widths in networks)
