"""The base of everything that follows a run's events."""

from tunerl.runs.events import Event
from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState


class Listener:
    """Receives each event of one command, after it is written to the journal. It must not change the state.

    If a listener raises, a warning is recorded, and only its `close` is still called in that command.
    """

    @property
    def label(self) -> str:
        """The listener's name in the warning about its failure."""
        return type(self).__name__

    def start(self, folder: RunFolder, state: RunState) -> None:
        """Called first. `state` holds all that earlier commands did, so a listener can catch up from it."""

    def on_event(self, event: Event, state: RunState) -> None:
        """Called with each new event. `state` already includes it."""

    def close(self) -> None:
        """Called last, however the command ends."""
