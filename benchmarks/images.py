"""Times `CnnPolicy` on Pong, on one thread: tunerl's training against a plain SB3 script with the same settings.

    python benchmarks/images.py [ROW ...] [--rounds N]

Each side has a process of its own, since tunerl changes how its process keeps memory. They take turns, and the speed is
that of the median turn in CPU time, with the game and its preprocessing included. To see a processor without AVX-512,
set ONEDNN_MAX_CPU_ISA=AVX2, MKL_ENABLE_INSTRUCTIONS=AVX2 and ATEN_CPU_CAPABILITY=avx2.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from statistics import median
from typing import Any

from kept import with_range

GAME = "ale_py:ALE/Pong-v5"
# This version of the game skips frames itself.
WRAPPER = {"frame_skip": 1, "noop_max": 8}
FRAMES = 4


@dataclass(frozen=True)
class Row:
    algo: str
    n_envs: int
    steps_a_turn: int
    hyperparams: dict[str, Any]


PPO = {"n_steps": 128, "n_epochs": 4, "learning_rate": 2.5e-4, "clip_range": 0.1, "ent_coef": 0.01}
# DQN is timed as it runs for most of a training: with few random actions.
DQN = {"buffer_size": 10_000, "learning_starts": 100, "exploration_initial_eps": 0.01}
ROWS = {
    "ppo-256": Row("ppo", 8, 1024, PPO | {"batch_size": 256}),  # the RL Zoo's batch
    "ppo-512": Row("ppo", 8, 1024, PPO | {"batch_size": 512}),  # the batch of tunerl's openers
    "dqn": Row("dqn", 1, 400, DQN | {"batch_size": 32, "train_freq": 4, "exploration_final_eps": 0.01}),
}

# The state of one side's process.
_resources = ExitStack()
_train: Callable[[int], object]


def open_plain(row: Row) -> None:
    global _train
    import gymnasium
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(1)
    games = make_atari_env(lambda: gymnasium.make(GAME), row.n_envs, seed=0, wrapper_kwargs=WRAPPER)
    algorithm = getattr(stable_baselines3, row.algo.upper())
    model = algorithm("CnnPolicy", VecFrameStack(games, FRAMES), seed=0, device="cpu", **row.hyperparams)
    _train = lambda steps: model.learn(steps, reset_num_timesteps=False)  # noqa: E731


def open_tunerl(row: Row) -> None:
    global _train
    from one_training import training_of

    wrappers = [{"stable_baselines3.common.atari_wrappers.AtariWrapper": WRAPPER}]
    env = {"id": GAME, "n_envs": row.n_envs, "frame_stack": FRAMES, "wrappers": wrappers}
    space = {"algo": row.algo, "env": env, "hyperparams": row.hyperparams, "total_timesteps": 10_000_000}
    training = _resources.enter_context(training_of(space, {}, seed=0, eval_seed=1))
    _train = lambda steps: training.train_to(training.model.num_timesteps + steps)  # noqa: E731


def take_turn(steps: int) -> float:
    """Trains in this side's process, and returns the steps a second."""
    started = time.process_time()
    _train(steps)
    return steps / (time.process_time() - started)


def close() -> None:
    _resources.close()


def measure(row: Row, rounds: int) -> list[list[float]]:
    """For each round, the steps a second of plain SB3 and those of tunerl."""
    with ExitStack() as stack:
        sides = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), opener, (row,)))
            for opener in (open_plain, open_tunerl)
        ]
        for warm_up in [side.submit(take_turn, row.steps_a_turn) for side in sides]:
            warm_up.result()
        turns = [[side.submit(take_turn, row.steps_a_turn).result() for side in sides] for _ in range(rounds)]
        for side in sides:
            side.submit(close).result()
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="the turns of each side (default: 3)")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}. The rows are: {', '.join(ROWS)}")

    lines = ["| Row | Plain SB3, steps/s | tunerl, steps/s | Ratio |", "|---|---:|---:|---:|"]
    for name in options.rows or ROWS:
        turns = measure(ROWS[name], options.rounds)
        plain, ours = map(median, zip(*turns, strict=True))
        ratio = with_range(ours / plain, [our / their for their, our in turns], ".2f")
        lines.append(f"| {name} | {plain:.0f} | {ours:.0f} | {ratio} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
