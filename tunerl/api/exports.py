"""Loads and evaluates exports."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tunerl.api.options import PathLike, local_path, whole_number
from tunerl.api.results import Scored
from tunerl.errors import explained
from tunerl.export.changes import with_overrides
from tunerl.export.checkpoint import CheckpointModel, is_checkpoint
from tunerl.export.folder import Export
from tunerl.processes.gpus import gpus_as_requested
from tunerl.spec.model import MAX_EPISODES

if TYPE_CHECKING:
    from tunerl.export.agent import Agent


def load(folder: PathLike) -> "Agent":
    """Loads the agent of an export or a checkpoint. Like any SB3 model it holds pickles, so load only what you trust.

    :param folder: An export, such as a run's `best/`, or the folder of a trial's checkpoint.
    :return: An agent that acts on the env's raw observations.
    :raises InputError: If the folder is not whole, or the model needs code that can't be imported.
    """
    path = Path(folder).expanduser()
    source: CheckpointModel | Export
    if is_checkpoint(path):
        source = CheckpointModel.open(path)
        deterministic = source.description.deterministic
    else:
        source = Export.open(path)
        deterministic = source.config.eval.deterministic

    from tunerl.export.agent import Agent

    return Agent(source.runner(), deterministic)


def evaluate(
    folder: PathLike,
    *,
    episodes: int | None = None,
    seed: int | None = None,
    video: PathLike | None = None,
    overrides: Iterable[str] = (),
) -> Scored:
    """Scores an export. With no options it repeats the evaluation in its `metrics.json` exactly.

    :param folder: An export, such as a run's `best/`.
    :param episodes: How many to play.
    :param seed: Episode i is seeded with this plus i.
    :param video: An .mp4 or .gif file in which to record the episodes.
    :param overrides: Changes of the env, such as "env.kwargs.gravity=12".
    :return: What `tunerl evaluate --json` prints.
    :raises InputError: If the folder is no export, or an argument can't be used.
    :raises RunError: If the env fails.
    """
    episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    seed = whole_number("seed", seed, 0, 2**31 - 1)
    export = Export.open(folder)
    episodes = episodes or export.metrics["episodes"]
    seed = export.metrics["seed"] if seed is None else seed
    with explained("Evaluation"), gpus_as_requested(export.config.resources):
        if changes := [overrides] if isinstance(overrides, str) else list(overrides):
            export = with_overrides(export, changes)

            from tunerl.export.scoring import check_model_fits, with_safe_env

            if any(path[0] == "env" for path in export.origin.overridden):
                export = with_safe_env(export)
            check_model_fits(export)
        if video is not None:
            from tunerl.export.video import record

            return cast(Scored, record(export, episodes, seed, local_path(video, "video").resolve()))

        from tunerl.export.scoring import score_export

        return cast(Scored, score_export(export, episodes, seed))
