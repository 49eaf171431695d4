"""What tunerl adds to bare Ray Tune: the wait for the first result, and the cost of each report.

    python benchmarks/overhead.py

Both sides start Ray through tunerl's start-up function, run one trial, and are timed from outside.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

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


def seconds_to_first_result(*arguments: object) -> float:
    started, first = time.perf_counter(), None
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            if first is None and "search 0000" in line:
                first = time.perf_counter() - started
    if process.returncode or first is None:
        raise SystemExit(f"failed: {command}")
    return first


def milliseconds_per_report(run: Path) -> float:
    """The time from report to report that went to neither training nor evaluation."""
    events = map(json.loads, (run / "journal.jsonl").read_text().splitlines())
    first, *_, last = (event for event in events if event["event"] == "evaluated")
    work = sum(
        last["evaluations"][0][key] - first["evaluations"][0][key]
        for key in ("train_seconds", "eval_seconds")
    )
    return (last["elapsed"] - first["elapsed"] - work) / (REPORTS - 1) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    bare, ours, reports = [], [], []
    for _ in range(parser.parse_args().repeats):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "space.yaml").write_text(json.dumps(SPACE))
            bare.append(seconds_to_first_result("-c", BARE_TUNE, folder / "bare"))
            ours.append(
                seconds_to_first_result(
                    "-m", "tunerl", "search", folder / "space.yaml", "--out", folder / "run"
                )
            )
            reports.append(milliseconds_per_report(folder / "run"))
    print("| Measure | Median | Range |\n|---|---:|---:|")
    for label, values in (
        ("First result, bare Tune (s)", bare),
        ("First result, tunerl (s)", ours),
        ("Difference (s)", [b - a for a, b in zip(bare, ours, strict=True)]),
        ("A report with its checkpoint (ms)", reports),
    ):
        print(f"| {label} | {median(values):.1f} | {min(values):.1f} to {max(values):.1f} |")


if __name__ == "__main__":
    main()
