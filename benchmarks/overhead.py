"""What a search costs beyond its training: the wait for the first result, each report, and the end.

    python benchmarks/overhead.py [--repeats 5] [--against COMMIT]

The working tree and an earlier release run one trial in turn, and are timed from outside. So does a Tune trainable
that does nothing, on tunerl's local Ray. A first round, which compiles, is not counted.
"""

import argparse
import json
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from releases import RELEASE_ONE, REPOSITORY, beside, start

REPORTS = 200
BARE_TUNE = """
import sys
from ray import tune
from tunerl.execution.local_ray import local_ray

class Idle(tune.Trainable):
    def step(self):
        return {"score": 0, "done": True}

class Announce(tune.Callback):
    def on_trial_result(self, *_, **__):
        print("search 0000", file=sys.stderr, flush=True)

with local_ray(cpus=1):
    config = tune.RunConfig(
        storage_path=sys.argv[1],
        callbacks=[Announce()],
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        verbose=0,
    )
    tune.Tuner(Idle, run_config=config).fit()
"""
SPACE = {
    "env": "CartPole-v1",
    "algo": "ppo",
    "total_timesteps": 64 * REPORTS,
    "hyperparams": {"n_steps": 64},
    "eval": {"every": 64, "episodes": 1},
    "confirm": False,
    "resources": {"max_concurrent": 1},
}


def timed(tree: Path, *arguments: object) -> dict[str, float]:
    started, results = time.perf_counter(), []
    with start(tree, *arguments) as process:
        results += (time.perf_counter() for line in process.stderr or () if "search 0000" in line)
    if process.returncode or not results:
        raise SystemExit(f"failed: {arguments}")
    return {
        "First result (s)": results[0] - started,
        "Last result to exit (s)": time.perf_counter() - results[-1],
    }


def milliseconds_per_report(run: Path) -> float:
    """The time from report to report that went to neither training nor evaluation."""
    events = map(json.loads, (run / "journal.jsonl").read_text().splitlines())
    first, *_, last = (event for event in events if event["event"] == "evaluated")
    work = sum(
        last["evaluations"][0][key] - first["evaluations"][0][key]
        for key in ("train_seconds", "eval_seconds")
    )
    return (last["elapsed"] - first["elapsed"] - work) / (REPORTS - 1) * 1000


def one_search(tree: Path, folder: Path) -> dict[str, float]:
    (folder / "space.yaml").write_text(json.dumps(SPACE))
    times = timed(tree, "-m", "tunerl", "search", folder / "space.yaml", "--out", folder / "run")
    return times | {"A report with its checkpoint (ms)": milliseconds_per_report(folder / "run")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--against", default=RELEASE_ONE)
    options = parser.parse_args()
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with beside(options.against) as trees:
        sides = [*trees, "bare Tune"]
        for repeat in range(options.repeats + 1):
            for side in sides:
                with tempfile.TemporaryDirectory() as folder:
                    if side in trees:
                        found = one_search(trees[side], Path(folder))
                    else:
                        found = timed(REPOSITORY, "-c", BARE_TUNE, folder)
                for measure, value in found.items() if repeat else ():
                    rows[measure][side].append(value)
    print(f"| Median (range) | {' | '.join(sides)} |\n|---|---:|---:|---:|")
    for measure, values in rows.items():
        cells = (f"{median(v):.1f} ({min(v):.1f} to {max(v):.1f})" if (v := values[s]) else "" for s in sides)
        print(f"| {measure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
