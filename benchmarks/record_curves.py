"""Records whole learning curves of random configs from the built-in PPO space, for replay_schedulers.py.

    python benchmarks/record_curves.py [--configs N] [--seeds N] [--processes N]

It can be stopped and continued. Nothing is timed, so it may share the machine.
"""

import argparse
import json
import random
import tempfile
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

from tunerl.spec.loading import load_spec, with_built_in_space
from tunerl.spec.space import Space
from tunerl.training.context import TrialContext
from tunerl.training.isolation import compute_settings
from tunerl.training.loop import Training, advance

CURVES = Path(__file__).parents[1] / "results" / "curves.jsonl"
TASKS = {"CartPole-v1": 20_000, "Pendulum-v1": 60_000, "LunarLander-v3": 80_000}


def record(job: tuple[str, int, int]) -> dict[str, object]:
    task, number, repeat = job
    loaded = load_spec(
        {
            "env": {"id": task, "n_envs": 4},
            "algo": "ppo",
            "total_timesteps": TASKS[task],
            "eval": {"episodes": 5},
        }
    )
    space = Space(with_built_in_space(loaded.spec, continuous=task == "Pendulum-v1"))
    params = space.sample(random.Random(f"{task}/{number}"))
    # As in a run: the first seed of every config meets the same episodes, and each repeat meets others.
    config = space.config(params).seeded(1000 * (100 * number + repeat), 10**9 + 1000 * repeat)
    curve: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        compute_settings(1),
        closing(Training(config, loaded.code, TrialContext(config.seed, Path(folder)))) as training,
    ):
        try:
            curve += (advance([training], index)[0][1] for index in range(1, 11))
        except FloatingPointError:
            curve = []
    return {"task": task, "config": number, "repeat": repeat, "params": params, "curve": curve}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, default=70, help="for each task")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    rows = map(json.loads, CURVES.read_text().splitlines()) if CURVES.exists() else ()
    done = {(row["task"], row["config"], row["repeat"]) for row in rows}
    jobs = [
        (task, n, repeat) for n in range(options.configs) for task in TASKS for repeat in range(options.seeds)
    ]
    with get_context("spawn").Pool(options.processes) as pool, CURVES.open("a") as file:
        for row in pool.imap_unordered(record, [job for job in jobs if job not in done]):
            print(json.dumps(row), file=file, flush=True)


if __name__ == "__main__":
    main()
