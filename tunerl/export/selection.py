"""Picks a config's best model from a run, and exports it."""

import math
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import pstdev
from typing import Any

from tunerl.caller import action
from tunerl.errors import InputError
from tunerl.export.folder import export_folders
from tunerl.export.sampled_actions import is_worth_trying
from tunerl.export.writing import describe_episodes, write_export
from tunerl.findings import delivery, ranking
from tunerl.findings.outcomes import CLEAR_GAP
from tunerl.findings.race_results import steps_to_repeat
from tunerl.findings.seed_scores import SeedScores
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.records import Evaluation, Trial
from tunerl.runs.state import RunState
from tunerl.spec.config import TrainConfig
from tunerl.spec.criteria import Standing
from tunerl.spec.model import MOST_MODELS_COMPARED
from tunerl.spec.seeds import SeedPlan
from tunerl.training.evaluation import Evaluator
from tunerl.training.snapshots import Snapshot
from tunerl.usercode.code_root import CodeRoot


@dataclass(frozen=True)
class _Model:
    trial: Trial
    seed: int
    snapshot: Snapshot

    @property
    def evaluations(self) -> list[Evaluation]:
        """The evaluations of the training that this model comes from."""
        return [evaluation for evaluation in self.trial.evaluations if evaluation.seed == self.seed]


@dataclass(frozen=True)
class _Entry:
    """A model with its results on the episodes that all of a config's models play."""

    model: _Model
    standing: Standing
    values: list[float]
    """The metric in each episode."""


@dataclass(frozen=True)
class Exporter:
    """Exports a run's models. Use it within `code.entered()`.

    A config may have several models, from its search trial and from its confirmation seeds. Each was scored on
    other episodes, so the best score may be luck. The leading models therefore play the same fresh episodes, twice
    as many as an evaluation has, and the best of them there is exported.

    :param most_compared: How many of a config's models, those with the best evaluations, play common episodes.
    :param repeats_choice: Whether to take the model that the run's own export has, if that is among the candidates.
    """

    folder: RunFolder
    state: RunState
    code: CodeRoot
    most_compared: int = MOST_MODELS_COMPARED
    repeats_choice: bool = False

    def export_config(self, trial: Trial, to: Path) -> dict[Path, dict[str, Any]]:
        """Exports the best of all the models that were trained with this trial's config."""
        return self.export_trials(_trainings_of(self.state, trial), to)

    def export_trials(self, trials: list[Trial], to: Path) -> dict[Path, dict[str, Any]]:
        """Exports the best model of these trials, which share a config. Returns each export's metrics, by its folder.

        There is an export for each task that the first trial reached.
        """
        places = export_folders(self.state, trials[0], to)
        return {
            place: self._export(self._choose(trials, task), task, place) for task, place in enumerate(places)
        }

    def _choose(self, trials: list[Trial], task: int) -> _Model:
        state = self.state
        first = trials[0]
        stored = [model for trial in trials for model in _read_models(self.folder, trial, task)]
        models = [model for model in stored if model.snapshot.is_whole]
        if stored and not models:
            raise InputError(
                f"The model of trial {first.id} is damaged. {action('resume')} trains the winner's again."
            )
        if not models:
            raise InputError(f"Trial {first.id} is {first.state} and has no model. Name another trial.")
        models = [model for model in models if _follows_config(state, model)] or models
        if self.repeats_choice and (earlier := state.exported) is not None:
            chosen_before = (earlier.trial, earlier.seed)
            models = [model for model in models if (model.trial.id, model.seed) == chosen_before] or models
        if len(models) > 1 and not state.is_held_out(first):
            models.sort(key=lambda model: _best_standing(state, model), reverse=True)
        return _best_on_common_episodes(models[: self.most_compared], state, self.code, task)

    def _export(self, model: _Model, task: int, to: Path) -> dict[str, Any]:
        state = self.state
        trial = model.trial
        peak = _saved_evaluation(state, model) if trial.curve else None
        about: dict[str, Any] = {"training_seed": model.seed}
        about["timesteps"] = peak.timesteps if peak else trial.saved_steps
        params = trial.params
        is_population_member = state.settings.search.scheduler.changes_values and trial.phase == "search"
        if peak and (is_population_member or trial.candidate.earlier):
            about["schedule"] = schedule(state, trial, peak.index)
            params = about["schedule"][-1]["params"]
        if trial.horizon.seconds is not None or trial.horizon.may_grow:
            about["repeats_roughly"] = True
        if test := self._test_of(model, task):
            about["test"] = test.to_json()
        if (worse := delivery.worse_winner(state)) and worse.candidate == trial.candidate:
            about["tested_worse"] = True
        elif worse and ranking.is_baseline(state, trial):
            about["in_place_of"] = worse.id
        if state.experiment.kind != "training":
            about = {"trial": trial.id, "source": trial.source} | about | {"params": params}
        config = _config_as_trained(state.space.config(params, task), trial, task)
        config = config.seeded(model.seed, trial.eval_seed)
        about |= describe_episodes(state.tasks[task].behaviour, config)
        tries_sampling = peak is not None and is_worth_trying(config, peak, state.tasks[task])
        return write_export(to, model.snapshot, config, self.code, about, tries_sampling)

    def _test_of(self, model: _Model, task: int) -> SeedScores | None:
        """The test scores on this task, for a model of the winner's config or of the baseline's."""
        best = ranking.best(self.state)
        if best is None or not _follows_config(self.state, model):
            return None
        result = best.by_env.get(self.state.tasks[task].name, best)
        if ranking.is_baseline(self.state, model.trial):
            return result.baseline
        winner = self.state.trials[best.trial]
        is_tested = model.trial.candidate == winner.candidate and ranking.tests_schedule(self.state, winner)
        return result.test if is_tested else None


