"""What a command does about `log.mirror`, and what it tells the user of it."""

import math
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tunerl.caller import action
from tunerl.errors import InputError
from tunerl.files import remove
from tunerl.mirror import link
from tunerl.mirror.address import MIRROR_KEY, Address
from tunerl.mirror.ledger import STAGING
from tunerl.mirror.link import Failure, Link, StoreWork
from tunerl.processes.signals import RepeatedInterrupt
from tunerl.report import summary
from tunerl.report.command_lines import CommandLines, format_path
from tunerl.report.terminal import Terminal
from tunerl.runs import events
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import JournalFile
from tunerl.runs.listener import Listener
from tunerl.runs.state import RunState
from tunerl.spacefile.loading import SpaceFile
from tunerl.spacefile.secret_checks import check_secrets
from tunerl.spec.problems import SpecError

# How long the end of a command waits for a copy that makes progress: beyond a time budget, and after Ctrl-C.
SECONDS_OF_GRACE = 10.0
_SHARE_OF_BUDGET_AS_GRACE = 0.05
# How long it waits for a store that is silent, after Ctrl-C or if that store has been failing already.
SECONDS_FOR_A_LAST_TRY = 5.0
_SECONDS_BEFORE_A_WORD = 2.0
# A short time budget shortens the wait for a silent store at the start, down to this.
_LEAST_SECONDS_TO_ANSWER = 3.0
ADVICE_ON_ACCESS = "Check the URL and the credentials, and that the bucket exists"


class PlaceCheck:
    """Finds out whether a new run can have the mirror that its file names, while the other checks run.

    :param folder: The run's folder, if it is known.
    """

    def __init__(self, loaded: SpaceFile, folder: Path | None) -> None:
        self._origin = loaded.origin
        self.address: Address | None = None
        self.outage: Failure | None = None
        self._work: StoreWork | None = None
        of_budget = _SHARE_OF_BUDGET_AS_GRACE * (loaded.spec.search.time_budget or math.inf)
        self._seconds_to_answer = min(max(of_budget, _LEAST_SECONDS_TO_ANSWER), link.SECONDS_TO_ANSWER)
        if loaded.spec.log.mirror is None:
            return
        check_secrets(loaded.experiment.to_data(), loaded.origin)
        with loaded.origin.locating():
            self.address = Address.of_setting(loaded.spec.log.mirror)
        folder = folder or Path.cwd() / "results" / "..."
        self._work = StoreWork("check_new_place", self.address, folder)

    def conclude(self, terminal: Terminal) -> None:
        """Raises InputError if it can't. An outage is no reason for that, and is left in `outage`."""
        if self._work is None or self.address is None:
            return
        failure = self._work.wait_for_result(self._seconds_to_answer, terminal.say)
        if failure is None or failure.kind == "outage":
            self.outage = failure
            return
        advice = ADVICE_ON_ACCESS if failure.kind == "unusable" else "Name a new place"
        if failure.text == "holds another run":
            advice = f"Name a new place, or go on with that run: {action('resume')} takes its URL"
        with self._origin.locating():
            raise SpecError(MIRROR_KEY, f"{self.address.shown} {failure.text}. {advice}.")

    @property
    def warnings(self) -> list[str]:
        if self.address is None or self.outage is None:
            return []
        return [f"The mirror {self.address.shown} {self.outage.text}. A run would go on without it for now."]

    def close(self) -> None:
        if self._work is not None:
            self._work.close()


def _describe_outage(address: Address, failure: Failure) -> str:
    return (
        f"The mirror {address.shown} {failure.text}. The run goes on, and the mirror catches up when it can."
    )


