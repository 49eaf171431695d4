"""Finds out whether an env's episode follows from its seed, or also from the episodes before it."""

import time
from dataclasses import dataclass

import numpy as np

from tunerl.checks.replays import Player, Replay, are_alike

SEED = 0
_SHORT_STEPS = 20
_SECONDS_OF_A_PLAY = 0.15
_OTHER_EPISODES = 10
_WHOLE_STEPS = 10_000
_UNSEEDED_EPISODES = 5
# A difference that begins smaller than this is rounding, which a chaotic simulator then blows up.
_ABRUPT = 1e-3
_ROUNDING = 1e-6
# Over 14 episodes, chance alone gives a higher correlation for one number in 2,000.
_CORRELATED = 0.8


@dataclass(frozen=True)
class History:
    """What one instance of an env did. Each of its episodes here is short."""

    episodes: list[Replay]
    """In order: the episode of `SEED` twice, episodes of other seeds, and that of `SEED` twice again."""
    holds_resets: bool
    carries_over_late: bool = False
    """Whether the episode of `SEED` went otherwise when it was played to its end twice."""
    is_rewound_by_seeds: bool = False
    """Whether every seed leads to the same start, while resets without one go on to others."""

    @property
    def replays(self) -> list[Replay]:
        return [*self.episodes[:2], *self.episodes[-2:]]

    @property
    def starts_alike(self) -> bool:
        return all(are_alike(self.episodes[0], replay) for replay in self.replays[1:])

    @property
    def repeats(self) -> bool:
        return self.starts_alike and not self.carries_over_late


def watch_history(player: Player) -> History:
    """Plays for about a second. A slow env gets fewer and shorter episodes."""
    episodes = [player.play(SEED, _SHORT_STEPS, _SECONDS_OF_A_PLAY)]
    steps = len(episodes[0]) - 1
    episodes.append(player.play(SEED, steps))
    deadline = time.monotonic() + 2 * _SECONDS_OF_A_PLAY
    for number in range(1, _OTHER_EPISODES + 1):
        episodes.append(player.play(SEED + number, steps))
        if time.monotonic() > deadline:
            break
    episodes += [player.play(SEED, steps) for _ in range(2)]
    history = History(episodes, player.holds_resets)
    if not history.starts_alike:
        return history
    is_rewound = _is_rewound_by_seeds(player, episodes)
    is_late = not episodes[0][-1].is_end and _carries_over_late(player)
    return History(episodes, player.holds_resets, is_late, is_rewound)


def _carries_over_late(player: Player) -> bool:
    first = player.play(SEED, _WHOLE_STEPS, 3 * _SECONDS_OF_A_PLAY)
    second = player.play(SEED, len(first) - 1)
    if player.holds_resets or are_alike(first, second):
        return False
    pairs = zip(first, second, strict=False)
    values = np.array(
        [[np.append(step.observation, [step.own_reward, step.is_end]) for step in pair] for pair in pairs]
    )
    gaps = (np.abs(values[:, 0] - values[:, 1]) / (np.abs(values).max(axis=(0, 1)) + _ROUNDING)).max(axis=1)
    return bool(next((gap for gap in gaps if gap > _ROUNDING), 0) > _ABRUPT)


def _is_rewound_by_seeds(player: Player, episodes: list[Replay]) -> bool:
    starts = np.array([episode[0].observation for episode in episodes])
    is_fixed = (starts == starts[0]).all(axis=0)
    if not is_fixed.any():
        return False
    steps = len(episodes[0]) - 1
    if is_fixed.all():
        with_other_seed = player.play(SEED, steps, reset_seed=SEED + 1)
        if are_alike(episodes[0], with_other_seed):
            return not are_alike(episodes[0], player.play(SEED, steps, reset_seed=None))
    if len(episodes) < _OTHER_EPISODES:
        return False
    # The seed may give noise, and still put the data back to its first day.
    unseeded = np.array(
        [player.play(SEED, 0, reset_seed=None)[0].observation for _ in range(_UNSEEDED_EPISODES)]
    )
    return bool((is_fixed & (unseeded != starts[0]).all(axis=0)).any())


def play_one_episode_only(player: Player, history: History) -> list[Replay]:
    """Takes as many resets and steps as the history has, but all with the seed and the actions of its first episode."""
    return [player.play(SEED, len(episode) - 1) for episode in history.episodes]


def may_follow_a_course(history: History, afresh: list[Replay]) -> bool:
    """Whether an env with noise of its own may also go through its data in order.

    It does if two new instances are alike in their first episodes, their second ones, and so on.
    """
    if len(afresh) < _OTHER_EPISODES:
        return True  # too few to tell, and so slow an env loses nothing by playing in turn
    if len({moment.observation.shape for episode in history.episodes + afresh for moment in episode}) > 1:
        return False  # the check of the API refuses such observations
    first, second = (np.array(list(map(_outline, episodes))) for episodes in (history.episodes, afresh))
    varies = (first.std(axis=0) > 0) & (second.std(axis=0) > 0)
    varying = (first[:, varies], second[:, varies])
    scores = [(outlines - outlines.mean(axis=0)) / outlines.std(axis=0) for outlines in varying]
    return bool(((scores[0] * scores[1]).mean(axis=0) > _CORRELATED).any())


def _outline(episode: Replay) -> np.ndarray:
    observations = np.array([moment.observation for moment in episode])
    return np.hstack(
        [observations[0], observations.mean(axis=0), np.mean([moment.own_reward for moment in episode])]
    )
