"""Writes a run's own export, as a command ends."""

import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from tunerl.errors import explained
from tunerl.export.folder import export_folders, is_whole_export
from tunerl.export.layout import EXPORT_FILES
from tunerl.files import partial_of, remove
from tunerl.findings import delivery
from tunerl.findings.agent_score import score_agent
from tunerl.planning.budget import Budget
from tunerl.processes.output_log import OutputLog
from tunerl.processes.supervision import run_supervised
from tunerl.runs import events
from tunerl.runs.journal import JournalFile
from tunerl.runs.records import Trial
from tunerl.runs.trial_store import MODEL_FILE
from tunerl.spec.criteria import measures_of
from tunerl.spec.model import MOST_MODELS_COMPARED
from tunerl.usercode.code_root import CodeRoot


def export_winner(journal: JournalFile, code: CodeRoot, budget: Budget) -> None:
    """Exports the winner's best model to `best/`, and records which that is. Earlier winners' exports are kept.

    A winner that tested worse than the baseline goes to `winner/`, and `best/` gets the baseline.
    """
    state = journal.state
    folder = journal.folder
    trial = delivery.choose_trial_to_deliver(state)
    assert trial is not None
    worse = delivery.worse_winner(state)
    race_score = trial.curve[-1].score if state.is_race else None
    if race_score is not None and _holds_better_agent(journal, trial, race_score):
        return
    _keep_earlier_exports(journal, [trial, worse or trial])
    if worse is not None:
        # Under a time budget, the time for comparing models is kept for the config that is to be deployed.
        _export(journal, code, worse, folder.worse_winner, 1 if state.has_deadline else MOST_MODELS_COMPARED)
    elif state.exported is not None and state.exported.set_aside is not None:
        _remove_export(folder.worse_winner)
    exports = _export(journal, code, trial, folder.best, _count_affordable_models(journal, budget))
    _announce_unfolded(journal, trial, exports)
    _announce_sampling(journal, exports)
    scores = [metrics["mean_reward"] for metrics in exports.values()]
    first = next(iter(exports.values()))
    journal.record(
        events.Exported(
            trial=first.get("trial", trial.id),
            seed=first["training_seed"],
            mean_reward=scores[0],
            winner=trial.source or trial.id,
            agent=score_agent(state, first),
            race_score=race_score,
            measures=list(map(measures_of, exports.values())),
            set_aside=worse.id if worse else None,
            by_env={
                task.name: score for task, score in zip(state.tasks, scores, strict=False) if task.is_listed
            },
        )
    )


def _holds_better_agent(journal: JournalFile, winner: Trial, race_score: float) -> bool:
    """Whether `best/` has a race's earlier agent, which its trial has lost with a damaged checkpoint."""
    state = journal.state
    earlier = state.exported
    if earlier is None or earlier.race_score is None or not state.trials[earlier.trial].restarted:
        return False
    if state.metric.reaches(race_score, earlier.race_score) or not is_whole_export(journal.folder.best):
        return False
    journal.warn(f"Trial {winner.id} has not beaten the agent that best/ already holds, so that one stays.")
    return True


def export_unfinished_training(journal: JournalFile, code: CodeRoot) -> None:
    """Makes the folder of an interrupted training an export of its best model so far, if it has one."""
    for trial in journal.state.trials.values():
        if trial.checkpoint is not None:
            _export(journal, code, trial, journal.folder.best, 1)


def _export(
    journal: JournalFile, code: CodeRoot, trial: Trial, to: Path, most_compared: int
) -> dict[Path, dict[str, Any]]:
    from tunerl.export.selection import Exporter
    from tunerl.export.writing import workspace_of
    from tunerl.training.isolation import compute_settings

    folder = journal.folder
    state = journal.state
    settings = state.settings

    def export() -> dict[Path, dict[str, Any]]:
        with code.entered(), compute_settings(settings.resources.threads):
            return Exporter(folder, state, code, most_compared).export_config(trial, to)

    if folder.is_flat:
        # The env has been running in this process, and what it has left here may not survive a fork.
        with explained("The export", folder.path / "error.txt"):
            return export()

    log = OutputLog()
    try:
        # Only a child's output is captured, as this process may be drawing the live leaderboard.
        with log:
            return run_supervised("The export", export, settings.search.trial_timeout, log=log)
    finally:
        log.append_to(folder.env_output)
        for place in export_folders(journal.state, trial, to):
            remove(workspace_of(place))


def _announce_unfolded(journal: JournalFile, trial: Trial, exports: dict[Path, dict[str, Any]]) -> None:
    """Says so if an export needs its vecnormalize.pkl, although its config asked for a model that loads alone."""
    for task, metrics in enumerate(exports.values()):
        if (
            metrics["needs_vecnormalize"]
            and journal.state.space.config(trial.params, task).env.fold_normalize
        ):
            journal.warn(
                "Some observations lie too far from 0 to fold their statistics into the model, so the export has "
                "them in vecnormalize.pkl. Load it with tunerl.load, or with the code in its README.md."
            )


def _announce_sampling(journal: JournalFile, exports: dict[Path, dict[str, Any]]) -> None:
    from tunerl.export.sampled_actions import describe_gain

    for task, metrics in zip(journal.state.tasks, exports.values(), strict=False):
        if gain := metrics.get("better_when_sampled"):
            journal.warn((f"On {task.name}: " if task.is_listed else "") + describe_gain(gain))


def _count_affordable_models(journal: JournalFile, budget: Budget) -> int:
    """How many models there is time to compare, each on twice the episodes of an evaluation, before one is scored."""
    if not journal.state.has_deadline:
        return MOST_MODELS_COMPARED
    evaluations = (budget.end_of_export - journal.clock.now) / max(budget.costs.evaluation_seconds(), 1e-6)
    return min(max(math.floor((evaluations - 1) / 2), 1), MOST_MODELS_COMPARED)


def _keep_earlier_exports(journal: JournalFile, successors: list[Trial]) -> None:
    """Copies the last command's exports to `earlier-winners/`, unless their configs are exported again."""
    state = journal.state
    folder = journal.folder
    if state.exported is None:
        return
    configs = [trial.candidate for trial in successors]
    places = [(state.exported.winner, folder.best), (state.exported.set_aside, folder.worse_winner)]
    for trial_id, place in places:
        if trial_id is None or not place.is_dir():
            continue
        is_baseline = place == folder.best and state.exported.set_aside is not None
        config = state.baseline if is_baseline else state.trials[trial_id].candidate
        kept = folder.earlier_winner(trial_id)
        # If the copy exists, a command was killed after making it, and `place` may already hold the new model.
        if config not in configs and not kept.exists():
            remove(partial_of(kept))
            shutil.copytree(place, partial_of(kept), symlinks=True)
            partial_of(kept).replace(kept)


def _remove_export(folder: Path) -> None:
    """Removes an export, or those in its subfolders. Any files of the user's own stay."""
    for place in [*(path.parent for path in folder.glob(f"*/{MODEL_FILE}")), folder]:
        for name in EXPORT_FILES:
            (place / name).unlink(missing_ok=True)
        with suppress(OSError):
            place.rmdir()
