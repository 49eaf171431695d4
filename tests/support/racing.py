"""A race for the best agent in the simulator, on learning curves that go by the clock.

Ten minutes on two workers, in which a larger `x` learns faster:

    state = race(lambda trial, seconds: x_of(trial) * seconds, budget=600, workers=2, openers=[0.2, 0.9]).run()
"""

import math
from collections.abc import Callable
from typing import Any

from simulation import Simulation, Step, X, space

from tunerl.findings import ranking
from tunerl.planning.evaluation_plan import plan_race_evaluations
from tunerl.planning.race_plan import seconds_of_finalist
from tunerl.runs.records import Evaluation, Trial
from tunerl.runs.tasks import Task
from tunerl.spec.model import UNLIMITED_STEPS
from tunerl.spec.sharing import StepTiming
from tunerl.tuning.job import StepResult

# A trial's score after so many seconds of training, or a failure.
Curve = Callable[[Trial, float], float | StepResult]
STEPS_A_SECOND = 1000
EPISODES = 10
EARLY_EPISODES = 2
OPENERS = [0.1, 0.2, 0.3, 0.9, 0.4, 0.6, 0.7, 0.8]


def x_of(trial: Trial) -> float:
    return trial.params[X]


def steady(trial, seconds):
    return x_of(trial) * math.log1p(seconds)


def winners_x(state):
    return x_of(ranking.winner(state))


def by_x(state, x):
    return next(trial for trial in state.trials.values() if x_of(trial) == x)


def race(
    curve: Curve,
    budget: float | None = 600,
    *,
    steps: int = UNLIMITED_STEPS,
    search: dict[str, Any] | None = None,
    env: dict[str, Any] | None = None,
    algos: list[str] | None = None,
    callbacks: list[str] | None = None,
    **options: Any,
) -> Simulation:
    """`search` and `env` are laid over the space file, and `options` go to `Simulation`."""
    spec = space(
        total_timesteps=steps,
        search={"goal": "agent", "time_budget": budget} | (search or {}),
        eval={"episodes": EPISODES, "early_episodes": EARLY_EPISODES},
    )
    # The simulated env has no known limits.
    spec["env"] = {"id": "Made-up-v0"} | (env or {})
    spec["callbacks"] = callbacks or []
    if algos is not None:
        spec["algo"] = {"choice": algos}
    if budget is not None:
        finalist = seconds_of_finalist(
            budget, budget, options.get("workers", 1), spec["search"].get("trials")
        )
        options.setdefault("evaluation_interval", plan_race_evaluations(finalist, 0.001, 0.001).interval)
    return Simulation(spec, lambda step: _play(step, curve), **options)


def with_env_share(share, curve, workers=2):
    """A race on eight envs that take this share of a training's time, and that can be stepped on several cores."""
    timing = StepTiming(share / STEPS_A_SECOND, slowdown=1, exchange_seconds=0, envs_per_process=1)
    task = Task(name="Made-up-v0", chance=-1, step_timing=timing)
    return race(curve, workers=workers, openers=OPENERS, env={"n_envs": 8}, tasks=[task])


def far_ahead(trial, seconds):
    return (10 if x_of(trial) == 0.9 else x_of(trial)) * math.log1p(seconds)


def _play(step: Step, curve: Curve) -> Evaluation | StepResult:
    """Trains to the next evaluation, as a worker would: by the clock or by the steps, whichever is sooner."""
    trial = step.trial
    horizon = trial.horizon
    evaluations_left = horizon.evaluations - trial.index
    seconds = (trial.planned_steps - trial.timesteps) / STEPS_A_SECOND / evaluations_left
    if horizon.seconds is not None:
        seconds = min(seconds, max(horizon.seconds - trial.seconds, 0) / evaluations_left)
    total = trial.seconds + seconds
    value = curve(trial, total)
    if isinstance(value, StepResult):
        return value
    timesteps = max(round(total * STEPS_A_SECOND), 1)
    best = value, timesteps
    if trial.evaluations and (last := trial.evaluations[-1]).best_value > value:
        best = last.best_value, last.best_timesteps
    return Evaluation(
        index=step.index,
        seed=step.seed,
        timesteps=timesteps,
        gradient_steps=timesteps // 10,
        train_seconds=0.99 * total,
        eval_seconds=0.01 * total,
        steps_per_second=STEPS_A_SECOND,
        mean_reward=value,
        training_return=value,
        std_reward=1.0,
        mean_length=100,
        episodes=EPISODES if evaluations_left == 1 or horizon.plays_all_episodes else EARLY_EPISODES,
        best_value=best[0],
        best_timesteps=best[1],
    )
