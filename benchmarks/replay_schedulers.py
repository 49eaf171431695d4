"""Replays scheduler settings and confirmation sizes over the curves of record_curves.py, at equal steps.

    python benchmarks/replay_schedulers.py [--budget 25] [--searches 1000]

A replayed search draws configs at random, one after another, until it has spent its steps, confirmation
included. Its winner is judged on seeds that the search did not use, on a scale from the median config (0) to the
config with the best mean over all seeds (100). That best mean is itself lucky, so 100 is out of reach.
"""

import argparse
import json
import random
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median, stdev

import numpy as np

CURVES = Path(__file__).parents[1] / "results" / "curves.jsonl"
EVALUATIONS = 10
Curve = list[float]
# Grace and reduction factor of ASHA.
SCHEDULERS = {"none": None} | {
    f"asha {g}, {f}": (g, f) for g in (1, 2, 3, 5) for f in (2, 3, 4) if (g, f) != (5, 4)
}
# Top and seeds.
CONFIRMATIONS = {
    "none": (1, 0),
    "2 x 2": (2, 2),
    "3 x 1": (3, 1),
    "3 x 2": (3, 2),
    "3 x 3": (3, 3),
    "5 x 1": (5, 1),
    "5 x 2": (5, 2),
}


def load() -> dict[str, list[list[Curve]]]:
    """For each task, the configs that have all their seeds. A diverged curve counts as the task's worst."""
    tasks: dict[str, dict[int, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for row in map(json.loads, CURVES.read_text().splitlines()):
        tasks[row["task"]][row["config"]].append(row["curve"])
    pools = {}
    for task, configs in sorted(tasks.items()):
        seeds = max(map(len, configs.values()))
        worst = min(value for curves in configs.values() for curve in curves for value in curve)
        pools[task] = [
            [c or [worst] * EVALUATIONS for c in cs] for cs in configs.values() if len(cs) == seeds
        ]
    return pools


def survives(curve: Curve, rungs: dict[int, list[float]], factor: int) -> int:
    """The evaluation at which Tune's ASHA would end this trial."""
    for rung, earlier in rungs.items():
        stopped = bool(earlier) and curve[rung - 1] < np.quantile(earlier, 1 - 1 / factor)
        earlier.append(curve[rung - 1])
        if stopped:
            return rung
    return EVALUATIONS


def search(
    pool: list[list[Curve]],
    scheduler: tuple[int, int] | None,
    confirm: tuple[int, int],
    budget: int,
    seed: int,
) -> float:
    rng, (top, seeds), (grace, factor) = random.Random(seed), confirm, scheduler or (EVALUATIONS, 2)
    rungs: dict[int, list[float]] = {r: [] for k in range(4) if (r := grace * factor**k) < EVALUATIONS}
    left, completed = (budget - top * seeds) * EVALUATIONS, []
    for config in rng.sample(pool, len(pool)):
        curves = rng.sample(config, len(config))
        reached = survives(curves[0], rungs, factor)
        if (left := left - reached) < 0:
            break
        if reached == EVALUATIONS:
            completed.append(curves)

    def standing(curves: list[Curve]) -> tuple[float, float]:
        return fmean(curve[-1] for curve in curves), fmean(map(fmean, curves))

    finalists = sorted(completed, key=lambda curves: standing(curves[:1]), reverse=True)[:top]
    winner = max(finalists, key=lambda curves: standing(curves[1 : 1 + seeds])) if seeds else finalists[0]
    return fmean(curve[-1] for curve in winner[1 + seeds :])


def row(pools: dict[str, list[list[Curve]]], searches: int, *setting: object) -> str:
    by_task = []
    for pool in pools.values():
        means = [fmean(curve[-1] for curve in curves) for curves in pool]
        zero, span = median(means), max(means) - median(means)
        by_task.append([100 * (search(pool, *setting, seed) - zero) / span for seed in range(searches)])
    overall = [fmean(scores) for scores in zip(*by_task, strict=True)]
    cells = [f"{fmean(scores):.0f}" for scores in by_task]
    return " | ".join([*cells, f"{fmean(overall):.1f} +- {2 * stdev(overall) / searches**0.5:.1f}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=25, help="in whole trainings")
    parser.add_argument("--searches", type=int, default=1000)
    options, pools = parser.parse_args(), load()
    print(", ".join(f"{task}: {len(pool)} configs x {len(pool[0])} seeds" for task, pool in pools.items()))
    header = f"{' | '.join(pools)} | Mean |\n|---|{'---:|' * (len(pools) + 1)}"
    print(f"\n| Scheduler (grace, factor) | {header}")
    for name, scheduler in SCHEDULERS.items():
        print(f"| {name} | {row(pools, options.searches, scheduler, (3, 3), options.budget)} |")
    print(f"\n| Confirmation (top x seeds) | {header}")
    for name, confirm in CONFIRMATIONS.items():
        print(f"| {name} | {row(pools, options.searches, (2, 3), confirm, options.budget)} |")


if __name__ == "__main__":
    main()
