"""Compares rules for the race of `goal: agent`, by running the real race over recorded learning curves.

    python benchmarks/race_replay.py [--early | --data ARLBENCH_FOLDER] [--workers 2 8 64] [--races 20]

Each recorded training is stretched over the whole time budget, so a rule that leaves its finalists more time gets
further along their curves. A race draws its entrants from a task's trainings, and every rule gets the same draws. The
score is the mean of the three best evaluations that the winner reached, where 0 is the task's lowest evaluation and 100
its best such score.

The trainings are those of four minutes in long_curves/, which are too few for more than two workers.

    --early   takes only their first 15%. A race gets that far with plain SB3, or with a slow env.
    --data    takes ARLBench's instead, hundreds for each task. Its best configs stand in for openers. It has no
              training returns, and one algorithm for each task, so the rules that need more are left out.

The scores are kept in results/race_replay.jsonl, and the same command continues after a stop.
"""

import argparse
import json
import random
import sys
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import Pool
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from kept import RESULTS, Kept
from landscapes import Landscape, arlbench_landscapes

from tunerl.findings import ranking
from tunerl.planning.race_budget import RaceBudget
from tunerl.planning.race_plan import RACE_POLICY, RacePolicy
from tunerl.processes.scoped import replaced
from tunerl.runs.records import Trial
from tunerl.spec.algorithms import family
from tunerl.tuning import race_standings

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
from racing import race

HERE = Path(__file__).parent
BUDGET = 600
EARLY_SHARE = 0.15
RULES: dict[str, dict[str, Any]] = {
    "The default": {},
    "No trend: the level alone": {"optimism": 0},
    "Half of the trend": {"optimism": 0.5},
    "The last evaluation alone": {"window": 1},
    "Probing for 10%": {"probing_share": 0.1},
    "Probing for 38%": {"probing_share": 0.38},
    "Twice as many losers": {"last_losers_per_worker": 1},
    "Two cuts": {"cuts": 2},
    "More probing with more workers": {"probing_workers": 1000},
    "No probing: one config for each worker": {"entrants": "workers"},
    "No trial counts as stalled": {"stall_share": 0},
    "No place kept for each family of algorithms": {"keeps_families": False},
    "Ranked by evaluations alone": {"signal": "evaluation"},
    "Ranked by training returns alone": {"signal": "training"},
}


@dataclass(frozen=True)
class Recording:
    """One training, with its results at shares of its time from 0 to 1."""

    shares: list[float]
    returns: list[float]
    training_returns: list[float] | None = None
    family: str | None = None

    def signal(self, share: float, kind: str) -> float:
        evaluated = float(np.interp(share, self.shares, self.returns))
        if kind == "evaluation" or self.training_returns is None:
            return evaluated
        trained = float(np.interp(share, self.shares, self.training_returns))
        return trained if kind == "training" else (evaluated + trained) / 2

    def score(self, share: float) -> float:
        reached = [value for at, value in zip(self.shares, self.returns, strict=True) if at <= share + 0.01]
        return fmean(sorted(reached or self.returns[:1])[-3:])


def read_lines(path: Path) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_text().splitlines()))


def long_recordings(path: Path, part: float = 1) -> list[Recording]:
    """An env's recordings, of which the first `part` fills the time budget."""
    recordings = []
    for row in read_lines(path):
        returns = list(map(fmean, row["returns"]))
        trained = [
            own if value is None else value
            for value, own in zip(row["training_return"], returns, strict=True)
        ]
        shares = [seconds / row["seconds"][-1] / part for seconds in row["seconds"]]
        recordings.append(Recording(shares, returns, trained, family(row["config"]["algo"])))
    return recordings


def arlbench_recordings(task: Landscape) -> list[Recording]:
    """The best quarter of the configs by one seed, with a recording for each of their other seeds."""
    configs = sorted(task.pool.configs, key=lambda config: config.curves[0]["returns"][-1], reverse=True)
    curves = [curve["returns"] for config in configs[: len(configs) // 4] for curve in config.curves[1:]]
    return [Recording([(n + 1) / len(curve) for n in range(len(curve))], curve) for curve in curves]


def run_race(recordings: list[Recording], workers: int, rule: dict[str, Any], seed: int) -> float:
    rng = random.Random(seed)
    drawn: list[Recording] = []

    def recording_of(trial: Trial) -> Recording:
        while len(drawn) <= int(trial.id):
            drawn.extend(rng.sample(recordings, len(recordings)))
        return drawn[int(trial.id)]

    def curve(trial: Trial, seconds: float) -> float:
        return recording_of(trial).signal(seconds / BUDGET, rule.get("signal", "both"))

    search = {"trials": workers} if "entrants" in rule else {}
    policy: RacePolicy = replace(
        RACE_POLICY, **{k: v for k, v in rule.items() if k not in ("signal", "entrants")}
    )
    with (
        replaced(RaceBudget, "race_policy", policy),
        replaced(race_standings, "family_of", lambda state, trial: recording_of(trial).family),
    ):
        state = race(curve, BUDGET, search=search, workers=workers, startup=20).run()
    # Whatever ranks the trials during the race, the finalists' models are compared by evaluations.
    finalists = [trial for trial in state.trials.values() if trial.state == "completed"] + [
        ranking.winner(state)
    ]
    best = max(recording_of(trial).score(trial.seconds / BUDGET) for trial in finalists)
    lowest = min(min(each.returns) for each in recordings)
    return 100 * (best - lowest) / (max(each.score(1) for each in recordings) - lowest)


def run_races(tasks: list[list[Recording]], workers: int, rule: dict[str, Any], races: int) -> list[float]:
    with Pool() as pool:
        jobs = [(task, workers, rule, seed) for task in tasks for seed in range(races)]
        return pool.starmap(run_race, jobs, chunksize=1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    curves = parser.add_mutually_exclusive_group()
    curves.add_argument("--early", action="store_true")
    curves.add_argument("--data", type=Path)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--races", type=int, default=20, help="for each task and rule")
    options = parser.parse_args()
    kept = Kept(RESULTS / "race_replay.jsonl")
    source = "early" if options.early else "whole"
    if options.data:
        source = "ARLBench"
        tasks = list(map(arlbench_recordings, arlbench_landscapes(options.data)))
    else:
        part = EARLY_SHARE if options.early else 1
        tasks = [long_recordings(path, part) for path in sorted((HERE / "long_curves").glob("*.jsonl"))]
    print(f"| Rule | {' | '.join(f'{workers} workers' for workers in options.workers)} |")
    print(f"|---|{'---:|' * len(options.workers)}")
    usual: dict[int, list[float]] = {}
    for name, rule in RULES.items():
        if options.data and rule.keys() & {"signal", "keeps_families", "stall_share"}:
            continue
        cells = []
        for workers in options.workers:
            key = f"{source}, {workers} workers, {options.races} races: {name}"
            scores = kept.get(key, partial(run_races, tasks, workers, rule, options.races))
            gains = [
                score - other for score, other in zip(scores, usual.setdefault(workers, scores), strict=True)
            ]
            error = stdev(gains) / len(gains) ** 0.5
            cells.append(f"{fmean(gains):+.1f} ± {error:.1f}" if rule else f"{fmean(scores):.1f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