def _follows_config(state: RunState, model: _Model) -> bool:
    """Whether the model was trained on its trial's config.

    In a population it may not be: a member's best model may date from before that member copied another.
    """
    trial = model.trial
    if not trial.exploits:
        return True
    index = _saved_evaluation(state, model).index
    trained_on = next(point.candidate for point in trial.curve if point.index == index)
    return all(trained_on.at(step).id == trial.candidate.at(step).id for step in range(1, index + 1))


def _config_as_trained(config: TrainConfig, trial: Trial, task: int) -> TrainConfig:
    """The config with the trial's own length. For one that trained by the clock, that is the steps that it reached."""
    steps = trial.horizon.steps[task]
    if trial.horizon.may_grow:
        steps = steps_to_repeat(trial)
    elif trial.horizon.seconds is not None:
        steps = min(steps, trial.saved_steps // trial.tasks_reached)
    return config.with_steps(steps)


def has_model(folder: RunFolder, state: RunState, trial: Trial) -> bool:
    """Whether this trial's config can be exported."""
    trainings = _trainings_of(state, trial)
    n_tasks = len(export_folders(state, trial, folder.best))
    for task in range(n_tasks):
        models = (model for training in trainings for model in _read_models(folder, training, task))
        if not any(model.snapshot.is_whole for model in models):
            return False
    return True


def replay(
    folder: RunFolder, state: RunState, code: CodeRoot, trial: Trial, task: int
) -> tuple[Evaluation, float] | None:
    """Scores a trial's best model again on the same episodes.

    Returns the model's recorded evaluation and its new mean return, or None if the trial has no intact model.
    """
    model = next((model for model in _read_models(folder, trial, task) if model.snapshot.is_whole), None)
    if model is None:
        return None
    config = state.space.config(trial.params, task)
    if state.is_held_out(trial):
        config = config.held_out()
    with closing(Evaluator.beside_training(config, code)) as evaluator:
        evaluation = _saved_evaluation(state, model)
        episodes = evaluation.episodes or config.eval.episodes
        score = evaluator.score(model.snapshot.runner(config), episodes, trial.eval_seed)
    return evaluation, score.summary()["mean_reward"]


def _trainings_of(state: RunState, trial: Trial) -> list[Trial]:
    """The trials whose models compete for the export of this trial's config."""
    if ranking.is_baseline(state, trial) and delivery.worse_winner(state) is not None:
        return delivery.baseline_trainings(state)
    if state.is_race:
        return [trial]
    if not state.is_search:
        # In a set of seeds, all trials have the same config.
        return [other for other in state.in_phase("search") if other.state == "completed"] or [trial]
    trainings = [trial]
    for other in state.trials.values():
        is_repeat = other.source and other.candidate == trial.candidate
        if is_repeat and other.state == "completed" and not state.is_held_out(other):
            trainings.append(other)
    return trainings


def _gain(state: RunState, evaluation: Evaluation) -> float:
    return state.metric.gain(evaluation.value(state.metric) or 0)


def _best_standing(state: RunState, model: _Model) -> Standing:
    """The model's standing, on all the episodes that it has played."""
    last = model.evaluations[-1]
    if last.best_value is None:
        gain = _gain(state, _saved_evaluation(state, model))
    else:
        gain = state.metric.gain(last.best_value)
    return Standing.of(gain, last.best_excess, last.best_tiebreak)


def _saved_evaluation(state: RunState, model: _Model) -> Evaluation:
    """The evaluation at which this model was saved: its seed's best, or the last in a held-out trial."""
    evaluations = model.evaluations
    if state.is_held_out(model.trial):
        return evaluations[-1]
    # Evaluations may differ in their episodes, so the highest need not be that of the best model.
    at_best_step = [
        evaluation for evaluation in evaluations if evaluation.timesteps == evaluations[-1].best_timesteps
    ]
    return max(reversed(at_best_step or evaluations), key=lambda evaluation: _gain(state, evaluation))


def _read_models(folder: RunFolder, trial: Trial, task: int) -> list[_Model]:
    """Reads the best model of each of a trial's seeds on this task."""
    trial_store = folder.trial(trial.id)
    for _ in range(3):
        places = [(seed, trial_store.best_model(trial, seed)) for seed in trial.seeds_on(task)]
        with suppress(FileNotFoundError):
            models = [_Model(trial, seed, Snapshot.read(place)) for seed, place in places if place]
            if trial.checkpoint is None:
                return models
            if models and all(place and place.is_dir() for _, place in places):
                return models
        # In a live run the checkpoint may have been replaced since the journal was read.
        trial = read_run(folder.path).trials[trial.id]
    return []


def _best_on_common_episodes(models: list[_Model], state: RunState, code: CodeRoot, task: int) -> _Model:
    if len(models) == 1:
        return models[0]
    config = state.space.config(models[0].trial.params, task)
    episodes = 2 * config.eval.episodes
    seed = SeedPlan(state.settings.search.seed).selection
    entries = []
    with closing(Evaluator.of(config, code, episodes)) as evaluator:
        for model in models:
            try:
                score = evaluator.score(model.snapshot.runner(config), episodes, seed)
                standing = score.standing(state.criteria, _saved_evaluation(state, model).weights)
            except Exception:
                # One model that breaks the env must not cost the run its export. If all do, scoring says why.
                evaluator.close()
                continue
            entries.append(_Entry(model, standing, score.by_episode(state.metric)))
    return _best_entry(state, entries).model if entries else models[0]


def _best_entry(state: RunState, entries: list[_Entry]) -> _Entry:
    """The best of the models that meet the limits. `search.then` decides among those that can't be told from it."""

    def area(entry: _Entry) -> float:
        return 0 if state.is_held_out(entry.model.trial) else state.metric.gain(entry.model.trial.area)

    best = max(entries, key=lambda entry: (entry.standing, area(entry)))
    if state.criteria.then is None:
        return best
    # Two means of n episodes each differ with a standard error of sqrt(2 / n) standard deviations.
    margin = CLEAR_GAP * math.sqrt(2 / len(best.values)) * pstdev(best.values)
    least_gain = best.standing.gain - margin
    as_near_to_limits = [entry for entry in entries if entry.standing.nearness == best.standing.nearness]
    tied = [entry for entry in as_near_to_limits if entry.standing.gain >= least_gain]
    return max(tied, key=lambda entry: (entry.standing.tiebreak, entry.standing))


def schedule(state: RunState, trial: Trial, index: int) -> list[dict[str, Any]]:
    """The history of parameter values that trained a member's model or its replay, up to evaluation `index`."""
    steps = []
    if trial.source is not None:
        steps.append({"timesteps": 0, "trial": trial.id, "params": trial.candidate.at(1).params})
        for point in trial.curve[: index - 1]:
            following = trial.candidate.at(point.index + 1)
            if following != point.candidate:
                steps.append({"timesteps": point.timesteps, "trial": trial.id, "params": following.params})
        return steps
    # Walk back through the copies, from each member to the one whose weights it took.
    while earlier_exploits := [exploit for exploit in trial.exploits if exploit.index < index]:
        exploit = earlier_exploits[-1]
        steps.append({"timesteps": exploit.timesteps, "trial": trial.id, "params": exploit.params})
        trial = state.trials[exploit.donor]
        index = exploit.index
    return [{"timesteps": 0, "trial": trial.id, "params": trial.first_candidate.params}, *reversed(steps)]
