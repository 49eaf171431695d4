"""The episode rows that trials write when `log.info` is set."""

import json
from typing import TYPE_CHECKING

from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState

if TYPE_CHECKING:
    import pandas as pd

EPISODES_FILE = "episodes.jsonl"
_COLUMNS = ("trial", "seed", "mode", "env", "timesteps", "return", "length", "success")


def episodes_table(folder: RunFolder, state: RunState) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        {"trial": trial_id} | json.loads(line)
        for trial_id in state.trials
        for path in sorted(folder.trial(trial_id).rglob(EPISODES_FILE))
        # What follows the last newline is still being written, or was torn.
        for line in path.read_bytes().split(b"\n")[:-1]
    ]
    table = pd.DataFrame(rows)
    return table.reindex(columns=[*_COLUMNS, *sorted(set(table.columns) - set(_COLUMNS))])
