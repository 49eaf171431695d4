"""Trains one config on one seed, without Ray."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict
from typing import Any

from tunerl.api.failures import explained
from tunerl.api.options import PathLike, unused_folder, whole_number
from tunerl.report.terminal import Terminal
from tunerl.report.terminal_lines import evaluation_line
from tunerl.runs.records import Evaluation
from tunerl.spec.loading import SpecSource, load_spec
from tunerl.spec.problems import SpecError
from tunerl.spec.seeds import DEFAULT_EVAL_SEED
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

    from tunerl.training import machine
    from tunerl.training.bundle import fill_bundle
    from tunerl.training.evaluation import cut_episodes_warning
    from tunerl.training.isolation import compute_settings
    from tunerl.training.preflight import preflight
    from tunerl.training.training import Training, advance, with_seeds

    spec = space.config({})
    eval_seed = DEFAULT_EVAL_SEED if spec.eval.seed is None else spec.eval.seed
    spec = with_seeds(spec, (spec.seed or 0) if seed is None else seed, eval_seed)
    with code.entered(), loaded.origin.locating(), compute_settings(spec.resources.threads):
        machine.local_workers(spec.resources)
        for warning in preflight(spec, code, searching=False).warnings:
            terminal.warn(warning)
        evaluations: list[Evaluation] = []
        with explained("Training", folder / "error.txt"):
            with closing(Training(spec, code, folder)) as training:
                terminal.say(
                    f"Training {spec.algo} on {spec.env.label} (engine {training.engine}: {training.engine_reason})"
                )
                index = 0
                while index < spec.n_evaluations:
                    [(evaluation, value)] = advance([training], index + 1)
                    index = evaluation.index
                    if not evaluations or evaluation.timesteps > evaluations[-1].timesteps:
                        terminal.say(evaluation_line(spec, evaluation, value))
                    evaluations.append(evaluation)
                    # An interrupted training still leaves its best model.
                    training.best.write(folder)
            about = {"training_seed": spec.seed, "timesteps": training.progress.best_timesteps}
            metrics = fill_bundle(folder, training.best, spec, code, about)
    if any(evaluation.cut_episodes for evaluation in evaluations):
        terminal.warn(cut_episodes_warning(spec))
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
