"""tunerl against the RL Baselines3 Zoo with Optuna, on the Zoo's own PPO space.

    python benchmarks/versus_zoo.py                  # the full run: about two and a half hours on two cores
    python benchmarks/versus_zoo.py --list           # its rows, and the time that each still needs
    python benchmarks/versus_zoo.py time:cartpole:6x30000 agent:pendulum:12x40000:1
    python benchmarks/versus_zoo.py --tables

Install beside tunerl: `pip install rl_zoo3==2.9.2 Box2D`.

A row is PART:TASK:TRIALSxSTEPS[:REPEAT]. The tasks are cartpole, pendulum and lunarlander. The repeat sets the
seeds.

  time   The same search by the Zoo (`zoo`), by tunerl without confirmation (`tunerl`), and by tunerl with
         `engine: sb3` (`sb3`).
  agent  The Zoo's search, shared with the `time` row. Then tunerl gets the Zoo's time, with confirmation
         inside it (`budget`). Plain SB3 trains both winners on ten further seeds (`retrain`).

Searches run in turn and are timed from outside, start-up included, so they need a quiet machine. Retraining
is not timed. Each finished measurement is kept: stop at any time, and the same command continues. After an
install or a change to the fast engine, run a tiny row first, so that no row pays for compiling:

    python benchmarks/versus_zoo.py time:cartpole:4x3200 time:pendulum:4x3200 --results results/warm-up.jsonl

Both tools get the same space, steps, evaluations, episodes and cores, and what the Zoo keeps from its recipe:
n_envs, gSDE on Pendulum, and no normalisation. The Zoo runs TPE with its median pruner, in one
single-threaded process for each core, on a shared journal. What differs belongs to the tools:

- tunerl runs TPE too, and stops trials by ASHA, so the table also gives the steps that each tool trained.
- tunerl's first trial is SB3's defaults, and it exports the winner and writes a report within its time.
- The Zoo evaluates in mid-rollout, so its score precedes the last update. tunerl evaluates after updates,
  and only once where a rollout spans several marks.
- The tools draw different configs, whose cost varies a hundredfold. One repeat's ratio is therefore rough.
"""

import argparse
import shutil
import signal
import sys
from datetime import UTC, datetime
from multiprocessing import get_context
from pathlib import Path

from versus_zoo_retraining import retrain
from versus_zoo_rows import CORES, FULL_RUN, RETRAINING_SEEDS, SEARCHES, Results, Size, parse_row
from versus_zoo_searches import kept_from_recipe, search_with_tunerl, search_with_zoo
from versus_zoo_tables import print_tables

KINDS = ("zoo", "tunerl", "sb3", "budget", "retrain")
RESULTS = Path(__file__).parents[1] / "results" / "versus_zoo.jsonl"
# Rough figures, for the estimates alone.
_SHARE_OF_ZOO_TIME = {"zoo": 1, "tunerl": 0.15, "sb3": 1, "budget": 1}
_ZOO_SECONDS_PER_STEP = 2e-3
_SECONDS_PER_ENV_STEP = 1e-4
_SECONDS_PER_BATCH = 3e-3
_TYPICAL_WINNER = {"n_epochs": 10, "batch_size": 64}


def estimated_seconds(results: Results, size: Size, kind: str) -> float:
    if kind != "retrain":
        zoo = results.search(size, "zoo")
        seconds = zoo["seconds"] if zoo else size.trials * size.steps * _ZOO_SECONDS_PER_STEP / CORES
        return seconds * _SHARE_OF_ZOO_TIME[kind]
    seconds = 0.0
    for search in (results.search(size, each) for each in SEARCHES["agent"]):
        winner = search["winner"] if search else {}
        cost = _TYPICAL_WINNER | winner
        per_step = _SECONDS_PER_ENV_STEP + _SECONDS_PER_BATCH * cost["n_epochs"] / cost["batch_size"]
        seconds += (RETRAINING_SEEDS - len(results.retrained(size, winner))) * size.steps * per_step / CORES
    return seconds


def measure_search(results: Results, size: Size, kind: str) -> None:
    zoo = results.search(size, "zoo")
    if kind == "budget" and zoo is None:
        raise SystemExit(f"{size}: `budget` takes its time from the Zoo's search. Add `zoo` to --only.")
    folder = results.path.resolve().with_suffix(".runs") / f"{size}:{kind}".replace(":", "-")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if kind == "zoo":
        record = search_with_zoo(size, folder)
    else:
        budget = zoo["seconds"] if zoo and kind == "budget" else None
        record = search_with_tunerl(size, folder, "sb3" if kind == "sb3" else "fast", budget)
    results.add(size, kind, record | {"cores": CORES, "at": datetime.now(UTC).isoformat(timespec="seconds")})
    print(f"  took {record['seconds']:.0f} s", file=sys.stderr)


def retrain_winners(results: Results, size: Size) -> None:
    n_envs, _ = kept_from_recipe(size)
    winners = [search["winner"] for kind in SEARCHES["agent"] if (search := results.search(size, kind))]
    jobs = [
        (size, n_envs, winner, number)
        for winner in winners
        for number in range(RETRAINING_SEEDS)
        if number not in results.retrained(size, winner)
    ]
    with get_context("spawn").Pool(CORES) as pool:
        for record in pool.imap_unordered(retrain, jobs):
            results.add(size, "retrain", record)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=FULL_RUN, help="in the order to run them")
    parser.add_argument(
        "--only", nargs="+", choices=KINDS, default=KINDS, help="take only these measurements"
    )
    parser.add_argument(
        "--again", nargs="+", choices=KINDS[:-1], default=(), help="repeat these, though kept"
    )
    parser.add_argument("--list", action="store_true", help="estimate what is left to do, and run nothing")
    parser.add_argument("--tables", action="store_true", help="print the tables, and run nothing")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the JSON-lines file")
    return parser.parse_args()


def main() -> None:
    options = _options()
    results = Results(options.results)
    # An exit, unlike the default action, also ends the search that is under way.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    rows = [] if options.tables else [parse_row(text) for text in options.rows]
    for _, size in rows:
        kept_from_recipe(size)  # refuses a bad size before anything has run
    seen, total = set(), 0.0
    for part, size in rows:
        estimates = {}
        for kind in SEARCHES[part] + (("retrain",) if part == "agent" else ()):
            kept = kind != "retrain" and kind not in options.again and results.search(size, kind)
            minutes = estimated_seconds(results, size, kind) / 60
            if kept or not minutes or kind not in options.only or (size, kind) in seen:
                continue
            seen.add((size, kind))
            estimates[kind] = minutes
            if options.list:
                continue
            print(f"{part}:{size} {kind}, about {minutes:.1f} min", file=sys.stderr)
            if kind == "retrain":
                retrain_winners(results, size)
            else:
                measure_search(results, size, kind)
        total += sum(estimates.values())
        if options.list:
            shares = ", ".join(f"{kind} {minutes:.1f}" for kind, minutes in estimates.items())
            print(f"{f'{part}:{size}':32} {sum(estimates.values()):5.1f} min  ({shares or 'nothing to do'})")
    if options.list:
        print(f"{'In all, roughly':32} {total:5.1f} min")
    else:
        print_tables(results)


if __name__ == "__main__":
    main()
