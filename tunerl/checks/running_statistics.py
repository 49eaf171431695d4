"""Refuses observations that depend on running statistics.

Each instance of an env would have its own, so evaluation and the export would feed the model other inputs than
training did.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from tunerl.checks.history import SEED, History
from tunerl.checks.replays import Player, Replay, differences, distance
from tunerl.checks.vector_rewards import wrapper_names
from tunerl.envs.layers import layers
from tunerl.envs.vectors import FirstOfVector
from tunerl.spec.problems import SpecError

# One more episode moves running statistics at least this many times less than several unlike ones do.
_SETTLING = 3
_DISTORTED_EPISODES = 6
# One for each round. The second must move statistics that the first has moved already.
_DISTORTIONS = (10, 1000)
_TINY = 1e-6


def _refusal(finding: str, otherwise: str = "") -> SpecError:
    return SpecError(
        ("env",),
        f"{finding}. Each env has its own, and they would reach neither evaluation nor the export. Leave that out, "
        f"and write under `env`:\n  normalize: true{otherwise}",
    )


def refuse_normalizer(env: gym.Env) -> None:
    """Refuses Gymnasium's own normaliser unless it is frozen. It needs no play, so it reaches other processes too."""
    is_updating = any(
        isinstance(layer, gym.wrappers.NormalizeObservation) and layer.update_running_mean
        for layer in layers(env)
    )
    if isinstance(first := env.unwrapped, FirstOfVector) and "NormalizeObservation" in wrapper_names(
        first.source
    ):
        is_updating = first.source.get("update_running_mean")[0]
    if is_updating:
        raise _refusal("NormalizeObservation keeps running statistics")


def refuse_statistics_in_wrappers(player: Player, history: History) -> None:
    """Feeds the wrappers one recorded episode, before and after distorted ones. It needs no seeded env."""
    first = history.episodes[0]
    moments = [moment for episode in history.episodes for moment in episode]
    changes_observations = distance(_observations(moments), [moment.inner_observation for moment in moments])
    if history.starts_alike or history.holds_resets or not changes_observations:
        return
    is_moved = False
    with suppress(Exception):  # a wrapper may not take the distorted values
        is_moved = all(_is_moved_by_distortion(player, len(first) - 1, factor) for factor in _DISTORTIONS)
    player.inner.recording = player.inner.script = None
    if is_moved:
        raise _refusal("a wrapper makes its observations depend on running statistics")


def _is_moved_by_distortion(player: Player, steps: int, factor: int) -> bool:
    tap = player.inner
    tap.script = None
    recorded = tap.recording = []
    player.play(SEED, steps)
    tap.recording = None

    def shown(script: list[Any], times: int) -> list[list[np.ndarray]]:
        tap.script = script
        return [_observations(player.play(SEED, steps)) for _ in range(times)]

    before = shown(recorded, 1)
    shown([(_distort(result[0], factor), *result[1:]) for result in recorded], _DISTORTED_EPISODES)
    after = shown(recorded, 4)
    plays = np.array(before + after)
    plays /= np.abs(plays).max(axis=(0, 1)) + _TINY
    drift = max(np.abs(change).mean() for change in np.diff(plays[1:], axis=0))
    shift = min(np.abs(plays[0] - play).mean() for play in plays[1:])
    return bool(shift > _SETTLING * drift + _TINY)


def _distort(observation: Any, factor: int) -> Any:
    if isinstance(observation, Mapping):
        return {key: _distort(part, factor) for key, part in observation.items()}
    if isinstance(observation, np.ndarray) and observation.dtype.kind in "iuf":
        return (observation + factor * (np.abs(observation) + 1.0)).astype(observation.dtype)
    return observation


def refuse_statistics_in_env(history: History, after_itself: Replay) -> None:
    """Refuses an env that follows its seed if only its observations change, by what it has seen long before.

    :param after_itself: The history's last episode, had the env seen nothing but that episode before.
    """
    first, *others = history.replays
    changes = set().union(*(differences(first, replay) for replay in others))
    if changes & {"rewards", "ends"}:
        return
    third, last, alone = map(_observations, (*others[1:], after_itself))
    # Within the env itself it may be the task that moves on. Unlike statistics, that does not settle.
    least = _SETTLING * distance(third, last) if "inner observations" in changes else 0
    if distance(last, alone) > least:
        raise _refusal(
            "its observations depend on running statistics of earlier episodes",
            "\nIf it is the task's own state that carries over, write `sequential: true` there instead.",
        )


def _observations(replay: Replay) -> list[np.ndarray]:
    return [moment.observation for moment in replay]
