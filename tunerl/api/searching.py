"""Starts a search, or resumes one."""

import time
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from tunerl.api.checking import prepared
from tunerl.api.explain import explained
from tunerl.api.options import PathLike, unused_folder, whole_number
from tunerl.api.run import Run
from tunerl.errors import InputError, RunError, TunerlError
from tunerl.execution.signals import sigterm_as_ctrl_c
from tunerl.integrations.slots import Slots, fill_slots
from tunerl.integrations.tracker import trackers_of
from tunerl.report import summary
from tunerl.report.terminal import Terminal
from tunerl.runs import events, ranking
from tunerl.runs.collector import Collector
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import Journal, open_journal
from tunerl.runs.records import RunStatus
from tunerl.runs.results import TuneFiles
from tunerl.runs.state import RunState
from tunerl.spec import yaml_io
from tunerl.spec.code import CodeRoot
from tunerl.spec.cost import with_trial_count, with_trials
from tunerl.spec.loading import Loaded, SpecSource, load_spec
from tunerl.spec.model import MAX_TRIALS
from tunerl.spec.space import Space
from tunerl.spec.validation import refuse_seeds
from tunerl.spec.values import parse_duration
from tunerl.tuning.conclusion import conclude
from tunerl.tuning.coordinator import Coordinator
from tunerl.tuning.repeat_phases import opening

if TYPE_CHECKING:
    from tunerl.execution.venue import Venue


