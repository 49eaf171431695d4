"""Finds the run that a resume names, in a folder or at a URL, and the mirror that it goes on to write."""

import os
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunerl.api.mirroring import ADVICE_ON_ACCESS
from tunerl.api.options import PathLike, local_path, unused_folder
from tunerl.caller import action, option
from tunerl.errors import InputError, RunError
from tunerl.files import write_atomically
from tunerl.formats import yaml_io
from tunerl.mirror import relocation
from tunerl.mirror.address import MIRROR_KEY, Address, is_url
from tunerl.mirror.ledger import LOCAL_FOLDER, Ledger
from tunerl.mirror.link import Failure, StoreWork
from tunerl.report.command_lines import format_path
from tunerl.report.terminal import Terminal
from tunerl.runs import writer_lock
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import JournalFile
from tunerl.secrecy.literals import FROM_ENV, is_reference
from tunerl.spacefile.loading import load_spec
from tunerl.spacefile.secret_checks import check_secrets
from tunerl.spec.problems import Origin
from tunerl.usercode import ray_job
from tunerl.usercode.code_root import CodeRoot

# Longer than for a run, which can go on without its mirror.
_SECONDS_TO_ANSWER = 30.0


@dataclass(frozen=True)
class Source:
    """The run that a resume works on."""

    folder: RunFolder
    url: Address | None = None
    """Where it was to be fetched from."""
    is_mirror: bool = False
    """Whether that is a mirror. A run's own folder, or a plain copy of one, can be fetched too but is never written."""
    is_new: bool = False
    """Whether this command has filled the folder."""


def locate_run(run: PathLike, out: PathLike | None, address: str | None, terminal: Terminal) -> Source:
    """The run's folder, into which a URL is first fetched. Raises InputError, or for an outage RunError."""
    if not is_url(os.fspath(run)):
        if out is not None:
            raise InputError(f"{option('out', out)}: a run's folder is resumed where it is. Leave it out.")
        folder = RunFolder(Path(run).expanduser().resolve())
        if _is_half_fetched(folder):
            raise InputError(
                f"{run} is a fetch that was cut off. Give {action('resume')} the mirror's URL again."
            )
        if folder.is_mirror:
            # Its run may be live on another machine, and the ends of its files may lie apart from them.
            raise InputError(
                f"{run} is a mirror, which is not resumed where it is. Give {action('resume')} its URL, "
                f"{folder.path.as_uri()}, and a new folder with {option('out')}."
            )
        return Source(folder)
    url = Address(os.fspath(run))
    if problem := url.find_mistake():
        raise InputError(f"{url.shown}: {problem}")
    if out is None:
        raise InputError(
            f"{url.shown} is a URL. Name a new folder to fetch the run into, with {option('out')}."
        )
    folder = RunFolder(local_path(out, "out").resolve())
    if address is not None:
        ray_job.check_run_folder(folder.path)
    is_new = not folder.journal.exists()
    if folder.is_mirror or (is_new and not _is_half_fetched(folder)):
        unused_folder(out, "out")
    result = _fetch(url, folder, terminal)
    if isinstance(result, Failure):
        raise _describe_failure(url, result, option("out", out))
    return Source(folder, url, is_mirror=result, is_new=is_new)


def _is_half_fetched(folder: RunFolder) -> bool:
    """Whether a fetch has begun to fill the folder, and so may delete files there."""
    if folder.journal.exists() or not (folder.path / LOCAL_FOLDER).is_dir():
        return False
    return Ledger(folder.path).get(folder.journal.name) is None  # else it is a run that has lost its journal


def _fetch(url: Address, folder: RunFolder, terminal: Terminal) -> bool | Failure:
    new_folders = [path for path in (folder.path, *folder.path.parents) if not path.exists()]
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        with writer_lock.writing(folder), closing(StoreWork("fetch", url, folder.path)) as work:
            return work.wait_for_result(_SECONDS_TO_ANSWER, terminal.say)
    except KeyboardInterrupt:
        terminal.say("Interrupted. The same command goes on with the fetch.")
        raise
    finally:
        if list(folder.path.iterdir()) == [folder.lock]:  # nothing has come
            folder.lock.unlink()
            for path in new_folders:
                with suppress(OSError):
                    path.rmdir()


def _describe_failure(url: Address, failure: Failure, given_out: str) -> Exception:
    problem = f"{url.shown} {failure.text}."
    if failure.kind == "outage":
        return RunError(f"{problem} Once it is back, the same command goes on with the fetch.")
    if failure.kind == "empty":
        return InputError(f"{problem} Give the URL that the run had as `log.mirror`.")
    if failure.kind == "live":
        return InputError(f"{problem} Wait for that to end, or stop it.")
    if failure.kind == "unusable":
        return InputError(f"{problem} {ADVICE_ON_ACCESS}.")
    return InputError(f"{given_out}: {problem} Name a new folder.")


def settle_in(source: Source, journal: JournalFile, terminal: Terminal) -> None:
    """Writes into a fetched run's space.yaml where its code and its mirror now are."""
    if source.url is None:
        return
    folder = journal.folder
    experiment = journal.state.experiment
    if not folder.space.exists():
        write_atomically(folder.space, yaml_io.dump(experiment.to_data()))
    code = relocation.find_code(experiment, folder)
    if [str(code.root)] != CodeRoot.roots_of_run(experiment.first, folder.path)[:1]:
        relocation.point_to_code(folder, code)
        terminal.say(
            f"Your modules and files are looked for in {code.root}. For another folder, run the command there, or "
            f"set `root` in {format_path(folder.space)}."
        )
    # A URL with a password is not stored. Nor is one that stands in for a variable, which may be just as secret.
    if source.is_mirror and not source.url.secrets and not is_reference(_read_setting(journal)):
        relocation.change_key(folder.space, MIRROR_KEY, source.url.url)


def find_mirror(source: Source, journal: JournalFile) -> Address | None:
    """The mirror that the run was fetched from, or else the one that its space.yaml names now."""
    setting = _read_setting(journal)
    if source.url is not None and source.is_mirror:
        is_variable = is_reference(setting) and os.environ.get(setting[FROM_ENV]) == source.url.url
        return Address.of_setting(setting) if is_variable else source.url
    if setting is None:
        return None
    origin = Origin(format_path(journal.folder.space))
    if setting != journal.state.settings.log.mirror:
        check_secrets({"log": {"mirror": setting}}, origin)
    with origin.locating():
        return Address.of_setting(setting)


def _read_setting(journal: JournalFile) -> Any:
    try:
        return load_spec(journal.folder.space).spec.log.mirror
    except InputError:
        return journal.state.settings.log.mirror
