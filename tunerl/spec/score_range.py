"""The natural limits of a search's metric, to which confidence intervals are clipped."""

import math

from tunerl.spec.model import Spec
from tunerl.spec.values import split_component

_INF = math.inf
# For Gymnasium's own envs: the least and the most reward in a step, and the limit of steps.
_BY_STEP = {
    "Acrobot-v1": (-1, 0, 500),
    "CartPole-v0": (0, 1, 200),
    "CartPole-v1": (0, 1, 500),
    "InvertedDoublePendulum-v4": (-_INF, 10, 1000),
    "InvertedDoublePendulum-v5": (-_INF, 10, 1000),
    "InvertedPendulum-v4": (0, 1, 1000),
    "InvertedPendulum-v5": (0, 1, 1000),
    "MountainCar-v0": (-1, 0, 200),
    "Pendulum-v1": (-16.2737, 0, 200),
}
# The lowest and highest return, for all versions of these envs.
_BY_EPISODE = {
    "Blackjack": (-1, 1.5),
    "CliffWalking": (-_INF, 0),
    "CliffWalkingSlippery": (-_INF, 0),
    "FrozenLake": (0, 1),
    "FrozenLake8x8": (0, 1),
    "MountainCarContinuous": (-_INF, 100),
    "Pusher": (-_INF, 0),
    "Reacher": (-_INF, 0),
    "Taxi": (-_INF, 20),
}


def score_range(spec: Spec) -> tuple[float, float]:
    """The metric's (low, high) limits: `env.score_range`, or else the known ones. An open end is infinite."""
    env = spec.env
    metric = spec.metric.name
    if env.score_range is not None:
        return env.score_range[0], env.score_range[1]
    if metric == "success_rate":
        return 0, 1
    kwargs = env.held_out_kwargs
    has_other_reward = env.reward_from not in (None, "env") or any("reward" in key for key in kwargs)
    name = env.id or ""
    if env.registrations or has_other_reward:
        name = ""
    least, most, steps = _BY_STEP.get(name, (-_INF, _INF, _INF))
    steps = kwargs.get("max_episode_steps", steps)
    if not isinstance(steps, int) or steps <= 0:
        steps = _INF
    caps = [
        given.get("max_episode_steps")
        for path, given in map(split_component, env.evaluation_wrappers)
        if "TimeLimit" in path
    ]
    steps = min([steps, *(cap for cap in (*caps, spec.eval.max_episode_steps) if isinstance(cap, int))])
    if metric == "mean_length":
        return 0, steps
    if metric != "mean_reward":
        return -_INF, _INF
    # The steps may be infinite, and 0 times that is NaN.
    lowest = least * steps if least else 0
    highest = most * steps if most else 0
    return _BY_EPISODE.get(name.rpartition("-v")[0], (lowest, highest))
