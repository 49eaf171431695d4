"""Continues or extends a run."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

from tunerl.api.fetching import find_mirror, locate_run, settle_in
from tunerl.api.mirroring import mirroring
from tunerl.api.options import PathLike, seconds_of, whole_number
from tunerl.api.run import Run
from tunerl.api.working import open_command, show_result, work
from tunerl.caller import action, option
from tunerl.errors import InputError
from tunerl.execution.target import Target
from tunerl.export.folder import export_folders, is_whole_export
from tunerl.files import write_atomically
from tunerl.findings import delivery
from tunerl.formats import yaml_io
from tunerl.integrations.slots import fill_slots
from tunerl.integrations.tracker import trackers_of
from tunerl.mirror.address import MIRROR_KEY
from tunerl.planning.sizes import count_trials
from tunerl.preparation.code_changes import changed_code, take_checksums
from tunerl.processes.gpus import gpus_as_requested
from tunerl.processes.output_log import OutputLog
from tunerl.report import summary
from tunerl.report.command_lines import format_path
from tunerl.report.terminal import Terminal
from tunerl.report.wording import duration
from tunerl.runs.clock import WallClock
from tunerl.runs.journal import JournalFile, open_journal
from tunerl.runs.records import Trial
from tunerl.runs.state import RunState
from tunerl.secrecy.literals import NOT_SECRET, written_secrets
from tunerl.spacefile.loading import load_spec
from tunerl.spec import tree
from tunerl.spec.overlays import LEFT_OUT
from tunerl.spec.references import require_variables
from tunerl.spec.search_keys import MAX_SEEDS, MAX_TRIALS
from tunerl.spec.task import EnvBehaviour
from tunerl.tuning.resumption import is_cut_training, make_resume_event, retime_training
from tunerl.usercode.code_root import CodeRoot

# The keys of its space.yaml that a run follows. They say where things are and what is shown, and shape no training.
_FOLLOWED_KEYS = (NOT_SECRET, "root", "log.mirror")


def resume(
    run: PathLike,
    out: PathLike | None = None,
    *,
    trials: int | None = None,
    time_budget: str | float | None = None,
    retry_failed: bool = False,
    allow_changed_env: bool = False,
    address: str | None = None,
    dashboard: bool = False,
    progress: bool = True,
) -> Run:
    """Continues a run after any interruption, or extends it.

    :param run: The run's folder, which may be that of a single training. Or the URL of its mirror.
    :param out: With a URL, the folder to fetch the run into: a new one, or one that this call has filled before.
    :param trials: A new, larger total of search trials.
    :param time_budget: Time from now, in seconds or as text such as "30m".
    :param retry_failed: Whether to run the crashed and timed-out trainings again.
    :param allow_changed_env: Whether to go on though the env, other code that trains, or a library has changed.
    :param address: A Ray cluster's HOST:PORT.
    :param dashboard: Whether to serve the live report, TensorBoard and Ray's dashboard.
    :param progress: Whether to print progress on standard error.
    :return: The finished run.
    :raises InputError: If the folder is no run, the run is live or has changed, or an argument can't be used.
    :raises RunError: If the work fails. The run can then be resumed again.
    """
    clock = WallClock()
    terminal = Terminal(progress)
    trials = whole_number("trials", trials, 1, MAX_TRIALS)
    seconds = seconds_of("time_budget", time_budget)
    source = locate_run(run, out, address, terminal)
    folder = source.folder
    with open_journal(folder, clock) as journal:
        state = journal.state
        settle_in(source, journal, terminal)
        limit = _trial_limit(state, trials)
        _check_options(state, seconds, address, dashboard)
        retried = _failed_trials(state) if retry_failed else []
        for note in _edits_of_space_file(journal):
            terminal.warn(note)
        has_more_to_do = limit != state.trial_limit or retried or seconds or is_cut_training(state)
        if state.status == "finished" and not has_more_to_do and _is_exported(journal):
            # To download a finished run needs no right to write its mirror.
            with mirroring(
                None if source.is_new else find_mirror(source, journal), journal, terminal
            ) as mirror:
                _show_finished(journal, terminal, retry_failed)
                if mirror is not None:
                    mirror.finish()
            return Run(folder.path)
        _require_variables(state)
        for note in _notes_on_secrets(journal):
            terminal.warn(note)
        with (
            mirroring(find_mirror(source, journal), journal, terminal) as mirror,
            _open_target(journal, address, dashboard) as target,
            gpus_as_requested(state.settings.resources),
        ):
            with OutputLog() as log, log.capturing():
                checksums = take_checksums(state.experiment, _code_of(journal))
                code_changes = _check_code(state, checksums, retried, allow_changed_env)
                changed_envs, warnings = _check_envs(journal, allow_changed_env, log.bypassing(terminal.say))
            log.append_to(folder.env_output)
            warnings += [f"The run goes on though {change}." for change in code_changes]
            target.check_supply(state.settings.resources)
            target.check_code(state.experiment, _code_of(journal), state.baseline.params)
            slots = fill_slots(state.experiment, _code_of(journal), {}, is_resume=True)
            for winner in _winner_without_model(journal):
                warnings.append(
                    f"The model of trial {winner.id} is missing or damaged, so that trial runs again."
                )
                retried.append(winner.id)
            if not folder.space.exists():
                write_atomically(folder.space, yaml_io.dump(state.experiment.to_data()))
            opened = make_resume_event(journal, limit, seconds, retried)
            opened = replace(opened, checksums=checksums, changed_code=code_changes)
            open_command(journal, replace(opened, changed_envs=changed_envs))
            if seconds is not None and state.has_timed_trainings:
                retime_training(journal)
            work(journal, slots, terminal, target, mirror, warnings)
    return Run(folder.path)


def _code_of(journal: JournalFile) -> CodeRoot:
    return CodeRoot.of_run(journal.state.experiment.first, journal.folder.path)


def _open_target(
    journal: JournalFile, address: str | None, dashboard: bool
) -> AbstractContextManager[Target]:
    if journal.folder.is_flat:
        from tunerl.execution.in_process import InProcess

        return nullcontext(InProcess())

    from tunerl.execution.ray_target import ray_target

    return ray_target(journal.state.settings.resources, address, dashboard)


def _check_options(state: RunState, seconds: float | None, address: str | None, dashboard: bool) -> None:
    """Refuses the options that a run of `train` can't follow."""
    kind = state.experiment.kind
    if kind == "training" and (address is not None or dashboard):
        given = option("dashboard", True) if dashboard else option("address", address)
        raise InputError(f"{given}: a single training runs without Ray. Leave it out.")
    if seconds is None:
        return
    given = option("time_budget", duration(seconds))
    if kind == "training" and state.has_completed_trial:
        raise InputError(
            f"{given}: this training has reached its end, and so have its schedules. To train its model further, "
            "start a new one whose `init_from` names this folder."
        )
    if kind == "seeds" and state.has_timed_trainings:
        raise InputError(
            f"{given}: every seed of this set trains for the time that the first had. Leave it out."
        )


