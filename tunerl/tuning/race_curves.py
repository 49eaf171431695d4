"""What a trial's learning curve says in a race: how good it is, where it is heading, and whether it is stuck."""

import math
from dataclasses import dataclass

from tunerl.findings.chance import could_be_chance, size_of_result
from tunerl.findings.outcomes import promise
from tunerl.findings.race_results import distinct_models
from tunerl.planning.race_plan import RacePolicy
from tunerl.runs.records import Point, Trial
from tunerl.runs.state import RunState


def results(state: RunState, trial: Trial) -> list[float]:
    """The result of each of the trial's models. Larger is better.

    An early evaluation has few episodes, while training has played many more at no cost. So where both are scored
    alike, a result is the mean of the two.
    """
    uses_training = _training_shows_score(state)
    values = []
    trained = None
    for point, evaluation in distinct_models(state, trial):
        if uses_training and evaluation.training_return is not None:
            trained = evaluation.training_return
        value = point.value if trained is None else (point.value + trained) / 2
        values.append(state.metric.gain(promise(state, value, point.excess)))
    return values


def _training_shows_score(state: RunState) -> bool:
    """Whether a training episode's return measures what an evaluation does.

    A callback may change the training envs. With a curriculum, the trial that advances would seem to get worse.
    """
    spec = state.experiment.first
    env = spec.env
    is_same_env = not env.eval_kwargs and env.eval_wrappers is None and env.eval_vec_wrappers is None
    return state.metric.name == "mean_reward" and is_same_env and not spec.callbacks


def level(values: list[float], window: int) -> float:
    """The best of the last `window` results."""
    return max(values[-window:], default=-math.inf)


def scatter(values: list[float], window: int) -> float:
    """How far apart the last `window` results lie."""
    return max(values[-window:], default=0) - min(values[-window:], default=0)


def has_collapsed(values: list[float], window: int) -> bool:
    """Whether the last `window` results have all lost over half of what the trial had gained since its first."""
    return level(values, window) < (values[0] + max(values)) / 2


def has_stalled(state: RunState, trial: Trial, policy: RacePolicy) -> bool:
    """Whether the trial has learnt something, and its return has then hardly changed for half of its training.

    Many tasks have such a trap, as when a robot learns to stand still. A trial that finds it leads early on, and seldom
    gets further. A few episodes can also score alike while a trial learns, so training must be at that level too.
    """
    if not _training_shows_score(state) or state.criteria.then is not None:
        return False
    evaluations = [evaluation for _, evaluation in distinct_models(state, trial)]
    if len(evaluations) < policy.window:
        return False
    recent = evaluations[-max(policy.window, len(evaluations) // 2) :]
    returns = [evaluation.mean_reward for evaluation in recent]
    training_returns = [
        evaluation.training_return for evaluation in recent if evaluation.training_return is not None
    ]
    if not training_returns or could_be_chance(state, returns[-1]):
        return False
    returns.append(state.metric.best(training_returns))
    size = size_of_result(state, state.metric.gain(state.metric.best(returns)))
    return max(returns) - min(returns) < policy.stall_share * size


def outlook(values: list[float], models_left: float, window: int, optimism: float) -> float:
    """The level that a trial with these results may reach if it trains for the rest of the race.

    Learning curves tend to gain about as much each time that the training doubles:

        outlook = level + optimism * (level - level at half of its training) * log2(whole training / training so far)

    So a trial that is low but rising can come before one that is stuck higher up, as long as there is time.
    """
    done = len(values)
    now = level(values, window)
    if done < 2:
        return now
    half = done // 2
    gain_per_doubling = max(now - level(values[:half], window), 0) / math.log2(done / half)
    return now + optimism * gain_per_doubling * math.log2(1 + models_left / done)


@dataclass(frozen=True)
class _Reading:
    last_point: Point | None
    results: list[float]
    has_stalled: bool


class RaceCurves:
    """The `results` and `has_stalled` of each trial, which are worked out anew only when it has a new evaluation.

    A race ranks all its trials after every report, and most of them have not changed since the last one.
    """

    def __init__(self, state: RunState, policy: RacePolicy) -> None:
        self._state = state
        self._policy = policy
        self._readings: dict[str, _Reading] = {}

    def results(self, trial: Trial) -> list[float]:
        return self._read(trial).results

    def has_stalled(self, trial: Trial) -> bool:
        return self._read(trial).has_stalled

    def _read(self, trial: Trial) -> _Reading:
        last_point = trial.curve[-1] if trial.curve else None
        reading = self._readings.get(trial.id)
        if reading is None or reading.last_point is not last_point:
            is_stalled = has_stalled(self._state, trial, self._policy)
            reading = _Reading(last_point, results(self._state, trial), is_stalled)
            self._readings[trial.id] = reading
        return reading
