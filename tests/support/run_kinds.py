"""One simulated run of each kind that the report and the closing lines must describe, by name."""

import math
import random

from racing import race, x_of
from synthetic_runs import (
    RATE,
    SMALL_SPACE,
    TWO_ENVS,
    make_level_search,
    make_simulation,
    simulated_search,
    stop_when,
)

from tunerl.analysis.scales import Scale
from tunerl.findings import delivery, outcomes
from tunerl.runs import events
from tunerl.runs.clock import SimulatedClock
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import open_journal, read_run
from tunerl.runs.records import Evaluation
from tunerl.runs.tasks import Task
from tunerl.tuning.job import StepResult

# From random play to a solved task.
RANGES = {"CartPole-v1": (20, 475), "Acrobot-v1": (-500, -100)}


def with_export(path, warnings=()):
    """Records the export that a real command would have made, and returns the run's state."""
    state = read_run(path)
    trial = delivery.choose_trial_to_deliver(state)
    worse = delivery.worse_winner(state)
    returns = [trial.values_on(task)[-1] for task in range(trial.tasks_reached)]
    score = returns[0]
    agent = events.AgentScore(
        mean=score, low=score - 12, high=score + 7, episodes=30, timesteps=trial.timesteps
    )
    exported = events.Exported(
        trial=trial.id,
        seed=trial.seeds[0],
        mean_reward=score,
        winner=trial.source or trial.id,
        set_aside=worse and worse.id,
        agent=None if state.listed_tasks else agent,
        by_env={task.name: returns[index] for index, task in state.listed_tasks.items()},
        measures=[outcomes.scored_measures(state, trial, task) for task in range(trial.tasks_reached)],
    )
    with open_journal(RunFolder(path), SimulatedClock(), []) as journal:
        for warning in warnings:
            journal.warn(warning)
        journal.record(exported)
    return read_run(path)


def finished(simulation, warnings=()):
    simulation.run()
    return with_export(simulation.path, warnings)


def skill(step):
    """From 0 to 1. It grows as the trial trains, and with the learning rate."""
    quality = (math.log10(step.params.get(RATE, 1e-3)) + 5) / 3
    luck = random.Random(f"{step.seed}/{step.index}").gauss(0, 0.03)
    return quality * step.progress + luck


def on_two_envs(path, sign=1, **keys):
    """A run whose envs have scores of very different sizes. With a `sign` of -1, the baseline wins."""

    def score(step):
        low, high = RANGES[TWO_ENVS[step.task]]
        is_baseline = (step.trial.source or step.trial.id) == "0000"
        share = skill(step) if sign > 0 else skill(step) / 4 + 0.6 * is_baseline * step.progress
        return low + (high - low) * share

    tasks = [
        Task(name=name, is_listed=True, scale=Scale(low, high - low), chance=low, chance_in_test=low)
        for name, (low, high) in RANGES.items()
    ]
    search = {"trials": 16, "searcher": "random", "scheduler": "asha"}
    keys = {"search": search, "total_timesteps": 10_000} | keys
    return make_simulation(path, score, tasks=tasks, env=TWO_ENVS, **keys)


def with_limit(path, limit, **keys):
    """The more a config scores, the more energy it takes."""

    def play(step):
        share = skill(step)
        counts = (step.index, step.seed, 1000 * step.index, 1, step.index, 0.1, 1000)
        return Evaluation(*counts, 20 + 480 * share, 1, 100, info={"energy": 1 + 10 * share})

    search = {"trials": 8, "searcher": "random", "scheduler": "none", "require": limit}
    return make_simulation(path, play, search=search, **keys)


def with_algorithms(path):
    def score(step):
        return 20 + 300 * skill(step) + 150 * (step.params["algo"] == "dqn") * step.progress

    keys = {"algo": {"choice": ["ppo", "dqn"]}, "search": {"trials": 10, "searcher": "random"}}
    return make_simulation(path, score, **keys)


def with_everything(path):
    """Many keys, envs with long names, limits that nothing meets, failures, warnings and too little time."""
    envs = [{"id": "CartPole-v1", "name": f"a-robot-with-a-very-long-name-on-terrain-{n}"} for n in range(6)]
    keys = {f"key_with_a_long_name_{n}": {"uniform": [0, 1]} for n in range(20)}
    simulation = with_limit(
        path, ["info/energy <= 0.1", "mean_length <= 5"], env=envs, hyperparams=SMALL_SPACE | keys
    )
    play = simulation.score
    crash = StepResult("crashed", "OSError: " + "the simulator is gone, " * 30)

    def play_badly(step):
        if step.trial.id == "0002" or (step.phase == "test" and step.trial.repeat == 1):
            return crash
        return play(step)

    simulation.score = play_badly
    return finished(simulation, [f"Warning {n}: " + "something is odd. " * 20 for n in range(5)])


def live(simulation, trials):
    stop_when(simulation, lambda state: len(state.trials) > trials)
    return simulation.run()


def _better(path):
    simulated_search(path)
    return with_export(path)


def _race(path, **keys):
    def curve(trial, seconds):
        return 500 * x_of(trial) * (1 - math.exp(-seconds / 150))

    return finished(race(curve, workers=2, path=path, **keys))


def _on_two_envs_by_best_evaluation(path):
    search = {"trials": 6, "searcher": "random", "scheduler": "none", "objective": "best"}
    return finished(on_two_envs(path, search=search))


HIGH = [480, 490, 485, 480, 490]
LOW = [30, 40, 50, 35, 45]
FINISHED = {
    "better": _better,
    "worse": lambda path: finished(make_level_search(path, [100, 500, 200], LOW, HIGH)),
    "unclear": lambda path: finished(
        make_level_search(path, [200, 300], [190, 330, 250, 120, 300], [210, 150, 280, 240, 190])
    ),
    "set-aside": lambda path: finished(
        make_level_search(path, [100, 500], [300, 310, 290, 480, 300], [470, 490, 485, 470, 490])
    ),
    "baseline-won": lambda path: finished(make_level_search(path, [500, 100], baseline=HIGH)),
    "untested": lambda path: finished(make_level_search(path, [100, 500], confirm=False)),
    "seeds-failed": lambda path: finished(make_level_search(path, [100, 500], [400, 420], [None, None])),
    "out-of-time": lambda path: finished(
        make_level_search(path, [100, 200], total_timesteps=40_000, search={"time_budget": 10})
    ),
    "two-envs": lambda path: finished(on_two_envs(path)),
    "two-envs-untested": lambda path: finished(on_two_envs(path, confirm=False)),
    "two-envs-best": _on_two_envs_by_best_evaluation,
    "two-envs-baseline-won": lambda path: finished(on_two_envs(path, sign=-1)),
    "algorithms": lambda path: finished(with_algorithms(path)),
    "limits-met": lambda path: finished(with_limit(path, "info/energy <= 5.6")),
    "limits-missed": lambda path: finished(with_limit(path, "info/energy <= 0.1")),
    "race": _race,
    "race-solved": lambda path: _race(path, search={"target": 40}, openers=[0.9]),
    "race-replayed": lambda path: _race(path, env={"sequential": True}),
    "seeds": lambda path: finished(
        make_simulation(
            path, lambda step: 500 * skill(step), "seeds", search={"trials": 5, "scheduler": "none"}
        )
    ),
    "everything": with_everything,
}
