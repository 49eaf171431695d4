"""Time and memory over a run of 1,000 tiny trials.

    python benchmarks/many_trials.py [--trials 1000]

The run uses the random searcher. TPE's own cost is then measured apart, on the same finished trials.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from tunerl.runs.journal import read_run
from tunerl.spec.model import Tpe
from tunerl.tuning.searchers import TpeSearcher

SPACE = {
    "env": "CartPole-v1",
    "algo": "ppo",
    "total_timesteps": 128,
    "hyperparams": {
        "learning_rate": {"loguniform": [1e-5, 1e-2]},
        "gamma": {"near_one": [0.9, 0.999]},
        "ent_coef": {"loguniform": [1e-6, 0.1]},
        "n_epochs": {"int": [1, 4]},
        "n_steps": 32,
        "batch_size": 32,
    },
    "eval": {"every": 32, "episodes": 1},
    "confirm": False,
}


def megabytes(driver: psutil.Process) -> dict[str, float]:
    """Of the driver, of its largest worker, and of Ray's own processes together."""
    workers, others = [0], 0
    for child in driver.children(recursive=True):
        with suppress(psutil.Error):
            if "Sb3Trainable" in " ".join(child.cmdline()):
                workers.append(child.memory_info().rss)
            else:
                others += child.memory_info().rss
    return {
        "Driver": driver.memory_info().rss / 1e6,
        "Worker": max(workers) / 1e6,
        "Ray's services": others / 1e6,
    }


def tpe_milliseconds(run: Path, known: int) -> float:
    state = read_run(run)
    trials, times = list(state.trials.items()), []
    searcher = TpeSearcher(state, Tpe())
    for number in range(known - 9, known):
        state.trials = dict(trials[:number])
        started = time.perf_counter()
        searcher.propose(number)
        times.append(time.perf_counter() - started)
    return median(times) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    tenth, memory = trials // 10, {}
    with tempfile.TemporaryDirectory() as name:
        space, run = Path(name) / "space.yaml", Path(name) / "run"
        space.write_text(json.dumps(SPACE | {"search": {"trials": trials, "searcher": "random"}}))
        command = [sys.executable, "-m", "tunerl", "search", str(space), "--out", str(run)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            for line in process.stderr or ():
                for number in (tenth, trials - 3):
                    if f"search {number:04} " in line and number not in memory:
                        memory[number] = megabytes(psutil.Process(process.pid))
        if process.returncode:
            raise SystemExit("the search failed")
        state = read_run(run)
        ends = sorted(trial.ended_at or 0 for trial in state.trials.values())
        start = min(trial.curve[0].elapsed for trial in state.trials.values())
        rows = {"Time for a tenth of the trials (s)": (ends[tenth - 1] - start, ends[-1] - ends[-1 - tenth])}
        rows |= {f"{part} (MB)": (early, memory[trials - 3][part]) for part, early in memory[tenth].items()}
        rows["One TPE proposal (ms)"] = tpe_milliseconds(run, tenth), tpe_milliseconds(run, trials)
    print(f"| Measure | At trial {tenth} | At trial {trials:,} | Ratio |\n|---|---:|---:|---:|")
    for label, (first, last) in rows.items():
        print(f"| {label} | {first:.1f} | {last:.1f} | {last / first:.2f} |")


if __name__ == "__main__":
    main()
