"""Training speed of the fast engine, against plain SB3 and, where it is installed, SBX.

    python benchmarks/throughput.py                 # every row, in about five minutes
    python benchmarks/throughput.py sac "ppo lunar" # rows whose name holds all the words of one filter

Each figure is env steps per second of a whole `learn()` on one core: the best of three runs, which take turns
between the engines, after a first run that pays for compiling. "Env alone" steps the same Gymnasium envs with
ready-made actions, and is the limit for any engine.
"""

import argparse
import importlib.util
import os
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# These act only if they are set before the libraries load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")

import gymnasium
import torch
from engines import build, matching

REPEATS = 3


@dataclass(frozen=True)
class Row:
    algorithm: str
    env: str
    n_envs: int = 1
    note: str = ""
    kwargs: dict[str, Any] = field(default_factory=dict)
    normalize: bool = False

    @property
    def name(self) -> str:
        envs = f"{self.n_envs} envs" if self.n_envs > 1 else ""
        return ", ".join(filter(None, [f"{self.algorithm} {self.env}", envs, self.note]))


def layers(*sizes: int) -> dict[str, Any]:
    return {"policy_kwargs": {"net_arch": list(sizes)}}


ROWS = [
    Row("PPO", "CartPole-v1"),
    Row("PPO", "CartPole-v1", 8),
    Row("PPO", "Pendulum-v1", 4),
    Row(
        "PPO", "Pendulum-v1", 4, "gSDE, VecNormalize", {"use_sde": True, "sde_sample_freq": 4}, normalize=True
    ),
    Row("PPO", "LunarLander-v3"),
    Row("PPO", "InvertedPendulum-v5"),
    Row("PPO", "CartPole-v1", 1, "256x256", layers(256, 256)),
    Row("A2C", "CartPole-v1", 8),
    Row("DQN", "CartPole-v1"),
    Row("SAC", "Pendulum-v1", 1, "64x64", layers(64, 64)),
    Row("TD3", "Pendulum-v1", 1, "64x64", layers(64, 64)),
    Row("SAC", "Pendulum-v1", 1, "256x256", layers(256, 256)),
    Row("TD3", "Pendulum-v1", 1, "400x300", layers(400, 300)),
]


def timer(model: Any, seconds: float) -> Callable[[], float]:
    """Warm a model up. The function that comes back trains it on for about `seconds`, and gives the rate."""

    def rate(steps: int) -> float:
        before, start = model.num_timesteps, time.process_time()
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return (model.num_timesteps - before) / (time.process_time() - start)

    rate(150)  # Past `learning_starts`, so that every measured step pays for its updates.
    steps = max(int(rate(40) * seconds), 1)
    return lambda: rate(steps)


def env_rate(row: Row, steps: int = 5000) -> float:
    env = gymnasium.make(row.env)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    start = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.process_time() - start)


def measure(row: Row, with_sbx: bool, seconds: float) -> list[str]:
    engines = ["sb3", "fast"]
    if with_sbx and row.algorithm != "A2C" and "use_sde" not in row.kwargs:  # SBX has neither.
        engines.append("sbx")
    timers = {engine: timer(build(row, engine, 0, row.normalize), seconds) for engine in engines}
    rounds = [{engine: run() for engine, run in timers.items()} for _ in range(REPEATS)]
    best = {engine: max(rates[engine] for rates in rounds) for engine in engines}
    cells = [row.name, f"{best['sb3']:,.0f}", f"{best['fast']:,.0f}", f"{best['fast'] / best['sb3']:.1f}"]
    if with_sbx:
        cells += [f"{best['sbx']:,.0f}", f"{best['fast'] / best['sbx']:.1f}"] if "sbx" in best else ["-", "-"]
    return [*cells, f"{max(env_rate(row) for _ in range(REPEATS)):,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filters", nargs="*", help="words that a row's name must hold")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of one timed run (default: 1.5)")
    arguments = parser.parse_args()
    rows = matching(ROWS, arguments.filters, parser)
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for one thread.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    with_sbx = importlib.util.find_spec("sbx") is not None
    header = ["Work", "SB3", "Fast", "Times SB3", *(["SBX", "Times SBX"] if with_sbx else []), "Env alone"]
    print("| " + " | ".join(header) + " |\n|---|" + "---:|" * (len(header) - 1), flush=True)
    for row in rows:
        print("| " + " | ".join(measure(row, with_sbx, arguments.seconds)) + " |", flush=True)


if __name__ == "__main__":
    main()
