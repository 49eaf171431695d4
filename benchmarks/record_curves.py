"""Records whole learning curves with SB3's learners, for yardstick.py.

    python benchmarks/record_curves.py [--seeds N] [--processes N] [TASK ...]

It needs `minigrid` and the Zoo's recipe files. Each task has a file in benchmarks/curves/: a first line with its
space and configs, then a line for each training. Stop at any time, and the same command continues. Seconds are
the process's CPU time, so it may share the machine.

Two optional keys of the first line keep a task's results comparable when its curves or the searchers change:

    best_known_score    The score that counts as 100. Without it, that is the best recorded config's.
    reference_seconds   The yardstick's time budget, by engine. Without it, that is the time of 40 trials of TPE.
"""

import argparse
import json
import time
from dataclasses import asdict
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from curve_pools import TASKS, Task, shared_configs
from one_training import training_of

from tunerl.api.preparing import prepare
from tunerl.space.neighbours import fit_to_space
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec

CURVES = Path(__file__).with_name("curves")
_EPISODES = 5


def description(task: Task) -> dict[str, Any]:
    """A task's space, facts about its env, and its configs. The first config is SB3's defaults."""
    checked = prepare(load_spec(task.three_lines)).first
    space = Space(checked.spec)
    # A shared config that names no network gets the space's first, which is the cheapest.
    defaults = {name: value for name, value in checked.baseline.items() if not name.endswith("net_arch")}
    configs = [{"params": checked.baseline}]
    for origin, values in shared_configs(task.algo, defaults):
        configs.append({"params": fit_to_space(space, values, {}), "shared": values, "recipe": origin})
    data = checked.spec.to_data()
    keys = {key: data[key] for key in ("env", "algo", "total_timesteps", "hyperparams", "constraints")}
    return {
        "spec": keys | {"eval": {"episodes": _EPISODES}},
        "kind": asdict(checked.env.kind),
        "random_policy": checked.random_policy,
        "random_policy_error": checked.random_policy_error,
        "reward_threshold": checked.env.reward_threshold,
        "configs": configs,
    }


@cache
def _described(name: str) -> dict[str, Any]:
    with (CURVES / f"{name}.jsonl").open() as file:
        return json.loads(file.readline())


def record(job: tuple[str, int, int]) -> tuple[str, dict[str, Any]]:
    """One training. Its lists are totals at each evaluation, and are short if it diverged."""
    name, number, repeat = job
    entry = _described(name)["configs"][number]
    space = _described(name)["spec"]
    # As in a run, the configs meet the same episodes on one seed, and other episodes on the next.
    seeds = 1000 * (100 * number + repeat), 10**9 + 1000 * repeat
    rows, training_seconds, evaluation_seconds = [], 0.0, 0.0
    with training_of(space, entry["params"], *seeds) as training:
        config = training.config
        try:
            for index in range(1, config.n_evaluations + 1):
                started = time.process_time()
                training.train_to(config.mark(index))
                trained = time.process_time()
                result, value = training.evaluate(index)
                training_seconds += trained - started
                evaluation_seconds += time.process_time() - trained
                counts = result.timesteps, result.gradient_steps, round(result.mean_length)
                rows.append(
                    (float(f"{value:.4g}"), *counts, round(training_seconds, 2), round(evaluation_seconds, 2))
                )
        except FloatingPointError:
            pass
    columns = ("returns", "steps", "updates", "lengths", "train_seconds", "eval_seconds")
    return name, {"config": number, "seed": repeat} | {
        key: [row[i] for row in rows] for i, key in enumerate(columns)
    }


def _warm_up(names: list[str]) -> None:
    """Imports and compiles, so that no recorded training pays for that."""
    for name in names:
        about = _described(name)
        with training_of(about["spec"], about["configs"][-1]["params"], 0, 0) as training:
            training.train_to(training.config.total_timesteps // 8)


def _append(name: str, row: dict[str, Any]) -> None:
    with (CURVES / f"{name}.jsonl").open("a") as file:
        print(json.dumps(row, separators=(",", ":")), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[task.name for task in TASKS])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    CURVES.mkdir(exist_ok=True)
    jobs = []
    for task in (task for task in TASKS if task.name in options.tasks):
        if not (path := CURVES / f"{task.name}.jsonl").exists():
            _append(task.name, description(task))
        first, *rows = map(json.loads, path.read_text().splitlines())
        done = {(row["config"], row["seed"]) for row in rows}
        wanted = ((number, seed) for number in range(len(first["configs"])) for seed in range(options.seeds))
        jobs += [(task.name, *each) for each in wanted if each not in done]
    # Seed by seed, so that a part of the recording is of use.
    jobs.sort(key=lambda job: (job[2], job[1]))
    with get_context("spawn").Pool(options.processes, _warm_up, [options.tasks]) as pool:
        for name, row in pool.imap_unordered(record, jobs):
            _append(name, row)


if __name__ == "__main__":
    main()
