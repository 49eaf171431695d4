"""How one of Tune's parts that a search can't serve is turned down."""

from tunerl.errors import suggest
from tunerl.runs.results import RESULT_NAMES
from tunerl.spec.metric import Metric

OWN_TUNER = "Or use it in a Tuner of your own, with tunerl.trainable and tunerl.param_space."


class Unserved(Exception):
    """The argument is the reason, and what to use instead. Whoever catches it adds the key."""


def check_result_name(name: object) -> None:
    """A part that watches a result which never comes would silently do nothing."""
    if name is not None and name not in RESULT_NAMES and not Metric(str(name)).info_key:
        raise Unserved(f"reads the result '{name}', which no trial reports. {suggest(name, RESULT_NAMES)}")
