"""The agent that two keys deliver, beside the Zoo's published scores and beside one config that trains alone.

    python benchmarks/best_agent.py [ROW ...] [--searches 3] [--no-peers] [--only-show]

A search has only `env` and `search.time_budget`, and is timed from outside. The peer gets the same time on one core,
with `tunerl train --time-budget`, and its best model is scored. Both go by the clock, so the machine must be quiet.
Every agent is scored on the same 50 episodes, which no search has seen.

Each result is added to agent_runs.jsonl as it ends, and the same command goes on with the rest. The tables and
docs/best-agent.png show whatever is there. Delete the lines that a change of the defaults has outdated.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean
from typing import Any

import own_unit_tasks
from kept import Kept, processor, spread, timed_search

import tunerl
from tunerl.report.spending import evaluation_share
from tunerl.runs.journal import read_run
from tunerl.runs.records import Trial

HERE = Path(__file__).parent
PICTURE = HERE.parent / "docs" / "best-agent.png"
_EPISODES = 50
_EPISODE_SEED = 77_000
# A rule of thumb for PPO that does well on most of these tasks.
_USUAL_PPO = {
    "learning_rate": {"value": 6e-4, "schedule": "linear"},
    "n_steps": 256,
    "batch_size": 128,
    "policy_kwargs": {"log_std_init": -1},
}


@dataclass(frozen=True)
class Row:
    env: str
    budget: int
    zoo_ppo: float | None = None
    """The Zoo's published score for PPO, or for a small task the score that solves it."""
    zoo_best: float | None = None
    keys: dict[str, Any] = field(default_factory=dict)
    env_keys: dict[str, Any] = field(default_factory=dict)

    @property
    def space(self) -> dict[str, Any]:
        env = {"factory" if self.has_own_units else "id": self.env} | self.env_keys
        return {"root": str(HERE), "env": env} | self.keys

    @property
    def has_own_units(self) -> bool:
        return self.env.startswith("own_unit_tasks:")

    @property
    def peer(self) -> dict[str, Any] | None:
        """The usual PPO on the Zoo's tasks, nothing on the small ones, and SB3's defaults on the others."""
        if self.zoo_best is not None:
            env = {"id": self.env, "n_envs": 8, "normalize": True}
            return {"env": env, "algo": "ppo", "hyperparams": _USUAL_PPO}
        return None if self.zoo_ppo is not None else self.space | {"algo": "ppo", "hyperparams": {}}


ROWS = {
    "Hopper": Row("Hopper-v5", 600, 2410, 3754),
    "HalfCheetah": Row("HalfCheetah-v5", 600, 5819, 12090),
    "Swimmer": Row("Swimmer-v5", 600, 282, 366),
    "Walker2d": Row("Walker2d-v5", 600, 3479, 4933),
    "Ant": Row("Ant-v5", 600, 1327, 5813),
    "BipedalWalker": Row("BipedalWalker-v3", 600, 288, 330),
    "CartPole": Row("CartPole-v1", 60, 475),
    "Pendulum": Row("Pendulum-v1", 60, -200),
    "LunarLander": Row("LunarLander-v3", 180, 200),
    "Hopper-sb3": Row("Hopper-v5", 300, keys={"engine": "sb3"}),
    "Hopper-1ms": Row("Hopper-v5", 300, env_keys={"wrappers": ["slow_step.SlowStep"]}),
    "Walker2d-sb3": Row("Walker2d-v5", 300, keys={"engine": "sb3"}),
    "Walker2d-1ms": Row("Walker2d-v5", 300, env_keys={"wrappers": ["slow_step.SlowStep"]}),
    "Inventory": Row("own_unit_tasks:Inventory", 120),
    "Trading": Row("own_unit_tasks:Trading", 120),
    "Heating": Row("own_unit_tasks:Heating", 120),
}


def score(export: Path) -> float:
    return round(tunerl.evaluate(export, episodes=_EPISODES, seed=_EPISODE_SEED)["mean_reward"], 1)


def _seconds_until(trial: Trial, steps: int) -> float:
    """How long the trial had trained at its evaluation after so many steps. Its best model need not be its last."""
    return next(
        each.train_seconds + each.eval_seconds for each in trial.evaluations if each.timesteps >= steps
    )