def _show_finished(journal: JournalFile, terminal: Terminal, retry_failed: bool) -> None:
    lead = "No training has crashed or timed out. " if retry_failed else ""
    advice = f" To extend it, give a larger {option('trials')}, or {option('time_budget')}."
    if journal.state.is_race:
        advice = f" To extend it, give {option('time_budget')}."
    if journal.folder.is_flat:
        advice = ""
    terminal.say(f"{lead}This run is finished.{advice}")
    _catch_up_trackers(journal, terminal)
    show_result(journal, terminal)  # the last command may have been stopped while it wrote the report


def _check_envs(
    journal: JournalFile, allow_changed_env: bool, say: Callable[[str], None]
) -> tuple[list[EnvBehaviour] | None, list[str]]:
    """Refuses envs that have changed. If that is allowed, returns their new behaviour and a warning."""
    from tunerl.checks.env_arguments import check_env_arguments
    from tunerl.preparation.env_changes import changed_env

    code = _code_of(journal)
    with code.entered():
        for spec in journal.state.experiment.every_spec:
            check_env_arguments(spec)  # else code that has gone missing would crash the trials for good
        change = changed_env(journal, code, say)
    if change is None:
        return None, []
    if not allow_changed_env:
        raise InputError(
            f"The env has changed since this run began: {change.evidence}. New scores could not be compared "
            "with the run's. Undo it, or start a new search. If it is harmless, add "
            f"{option('allow_changed_env', True)}."
        )
    return change.behaviours, [f"The run goes on with an env that has changed: {change.evidence}."]


def _check_code(
    state: RunState, checksums: dict[str, str], retried: list[str], is_allowed: bool
) -> list[str]:
    """Refuses a change of what shapes training beside the env. If that is allowed, returns words for each."""
    victims = [trial_id for trial_id in state.to_repeat if not state.trials[trial_id].restarted]
    changes = changed_code(state, checksums, [*retried, *victims])
    if changes and not is_allowed:
        raise InputError(
            f"Training has changed since this run began: {'; '.join(changes)}. New scores could not be compared "
            "with the run's. Undo it, or start a new search. If it is harmless, add "
            f"{option('allow_changed_env', True)}."
        )
    return changes


