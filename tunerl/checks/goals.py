"""Checks the `compute_reward` of an env with goals, which HER calls on a whole batch of transitions."""

from typing import Any

import gymnasium as gym
import numpy as np

from tunerl.checks.random_play import random_action
from tunerl.envs.step_values import describe
from tunerl.errors import cause_of
from tunerl.processes.supervision import Call, call_env

GOAL_KEYS = {"achieved_goal", "desired_goal"}
_STEPS = 6


def find_fault_of_goals(env: gym.Env) -> str | None:
    """What is wrong with `compute_reward`, or None if it gives each row's own reward, or the env has no goals."""
    if not isinstance(space := env.observation_space, gym.spaces.Dict) or not set(space) >= GOAL_KEYS:
        return None
    compute = _find_method(env)
    if compute is None:
        return "the env has no compute_reward(achieved_goal, desired_goal, info)"
    achieved, desired, infos = _make_batch(env)
    try:
        rewards = compute(achieved, desired, infos)
        singly = [compute(achieved[[row]], desired[[row]], infos[row : row + 1]) for row in range(len(infos))]
    except Exception as error:
        return f"for a batch of goals, compute_reward raised {cause_of(error)}"
    if not isinstance(rewards, np.ndarray) or rewards.size != len(infos):
        return f"for a batch of {len(infos)} goals, compute_reward gave {describe(rewards)}"
    if not np.allclose(rewards.ravel(), np.ravel(singly), atol=1e-5):
        return "compute_reward gives a goal another reward in a batch than alone"
    return None


def _find_method(env: gym.Env) -> Any:
    if env.has_wrapper_attr("compute_reward"):
        return env.get_wrapper_attr("compute_reward")
    source = getattr(env.unwrapped, "source", None)
    if source is not None and source.has("compute_reward"):
        return lambda *batch: source.call("compute_reward", *batch, indices=[0])[0]
    return None


def _make_batch(env: gym.Env) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    """Goals from random play, of which every other one counts as reached, as after relabelling."""
    space: Any = env.observation_space
    # A batch as long as a goal would hide a sum over the wrong axis.
    size = _STEPS + (gym.spaces.flatdim(space["achieved_goal"]) == _STEPS)
    achieved = []
    desired = []
    infos = []
    is_over = True
    for row in range(size):
        if is_over:
            call_env(Call.RESET, lambda row=row: env.reset(seed=row))
        action = random_action(env, env.action_space, needs_masks=False)
        observation, _, terminated, truncated, info = call_env(Call.STEP, env.step, action)
        is_over = terminated or truncated
        achieved.append(np.array(observation["achieved_goal"], ndmin=1))
        desired.append(np.array(observation["achieved_goal" if row % 2 else "desired_goal"], ndmin=1))
        infos.append(info)
    return np.array(achieved), np.array(desired), infos
