"""What `log.info` costs, as a share of the fast engine's speed.

    python benchmarks/info_cost.py

PPO trains on CartPole, whose step is as cheap as any, with five numbers added to each step's info. Every
variant trains on that same env from the same seed, so they differ in the logging alone. They take turns at
short stretches of one training each, and the figure is the median ratio of the stretches' CPU times, with the
range of the middle half.
"""

import os
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

# These act only if they are set before the libraries load.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import gymnasium as gym
import numpy as np
from kept import median_and_range

from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.training.context import TrialContext
from tunerl.training.isolation import compute_settings
from tunerl.training.loop import Training

KEYS = ("damage", "speed", "tilt", "contact_count", "fuel")
VARIANTS = {
    "off": {},
    "listed": dict(zip(KEYS, ("sum", "mean", "max", "mean", "last"), strict=True)),
    "auto": "auto",
}
STRETCH = 16_384
STRETCHES = 31


class FiveKeys(gym.Wrapper):
    """Python's numbers and NumPy's, as real envs mix them."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        info = {
            "damage": 0.5,
            "speed": observation[1],
            "tilt": np.float64(0.1),
            "contact_count": 2,
            "fuel": 1.0,
        }
        return observation, reward, terminated, truncated, info


def measure(n_envs: int, hyperparams: dict, folder: Path) -> dict[str, list[float]]:
    """The CPU seconds of each stretch, by variant."""
    with ExitStack() as stack:
        trainings = {}
        for name, info in VARIANTS.items():
            env = {"id": "CartPole-v1", "n_envs": n_envs, "wrappers": ["__main__:FiveKeys"]}
            config = {"env": env, "algo": "ppo", "engine": "fast", "total_timesteps": 10**6}
            loaded = load_spec(config | {"hyperparams": hyperparams, "log": {"info": info}})
            training = Training(Space(loaded.spec).config({}), loaded.code, TrialContext(0, folder / name))
            trainings[name] = stack.enter_context(closing(training))
        seconds: dict[str, list[float]] = {name: [] for name in trainings}
        for stretch in range(1, STRETCHES + 2):
            for name, training in trainings.items():
                started = time.process_time()
                training.train_to(stretch * STRETCH)
                seconds[name].append(time.process_time() - started)
    # The first stretch pays for compiling.
    return {name: times[1:] for name, times in seconds.items()}


def main() -> None:
    rows = {
        "SB3's defaults, 1 env": (1, {}),
        "SB3's defaults, 8 envs": (8, {}),
        "8 envs, 4 epochs, batches of 256": (8, {"n_steps": 256, "n_epochs": 4, "batch_size": 256}),
    }
    print(
        "| PPO on CartPole | Steps/s without | Cost, five listed keys | Cost, `auto` |\n|---|---:|---:|---:|"
    )
    for name, (n_envs, hyperparams) in rows.items():
        with tempfile.TemporaryDirectory() as folder, compute_settings(1):
            seconds = measure(n_envs, hyperparams, Path(folder))
        off = seconds.pop("off")
        quartiles = [np.percentile(1 - np.divide(off, times), [25, 50, 75]) for times in seconds.values()]
        listed, auto = (median_and_range(costs, ".1%") for costs in quartiles)
        print(f"| {name} | {STRETCH / statistics.median(off):,.0f} | {listed} | {auto} |", flush=True)


if __name__ == "__main__":
    main()
