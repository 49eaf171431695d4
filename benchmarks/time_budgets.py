"""How much of a time budget a search uses, and whether `check` foresees a search that has none.

    python benchmarks/time_budgets.py [--searches 3]

Times are of the whole command, from outside, so it needs a quiet machine. Cells have the mean and the range over
the searches. Stop at any time, and the same command continues.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from kept import RESULTS, Kept, spread, timed_search

import tunerl
from tunerl.spec.loading import load_spec

_DEMO = load_spec(Path(__file__).parents[1] / "search_spaces" / "pendulum_ppo.yaml").spec
ROWS = {
    "The demo": ("ppo", _DEMO.env.id, _DEMO.total_timesteps, _DEMO.search.time_budget),
    "The README's three lines": ("ppo", "Pendulum-v1", 50_000, None),
    "PPO, Pendulum, 100,000 steps": ("ppo", "Pendulum-v1", 100_000, 180),
    "DQN, CartPole, 10,000 steps": ("dqn", "CartPole-v1", 10_000, 45),
    "SAC, Pendulum, 100,000 steps": ("sac", "Pendulum-v1", 100_000, 60),
}


def measured(algo: str, env: str, steps: int, budget: float | None, seed: int) -> dict[str, Any]:
    space = {
        "env": env,
        "algo": algo,
        "total_timesteps": steps,
        "search": {"seed": seed, "time_budget": budget},
    }
    foreseen = budget or tunerl.check(space)["estimated_seconds"]
    with tempfile.TemporaryDirectory() as folder:
        seconds = timed_search(space, Path(folder))
        run = tunerl.open_run(Path(folder) / "run")
        agent = tunerl.evaluate(run.path / "best", episodes=50)["mean_reward"]
        return {
            "seconds": seconds,
            "share": 100 * seconds / foreseen,
            "agent": agent,
            "verdict": run.best.verdict,
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--searches", type=int, default=3)
    seeds, kept = range(1, parser.parse_args().searches + 1), Kept(RESULTS / "time_budgets.jsonl")
    print("| Search | Budget (s) | Seconds | % of the budget or estimate | Agent | Verdicts |")
    print("|---|---:|---:|---:|---:|---|")
    for name, row in ROWS.items():
        runs = [kept.get(f"{row} {seed}", partial(measured, *row, seed)) for seed in seeds]
        cells = [spread([each[key] for each in runs]) for key in ("seconds", "share", "agent")]
        verdicts = ", ".join(each["verdict"] or "untested" for each in runs)
        print(
            f"| {name} | {round(row[-1] or 0) or 'none'} | {' | '.join(cells)} | {verdicts} |".replace(
                "| 0 |", "| none |", 1
            )
        )


if __name__ == "__main__":
    main()
