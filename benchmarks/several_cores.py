"""Measures one training on several cores against the same training on one.

    python benchmarks/several_cores.py [--cores 2] [--seconds 10] [--cases slow ant tqc]

Each case is a first opener of a long training. It goes through the checks, which choose how its envs are stepped, and
then through tunerl's own training. The two trainings take turns, so that the machine's other work slows both alike,
and their weights must end up equal. The serial share is the part of the one-core time that is spent outside the envs'
steps. The figures for 8 and 32 cores are predictions from it by Amdahl's law, and not measurements: they leave out
the messages and TQC's second thread, and need `env.n_envs` to be at least the number of cores, at the same updates
for each step.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from kept import median_and_range

from tunerl.api.preparing import prepare
from tunerl.space.portfolio import portfolio
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec import tree
from tunerl.spec.task import TaskKind
from tunerl.training.context import TrialContext
from tunerl.training.isolation import compute_settings
from tunerl.training.loop import Training

CASES = {
    "slow": ("PPO, 1 ms a step", "ppo", {"id": "Pendulum-v1", "wrappers": ["slow_step.SlowStep"]}),
    "ant": ("PPO, Ant-v5", "ppo", {"id": "Ant-v5"}),
    "tqc": ("TQC, Ant-v5", "tqc", {"id": "Ant-v5"}),
}
# The lengths for which the openers are written.
STEPS = {"ppo": 2_000_000, "tqc": 800_000}
STEPS_OF_A_TURN = 2048
PREDICTED_CORES = (8, 32)


class StepClock:
    """Adds up the time that a training spends in its envs' steps."""

    def __init__(self, training: Training) -> None:
        self.seconds = 0.0
        self._step = training._envs.step
        training._envs.step = self._timed_step

    def _timed_step(self, actions: Any) -> Any:
        started = time.perf_counter()
        result = self._step(actions)
        self.seconds += time.perf_counter() - started
        return result


def make_file(algo: str, env: dict[str, Any], cores: int) -> dict[str, Any]:
    file = {
        "root": str(Path(__file__).parent),
        "env": dict(env),
        "algo": algo,
        "total_timesteps": STEPS[algo],
    }
    for name, value in portfolio(algo, TaskKind(continuous=True), STEPS[algo])[0].items():
        tree.put(file, tuple(name.split(".")), value)
    return file | {"resources": {"cpus": cores}, "eval": {"episodes": 8}}


def time_turn(training: Training) -> float:
    started = time.perf_counter()
    training.train_to(training.model.num_timesteps + STEPS_OF_A_TURN)
    return time.perf_counter() - started


def measure(name: str, cores: int, seconds: float) -> str:
    """One row of the table."""
    label, algo, env = CASES[name]
    loaded = load_spec(make_file(algo, env, cores))
    checked = prepare(loaded)
    print(f"{label}: {'; '.join(checked.choices)}", flush=True)
    config = Space(checked.first.spec).config({})
    with ExitStack() as stack:
        stack.enter_context(loaded.code.entered())
        stack.enter_context(compute_settings(1))

        def open_training(own_cores: int) -> Training:
            context = TrialContext(
                0, Path(stack.enter_context(tempfile.TemporaryDirectory())), cores=own_cores
            )
            training = stack.enter_context(closing(Training(config, loaded.code, context)))
            training.train_to(getattr(training.model, "learning_starts", 0) + 1)
            return training

        several = open_training(cores)
        one = open_training(1)
        clock = StepClock(one)
        on_one: list[float] = []
        on_several: list[float] = []
        while sum(on_one + on_several) < seconds:
            on_one.append(time_turn(one))
            on_several.append(time_turn(several))
        pairs = zip(one.model.policy.parameters(), several.model.policy.parameters(), strict=True)
        if not all(torch.equal(*pair) for pair in pairs):
            raise SystemExit(f"{label}: the weights differ between 1 and {cores} cores")
    serial = 1 - clock.seconds / sum(on_one)
    speeds = [f"{STEPS_OF_A_TURN / statistics.median(turns):,.0f}" for turns in (on_one, on_several)]
    ratio = median_and_range([a / b for a, b in zip(on_one, on_several, strict=True)], ".2f")
    predicted = [f"{1 / (serial + (1 - serial) / count):.1f}" for count in (cores, *PREDICTED_CORES)]
    return f"| {' | '.join([label, *speeds, ratio, f'{serial:.1%}', *predicted])} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=10, help="of training, for each case")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    rows = [measure(name, options.cores, options.seconds) for name in options.cases]
    columns = ["Training", "Steps/s on 1 core", f"On {options.cores}", "Ratio", "Serial share"]
    columns += [f"At most, on {count}" for count in (options.cores, *PREDICTED_CORES)]
    print(f"\n| {' | '.join(columns)} |\n|---|{'---:|' * (len(columns) - 1)}", *rows, sep="\n")


if __name__ == "__main__":
    main()
