"""Whether the three-line file reaches the results that the Zoo publishes for its tuned recipes.

    python benchmarks/published_results.py [ROW ...]

Each row is one search with every default: the built-in space, one env, no normalisation. The Zoo's figure is one
agent's mean and standard deviation over many episodes. Our exported agent is scored in the same way, but it is the best
checkpoint of nine trainings. The test score is the stricter figure: the final model of each of five further seeds.

Runs are kept in results/published/. Stop at any time, and the same command continues. Nothing is timed.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import tunerl

RUNS = Path(__file__).parents[1] / "results" / "published"
EPISODES = 300


@dataclass(frozen=True)
class Row:
    algo: str
    env: str
    steps: int
    zoo_steps: int
    zoo_mean: float
    zoo_spread: float


# The Zoo's figures are from benchmark.md in DLR-RM/rl-baselines3-zoo. Its lander is LunarLander-v2.
ROWS = {
    "ppo-cartpole": Row("ppo", "CartPole-v1", 100_000, 100_000, 500, 0),
    "ppo-pendulum": Row("ppo", "Pendulum-v1", 100_000, 100_000, -172.2, 104.2),
    "ppo-acrobot": Row("ppo", "Acrobot-v1", 150_000, 1_000_000, -73.5, 18.2),
    "ppo-lunarlander": Row("ppo", "LunarLander-v3", 400_000, 1_000_000, 242.1, 31.8),
    "dqn-cartpole": Row("dqn", "CartPole-v1", 50_000, 50_000, 500, 0),
    "sac-pendulum": Row("sac", "Pendulum-v1", 10_000, 20_000, -157.0, 88.7),
}


def measure(name: str) -> list[str]:
    row, folder = ROWS[name], RUNS / f"{name}-{ROWS[name].steps}"
    if folder.exists():
        run = tunerl.resume(folder)
    else:
        run = tunerl.search({"env": row.env, "algo": row.algo, "total_timesteps": row.steps}, folder)
    test, agent = run.best.test, tunerl.evaluate(folder / "best", episodes=EPISODES)
    return [
        f"{row.algo.upper()} {row.env}",
        f"{row.zoo_steps:,}",
        f"{row.zoo_mean:.0f} ± {row.zoo_spread:.0f}",
        f"{row.steps:,}",
        f"{agent['mean_reward']:.0f} ± {agent['std_reward']:.0f}",
        f"{test.mean:.0f} ({test.low:.0f} to {test.high:.0f})",
        " / ".join(
            "yes" if mean >= row.zoo_mean - row.zoo_spread else "no"
            for mean in (agent["mean_reward"], test.mean)
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    names = parser.parse_args().rows
    for name in set(names) - ROWS.keys():
        parser.error(f"{name}: no such row. Use {', '.join(ROWS)}.")
    header = ["Work", "Zoo's steps", "Zoo's agent", "Our steps", "Our agent", "Our test score (95%)"]
    header.append("Within the spread (agent / test)")
    for cells in (header, ["---"] * len(header), *map(measure, names)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