class Mirror(Listener):
    """A run's mirror during one command. As a listener, it records the warnings about it."""

    label = "The mirror"

    def __init__(self, address: Address, journal: JournalFile, terminal: Terminal) -> None:
        self.address = address
        self._journal = journal
        self._terminal = terminal
        self._link = Link(address, journal.folder.path, terminal.say)
        self._has_warned = False
        self._has_work = False
        self._is_finished = False

    def claim(self, known_outage: Failure | None) -> None:
        """Raises InputError if the run must not write this mirror."""
        if known_outage is not None:
            self._link.note_failure(known_outage)
            return
        failure = self._link.wait_for_claim()
        if failure is not None and failure.kind != "outage":
            self._is_finished = True
            raise InputError(f"The mirror {self.address.shown} {failure.text}. {self._advise(failure)}")

    def _advise(self, failure: Failure) -> str:
        place = f"`log.mirror` in {format_path(self._journal.folder.space)}"
        if failure.kind == "ahead":
            return (
                f"To go on from the mirror, run: {self._fetch_command('NEW_FOLDER')}\n"
                f"To go on from this folder, change or remove {place}."
            )
        if failure.kind == "live":
            return f"Wait for that to end, or stop it. To go on apart from it, change or remove {place}."
        if failure.kind == "taken":
            return f"Change or remove {place}, and use {action('resume')}."
        return f"{ADVICE_ON_ACCESS}. To go on without it, remove {place}."

    def _fetch_command(self, out: str, address: str | None = None) -> str:
        program = shlex.join(CommandLines.for_this_shell(self._journal.folder.path).program)
        options = shlex.join(["--out", out, *(["--address", address] if address else [])])
        return f"{program} resume {self.address.for_shell} {options}"

    def start(self, folder: RunFolder, state: RunState) -> None:
        self._has_work = True
        self._record_warnings()

    def on_event(self, event: events.Event, state: RunState) -> None:
        if not isinstance(event, events.Closed):
            self._record_warnings()

    def _record_warnings(self) -> None:
        for message in self._take_warnings():
            if message in self._journal.state.warnings:  # of an earlier command, and so not recorded again
                self._terminal.warn(message)
            self._journal.warn(message)

    def _take_warnings(self) -> Iterator[str]:
        """One warning for all of a command's outages, and one if the mirror is lost for good."""
        while not self._link.failures.empty():
            failure = self._link.failures.get()
            if failure.is_for_good:
                self._has_warned = True
                yield f"The mirror {self.address.shown} {failure.text}. This command no longer writes it."
            elif not self._has_warned:
                self._has_warned = True
                yield _describe_outage(self.address, failure)

    def finish(self, error: BaseException | None = None, address: str | None = None) -> None:
        """Copies what is left, as far as the time allows, and says where the mirror stands.

        :param error: What is ending the command, if anything.
        :param address: The cluster, for the command with which to go on.
        """
        self._is_finished = True
        self._link.ask_to_finish()
        try:
            if not isinstance(error, RepeatedInterrupt):
                self._wait_for_last_copy(is_interrupted=isinstance(error, KeyboardInterrupt))
        finally:
            self._link.close()
            self._say_how_it_stands(address)

    def _wait_for_last_copy(self, is_interrupted: bool) -> None:
        is_hurried = is_interrupted or self._link.failure is not None
        silence = SECONDS_FOR_A_LAST_TRY if is_hurried else link.SECONDS_TO_ANSWER
        seconds = SECONDS_OF_GRACE if is_interrupted else self._seconds_for_last_copy()
        if self._link.wait_for_end(min(_SECONDS_BEFORE_A_WORD, seconds), silence):
            return
        self._terminal.say("Waiting for the mirror. Ctrl-C leaves it behind.")
        self._link.wait_for_end(seconds, silence)

    def _seconds_for_last_copy(self) -> float:
        state = self._journal.state
        if not (self._has_work and state.has_deadline):
            return math.inf
        grace = max(SECONDS_OF_GRACE, _SHARE_OF_BUDGET_AS_GRACE * (state.deadline - state.command_began))
        return max(state.deadline - self._journal.clock.now, 0) + grace

    def _say_how_it_stands(self, address: str | None) -> None:
        folder = self._journal.folder
        failure = self._link.failure
        shown = self.address.shown
        if self._link.is_whole:
            if self._journal.state.status == "finished":
                self._terminal.say(f"Mirror: {shown} is up to date.")
            else:
                command = self._fetch_command(CommandLines.for_this_shell(folder.path).path(), address)
                self._terminal.say(
                    "The mirror is up to date. To go on with it on another machine:", f"  {command}"
                )
            return
        if failure is not None and failure.is_for_good:
            self._terminal.say(f"Mirror: {shown} {failure.text}, and so lacks this command's last results.")
            return
        if failure is not None and not self._has_warned:
            message = f"The mirror {shown} {failure.text}."
            self._terminal.warn(message)
            with suppress(OSError):
                self._journal.warn(message)
        self._terminal.say(
            f"Mirror: {shown} is behind. This catches it up:", f"  {summary.resume_command(folder, address)}"
        )

    def leave(self) -> None:
        """Ends the copying. A command that has not come to its work still frees the mirror for the next."""
        try:
            if not self._is_finished:
                self._link.ask_to_finish()
                self._link.wait_for_end(SECONDS_FOR_A_LAST_TRY, SECONDS_FOR_A_LAST_TRY)
        finally:
            self._link.close()
            remove(self._journal.folder.path / STAGING)


@contextmanager
def mirroring(
    address: Address | None, journal: JournalFile, terminal: Terminal, known_outage: Failure | None = None
) -> Iterator[Mirror | None]:
    """Copies the run during the block, if it has a mirror. Raises InputError if it must not write that one."""
    if address is None:
        yield None
        return
    mirror = Mirror(address, journal, terminal)
    try:
        mirror.claim(known_outage)
        yield mirror
    finally:
        mirror.leave()
