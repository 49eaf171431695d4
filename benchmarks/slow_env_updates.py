"""How many updates for each step pay where the env is slow.

    python benchmarks/slow_env_updates.py [--seeds 2]

An off-policy opener makes one update for each step of its vector env, so fewer envs mean more updates. Each training
gets 150 s, which is its CPU time plus a millisecond for each step. A cell has each seed's mean return over ten
evaluations of four episodes, at even times, and then the best of them.

Two envs do better than eight on both robots, so a race gives an off-policy opener two on a slow env. On LunarLander
the mean is unclear. Two seeds, on an EPYC with AVX-512:

    Opener and env       8 envs                          2 envs
    TQC, Hopper            618   (893); 1,219 (2,766)    1,012 (2,200); 1,766 (2,975)
    TQC, HalfCheetah     1,940 (3,339); 3,121 (5,105)    4,838 (6,880); 4,729 (6,369)
    DQN, LunarLander       114   (202);    -4   (133)       58   (222);    71   (228)

Results are kept in results/slow_env_updates.jsonl, and the same command goes on with the rest.
"""

import argparse
import time
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

from kept import RESULTS, Kept
from one_training import training_of
from record_long_curves import CONFIGS, space_of

from tunerl.spec.model import UNLIMITED_STEPS
from tunerl.training.evaluation import Evaluator
from tunerl.training.policy_runner import PolicyRunner
from tunerl.training.time_limit import follow_progress
from tunerl.usercode.code_root import CodeRoot

ROWS = [("Hopper-v5", "tqc"), ("HalfCheetah-v5", "tqc"), ("LunarLander-v3", "dqn")]
ENV_COUNTS = (8, 2)
SECONDS = 150
STEP_SECONDS = 0.001
_EVALUATIONS = 10
_EPISODES = 4


def train(job: tuple[str, str, int, int]) -> list[float]:
    """The returns of a training's evaluations."""
    env, name, n_envs, seed = job
    returns = []
    config = CONFIGS[name] | {"n_envs": n_envs, "learning_starts": 2000}
    with training_of(space_of(env, config), {}, 1000 * seed, 0) as training:
        model = training.model
        evaluator = Evaluator.of(training.config, CodeRoot(Path.cwd(), Path.cwd()), _EPISODES)
        started = time.process_time()

        def share_done() -> float:
            return (time.process_time() - started + STEP_SECONDS * model.num_timesteps) / SECONDS

        follow_progress(model, share_done)
        for number in range(1, _EVALUATIONS + 1):
            training.train_to(UNLIMITED_STEPS, lambda share=number / _EVALUATIONS: share_done() >= share)
            paused = time.process_time()
            score = evaluator.score(PolicyRunner.in_training(model), _EPISODES, 10**9 + 100 * number)
            returns.append(round(fmean(episode.raw_return for episode in score.episodes)))
            started += time.process_time() - paused
        evaluator.close()
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=2)
    seeds = range(1, parser.parse_args().seeds + 1)
    RESULTS.mkdir(exist_ok=True)
    kept = Kept(RESULTS / "slow_env_updates.jsonl")
    jobs = [(*row, n_envs, seed) for seed in seeds for row in ROWS for n_envs in ENV_COUNTS]
    with get_context("spawn").Pool(2) as pool:
        started = {job: pool.apply_async(train, [job]) for job in jobs if str(job) not in kept.found}
        for job, training in started.items():
            kept.get(str(job), training.get)
    print(f"| Env | Opener | {' | '.join(f'{n_envs} envs' for n_envs in ENV_COUNTS)} |")
    print(f"|---|---|{'---|' * len(ENV_COUNTS)}")
    for row in ROWS:
        curves = [[kept.found[str((*row, n_envs, seed))] for seed in seeds] for n_envs in ENV_COUNTS]
        cells = ["; ".join(f"{fmean(curve):,.0f} ({max(curve):,})" for curve in cell) for cell in curves]
        print(f"| {' | '.join([*row, *cells])} |")


if __name__ == "__main__":
    main()
