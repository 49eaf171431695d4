"""A simulator's own vector env against as many single envs, through tunerl's whole training loop.

    python benchmarks/native_vectors.py

Each figure is env steps per second of PPO on one core, the best of three runs that take turns. The updates are light
(two epochs, in batches of 512), so that the env is the cost.
"""

import time
from functools import partial

from kept import ratio_of_best
from one_training import training_of

_STEPS, _ROLLOUT, _REPEATS = 131_072, 4096, 3


def rate(vec_env: str, n_envs: int) -> float:
    config = {
        "env": {"id": "CartPole-v1", "vec_env": vec_env, "n_envs": n_envs},
        "algo": "ppo",
        "total_timesteps": _ROLLOUT + _STEPS,
        "hyperparams": {"n_steps": _ROLLOUT // n_envs, "batch_size": 512, "n_epochs": 2},
    }
    with training_of(config, {}, seed=0, eval_seed=1) as training:
        training.train_to(_ROLLOUT)
        start = time.process_time()
        training.train_to(_ROLLOUT + _STEPS)
        return _STEPS / (time.process_time() - start)


def main() -> None:
    print("| CartPole-v1 | `dummy` | `native` | Times |\n|---|---:|---:|---:|")
    for n_envs in (8, 16, 32, 64, 256):
        rounds = [tuple(map(partial(rate, n_envs=n_envs), ("dummy", "native"))) for _ in range(_REPEATS)]
        single, native = zip(*rounds, strict=True)
        ratio = ratio_of_best(native, single, ".1f")
        print(f"| {n_envs} envs | {max(single):,.0f} | {max(native):,.0f} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