def searched(row: Row, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed_search(
            row.space | {"search": {"time_budget": row.budget, "seed": seed}}, Path(folder)
        )
        state = read_run(Path(folder) / "run")
        winner = state.trials[state.exported.trial]
        return {
            "score": score(Path(folder) / "run" / "best"),
            "seconds": seconds,
            "winner": winner.id,
            "steps": state.exported.agent.timesteps,
            "share_trained": round(winner.seconds / row.budget, 2),
            "share_of_model": round(_seconds_until(winner, state.exported.agent.timesteps) / row.budget, 2),
            "evaluation_share": round(evaluation_share(state), 3),
            "cpu": processor(),
            "algos": {trial.id: state.algo_of(trial) for trial in state.in_phase("search")},
            "curves": {
                trial.id: [[round(point.elapsed), round(point.value)] for point in trial.curve]
                for trial in state.in_phase("search")
            },
        }


def trained_alone(config: dict[str, Any], budget: int, seed: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "config.yaml"
        file.write_text(json.dumps(config | {"seed": seed, "search": {"time_budget": budget}}))
        command = [sys.executable, "-m", "tunerl", "train", str(file), "--out", f"{folder}/run"]
        subprocess.run(command, check=True, capture_output=True)
        return {"score": score(Path(folder) / "run"), "cpu": processor()}


def train_peers(kept: Kept, names: list[str], seed: int) -> None:
    """Trains the rows' peers two at a time, as each needs only one core."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        started = {
            key: pool.submit(trained_alone, ROWS[name].peer, ROWS[name].budget, seed)
            for name in names
            if ROWS[name].peer is not None and (key := f"{name} alone {seed}") not in kept.found
        }
        for key, training in started.items():
            kept.get(key, training.result)


def results_of(kept: Kept, name: str, kind: str) -> list[dict[str, Any]]:
    return [result for key, result in sorted(kept.found.items()) if key.split()[:2] == [name, kind]]


def reference_score(row: Row) -> float | None:
    """The score of the Zoo's PPO, the one that solves a small task, or that of a task's own rule."""
    if not row.has_own_units:
        return row.zoo_ppo
    task = getattr(own_unit_tasks, row.env.partition(":")[2])()
    return own_unit_tasks.score_rule(task, range(_EPISODE_SEED, _EPISODE_SEED + _EPISODES))


def print_tables(kept: Kept) -> None:
    """A table for the Zoo's tasks and one for the others, and then how the searches of each used their time."""
    measured = [name for name in ROWS if results_of(kept, name, "race")]
    robots = [name for name in measured if ROWS[name].zoo_best]
    others = [name for name in measured if name not in robots]
    for names, heads in (
        (robots, ["Usual PPO alone", "The Zoo's PPO", "The Zoo's best"]),
        (others, ["SB3's defaults alone", "Solved, or the rule"]),
    ):
        if not names:
            continue
        print(f"| Task | Minutes | Searches | tunerl | {' | '.join(heads)} | Winners |")
        print(f"|---|{'---:|' * (3 + len(heads))}---|")
        for name in names:
            print(f"| {' | '.join(_cells(kept, name))} |")
        runs = [
            run | {"budget": ROWS[name].budget} for name in names for run in results_of(kept, name, "race")
        ]
        print("\n% of the budget used:", spread([100 * run["seconds"] / run["budget"] for run in runs]))
        for key in ("share_trained", "share_of_model", "evaluation_share"):
            print(f"{key} (%):", spread([100 * run[key] for run in runs]))
        print("Processors:", *sorted({run["cpu"] for run in runs}), end="\n\n")


def _cells(kept: Kept, name: str) -> list[str]:
    row = ROWS[name]
    runs = results_of(kept, name, "race")
    scores = [run["score"] for run in runs]
    peers = [run["score"] for run in results_of(kept, name, "alone")]
    reference = reference_score(row)
    cells = [name, f"{row.budget / 60:g}", str(len(runs)), _cell(scores), _cell(peers)]
    cells.append("" if reference is None else f"{reference:,.0f}")
    if row.zoo_best is not None:
        cells.append(f"{row.zoo_best:,} ({fmean(scores) / row.zoo_best:.0%})")
    return [*cells, ", ".join(run["algos"][run["winner"]].upper() for run in runs)]


def _cell(scores: list[float]) -> str:
    return spread(scores) if len(scores) > 1 else "".join(f"{value:,.0f}" for value in scores)


def draw_curves(kept: Kept) -> None:
    """For each of the Zoo's tasks, the best evaluation so far against minutes, with a line for each search."""
    from matplotlib.figure import Figure

    names = [name for name, row in ROWS.items() if row.zoo_best and results_of(kept, name, "race")]
    figure = Figure(figsize=(10, 2.7 * -(-len(names) // 3)), layout="constrained")
    for place, name in enumerate(names, 1):
        axes = figure.add_subplot(-(-len(names) // 3), 3, place)
        for run in results_of(kept, name, "race"):
            points = sorted(point for curve in run["curves"].values() for point in curve)
            best = [max(value for _, value in points[:count]) for count in range(1, len(points) + 1)]
            axes.step(
                [seconds / 60 for seconds, _ in points],
                best,
                "C0",
                where="post",
                label="best evaluation so far",
            )
            axes.plot(
                run["seconds"] / 60, run["score"], "kD", markersize=5, label="the agent, on fresh episodes"
            )
        axes.axhline(ROWS[name].zoo_ppo, color="C1", linestyle="--", label="the Zoo's PPO")
        axes.axhline(ROWS[name].zoo_best, color="grey", linestyle=":", label="the Zoo's best row")
        axes.set(title=name, xlabel="minutes", ylabel="return", xlim=(0, None))
        axes.spines[["top", "right"]].set_visible(False)
    handles = {line.get_label(): line for line in figure.axes[0].lines}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(PICTURE, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--searches", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--only-show", action="store_true")
    options = parser.parse_args()
    kept = Kept(HERE / "agent_runs.jsonl")
    # Seed by seed, so that a part of the work gives a whole table.
    for seed in range(1, 1 if options.only_show else options.searches + 1):
        for name in options.rows:
            kept.get(f"{name} race {seed}", partial(searched, ROWS[name], seed))
        if not options.no_peers:
            train_peers(kept, options.rows, seed)
    print_tables(kept)
    if any(ROWS[key.split()[0]].zoo_best for key in kept.found):
        draw_curves(kept)


if __name__ == "__main__":
    main()
