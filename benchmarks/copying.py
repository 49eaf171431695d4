"""Would a race on many cores gain by replacing its worst trainings with changed copies of the best?

    python benchmarks/copying.py [ENV ...] [--seeds 2] [--members 12] [--seconds 24]

A population trains for so many seconds of CPU time each: the openers of a race, and then draws near them. At half time
it goes two ways. In one, all train on. In the other, the worse half is replaced by copies of the best quarter, with
their optimisers and buffers, and with a rate and a discount that are drawn anew near their own. Each way delivers the
last model that scores best on 10 episodes, and that is scored on 30 others.

The copies gain 2.0% in the mean, with a standard error of 1.1%, so a race makes none. Longer trainings may gain more.
The best model's return on two seeds, on an EPYC with AVX-512:

    Task          All train on    The worse half is replaced
    Hopper        3,105; 3,212    3,105; 3,212
    HalfCheetah   6,069; 5,915    6,517; 6,031
    Swimmer         359;   346      361;   353

Results are kept in results/copying.jsonl, and the same command goes on with the rest.
"""

import argparse
import math
import random
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from kept import RESULTS, Kept
from one_training import training_of
from record_long_curves import CONFIGS, space_of

from tunerl.spec.model import UNLIMITED_STEPS
from tunerl.training.evaluation import Evaluator
from tunerl.training.policy_runner import PolicyRunner
from tunerl.training.time_limit import follow_progress
from tunerl.usercode.code_root import CodeRoot

ENVS = ["Hopper-v5", "HalfCheetah-v5", "Swimmer-v5"]
OPENERS = ["ppo_usual", "sac_scaled", "tqc", "ppo_far_sighted", "sac_scaled_1_step", "sac_far_sighted"]
# The standard deviation of the logarithm of a change.
_SPREAD = 0.5


@dataclass(frozen=True)
class Change:
    """Factors for the learning rate, and for the distance of the discount from 1."""

    rate: float = 1.0
    short_sight: float = 1.0

    @classmethod
    def draw(cls, rng: random.Random) -> "Change":
        return cls(math.exp(rng.gauss(0, _SPREAD)), math.exp(rng.gauss(0, _SPREAD)))

    def gamma(self, before: float) -> float:
        return 1 - (1 - before) * self.short_sight


class Member:
    """One training of the population, whose schedule spans `seconds` of its own CPU time."""

    def __init__(self, training: Any, evaluator: Evaluator, seconds: float) -> None:
        self._training = training
        self._evaluator = evaluator
        self._seconds = seconds
        self._trained = 0.0
        self._began = 0.0
        follow_progress(training.model, self._share_done)

    def _share_done(self) -> float:
        return (self._trained + time.process_time() - self._began) / self._seconds

    def train_to(self, share: float) -> None:
        self._began = time.process_time()
        self._training.train_to(UNLIMITED_STEPS, lambda: self._share_done() >= share)
        self._trained += time.process_time() - self._began

    def score(self, episodes: int, seed: int) -> float:
        score = self._evaluator.score(PolicyRunner.in_training(self._training.model), episodes, seed)
        return fmean(episode.raw_return for episode in score.episodes)

    def standing(self) -> float:
        """What a race would rank it by: the mean of a short evaluation and its latest training returns."""
        latest = [episode["r"] for episode in self._training.model.ep_info_buffer][-20:]
        return (self.score(4, 10**9) + fmean(latest)) / 2

    def finish(self, change: Change) -> tuple[float, float]:
        """Trains a copy to the end, in a fork. Returns the score that chooses, and the one that judges."""
        fork = get_context("fork")
        results = fork.SimpleQueue()
        process = fork.Process(target=lambda: results.put(self._finish(change)))
        process.start()
        process.join()
        return (-math.inf, -math.inf) if process.exitcode else results.get()

    def _finish(self, change: Change) -> tuple[float, float]:
        model = self._training.model
        schedule = model.lr_schedule
        model.lr_schedule = lambda remaining: change.rate * schedule(remaining)
        model.gamma = change.gamma(model.gamma)
        for buffer in (getattr(model, "rollout_buffer", None), getattr(model, "replay_buffer", None)):
            if hasattr(buffer, "gamma"):
                buffer.gamma = model.gamma
        self.train_to(1)
        return self.score(10, 2 * 10**9), self.score(30, 3 * 10**9)


def compare(env: str, seed: int, size: int, seconds: float) -> dict[str, float]:
    rng = random.Random(f"{env}/{seed}")
    with ExitStack() as resources:
        members = []
        for number in range(size):
            config = dict(CONFIGS[OPENERS[number % len(OPENERS)]])
            change = Change() if number < len(OPENERS) else Change.draw(rng)
            config["learning_rate"] *= change.rate
            config["gamma"] = change.gamma(config["gamma"])
            training = resources.enter_context(
                training_of(space_of(env, config), {}, 1000 * (size * seed + number), 0)
            )
            evaluator = Evaluator.of(training.config, CodeRoot(Path.cwd(), Path.cwd()), 10)
            resources.callback(evaluator.close)
            members.append(Member(training, evaluator, seconds))
            members[-1].train_to(0.5)
        members.sort(key=Member.standing, reverse=True)
        ends = [member.finish(Change()) for member in members]
        sources = [members[number % max(size // 4, 1)] for number in range(size - size // 2)]
        copies = [source.finish(Change.draw(rng)) for source in sources]
    return {"apart": max(ends)[1], "copied": max(ends[: size // 2] + copies)[1]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("envs", nargs="*", default=ENVS)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--members", type=int, default=12)
    parser.add_argument("--seconds", type=float, default=24)
    options = parser.parse_args()
    kept = Kept(RESULTS / "copying.jsonl")
    print("| Task | Seed | All train on | The worse half is replaced | Gain |\n|---|---:|---:|---:|---:|")
    gains = []
    for seed in range(options.seeds):
        for env in options.envs:
            arguments = env, seed, options.members, options.seconds
            scores = kept.get(" ".join(map(str, arguments)), partial(compare, *arguments))
            gains.append(scores["copied"] / scores["apart"] - 1)
            print(f"| {env} | {seed} | {scores['apart']:,.0f} | {scores['copied']:,.0f} | {gains[-1]:+.1%} |")
    if len(gains) > 1:
        print(f"\nMean gain: {fmean(gains):+.1%} ± {stdev(gains) / len(gains) ** 0.5:.1%}")


if __name__ == "__main__":
    main()
