"""The base of everything that follows a run's events."""

from tunerl.runs.events import Event
from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState


class Listener:
    """Hears of each event of one command, once it is safe in the journal. It must not change the state.

    A listener that raises costs a warning, and hears no more in that command except for `close`.
    """

    @property
    def label(self) -> str:
        """Its name in that warning."""
        return type(self).__name__

    def start(self, folder: RunFolder, state: RunState) -> None:
        """Called first. `state` holds all that earlier commands did, so a listener can catch up from it."""

    def on_event(self, event: Event, state: RunState) -> None:
        """`state` already includes the event."""

    def close(self) -> None:
        """Called last, however the command ends."""
