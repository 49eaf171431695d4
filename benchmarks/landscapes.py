"""Recorded trainings in one form, whether they are our own or ARLBench's."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from tunerl.planning.costs import USUAL_UNIT_COSTS
from tunerl.planning.work import Work, work_of
from tunerl.space.space import Params, Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec.task import TaskKind

CURVES = Path(__file__).with_name("curves")
ARLBENCH_SECONDS = 100.0
_FLAT = (
    "minigrid_unlock_dqn",
    "minigrid_four_rooms_dqn",
    "minigrid_door_key_dqn",
    "cc_continuous_mountain_car_sac",
)
# Lists with one total for each evaluation, as record_curves.py writes them. They are short if it diverged.
Curve = dict[str, list[float]]


@dataclass(frozen=True)
class Config:
    params: Params
    curves: list[Curve]
    """One for each seed."""
    shared: Params | None = None
    """Its values before they were fitted to the task, if the algorithm's other tasks have it too."""
    recipe: str | None = None
    """The env from whose Zoo recipe it stems."""


@dataclass(frozen=True)
class Pool:
    """A space, and the configs that were recorded in it. The first is the baseline."""

    spec: dict[str, Any]
    configs: list[Config]


@dataclass(frozen=True)
class Landscape:
    name: str
    algo: str
    group: str
    """What is held out together with it."""
    pool: Pool
    worst: float
    """The score of a training that diverged."""
    zero: float
    hundred: float
    kind: TaskKind = field(default_factory=TaskKind)
    random_policy: dict[str, float] = field(default_factory=dict)
    random_policy_error: float = 0.0
    engine: str = "fast"
    """Whose seconds the curves have."""
    reference_seconds: dict[str, float] = field(default_factory=dict)
    """The task's time budget in the yardstick, by engine."""

    def final(self, curve: Curve) -> float:
        """On the scale from 0 to 100."""
        return self.scaled(curve["returns"][-1] if len(curve["returns"]) == 10 else self.worst)

    def scaled(self, score: float) -> float:
        return 100 * (score - self.zero) / (self.hundred - self.zero)


def own_landscapes() -> list[Landscape]:
    """0 is a random policy's score, and 100 the best known one."""
    return [_own(path) for path in sorted(CURVES.glob("*.jsonl"))]


def _own(path: Path) -> Landscape:
    about, *rows = map(json.loads, path.read_text().splitlines())
    curves: list[list[Curve]] = [[] for _ in about["configs"]]
    for row in sorted(rows, key=lambda row: row["seed"]):
        curves[row["config"]].append(row)
    configs = [
        Config(entry["params"], its_curves, entry.get("shared"), entry.get("recipe"))
        for entry, its_curves in zip(about["configs"], curves, strict=True)
        if its_curves
    ]
    random_score = about["random_policy"]["mean_reward"]
    best_recorded_score = max(
        fmean((curve["returns"] or [random_score])[-1] for curve in config.curves) for config in configs
    )
    algo, _, env = path.stem.partition("-")
    return Landscape(
        name=path.stem,
        algo=algo,
        group=env,
        pool=Pool(about["spec"], configs),
        worst=random_score,
        zero=random_score,
        hundred=about.get("best_known_score", best_recorded_score),
        kind=TaskKind(**about["kind"]),
        random_policy=about["random_policy"],
        random_policy_error=about["random_policy_error"],
        reference_seconds=about.get("reference_seconds", {}),
    )


def priced_for_sb3(task: Landscape) -> Landscape:
    """With the seconds that plain SB3 usually takes beyond the fast engine, for each count of work."""
    extra = Work(*np.subtract(USUAL_UNIT_COSTS["sb3"], USUAL_UNIT_COSTS["fast"]))

    def priced(curve: Curve, seconds_a_step: float) -> Curve:
        training = curve["train_seconds"] + seconds_a_step * np.array(curve["steps"])
        evaluating = curve["eval_seconds"] + extra.policy_calls * np.cumsum(curve["lengths"])
        return curve | {"train_seconds": training.tolist(), "eval_seconds": evaluating.tolist()}

    space = Space(load_spec(task.pool.spec).spec)
    configs = []
    for config in task.pool.configs:
        work = work_of(space, config.params, task.kind)
        seconds_a_step = np.dot(work, extra) / work.env_steps
        configs.append(replace(config, curves=[priced(curve, seconds_a_step) for curve in config.curves]))
    return replace(task, pool=Pool(task.pool.spec, configs), engine="sb3")


def arlbench_landscapes(folder: Path) -> list[Landscape]:
    """ARLBench's tasks, on which 0 is the median config's score, and 100 the best one's.

    The data is `results_combined/sobol/*.csv`, on the branch `experiments` of github.com/automl/arlbench. It has no
    times, so every training takes the same. The folder holds it in two files:

    - `arlbench_tasks.json` maps each task's name to its algorithm, as in `{"cc_cartpole_dqn": {"algo": "dqn"}}`.
    - `arlbench_sobol.npz` has two arrays for each name. `NAME/returns` has the return by config, seed and
      evaluation, of which there are ten. `NAME/unit` has each config's hyperparameters, scaled from their ranges
      to 0 to 1, with NaN for those that are inactive.
    """
    data = np.load(folder / "arlbench_sobol.npz")
    tasks = json.loads((folder / "arlbench_tasks.json").read_text())
    return [_arlbench(name, about["algo"], data) for name, about in tasks.items() if name not in _FLAT]


def _arlbench(name: str, algo: str, data: Any) -> Landscape:
    returns, points = data[f"{name}/returns"], np.nan_to_num(data[f"{name}/unit"], nan=0.5).clip(0, 1)
    worst = float(np.nanmin(returns))
    returns = np.nan_to_num(returns, nan=worst)
    keys = [f"x{number}" for number in range(points.shape[1])]
    tenths = range(1, 11)
    counts = {"steps": [100 * n for n in tenths], "updates": list(tenths), "lengths": [1] * 10}
    counts |= {"train_seconds": [ARLBENCH_SECONDS * n / 10 for n in tenths], "eval_seconds": [0] * 10}
    configs = []
    for point, seeds in zip(points.tolist(), returns.tolist(), strict=True):
        params = {f"hyperparams.{key}": value for key, value in zip(keys, point, strict=True)}
        configs.append(Config(params, [counts | {"returns": each} for each in seeds], shared=params))
    # The data has no defaults, so the first of its points stands for the baseline.
    hyperparams = {key: {"uniform": [0, 1]} for key in keys}
    pool = Pool(
        {"env": name, "algo": "arlbench:Learner", "total_timesteps": 1000, "hyperparams": hyperparams},
        configs,
    )
    means = returns[:, :, -1].mean(axis=1).tolist()
    return Landscape(name, algo, name.partition("_")[0], pool, worst, median(means), max(means))