def search(
    space: SpecSource,
    out: PathLike | None = None,
    *,
    overrides: Iterable[str] = (),
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Run:
    """Searches a space, given as a file or a dict, and exports the winner to `best/` in the run folder.

    :param space: A space file or a dict. A dict may hold Tune's domains, and ready searchers and the like.
    :param out: A new or empty folder for the run. By default, a new one under `results/`.
    :param overrides: Texts such as "search.trials=10".
    :param address: A Ray cluster's HOST:PORT. Without it, a Ray that the caller has started is used, or else one
        is started and stopped here.
    :param dashboard: Whether to serve the live report, TensorBoard and Ray's dashboard.
    :param progress: Whether to print progress on standard error.
    :raises InputError: If the input can't be used.
    :raises RunError: If the work fails. The run can then be resumed, as it can after KeyboardInterrupt.
    """
    started, terminal = time.monotonic(), Terminal(progress)
    loaded = load_spec(space, overrides)
    with loaded.origin.locating():
        refuse_seeds(loaded.spec)
    path = None if out is None else unused_folder(out, "--out")

    from tunerl.execution.venue import venue_for

    with venue_for(loaded.spec.resources, address, dashboard) as venue:
        return _search(loaded, path, venue, terminal, started)


def _search(loaded: Loaded, path: Path | None, venue: "Venue", terminal: Terminal, started: float) -> Run:
    found = prepared(loaded)

    from tunerl.checks import machine
    from tunerl.execution.session import check_supply

    with loaded.origin.locating():
        check_supply(found.spec.resources, venue.address)
        slots = fill_slots(found.spec, loaded.code, loaded.objects, found.env.may_give_success)
    folder = RunFolder(path or _new_folder(found.spec.name))
    spec = found.spec.model_copy(update={"root": loaded.code.roots_from(folder.path)})
    header = events.Header(
        id=uuid.uuid4().hex,
        created=datetime.now().astimezone().isoformat(timespec="seconds"),
        spec=spec.to_data(),
        baseline=found.baseline,
        random_policy=found.random_policy,
        random_policy_error=found.random_policy_error,
        reward_threshold=found.env.reward_threshold,
        versions=machine.versions(),
        hardware=machine.hardware(),
        task=found.env.kind,
        engine="fast" if found.engine == "fast" else "sb3",
        openers=found.openers,
    )
    folder.path.mkdir(parents=True, exist_ok=True)
    loaded.code.copy_carried(spec, folder.path)
    with open_journal(folder, started, header) as journal:
        (folder.path / "space.yaml").write_text(yaml_io.dump(spec.to_data()), encoding="utf-8")
        _open(
            journal,
            events.Opened(trials=spec.search.trials, deadline=spec.search.time_budget, extended=False),
        )
        terminal.say(*summary.opening(journal.state, folder, f"{found.engine} ({found.engine_reason})"))
        notes = list(found.warnings)
        if found.env.failure is not None:
            notes.append(
                f"Under random actions the env raised {type(found.env.failure).__name__}: {found.env.failure}"
            )
        if not Space(spec).parameters:
            notes.append(
                "Nothing is searched. Add a distribution, or remove `hyperparams` for the built-in space."
            )
        _work(journal, slots, terminal, venue, notes)
    return Run(folder.path)


def resume(
    run: PathLike,
    *,
    trials: int | None = None,
    time_budget: str | float | None = None,
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Run:
    """Continues a run after any interruption, or extends it.

    :param run: The run's folder.
    :param trials: A new, larger total of search trials.
    :param time_budget: Time from now, in seconds or as text such as "30m".

    The other arguments, and the errors, are those of `search`.
    """
    started, terminal = time.monotonic(), Terminal(progress)
    trials = whole_number("--trials", trials, 1, MAX_TRIALS)
    try:
        seconds = None if time_budget is None else parse_duration(time_budget)
    except ValueError as error:
        raise InputError(f"--time-budget {time_budget}: {error}") from None
    folder = RunFolder(Path(run).expanduser().resolve())
    with open_journal(folder, started) as journal:
        state = journal.state
        limit = _trial_limit(state, trials)
        grown = limit != state.trial_limit
        if state.status == "finished" and not grown and seconds is None and folder.best.is_dir():
            terminal.say("This run is finished. To extend it, give a larger --trials, or --time-budget.")
            _catch_up_trackers(journal, terminal)
            Run(folder.path).report()  # the last command may have been stopped while it wrote this
            terminal.say(*summary.closing(state, folder))
            return Run(folder.path)

        from tunerl.execution.venue import venue_for

        with venue_for(state.spec.resources, address, dashboard) as venue:
            _resume(journal, opening(state, limit, seconds), venue, terminal)
    return Run(folder.path)


def _resume(journal: Journal, opened: events.Opened, venue: "Venue", terminal: Terminal) -> None:
    from tunerl.checks.probe import check_env_arguments
    from tunerl.execution.session import check_supply

    spec = journal.state.spec
    code = CodeRoot.of(spec, journal.folder.path)
    with code.entered():
        check_env_arguments(spec)  # else code that has gone missing would crash the trials for good
    check_supply(spec.resources, venue.address)
    slots = fill_slots(spec, code, {})
    _open(journal, opened)
    terminal.say(*summary.opening(journal.state, journal.folder, None))
    _work(journal, slots, terminal, venue, [])


def _catch_up_trackers(journal: Journal, terminal: Terminal) -> None:
    """Sends what a tracker has missed of a finished run."""
    spec = journal.state.spec
    if trackers := trackers_of(spec, CodeRoot.of(spec, journal.folder.path).root):
        with terminal.following(journal), journal.listening(*trackers):
            pass


def _trial_limit(state: RunState, trials: int | None) -> int:
    if trials is None or trials == state.trial_limit:
        return state.trial_limit
    had = len(state.in_phase("search")) if state.is_open_ended else state.trial_limit
    if trials <= had:
        raise InputError(f"--trials {trials}: the run has {had} already. Give a new, larger total.")
    if state.spec.search.scheduler.changes_values:
        raise InputError(f"--trials {trials}: a population can't grow once it has begun. Start a new search.")
    return with_trial_count(with_trials(state.spec, trials), state.baseline.params).search.trials


def _new_folder(name: str) -> Path:
    safe = "".join(c if c.isalnum() or c in "-_" else "_" for c in name)[:80]
    stem = Path.cwd() / "results" / f"{safe}-{datetime.now():%Y%m%d-%H%M%S}"
    for number in count(1):
        path = stem if number == 1 else stem.with_name(f"{stem.name}-{number}")
        with suppress(FileExistsError):
            path.mkdir(parents=True)
            break
    return path


def _open(journal: Journal, event: events.Opened) -> None:
    from tunerl.checks import machine

    journal.record(
        replace(event, format=events.FORMAT, versions=machine.versions(), hardware=machine.hardware())
    )


def _work(journal: Journal, slots: Slots, terminal: Terminal, venue: "Venue", notes: list[str]) -> None:
    from tunerl.execution.session import run_trials

    state, folder = journal.state, journal.folder
    code, resume_command = CodeRoot.of(state.spec, folder.path), summary.resume_command(folder, venue.address)
    with ExitStack() as stack:
        stack.enter_context(sigterm_as_ctrl_c())
        if venue.dashboard:
            _serve_dashboard(stack, folder, terminal)
        with terminal.following(journal), journal.listening(Collector(), TuneFiles(), *slots.listeners):
            try:
                with explained("The search", folder.path / "error.txt"):
                    for note in notes:
                        journal.warn(note)
                    run_trials(Coordinator(journal, slots.methods), code, venue, terminal.say)
                    conclude(journal)
                    _export_winner(journal, code)
                    journal.record(events.Closed(state="finished"))
            except KeyboardInterrupt:
                _close(journal, "interrupted", None)
                terminal.say(
                    "Interrupted. Nothing that was finished is lost. To go on:", f"  {resume_command}"
                )
                raise
            except TunerlError as error:
                _close(journal, "failed", str(error))
                if not isinstance(error, RunError):
                    raise
                raise RunError(f"{error}\nTo go on: {resume_command}") from error
        Run(folder.path).report()
        terminal.say("", *summary.closing(state, folder))


def _export_winner(journal: Journal, code: CodeRoot) -> None:
    from tunerl.export.selection import export_config
    from tunerl.training.isolation import compute_settings

    state = journal.state
    with code.entered(), compute_settings(state.spec.resources.threads):
        metrics = export_config(journal.folder, state, code, ranking.ranked(state)[0], journal.folder.best)
    journal.record(
        events.Exported(
            trial=metrics["trial"], seed=metrics["training_seed"], mean_reward=metrics["mean_reward"]
        )
    )


def _close(journal: Journal, status: RunStatus, error: str | None) -> None:
    from tunerl.runs.tables import write_tables

    # The disk may be full. A journal without its last line reads as interrupted, and resumes all the same.
    with suppress(OSError):
        journal.record(events.Closed(state=status, error=error))
        if status == "failed":
            Run(journal.folder.path).report()
        else:
            write_tables(journal.folder, journal.state)


def _serve_dashboard(stack: ExitStack, folder: RunFolder, terminal: Terminal) -> None:
    from tunerl.report.dashboard import serving

    try:
        terminal.say(*summary.addresses(stack.enter_context(serving(folder.path, None))))
    except (TunerlError, OSError) as error:
        terminal.warn(f"The search goes on without its dashboard: {error}")
