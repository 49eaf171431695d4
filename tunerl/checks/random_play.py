"""Plays an env with random actions: for a score, and for a fingerprint of its behaviour."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np

from tunerl.checks.contract import ContractError, checked_masks
from tunerl.envs.episode_wrappers import EpisodePlayer, Step
from tunerl.envs.info import InfoFlattener, InfoRules, info_value
from tunerl.spec.metric import Metric
from tunerl.spec.task import Fingerprint
from tunerl.training.evaluation import Score
from tunerl.training.isolation import Generators

# A slow simulator gets fewer random episodes than an evaluation has.
SECONDS_FOR_SCORE = 9.0
_SECONDS_FOR_TRACE = 1.0
_TRACED_STEPS = 2000
_TRACED_EPISODES = 6
_EPISODES_TO_SHOW_SAMENESS = 16
_INFOS_KEPT = 3000


@dataclass
class RandomPlayer:
    """Plays an env with random actions, and records its step times and infos."""

    env: EpisodePlayer
    needs_masks: bool
    step_seconds: list[float] = field(default_factory=list)
    infos: list[list[dict[str, float]]] = field(default_factory=list)
    """The numbers in the step infos of the first episodes."""

    def score(self, seeds: list[int | None], seconds: float) -> Score | None:
        """The random policy's score on an episode for each seed, or None if none ended within the time limit."""
        deadline = time.monotonic() + seconds
        self.env.action_space.seed(seeds[0])
        for _ in self._steps(seeds):
            if time.monotonic() > deadline:
                break
        played = self.env.take_episodes()
        return Score(played) if played else None

    def trace(self, last_seed: int, metric: Metric) -> tuple[Fingerprint, bool | None]:
        """Plays a few episodes, and returns their fingerprint and whether they differ (None if unknown).

        The fingerprint holds running totals at steps 1, 2, 4, ... and at the end of each episode. Each episode gets
        the same actions, until one has differed.
        """
        marks: Fingerprint = defaultdict(list)
        deadline = time.monotonic() + _SECONDS_FOR_TRACE
        steps_left = _TRACED_STEPS
        varies = False
        first_totals = None
        with Generators(last_seed).active():
            for number in range(_EPISODES_TO_SHOW_SAMENESS):
                if varies and number >= _TRACED_EPISODES:
                    break
                action_seed = number if varies else 0
                self.env.action_space.seed(action_seed)
                totals: dict[str, float] = defaultdict(float)
                for length, step in enumerate(self._steps([last_seed - number]), 1):
                    self._add(totals, step, metric)
                    if length.bit_count() == 1 or step[2] or step[3]:
                        for name, total in totals.items():
                            marks[name].append(float(f"{total:.7g}"))
                    steps_left -= 1
                    if steps_left == 0 or time.monotonic() > deadline:
                        is_known = varies or number > 2
                        if not is_known:
                            return dict(marks), None
                        return dict(marks), varies
                marks["returns"] += [episode.raw_return for episode in self.env.take_episodes()]
                first_totals = first_totals or totals
                varies |= totals != first_totals
        return dict(marks), varies

    @staticmethod
    def _add(totals: dict[str, float], step: Step, metric: Metric) -> None:
        totals["episode lengths"] += 1
        totals["rewards"] += float(step[1])
        totals["observations"] += _checksum(step[0])
        if metric.name == "success_rate" or metric.info_key:
            value: Any = info_value(step[4], metric.info_key or "is_success")
            checksum = _checksum(value) if np.isreal(value) and value else 0
            totals[f"values of {metric.name}"] += checksum

    def _steps(self, seeds: list[int | None]) -> Iterator[Step]:
        env = self.env
        flattener = InfoFlattener(InfoRules(auto=True))
        env.assign(seeds)
        env.reset()
        self.infos.append([])
        while not env.idle:
            action = random_action(env, env.action_space, self.needs_masks)
            started = time.perf_counter()
            step = env.step(action)
            self.step_seconds.append(time.perf_counter() - started)
            if len(self.step_seconds) < _INFOS_KEPT:
                info = flattener.flatten(step[4])
                self.infos[-1].append({k: float(v) for k, v in info.items() if isinstance(v, _NUMBERS)})
            yield step
            if step[2] or step[3]:
                self.infos.append([])
                env.reset()


def random_action(env: gym.Env, space: Any, needs_masks: bool) -> Any:
    """A draw from `space` that the env's action masks allow, if it has any."""
    if isinstance(space, gym.spaces.Box) or not env.has_wrapper_attr("action_masks"):
        return space.sample()
    try:
        masks = checked_masks(env)
    except ContractError:
        if needs_masks:
            raise
        return space.sample()
    if isinstance(space, gym.spaces.MultiBinary):
        # sb3-contrib has a pair (0 allowed, 1 allowed) for each bit. Gymnasium has 0, 1, or 2 for either.
        bits = [2 if pair.all() else pair[1] for pair in masks]
        return space.sample(np.array(bits, np.int8))
    if isinstance(space, gym.spaces.Discrete):
        return space.sample(masks[0])
    return space.sample(tuple(masks))


_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


def _checksum(value: Any) -> float:
    """A weighted sum that changes when values are reordered, but hardly with another machine's rounding."""
    if isinstance(value, Mapping):
        return sum(_checksum(part) for part in value.values() if np.asarray(part).dtype.kind in "biuf")
    flat = np.nan_to_num(np.ravel(value).astype(float), posinf=0, neginf=0)
    return float(flat @ np.linspace(1, 2, len(flat)))