def _winner_without_model(journal: JournalFile) -> list[Trial]:
    from tunerl.export.selection import has_model

    state = journal.state
    exported = filter(None, (delivery.choose_trial_to_deliver(state), delivery.worse_winner(state)))
    return [trial for trial in exported if not has_model(journal.folder, state, trial)]


def _failed_trials(state: RunState) -> list[str]:
    """The ids of the crashed and timed-out trials to retry.

    A divergence would happen again, and a search that has met its target needs no more trials.
    """
    failed = [trial for trial in state.trials.values() if trial.state in ("crashed", "timed_out")]
    return [trial.id for trial in failed if trial.phase != "search" or not state.target_reached]


def _is_exported(journal: JournalFile) -> bool:
    state = journal.state
    trial = delivery.choose_trial_to_deliver(state)
    if trial is None or not delivery.is_delivered(state):
        return False
    places = export_folders(state, trial, journal.folder.best)
    if (worse := delivery.worse_winner(state)) is not None:
        places += export_folders(state, worse, journal.folder.worse_winner)
    return all(map(is_whole_export, places))


def _edits_of_space_file(journal: JournalFile) -> list[str]:
    path = journal.folder.space
    began_with = journal.state.experiment.to_data()
    try:
        written = load_spec(path).experiment.to_data() if path.exists() else began_with
        keys = _different_keys(written, began_with)
        changed = ", ".join(key for key in keys if not key.startswith(_FOLLOWED_KEYS))
    except InputError:
        changed = "it can't be read"
    if not changed:
        return []
    return [
        f"{format_path(path)} has been edited ({changed}), and a run keeps the settings that it began with. For "
        f"more of the same, give {option('trials')} or {option('time_budget')}. For the edited file, run: "
        f"{summary.command('search', path)}"
    ]


def _notes_on_secrets(journal: JournalFile) -> list[str]:
    """What becomes of the secrets that an earlier release has written into the run."""
    names = sorted({written.name for written in written_secrets(journal.state.experiment.to_data())})
    if not names:
        return []
    return [
        f"What looks like a secret ({', '.join(names)}) is masked, and a new best/ reads it from an environment "
        f"variable. For a value that is no secret, add `{NOT_SECRET}: [NAME]` to {format_path(journal.folder.space)}."
    ]


def _different_keys(first: Any, second: Any, name: str = "") -> list[str]:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        # An older run's journal gains these values where that keeps its meaning.
        is_migrated = second == LEFT_OUT or (name == ".resources.hide_gpus" and second is False)
        return [] if first == second or is_migrated else [name[1:]]
    return [
        different
        for key in first | second
        for different in _different_keys(first.get(key), second.get(key), f"{name}.{key}")
    ]


def _catch_up_trackers(journal: JournalFile, terminal: Terminal) -> None:
    """Sends what a tracker has missed of a finished run."""
    if trackers := trackers_of(journal.state.experiment.first, _code_of(journal).root):
        with terminal.following(journal), journal.listening(*trackers):
            pass


def _require_variables(state: RunState) -> None:
    """Requires the spec's variables. A warm start's configs are in the journal, and the mirror may have changed."""
    data = state.experiment.to_data()
    data["search"]["warm_start"] = []
    tree.put(data, MIRROR_KEY, None)
    require_variables(data)


def _trial_limit(state: RunState, trials: int | None) -> int:
    if trials is None or trials == state.trial_limit:
        return state.trial_limit
    given = option("trials", trials)
    if state.experiment.kind == "training":
        raise InputError(
            f"{given}: this is a single training. For several, use {action('train')} with {option('seeds')}."
        )
    if state.is_race:
        raise InputError(
            f"{given}: a race takes its entrants at the start. To extend it, give {option('time_budget')}."
        )
    had = state.n_search_trials if state.is_open_ended else state.trial_limit
    if trials <= had:
        raise InputError(f"{given}: the run has {had} already. Give a new, larger total.")
    if state.experiment.kind == "seeds" and trials > MAX_SEEDS:
        raise InputError(f"{given}: a set has at most {MAX_SEEDS:,} seeds. Give fewer.")
    if state.settings.search.scheduler.changes_values:
        raise InputError(f"{given}: a population can't grow once it has begun. Start a new search.")
    return count_trials(state.experiment, [queued.params for queued in state.given_configs], trials)
