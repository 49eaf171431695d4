"""The winner's score on unused seeds for a given time: the default search, beside TPE with ASHA and random search.

    python benchmarks/yardstick.py [--engine sb3] [TASK ...]     # on benchmarks/curves/
    python benchmarks/yardstick.py --data ARLBENCH_FOLDER         # with arlbench_sobol.npz and arlbench_tasks.json

The real coordinator runs over recorded curves, and each proposal is moved to the nearest recorded config. All
searches share one space. Random search stops no trial early. The configs that `auto` opens with are chosen without
the task's env, and on ARLBench without its whole family. Times have no start-up. Errors are standard errors: over
searches for a task, and over tasks for their mean.

On our curves there are two workers. Each task has a fixed time budget, its reference seconds. TPE and random search
get all of it, and `auto` a quarter, half and all of it. No search confirms or tests, as a config has one seed for
the search and one to be judged on. The seconds are the fast engine's, and `--engine sb3` adds what plain SB3 usually
takes beyond them.

On ARLBench all get the same budget, on one worker: so many trainings, and four for the smallest test. All confirm
their finalists in the default way.
"""

import argparse
from collections.abc import Sequence
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from build_portfolio import greedy
from landscapes import ARLBENCH_SECONDS, Landscape, arlbench_landscapes, own_landscapes, priced_for_sb3
from replay import Outcome, replay

from tunerl.space.space import Params
from tunerl.spec.search_keys import MAX_TRIALS

# The searches that `auto` is compared with, as keys of `search`.
_RIVALS = {
    "Random": {"searcher": "random", "scheduler": "none"},
    "TPE + ASHA": {"searcher": "tpe", "scheduler": "asha"},
}
# The shares of the reference seconds that `auto` gets.
_SHARES = {"`auto`, a quarter of the time": 0.25, "`auto`, half": 0.5, "`auto`, all of it": 1}
_FORTY_TRIALS = "`auto`, 40 trials"
_TRAININGS = (12, 25, 50)
Scores = dict[str, list[float]]


@cache
def landscapes(data: Path | None) -> dict[str, Landscape]:
    return {task.name: task for task in (arlbench_landscapes(data) if data else own_landscapes())}


def held_out_openers(task: Landscape, data: Path | None) -> list[Params]:
    kindred = [other for other in landscapes(data).values() if other.algo == task.algo]
    return [task.pool.configs[place].params for place in greedy(kindred, task.kind.continuous, task.group)]


def _on_our_curves(name: str, searches: int, engine: str) -> Scores:
    task = landscapes(None)[name]
    if engine == "sb3":
        task = priced_for_sb3(task)
    openers = held_out_openers(task, None)

    def run(search: dict[str, Any], first: list[Params]) -> list[Outcome]:
        keys = {"search": search, "confirm": False}
        return [replay(task, keys, first, seed, 2) for seed in range(searches)]

    seconds = task.reference_seconds.get(engine)
    if seconds is None:
        seconds = fmean(outcome.seconds for outcome in run(_RIVALS["TPE + ASHA"], []))

    outcomes = {}
    for label, search in _RIVALS.items():
        outcomes[label] = run(search | {"time_budget": seconds, "trials": MAX_TRIALS}, [])
    for label, share in _SHARES.items():
        outcomes[label] = run({"time_budget": share * seconds}, openers)
    outcomes[_FORTY_TRIALS] = run({}, openers)

    columns = {label: [outcome.score for outcome in outcomes[label]] for label in outcomes}
    columns["reference seconds"] = [seconds]
    columns["seconds of 40 trials"] = [outcome.seconds for outcome in outcomes[_FORTY_TRIALS]]
    return columns


def _on_arlbench(name: str, searches: int, data: Path) -> Scores:
    task = landscapes(data)[name]
    openers = held_out_openers(task, data)

    def scores(search: dict[str, Any], first: list[Params]) -> list[float]:
        keys = {"search": search, "confirm": {"test_seeds": 2}}
        return [replay(task, keys, first, seed, 1).score for seed in range(searches)]

    columns = {}
    for trainings in _TRAININGS:
        budget = {"time_budget": (trainings + 4) * ARLBENCH_SECONDS, "trials": MAX_TRIALS}
        for label, search in _RIVALS.items():
            columns[f"{label} {trainings}"] = scores(search | budget, [])
        columns[f"auto {trainings}"] = scores(budget, openers)
    return columns


def with_error(values: Sequence[float], sign: str = "") -> str:
    return f"{fmean(values):{sign}.1f} ± {stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0:.1f}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for cells in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print(f"| {' | '.join(cells)} |")


def _task_means(results: dict[str, Scores], label: str) -> list[float]:
    return [fmean(columns[label]) for columns in results.values()]


def _gains(results: dict[str, Scores], label: str, rival: str) -> list[float]:
    """For each task, by how much one column's mean score exceeds another's."""
    return [fmean(columns[label]) - fmean(columns[rival]) for columns in results.values()]


def _print_ours(results: dict[str, Scores]) -> None:
    auto_labels = [*_SHARES, _FORTY_TRIALS]
    labels = [*_RIVALS, *auto_labels]
    rows = []
    for name, columns in results.items():
        reference_seconds = fmean(columns["reference seconds"])
        scores = [with_error(columns[label]) for label in labels]
        rows.append(
            [name, f"{reference_seconds:.0f}", *scores, f"{fmean(columns['seconds of 40 trials']):.0f}"]
        )
    means = [f"{fmean(_task_means(results, label)):.1f}" for label in labels]
    rows.append(["Mean", "", *means, ""])
    for rival in _RIVALS:
        gains = [with_error(_gains(results, label, rival), "+") for label in auto_labels]
        rows.append([f"Gain over {rival}", "", *[""] * len(_RIVALS), *gains, ""])
    print_table(["Task", "Reference seconds", *labels, "Their seconds"], rows)


def _print_arlbench(results: dict[str, Scores]) -> None:
    rows = []
    for trainings in _TRAININGS:
        row = [str(trainings)]
        for label in (*_RIVALS, "auto"):
            row.append(f"{fmean(_task_means(results, f'{label} {trainings}')):.1f}")
        for rival in _RIVALS:
            gains = _gains(results, f"auto {trainings}", f"{rival} {trainings}")
            n_ahead = sum(gain > 0 for gain in gains)
            row.append(f"{with_error(gains, '+')}, ahead on {n_ahead} of {len(gains)}")
        rows.append(row)
    print_table(["Trainings", *_RIVALS, "`auto`", *(f"Gain over {rival}" for rival in _RIVALS)], rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--engine", choices=("fast", "sb3"), default="fast")
    parser.add_argument("--searches", type=int, default=20)
    parser.add_argument("--processes", type=int, default=2)
    options = parser.parse_args()
    names = options.tasks or list(landscapes(options.data))
    jobs = [(name, options.searches, options.data or options.engine) for name in names]
    with get_context("fork").Pool(options.processes) as pool:
        results = pool.starmap(_on_arlbench if options.data else _on_our_curves, jobs, chunksize=1)
    (_print_arlbench if options.data else _print_ours)(dict(zip(names, results, strict=True)))


if __name__ == "__main__":
    main()
