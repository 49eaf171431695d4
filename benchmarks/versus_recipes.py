"""The three-line file against the Zoo's tuned recipe, at the same steps and on the same seeds.

    python benchmarks/versus_recipes.py [ROW ...] [--searches 3]

Each search has every default, but only five test seeds. The recipe is then trained on those, and scored on the same
episodes. Cells have the mean and the range over the searches. Stop at any time, and the same command continues.
"""

import argparse
import tempfile
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

from curve_pools import TASKS, Task, env_name, recipe_config
from kept import RESULTS, Kept, spread, timed_search
from one_training import final_score

import tunerl
from tunerl.report.spending import evaluation_share
from tunerl.runs.journal import read_run
from tunerl.spec.seeds import SeedPlan

ROWS = {
    task.name: task
    for task in (
        Task("ppo", "MountainCar-v0", 100_000),
        Task("a2c", "MountainCar-v0", 150_000),
        Task("dqn", "CartPole-v1", 30_000),
        Task("dqn", "Acrobot-v1", 20_000),
        Task("ppo", "LunarLander-v3", 100_000),
        Task("ppo", "Hopper-v5", 30_000),
        Task("sac", "Pendulum-v1", 5_000),
    )
}
_TEST_SEEDS = 5


def searched(task: Task, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        timed_search(
            task.three_lines | {"search": {"seed": seed}, "confirm": {"test_seeds": _TEST_SEEDS}},
            Path(folder),
        )
        best = tunerl.open_run(Path(folder) / "run").best
        evaluating = 100 * evaluation_share(read_run(Path(folder) / "run"))
    return {"test": best.test.mean, "baseline": best.baseline.mean, "evaluating": evaluating}


def _recipe_score(task: Task, search_seed: int, number: int) -> float:
    recipe = recipe_config(task.algo, task.env.replace("Hopper-v5", "Hopper-v4"))
    recipe |= {
        "env": recipe["env"] | {"id": task.env},
        "total_timesteps": task.steps,
        "eval": {"every": task.steps},
    }
    [seed], eval_seed = SeedPlan(search_seed).repeat("test", number)
    return final_score(recipe, seed, eval_seed)


def retrained(task: Task, seed: int) -> float:
    with get_context("spawn").Pool(2) as pool:
        return fmean(pool.map(partial(_recipe_score, task, seed), range(_TEST_SEEDS), chunksize=1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--searches", type=int, default=3)
    options, kept = parser.parse_args(), Kept(RESULTS / "versus_recipes.jsonl")
    lines = [
        "| Task | Steps | tunerl | The Zoo's recipe | SB3's defaults | Evaluation, % of tunerl's time |",
        "|---|---:|---:|---:|---:|---:|",
    ]
    # Not seed 0, on which the defaults were tried.
    seeds = range(1, options.searches + 1)
    for task in map(ROWS.__getitem__, options.rows):
        ours = [kept.get(f"{task} search {seed}", partial(searched, task, seed)) for seed in seeds]
        recipe = [kept.get(f"{task} recipe {seed}", partial(retrained, task, seed)) for seed in seeds]
        shaped = any((each.algo, env_name(each.env)) == (task.algo, env_name(task.env)) for each in TASKS)
        test, baseline, evaluating = (
            spread([search[key] for search in ours]) for key in ("test", "baseline", "evaluating")
        )
        name = f"{task.algo.upper()} {task.env}{' †' * shaped}"
        lines.append(f"| {name} | {task.steps:,} | {test} | {spread(recipe)} | {baseline} | {evaluating} |")
    print(*lines, "", "† Its curves helped to choose the openers.", sep="\n")


if __name__ == "__main__":
    main()
