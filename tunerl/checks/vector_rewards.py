"""Chooses the reward that scores a factory's vector env, where tunerl can't put a Monitor below the wrappers."""

import math
import re
import time
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

from tunerl.checks.random_play import random_action
from tunerl.checks.replays import Tap
from tunerl.checks.reward_source import RewardSource, passes_rewards_on
from tunerl.envs.layers import MONITORED_REWARD, VECTORS_REWARD, env_proper, insert_above
from tunerl.envs.vector_sources import VectorSource
from tunerl.envs.vectors import FirstOfVector
from tunerl.processes.supervision import Call, call_env
from tunerl.spec.problems import SpecError

_STEPS = 2000
_ENDS = 6
_SECONDS = 0.5
_MONITORS = ("Monitor", "RecordEpisodeStatistics", "VecMonitor")
_VECTOR_REWARD_WRAPPERS = (gym.vector.VectorRewardWrapper, gym.wrappers.vector.NormalizeReward)


@dataclass
class _Findings:
    """What random play showed of the vector's first env."""

    is_compared: bool = False
    """Whether the vector's rewards could be compared with the env's own, or with its Monitor's."""
    is_shaped: bool = False
    only_wrappers_pay: bool = False
    """Whether the vector gave rewards, while all of the env's own were zero."""
    has_lives: bool = False
    """Whether an episode ended while the Monitor's went on."""
    cuts_monitor: bool = False
    """Whether a wrapper ended an episode for good before the Monitor could report it."""


def find_vectors_reward_source(first: FirstOfVector, given: str | None) -> RewardSource:
    """Finds whose reward to score. Raises SpecError if the env's own is out of reach."""
    source = first.source
    names = wrapper_names(source)
    monitors = [name for name in names if name in _MONITORS]
    if given is not None:
        if given != VECTORS_REWARD and not (given == MONITORED_REWARD and monitors):
            problem = f"for a vector env, write {VECTORS_REWARD}, or {MONITORED_REWARD} if its envs have one."
            raise SpecError(("env", "reward_from"), problem, given)
        return RewardSource(given)
    if not names:
        return RewardSource()
    unknown = [name for name in names if not _is_known_to_pass_rewards(name, source)]
    around_vector = [type(layer).__name__ for layer in source.wrappers if not isinstance(layer, gym.Env)]
    is_monitored = len(monitors) == 1 and monitors[0] not in around_vector
    is_monitored = is_monitored and not set(names[names.index(monitors[0]) :]) & set(unknown)
    findings = _play(first, is_monitored)
    may_shape = any("Reward" in name for name in unknown) or (unknown and not findings.is_compared)
    if not (findings.is_shaped or findings.has_lives or may_shape):
        return RewardSource()
    listed = ", ".join(unknown) or "a wrapper"
    if is_monitored and not (findings.cuts_monitor or findings.only_wrappers_pay):
        note = f"scores are what each env's Monitor reports (reward_from: {MONITORED_REWARD}), from below {listed}"
        return RewardSource(MONITORED_REWARD, note)
    raise SpecError(
        ("env",),
        f"the vector has {listed}, so its rewards may not be the task's. Put one Monitor of SB3's around each env, "
        "inside the wrappers that shape rewards and outside those that end episodes. Or leave the shaping out through "
        f"`eval_kwargs`. If the vector's reward is the score, write under `env`:\n  reward_from: {VECTORS_REWARD}",
    )


def _play(first: FirstOfVector, is_monitored: bool) -> _Findings:
    source = first.source
    tap = _tap_first_env(source)
    findings = _Findings(is_compared=tap is not None)
    deadline = time.monotonic() + _SECONDS
    call_env(Call.RESET, lambda: first.reset(seed=0))
    episode_return = 0.0
    has_vector_reward = False
    has_raw_reward = False
    ends = 0
    for _ in range(_STEPS):
        if tap is not None:
            tap.rewards.clear()
        action = random_action(first, first.action_space, needs_masks=False)
        _, reward, terminated, truncated, info = call_env(Call.STEP, first.step, action)
        episode_return += float(reward)
        has_vector_reward |= bool(reward)
        if tap is not None:
            # An array of rewards, whose sum is NaN here, leaves the score to the wrapper that weighs it.
            findings.is_shaped |= not (math.isnan(tap.paid) or _is_close(tap.paid, reward))
            has_raw_reward |= bool(tap.paid)
        if is_monitored and "episode" in info:
            findings.is_compared = True
            findings.is_shaped |= not _is_close(info["episode"]["r"], episode_return)
            has_raw_reward |= bool(info["episode"]["r"])
        elif is_monitored and (terminated or truncated):
            monitor_goes_on = source.has("rewards") and bool(source.get("rewards")[0])
            findings.has_lives |= monitor_goes_on
            findings.cuts_monitor |= not monitor_goes_on
        if terminated or truncated:
            episode_return = 0.0
            ends += 1
        if ends == _ENDS or time.monotonic() > deadline:
            break
    findings.only_wrappers_pay = findings.is_compared and has_vector_reward and not has_raw_reward
    return findings


def _is_close(first: Any, second: Any) -> bool:
    # SB3's vectors give float32, and its Monitor rounds.
    return math.isclose(first, second, rel_tol=1e-4, abs_tol=1e-4)


def _tap_first_env(source: VectorSource) -> Tap | None:
    """Wraps the vector's first env in a `Tap`, which records its raw rewards. None if it is in another process."""
    holders = (layer for layer in source.wrappers if isinstance(vars(layer).get("envs"), list))
    holder: Any = next(holders, None)
    if holder is None or not isinstance(holder.envs[0], gym.Env):
        return None
    tap = Tap(env_proper(holder.envs[0], is_named=False))
    holder.envs[0] = insert_above(tap.env, tap, holder.envs[0])
    return tap


def wrapper_names(source: VectorSource) -> list[str]:
    """The class names of the wrappers around the vector and around its first env, from the outside in."""
    *vector_wrappers, core = (layer for layer in source.wrappers if not isinstance(layer, gym.Env))
    around_env = [type(layer).__name__ for layer in source.wrappers if isinstance(layer, gym.Wrapper)]
    if isinstance(core, SubprocVecEnv | gym.vector.AsyncVectorEnv):
        # An env prints as <Outer<Env instance>> or <Outer<Env<id>>>, which is all that can be seen of another process.
        around_env = re.findall(r"<(\w+)(?=<\w+[< ])", source.call("__str__")[0])
    return [type(layer).__name__ for layer in vector_wrappers] + around_env


def _is_known_to_pass_rewards(name: str, source: VectorSource) -> bool:
    """Whether the wrapper with this class name is known to leave rewards unchanged."""
    instances = [layer for layer in source.wrappers if type(layer).__name__ == name]
    if instances and not isinstance(instances[0], gym.Env):
        # A vector's own wrappers are a part of its simulator, unless they are seen to change the rewards.
        return not isinstance(instances[0], _VECTOR_REWARD_WRAPPERS)
    kind: object
    if instances:
        kind = type(instances[0])
    elif name == "Monitor":
        kind = Monitor
    else:
        kind = vars(gym.wrappers).get(name)
    return isinstance(kind, type) and passes_rewards_on(kind)
