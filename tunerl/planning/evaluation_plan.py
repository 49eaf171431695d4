"""Sizes evaluations so that they take at most a tenth of the time, going by what an episode costs."""

import math
from dataclasses import dataclass

from tunerl.planning.race_plan import RACE_POLICY

EVALUATION_SHARE = 0.1
# In a race, the part of that which is kept for the last evaluation. It may play two models.
_SHARE_OF_LAST = 0.03
# One episode would give no idea of its own noise.
LEAST_EARLY_EPISODES = 2
_LEAST_EPISODES = 3
_USUAL_EPISODES = 10
_MOST_EPISODES = 50


@dataclass(frozen=True)
class RaceEvaluations:
    """How a race by the clock evaluates its trials."""

    episodes: int
    early_episodes: int
    interval: float
    """The seconds of a trial from one evaluation to the next."""


def count_early_episodes(
    train_seconds: float, episode_seconds: float, evaluations: int, episodes: int
) -> int:
    """How many of its `episodes` a training by steps can play in each evaluation before the last.

    With 90 s of training, episodes of 0.1 s and ten evaluations of ten episodes, there are 10 s for all. The last one
    needs up to 2 s, so each of the others gets eight episodes.
    """
    affordable = train_seconds * EVALUATION_SHARE / (1 - EVALUATION_SHARE) / episode_seconds
    per_evaluation = math.floor((affordable - 2 * episodes) / max(evaluations - 1, 1))
    return min(max(per_evaluation, LEAST_EARLY_EPISODES), episodes)


def plan_race_evaluations(
    finalist_seconds: float,
    usual_episode: float,
    longest_episode: float,
    episodes: int | None = None,
    early_episodes: int | None = None,
) -> RaceEvaluations:
    """The evaluations of a race whose finalists train so long, given the seconds of a usual and a longest episode.

    Where even the fewest episodes are too many, the evaluations lie further apart.

    :param episodes: The number that the file sets, if it does. The same goes for `early_episodes`.
    """
    early_share = EVALUATION_SHARE - _SHARE_OF_LAST
    early_episodes = early_episodes or episodes
    if episodes is None:
        seconds = _SHARE_OF_LAST * finalist_seconds / 2
        # Episodes seldom reach a limit that is far away, so that alone does not take them below the usual number.
        affordable = max(seconds / longest_episode, min(seconds / usual_episode, _USUAL_EPISODES))
        episodes = max(min(math.floor(affordable), _MOST_EPISODES), _LEAST_EPISODES, early_episodes or 0)
    interval = max(
        finalist_seconds / RACE_POLICY.evaluations,
        RACE_POLICY.least_interval,
        (early_episodes or LEAST_EARLY_EPISODES) * usual_episode / early_share,
    )
    if early_episodes is None:
        early_episodes = max(math.floor(early_share * interval / longest_episode), LEAST_EARLY_EPISODES)
    return RaceEvaluations(episodes, min(early_episodes, episodes), interval)
