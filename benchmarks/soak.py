"""Kills one search at random moments, resumes it each time, and checks that nothing was lost or left behind.

    python benchmarks/soak.py [--kills 20] [--seed 0]

The search is SAC with ASHA, confirmation and test, so replay buffers and every phase are hit.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import tunerl

SPACE = {
    "env": "Pendulum-v1",
    "algo": "sac",
    "total_timesteps": 2000,
    "hyperparams": {
        "learning_rate": {"loguniform": [1e-4, 1e-2]},
        "batch_size": 64,
        "policy_kwargs": {"net_arch": [32, 32]},
    },
    "eval": {"episodes": 2},
    "search": {"trials": 30},
}
SIGNALS = [signal.SIGKILL, signal.SIGKILL, signal.SIGINT, signal.SIGTERM]


def require(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {message}")


def whole_lines(run: Path) -> bytes:
    content = (run / "journal.jsonl").read_bytes() if (run / "journal.jsonl").exists() else b""
    return content[: content.rfind(b"\n") + 1]


def events(run: Path, kind: str) -> list[dict[str, Any]]:
    return [event for event in map(json.loads, whole_lines(run).splitlines()) if event["event"] == kind]


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def interrupt(process: subprocess.Popen[bytes], number: signal.Signals) -> float:
    """Returns the seconds until the command had ended."""
    children, folders = psutil.Process(process.pid).children(recursive=True), set()
    for child in children:
        with suppress(psutil.Error, KeyError):
            folders.add(Path(child.environ()["TUNERL_RAY_FOLDER"]))
    sent = time.monotonic()
    process.send_signal(number)
    status = process.wait()
    seconds = time.monotonic() - sent
    require(status == (-9 if number == signal.SIGKILL else 130), f"exit status {status} after {number.name}")
    while left := [*filter(is_alive, children), *filter(Path.exists, folders)]:
        require(time.monotonic() < sent + 10, f"left behind after {number.name}: {left}")
        time.sleep(0.05)
    return seconds


def check_finished(run: Path) -> None:
    opened = tunerl.open_run(run)
    trials, evaluations = opened.trials, opened.evaluations
    require(opened.state == "finished" and opened.best and opened.best.verdict, "the run has no verdict")
    require(set(trials["state"]) <= {"completed", "pruned"}, f"states {set(trials['state'])}")
    require((trials["phase"] == "search").sum() == 30, "the number of search trials changed")
    require(not events(run, "restarted"), "a trial lost its checkpoint")
    for trial, rows in evaluations.groupby("trial"):
        marks = list(range(1, len(rows) + 1))
        require(rows["evaluation"].tolist() == marks, f"trial {trial} lost or repeated an evaluation")
        updates = [200 * mark - 100 for mark in marks]
        require(rows["gradient_steps"].tolist() == updates, f"trial {trial} warmed up twice")
        require(list((run / "trials" / str(trial)).glob("best/*/model.zip")), f"trial {trial} has no model")
    require(not [*run.rglob("resume-*"), *run.glob(".tune")], "resume state is left")
    recorded = json.loads((run / "best" / "metrics.json").read_text())["returns"]
    require(tunerl.evaluate(run / "best")["returns"] == recorded, "the export scores differently")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, moments, sent, slowest = random.Random(options.seed), Counter[str](), Counter[str](), 0.0
    with tempfile.TemporaryDirectory() as name:
        space, run = Path(name) / "space.yaml", Path(name) / "run"
        space.write_text(json.dumps(SPACE))

        def start() -> subprocess.Popen[bytes]:
            arguments = ["resume", run] if whole_lines(run) else ["search", space, "--out", run]
            return subprocess.Popen([sys.executable, "-m", "tunerl", *arguments], stderr=subprocess.DEVNULL)

        for kill in range(options.kills):
            before, process = whole_lines(run), start()
            # Each fifth kill falls into start-up. The others are spread over the run's 300 or so results.
            early = kill % 5 == 2
            kind = "opened" if early else "evaluated"
            wanted = len(events(run, kind)) + (1 if early else rng.randint(1, 680 // options.kills))
            while len(events(run, kind)) < wanted:
                require(process.poll() is None, f"the command ended by itself, with {process.returncode}")
                time.sleep(0.05)
            time.sleep(rng.uniform(0, 4 if early else 0.1))
            number = rng.choice(SIGNALS)
            seconds = interrupt(process, number)
            slowest = max(slowest, seconds)
            require(whole_lines(run).startswith(before), "the journal lost a line")
            require(tunerl.open_run(run).state == "interrupted", "the run does not read as interrupted")
            sent[number.name] += 1
            moments["start-up" if early else events(run, "trial")[-1]["phase"]] += 1
            print(
                f"{kill + 1}: {number.name} after {len(events(run, 'evaluated'))} results, {seconds:.1f} s",
                flush=True,
            )
            if kill == options.kills // 2:
                run = run.rename(run.with_name("moved"))
        require(start().wait() == 0, "the last resume failed")
        check_finished(run)
    print(
        f"All checks passed. Signals: {dict(sent)}. Moments: {dict(moments)}. Slowest exit: {slowest:.1f} s."
    )


if __name__ == "__main__":
    main()
