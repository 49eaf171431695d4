"""Trains one config on one seed, without Ray."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from typing import Any

from tunerl.api.options import PathLike, unused_folder, whole_number
from tunerl.errors import explained
from tunerl.report.terminal import Terminal
from tunerl.report.terminal_lines import evaluation_line
from tunerl.runs.records import Evaluation
from tunerl.spec.loading import SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.space import Space


def train(
    config: SpecSource,
    out: PathLike,
    *,
    seed: int | None = None,
    overrides: Iterable[str] = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Makes `out` an export folder, with the training's logs. Returns what `tunerl train --json` prints."""
    seed = whole_number("--seed", seed, 0, 2**31 - 1)
    loaded = load_spec(config, overrides)
    space, code, terminal = Space(loaded.spec), loaded.code, Terminal(progress)
    with loaded.origin.locating():
        for parameter in space.parameters.values():
            raise SpecError(
                parameter.path,
                "is a distribution, and `train` takes fixed values. Give one, or use `search`.",
            )
    folder = unused_folder(out, "--out")

    from tunerl.checks import machine
    from tunerl.checks.memory import memory_warnings, trial_bytes
    from tunerl.checks.preflight import preflight
    from tunerl.export.writing import fill_export, model_keeper, traits
    from tunerl.training.context import TrialContext
    from tunerl.training.isolation import compute_settings
    from tunerl.training.loop import Training, advance

    with code.entered(), loaded.origin.locating(), compute_settings(loaded.spec.resources.threads):
        machine.local_workers(loaded.spec.resources)
        fixed = loaded.spec.model_copy(
            update={"hyperparams": loaded.spec.hyperparams or {}, "baseline": {}, "constraints": []}
        )
        found = preflight(
            fixed.model_copy(update={} if seed is None else {"seed": seed}),
            code,
            searching=False,
            say=terminal.say,
        )
        trained = Space(found.spec).config({})
        unused = [f"{key} follows a search, and `train` leaves it out." for key in fixed.log.search_only_keys]
        for warning in [*found.warnings, *memory_warnings(fixed.resources, trial_bytes(found)), *unused]:
            terminal.warn(warning)
        evaluations: list[Evaluation] = []
        context, keep_model = TrialContext(trained.seed, folder), model_keeper(trained, code)
        with explained("Training", folder / "error.txt"):
            with closing(Training(trained, code, context, keep_model=keep_model)) as training:
                engine = f"engine {training.engine}: {training.engine_reason}"
                terminal.say(f"Training {trained.algo} on {trained.env.label} ({engine})")
                index, written = 0, None
                while index < trained.n_evaluations:
                    [(evaluation, value)] = advance([training], index + 1)
                    index = evaluation.index
                    if not evaluations or evaluation.timesteps > evaluations[-1].timesteps:
                        terminal.say(evaluation_line(trained, evaluation, value))
                    evaluations.append(evaluation)
                    # An interrupted training still leaves its best model.
                    if training.best is not written:
                        written = training.best
                        written.exported(trained).write(folder)
            about = {"training_seed": trained.seed, "timesteps": training.progress.best_timesteps}
            metrics = fill_export(
                folder, training.best, trained, code, about | traits(found.env.behaviour, trained)
            )
    if (
        any(each.cut_episodes for each in evaluations)
        and trained.eval.cut_episodes_warning not in found.warnings
    ):
        terminal.warn(trained.eval.cut_episodes_warning)
    if "warning" in metrics:
        terminal.warn(metrics["warning"])
    last = evaluations[-1]
    return {
        "engine": training.engine,
        "engine_reason": training.engine_reason,
        "timesteps": last.timesteps,
        "train_seconds": last.train_seconds,
        "eval_seconds": last.eval_seconds,
        "evaluations": [asdict(evaluation) for evaluation in evaluations],
        "metrics": metrics,
    }
