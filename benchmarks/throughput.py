"""Training speed of the fast engine, against plain SB3 and, where they are installed, SBX and RLtools.

    python benchmarks/throughput.py                 # every row, in about ten minutes
    python benchmarks/throughput.py sac "ppo lunar" # rows whose name holds all the words of one filter
    python benchmarks/throughput.py race            # the openers of long searches, in tunerl's own loop

Each figure is env steps per second of a whole `learn()` on one core: the best of three runs, which take turns
between the engines, after a first run that pays for compiling. A ratio has its range over the three.
"Env alone" steps the same Gymnasium envs with ready-made actions. "Limit" adds to that the networks' multiplications,
at the rate of NumPy's largest matrix products.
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
import numpy as np
import race_rows
import rltools_peer
import torch
from engines import HER, build, matching
from kept import ratio_of_best
from race_rows import RACE_ROWS, RaceRow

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
    Row("PPO", "CartPole/Dict"),
    Row("PPO", "Pendulum/MultiDiscrete"),
    Row("PPO", "Pendulum/MultiBinary"),
    Row("MaskablePPO", "CartPole/Masks"),
    Row("DQN", "CartPole/Dict"),
    Row("SAC", "Pendulum/Dict", 1, "64x64", layers(64, 64)),
    Row("TRPO", "CartPole-v1"),
    Row("TRPO", "Pendulum-v1", 8),
    Row("QRDQN", "CartPole-v1"),
    Row("TQC", "Pendulum-v1", 1, "64x64", layers(64, 64)),
    Row("DQN", "BitFlipping/Discrete", 1, "HER", HER),
    *(Row(each, "BitFlipping/Box", 1, "HER, 64x64", HER | layers(64, 64)) for each in ("SAC", "TD3", "TQC")),
]


def as_in_rltools(algorithm: str, width: int, batch: int, epochs: int | None = None) -> Row:
    """RLtools' own settings for Pendulum, whose networks have ReLU."""
    kwargs: dict[str, Any] = {
        "batch_size": batch,
        "policy_kwargs": {"net_arch": [width, width], "activation_fn": torch.nn.ReLU},
    }
    note = f"{width}x{width}, batches of {batch}"
    if epochs is None:
        return Row(algorithm, "Pendulum-v1", 1, note, kwargs)
    return Row(
        algorithm,
        "Pendulum-v1",
        4,
        f"{note}, {epochs} epochs",
        kwargs | {"n_steps": 1024, "n_epochs": epochs},
    )


RLTOOLS_ROWS = [
    as_in_rltools("SAC", 64, 100),
    as_in_rltools("SAC", 256, 256),
    as_in_rltools("TD3", 64, 100),
    as_in_rltools("PPO", 64, 64, epochs=10),
    as_in_rltools("PPO", 64, 256, epochs=2),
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


def env_rate(row: Row | RaceRow, steps: int = 5000) -> float:
    env = gymnasium.make(row.env)
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    start = time.process_time()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.process_time() - start)


def multiplications_per_second(size: int = 1024) -> float:
    matrix, start = np.ones((size, size), np.float32), time.process_time()
    for _ in range(5):
        matrix @ matrix
    return 5 * size**3 / (time.process_time() - start)


def multiplications_per_step(model: Any) -> float:
    """Each weight takes one for a pass forward, one for the inputs' gradient, and one for its own."""

    def weights(module: torch.nn.Module) -> int:
        return sum(tensor.numel() for tensor in module.parameters() if tensor.ndim == 2)

    if hasattr(model, "n_epochs"):
        return (1 + 3 * model.n_epochs) * weights(model.policy)
    actor, critics = weights(model.actor), weights(model.critic)
    # TD3 climbs just one of its two critics, and not in every step.
    climbing = (
        (3 * actor + critics) / model.policy_delay
        if hasattr(model, "policy_delay")
        else 3 * actor + 2 * critics
    )
    return actor + model.batch_size * (actor + 4 * critics + climbing)


