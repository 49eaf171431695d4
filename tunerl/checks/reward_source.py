"""Finds the reward by which an env is scored: the env's own, from below any wrapper that shapes it."""

import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor

from tunerl.checks.replays import Player, distance
from tunerl.envs.env_index import HoldsIndex
from tunerl.envs.layers import OWN_REWARD
from tunerl.spec.metric import Metric
from tunerl.spec.problems import SpecError

_SEED = 100
_STEPS = 200
_STEPS_TO_FIND_A_RARE_REWARD = 10_000
_SECONDS = 0.5
# A wrapper whose rewards have a lower correlation with the env's pays for the opposite.
_OPPOSED = -0.5
_PASSING_STEPS = (gym.Wrapper.step, gym.ObservationWrapper.step, gym.ActionWrapper.step)


@dataclass(frozen=True)
class RewardSource:
    """The value for `env.reward_from`, and a line that explains it. None stands for what the id or factory gives."""

    name: str | None = None
    note: str | None = None


def passes_rewards_on(wrapper: type) -> bool:
    """Whether a class of wrapper is certain to leave the rewards as they are."""
    is_usual = wrapper.__module__ == "gymnasium.wrappers.common" or wrapper in (Monitor, HoldsIndex)
    return is_usual or getattr(wrapper, "step", None) in _PASSING_STEPS


def find_reward_source(player: Player, made: gym.Env, metric: Metric) -> RewardSource:
    """Finds whose reward to score. Raises SpecError if only the user can know.

    :param player: Has a tap on the env proper, and on each wrapper around it.
    :param made: The layer that the id or the factory gave.
    """
    stack = [tap.env for tap in player.taps]
    if all(passes_rewards_on(type(wrapper)) for wrapper in stack[1:]):
        return RewardSource()
    names = [OWN_REWARD, *(type(wrapper).__name__ for wrapper in stack[1:])]
    rewards = _play(player, _STEPS)
    numeric = [depth for depth, column in enumerate(rewards) if not np.isnan(column).any()]
    if not numeric or player.is_bypassed:
        return RewardSource()  # without a number, the check of the API says what is wrong
    first_numeric = numeric[0]
    if metric.name == "mean_reward":
        if not rewards[first_numeric].any() and not _is_published(stack[0]):
            rewards = _play(player, _STEPS_TO_FIND_A_RARE_REWARD)
            _refuse_if_only_wrappers_pay(rewards[first_numeric:], names[first_numeric:])
        if metric.mode == "max":
            _refuse_if_opposed(rewards[first_numeric:], names[first_numeric:])
    top = stack.index(made)
    wrappers = stack[first_numeric + 1 : top + 1]
    shaping = [type(wrapper).__name__ for wrapper in wrappers if not passes_rewards_on(type(wrapper))]
    if first_numeric > top or (first_numeric and shaping):
        return RewardSource(
            names[first_numeric],
            f"scores are in the reward of {names[first_numeric]}, the first that is one number",
        )
    if not shaping:
        return RewardSource()
    if distance(list(rewards[first_numeric]), list(rewards[top])) or player.holds_resets:
        return RewardSource(
            OWN_REWARD,
            f"scores are in the env's own reward (reward_from: env), and not in that of {', '.join(shaping)}",
        )
    return RewardSource(OWN_REWARD)


def _play(player: Player, steps: int) -> np.ndarray:
    """The rewards of random play, with a row for each tap."""
    replays = player.play_several(_SEED, steps, _SECONDS, episodes=steps)
    return np.array([moment.rewards for replay in replays for moment in replay[1:]]).T


def _is_published(env: gym.Env) -> bool:
    """Whether the env is an id of an installed library. Such a task has a reward, however rarely it is paid."""
    package = sys.modules[type(env.unwrapped).__module__.partition(".")[0]]
    folder = Path(getattr(package, "__file__", None) or "").parents[1:2]
    return env.unwrapped.spec is not None and any(any(parent.glob("*.dist-info")) for parent in folder)


def _refuse_if_only_wrappers_pay(rewards: np.ndarray, names: list[str]) -> None:
    paying = [name for name, row in zip(names, rewards, strict=True) if row.any()]
    if paying and paying[0] != names[0]:
        raise _ask_to_decide(
            f"in {rewards.shape[1]:,} random steps its own reward was always 0, and only {paying[0]} paid",
            {
                paying[0]: "that wrapper's reward is the task",
                names[0]: "the task's reward is rare, and the wrapper shapes it",
            },
        )


def _refuse_if_opposed(rewards: np.ndarray, names: list[str]) -> None:
    for name, row in zip(names, rewards, strict=True):
        if row.std() > 0 and rewards[0].std() > 0 and np.corrcoef(rewards[0], row)[0, 1] < _OPPOSED:
            raise _ask_to_decide(
                f"{name} pays more where the env itself pays less",
                {name: "that wrapper's reward is the task", names[0]: "the wrapper only shapes training"},
            )


def _ask_to_decide(finding: str, options: dict[str, str]) -> SpecError:
    lines = "".join(f"\n  reward_from: {name}    # {reason}" for name, reason in options.items())
    return SpecError(
        ("env",), f"{finding}. Say whose reward is the score, with one of these under `env`:{lines}"
    )
