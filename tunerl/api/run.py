"""A run folder, for Python code."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tunerl.api.options import PathLike, unused_folder, whole_number
from tunerl.caller import action, option
from tunerl.errors import InputError, suggest
from tunerl.files import whole_or_nothing
from tunerl.findings import delivery, ranking
from tunerl.processes.gpus import gpus_as_requested
from tunerl.processes.scoped import environment
from tunerl.processes.supervision import run_supervised
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.runs.records import PHASES, RunStatus, Trial
from tunerl.runs.state import RunState
from tunerl.runs.tune_results import write_tune_files
from tunerl.spec.references import variables_for_shareable
from tunerl.usercode.code_root import CodeRoot

if TYPE_CHECKING:
    import pandas as pd
    from ray.tune import ResultGrid


def open_run(path: PathLike) -> "Run":
    """Opens a live or an ended run. That needs neither Ray nor torch.

    :param path: The run's folder.
    :return: The run.
    :raises InputError: If the folder is no run, or its journal is damaged or from a later release.
    """
    folder = Path(path).expanduser()
    read_run(folder)
    return Run(folder.resolve())


class Run:
    """A search, a set of seeds or a single training, in its folder.

    Each property reads the journal anew, so it follows a live run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._folder = RunFolder(path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def state(self) -> RunStatus:
        """One of "running", "finished", "interrupted" and "failed"."""
        return read_run(self.path).status

    @property
    def best(self) -> ranking.Best | None:
        """The winning config, or None while no trial can win. Its `exported` says what `best/` holds."""
        return ranking.best(read_run(self.path))

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each trial of every phase, with its score and its parameters."""
        from tunerl.findings.tables import trials_table

        return trials_table(read_run(self.path))

    @property
    def evaluations(self) -> "pd.DataFrame":
        """A row for each trial, seed and evaluation."""
        from tunerl.findings.tables import evaluations_table

        return evaluations_table(read_run(self.path))

    @property
    def episodes(self) -> "pd.DataFrame":
        """A row for each episode of training and evaluation. Empty unless the spec has `log.info`."""
        from tunerl.findings.tables import episodes_table

        return episodes_table(self._folder, read_run(self.path))

    def add(
        self, config: Mapping[str, Any] | None = None, *, overrides: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Puts a config next in line in a live or interrupted search, beyond its `search.trials`.

        :param config: Its values, written as `baseline` is: `{"learning_rate": 1e-3}`.
        :param overrides: More values, as `KEY=VALUE`.
        :return: The params that its trial will have. They are in the journal by then.
        :raises InputError: If the config can't be used, or the search phase is over.
        :raises RunError: If the live search does not answer.
        """
        from tunerl.api.steering import add_config

        return add_config(self._folder, config, overrides)

    def stop(self, trial: str | int) -> None:
        """Stops a trial of a live or interrupted search, for good. The searcher learns nothing from it.

        :param trial: Its id.
        :raises InputError: If there is no such unfinished trial in the search phase, or the run has ended.
        :raises RunError: If the live search does not answer.
        """
        from tunerl.api.steering import stop_trial

        stop_trial(self._folder, str(trial).zfill(4))

    def finish(self) -> None:
        """Ends the search phase of a live or interrupted search. It does not wait for the phases that follow.

        :raises InputError: If the search phase is over.
        :raises RunError: If the live search does not answer.
        """
        from tunerl.api.steering import finish_search

        finish_search(self._folder)

    def result_grid(self, phase: str = "search") -> "ResultGrid":
        """The run as Ray Tune's results. It needs no running Ray.

        :param phase: Whose trials it holds: "search", "confirm", "test", or "all".
        :return: A grid whose `get_best_result()`, with no arguments, is the run's winner.
        :raises InputError: For an unknown phase.
        """
        state = read_run(self.path)
        known = list(dict.fromkeys([*PHASES, *state.phases, "all"]))
        if phase not in known:
            raise InputError(f"phase = {phase}: unknown phase. {suggest(phase, known)}")
        if state.status != "running":
            with suppress(OSError):  # the grid itself comes from the journal, so a read-only run has one too
                write_tune_files(self._folder, state)

        from tunerl.integrations.result_grid import result_grid

        return result_grid(
            self._folder, state, [t for t in state.trials.values() if phase in (t.phase, "all")]
        )

    def report(self) -> Path:
        """Writes `report.html`, and brings the CSV tables up to date.

        :return: The report's path.
        :raises OSError: If the run's folder can't be written.
        """
        from tunerl.findings.tables import write_tables
        from tunerl.report.html import write_report

        state = read_run(self.path)
        write_tables(self._folder, state)
        return write_report(self._folder, state)

    def export(
        self, to: PathLike, *, trial: str | int | None = None, top: int | None = None, onnx: bool = False
    ) -> Path:
        """Exports the config of `best/`, or other trials, as folders that plain SB3 loads.

        :param to: A new or empty folder.
        :param trial: The id of a trial whose best model to take, in place of the winner's.
        :param top: How many of the best configs to export, into the subfolders 1, 2, ...
        :param onnx: Whether to write `policy.onnx` too.
        :return: The absolute path of `to`.
        :raises InputError: If there is no such model, or an argument can't be used.
        :raises RunError: If the env fails while the export is scored.
        """
        top = whole_number("top", top, 1, 100_000)
        if trial is not None and top is not None:
            raise InputError(f"{option('trial')} and {option('top')} can't be combined. Give one of them.")
        state = read_run(self.path, with_secrets=True)
        target = unused_folder(to, "to")
        chosen = [_named_trial(state, trial)] if trial is not None else _leaders(state, top or 1)
        finish: Callable[[Path], object] = _onnx_writer() if onnx else lambda folder: None

        from tunerl.export.selection import Exporter
        from tunerl.training.isolation import compute_settings

        code = CodeRoot.of_run(state.experiment.first, self.path)
        exporter = Exporter(self._folder, state, code, repeats_choice=True)

        def write() -> None:
            for rank, ranked in enumerate(chosen, 1):
                folder = target if top is None else target / str(rank)
                with code.entered(), compute_settings(state.settings.resources.threads):
                    if trial is None and (state.is_search or not top):
                        written = exporter.export_config(ranked, folder)
                    else:
                        written = exporter.export_trials([ranked], folder)
                for place, space in zip(written, cycle(state.space.on_each_env(ranked.params))):
                    # The export has references where a run of an earlier release has its secrets.
                    with environment(**variables_for_shareable(space.config(ranked.params))):
                        finish(place)

        with whole_or_nothing(target), gpus_as_requested(state.settings.resources):
            run_supervised("The export", write, state.settings.search.trial_timeout)
        return target


def _onnx_writer() -> Callable[[Path], object]:
    from tunerl.export.folder import Export
    from tunerl.export.onnx import require_onnx, write_onnx

    require_onnx()
    return lambda folder: write_onnx(Export.open(folder))


def _named_trial(state: RunState, trial: str | int) -> Trial:
    if (recorded := state.trials.get(str(trial).zfill(4))) is None:
        raise InputError(
            f"{option('trial', trial)}: the run has no such trial. Its {len(state.trials):,} trials count from 0."
        )
    return recorded


def _leaders(state: RunState, top: int) -> list[Trial]:
    leaders = ranking.rank_trials(state)
    if delivery.worse_winner(state) is not None:
        others = [trial for trial in leaders if not ranking.is_baseline(state, trial)]
        leaders = [delivery.baseline_trainings(state)[0], *others]
    leaders = leaders[:top]
    if state.experiment.kind == "training":
        leaders = [trial for trial in state.trials.values() if trial.checkpoint]
        if not leaders:
            raise InputError(
                f"This training was stopped before its first checkpoint. {action('resume')} goes on with it."
            )
    if not leaders:
        raise InputError(
            f"No trial has completed, so there is no winner. Resume the run, or give {option('trial')}."
        )
    return leaders
