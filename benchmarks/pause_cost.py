"""What it costs to pause a trial and to continue it, as a share of the ten seconds of training between two pauses.

    python benchmarks/pause_cost.py [--pauses 5]

A pause writes and syncs the checkpoint, and closes the envs. A continuation verifies and reads it, opens the envs and
builds the model. The off-policy rows first fill their buffers with random steps. Ray's share is in `overhead.py`.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median

from kept import median_and_range

from tunerl.execution.job_runner import JobRunner
from tunerl.execution.trial_training import TrialTraining
from tunerl.runs.records import Horizon
from tunerl.runs.trial_store import Checkpoint, TrialStore
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.training.isolation import compute_settings
from tunerl.training.models import warm_up
from tunerl.tuning.job import Job

_SECONDS_BETWEEN_PAUSES = 10
_STEPS = 10**8
_PPO = {"algo": "ppo", "env": {"id": "HalfCheetah-v5", "n_envs": 8, "normalize": True}, "hyperparams": {}}
_FOLDED = _PPO | {"env": _PPO["env"] | {"fold_normalize": True}}
ROWS = {
    "PPO, HalfCheetah, 8 envs, normalised": (_PPO, 0),
    "The same, folded": (_FOLDED, 0),
    "SAC, HalfCheetah, 100,000 transitions": ({"algo": "sac", "env": "HalfCheetah-v5"}, 100_000),
    "SAC, HalfCheetah, 1,000,000 transitions": ({"algo": "sac", "env": "HalfCheetah-v5"}, 1_000_000),
}


def run_job(space: dict, store: TrialStore, checkpoint: str | None, least_steps: int) -> tuple[str, float]:
    """Trains for a while. Returns the new checkpoint, and the seconds that did not go to training."""
    loaded = load_spec(space | {"total_timesteps": _STEPS})
    config = Space(loaded.spec).config({})
    warm_up(config)
    horizon = Horizon([_STEPS], config.n_evaluations)
    job = Job(trial="0000", params={}, seeds=[0], eval_seed=1, horizon=horizon, checkpoint=checkpoint)
    started = time.perf_counter()
    if checkpoint and not store.can_resume_from(Checkpoint(store.path / checkpoint)):
        raise SystemExit("the checkpoint is damaged")
    trial = TrialTraining(job, [config], loaded.code, store)
    runner = JobRunner(trial)
    moments = []

    def should_stop() -> bool:
        now = time.perf_counter()
        if not moments:
            moments.append(now)
        has_steps = trial.trainings[0].model.num_timesteps >= least_steps
        return has_steps and now > moments[0] + _SECONDS_BETWEEN_PAUSES

    trained_before = _train_seconds(store, checkpoint)
    while (result := runner.step(should_stop)).outcome != "stopped":
        pass
    trained = trial.trainings[0].progress.train_seconds - trained_before
    runner.close()
    return str(result.checkpoint), time.perf_counter() - started - trained


def _train_seconds(store: TrialStore, checkpoint: str | None) -> float:
    if checkpoint is None:
        return 0
    return json.loads(Checkpoint(store.path / checkpoint).progress(0).read_bytes())["train_seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pauses", type=int, default=5)
    pauses = parser.parse_args().pauses
    print("| Training | A pause and a continuation (s) | Of ten seconds |\n|---|---:|---:|")
    for name, (space, transitions) in ROWS.items():
        if transitions:
            space = space | {"hyperparams": {"learning_starts": transitions}}
        with tempfile.TemporaryDirectory() as folder, compute_settings(1):
            store = TrialStore(Path(folder))
            checkpoint, _ = run_job(space, store, None, transitions)
            costs = []
            for _ in range(pauses):
                checkpoint, seconds = run_job(space, store, checkpoint, 0)
                costs.append(seconds)
        share = median(costs) / _SECONDS_BETWEEN_PAUSES
        print(f"| {name} | {median_and_range(costs, '.2f')} | {share:.1%} |", flush=True)


if __name__ == "__main__":
    main()