def take_turns(timers: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
    """Each timer's rate in each round."""
    rounds = [{name: run() for name, run in timers.items()} for _ in range(REPEATS)]
    return {name: [rates[name] for rates in rounds] for name in timers}


def best_of(rates: dict[str, list[float]]) -> dict[str, float]:
    return {name: max(values) for name, values in rates.items()}


def beside_sb3(row: Row, with_sbx: bool, seconds: float) -> list[str]:
    engines = ["sb3", "fast"]
    is_in_sbx = (
        row.algorithm in ("PPO", "DQN", "SAC", "TD3") and "/" not in row.env and "use_sde" not in row.kwargs
    )
    if with_sbx and is_in_sbx:
        engines.append("sbx")
    timers = {engine: timer(build(row, engine, 0, row.normalize), seconds) for engine in engines}
    rates = take_turns(timers | {"env": lambda: env_rate(row)})
    best = best_of(rates)
    ratio = ratio_of_best(rates["fast"], rates["sb3"], ".1f")
    cells = [row.name, f"{best['sb3']:,.0f}", f"{best['fast']:,.0f}", ratio]
    if with_sbx:
        cells += [f"{best['sbx']:,.0f}", f"{best['fast'] / best['sbx']:.1f}"] if "sbx" in best else ["-", "-"]
    return [*cells, f"{best['env']:,.0f}"]


def beside_rltools(row: Row, seconds: float) -> list[str]:
    model = build(row, "fast", 0)
    timers = {"peer": rltools_peer.timer(row, seconds), "fast": timer(model, seconds)}
    rates = take_turns(timers | {"env": lambda: env_rate(row), "products": multiplications_per_second})
    best = best_of(rates)
    limit = 1 / (1 / best["env"] + multiplications_per_step(model) / best["products"])
    peer, fast = best["peer"], best["fast"]
    return [
        row.name,
        f"{peer:,.0f}",
        f"{fast:,.0f}",
        ratio_of_best(rates["fast"], rates["peer"], ".2f"),
        f"{limit:,.0f}",
        f"{limit / peer:.2f}",
    ]


def in_a_race(row: RaceRow, seconds: float) -> list[str]:
    with race_rows.timer(row, "sb3", seconds) as plain, race_rows.timer(row, "fast", seconds) as fast:
        rates = take_turns({"sb3": plain, "fast": fast, "env": lambda: env_rate(row, 2000)})
    best = best_of(rates)
    return [
        row.name,
        f"{best['sb3']:,.0f}",
        f"{best['fast']:,.0f}",
        ratio_of_best(rates["fast"], rates["sb3"], ".1f"),
        f"{best['env']:,.0f}",
        f"{best['fast'] / best['env']:.0%}",
    ]


def print_table(header: list[str], rows: list[Any], measure: Callable[[Any], list[str]]) -> None:
    if rows:
        print("\n| " + " | ".join(header) + " |\n|---|" + "---:|" * (len(header) - 1), flush=True)
    for row in rows:
        print("| " + " | ".join(measure(row)) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("filters", nargs="*", help="words that a row's name must hold")
    parser.add_argument("--seconds", type=float, default=1.5, help="length of one timed run (default: 1.5)")
    arguments = parser.parse_args()
    rows = matching([*ROWS, *RACE_ROWS, *RLTOOLS_ROWS], arguments.filters, parser)
    if hasattr(os, "sched_setaffinity"):  # JAX has no setting for one thread.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")

    with_sbx = importlib.util.find_spec("sbx") is not None
    header = ["Work", "SB3", "Fast", "Times SB3", *(["SBX", "Times SBX"] if with_sbx else []), "Env alone"]
    seconds = arguments.seconds
    print_table(header, [row for row in rows if row in ROWS], lambda row: beside_sb3(row, with_sbx, seconds))
    header = ["Work", "SB3", "Fast", "Times SB3", "Env alone", "The env's share"]
    print_table(header, [row for row in rows if row in RACE_ROWS], lambda row: in_a_race(row, seconds))
    if importlib.util.find_spec("rltools") is None:
        print("\nRLtools is not installed. rltools_peer.py says what it needs.")
        return
    header = ["Work", "RLtools", "Fast", "Times RLtools", "Limit", "Limit, times RLtools"]
    print_table(
        header, [row for row in rows if row in RLTOOLS_ROWS], lambda row: beside_rltools(row, seconds)
    )


if __name__ == "__main__":
    main()
