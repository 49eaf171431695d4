"""What a search costs beyond its training: the wait for the first result, each report, and the end.

    python benchmarks/overhead.py [--repeats 5]

A search of one trial takes turns with a Tune trainable that does nothing, on tunerl's local Ray. Both are timed from
outside. A first round, which compiles, is not counted.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from kept import median_and_range

REPORTS = 200
BARE_TUNE = """
import sys
from contextlib import closing
from ray import tune
from tunerl.execution.local_ray import LocalHead

class Idle(tune.Trainable):
    def step(self):
        return {"score": 0, "done": True}

class Announce(tune.Callback):
    def on_trial_result(self, *_, **__):
        print("search 0000", file=sys.stderr, flush=True)

with closing(LocalHead(cpus=1, gpus=0, dashboard=False)) as head, head.joined():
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


def timed(*arguments: object) -> dict[str, float]:
    """Runs Python with these arguments, and times the lines on standard error that announce a result."""
    command = [sys.executable, *map(str, arguments)]
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    started = time.perf_counter()
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        results = [time.perf_counter() for line in process.stderr or () if "search 0000" in line]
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


def one_search(folder: Path) -> dict[str, float]:
    (folder / "space.yaml").write_text(json.dumps(SPACE))
    times = timed("-m", "tunerl", "search", folder / "space.yaml", "--out", folder / "run")
    return times | {"A report with its checkpoint (ms)": milliseconds_per_report(folder / "run")}


def bare_tune(folder: Path) -> dict[str, float]:
    return timed("-c", BARE_TUNE, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    sides = {"tunerl": one_search, "Bare Tune": bare_tune}
    rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for repeat in range(options.repeats + 1):
        for side, run in sides.items():
            with tempfile.TemporaryDirectory() as folder:
                measures = run(Path(folder))
            if repeat == 0:
                continue
            for measure, value in measures.items():
                rows[measure][side].append(value)
    print(f"| Median (range) | {' | '.join(sides)} |\n|---|---:|---:|")
    for measure, values in rows.items():
        cells = [median_and_range(values[side], ".1f") if values[side] else "" for side in sides]
        print(f"| {measure} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
