"""Finds out whether a run's env still behaves as it did when the run began."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, stdev

from tunerl.checks.contract import ContractError
from tunerl.checks.preflight import last_seed
from tunerl.checks.probe import EnvFacts, Prober
from tunerl.export.selection import replay
from tunerl.findings import ranking
from tunerl.preparation.progress import with_progress
from tunerl.processes.supervision import run_supervised
from tunerl.runs.journal import JournalFile
from tunerl.runs.state import RunState
from tunerl.runs.tasks import Task
from tunerl.spec.seeds import SeedPlan
from tunerl.spec.task import EnvBehaviour, differences
from tunerl.usercode.code_root import CodeRoot

# In standard errors of a difference. A false alarm stops a resume, so it must be rare.
_CLEAR_GAP = 4
_LEAST_EPISODES = 5


@dataclass(frozen=True)
class Change:
    """A change in an env's behaviour, with the evidence for it."""

    evidence: str
    behaviours: list[EnvBehaviour]
    """Each task's behaviour as it is now."""


def changed_env(journal: JournalFile, code: CodeRoot, say: Callable[[str], None]) -> Change | None:
    """How an env has changed since the run began, or None if no change is found.

    Call it within `code.entered()`. An env that fails now, or failed then, is compared up to the failure.
    """
    state = journal.state
    if not any(trial.curve or trial.checkpoint for trial in state.trials.values()):
        return None
    try:
        facts = _probe_tasks(state, code, say)
    except ContractError:
        if any(task.behaviour.fingerprint for task in state.tasks):
            raise
        return None  # the env was never held to the contract, so breaking it is no change
    for index, (task, now) in enumerate(zip(state.tasks, facts, strict=True)):
        if evidence := _find_evidence(journal, code, index, now):
            place = f"on {task.name}, " if task.is_listed else ""
            return Change(place + evidence, [env.behaviour for env in facts])
    return None


def _probe_tasks(state: RunState, code: CodeRoot, say: Callable[[str], None]) -> list[EnvFacts]:
    search = state.settings.search
    params = state.baseline.params
    facts = []
    for task, space in zip(
        with_progress(state.tasks, "Checking", say), state.space.on_each_env(params), strict=True
    ):
        config = space.config(params)
        largest_seed = last_seed(config, state.experiment.kind != "training")
        prober = Prober(code, search.trial_timeout, largest_seed, say)
        needs_random_score = task.chance is not None or state.is_search
        episodes = _random_episodes(state, task) if needs_random_score else 0
        facts.append(prober.probe_splits(config, SeedPlan(search.seed).random_policy, episodes))
    return facts


def _random_episodes(state: RunState, task: Task) -> int:
    """How many episodes the random policy played when the run began. Only the same ones give the same score."""
    return task.chance_episodes or state.settings.eval.episodes


def _find_evidence(journal: JournalFile, code: CodeRoot, index: int, now: EnvFacts) -> str | None:
    state = journal.state
    before = state.tasks[index].behaviour
    if names := differences(before.fingerprint, now.behaviour.fingerprint):
        return f"for the same seeds and actions it gives other {', '.join(names)}"
    if not state.env_was_changed and (evidence := _by_random_policy(state, state.tasks[index], now)):
        return evidence
    if before.source not in (None, now.behaviour.source) and now.behaviour.repeats:
        return _by_best_model(journal, code, index)
    return None


def _by_random_policy(state: RunState, task: Task, now: EnvFacts) -> str | None:
    """Evidence of a change from the random policy's score, or None.

    This covers an env that ignores its seed, and a run that has no fingerprint.
    """
    before = task.chance
    values = now.random_score.by_episode(state.metric) if now.random_score else []
    has_same_episodes = len(values) == _random_episodes(state, task) and not now.kind.is_slow
    is_exact = now.behaviour.repeats and has_same_episodes
    if (
        before is None
        or not all(map(math.isfinite, values))
        or not (is_exact or len(values) >= _LEAST_EPISODES)
    ):
        return None
    noise = 0 if is_exact else math.hypot(task.chance_error, stdev(values) / len(values) ** 0.5)
    if math.isclose(fmean(values), before, rel_tol=0.02, abs_tol=_CLEAR_GAP * noise or task.chance_error):
        return None
    return f"random actions score {fmean(values):.4g}, and scored {before:.4g}"


def _by_best_model(journal: JournalFile, code: CodeRoot, task: int) -> str | None:
    """Evidence of a change from scoring the best model again, or None.

    Random actions may never reach what an edit has changed, such as a goal's reward.
    """
    state = journal.state
    spec = journal.state.settings
    # A callback may have changed the env, and a population's best model may have had other values.
    has_callbacks = any(task_spec.callbacks for task_spec in state.experiment.every_spec)
    if has_callbacks or spec.search.scheduler.changes_values:
        return None
    leaders = ranking.leaders(state)
    if not leaders:
        return None
    work = partial(replay, journal.folder, state, code, leaders[0], task)
    scores = run_supervised("Scoring the best model again", work, spec.search.trial_timeout)
    if scores is None:
        return None
    before, now = scores
    noise = before.std_reward * math.sqrt(2 / (before.episodes or spec.eval.episodes))
    # The model now plays on the CPU. A GPU rounds otherwise and draws other random numbers, so its episodes differed.
    gap = _CLEAR_GAP if leaders[0].gpu else _CLEAR_GAP / 2
    if math.isclose(now, before.mean_reward, rel_tol=0.02, abs_tol=gap * noise):
        return None
    return f"trial {leaders[0].id} scores {now:.4g} on the episodes where it scored {before.mean_reward:.4g}"
