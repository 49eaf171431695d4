"""The warning for a range whose best trials crowd one end, and the options of the search that looks beyond it."""

import json

from tunerl.analysis.edges import Edge
from tunerl.report.wording import setting
from tunerl.runs.state import RunState
from tunerl.space.space import short_name
from tunerl.spec.problems import format_key


def edge_warnings(state: RunState, edges: list[Edge]) -> list[str]:
    return [f"{_describe_evidence(edge)}. Try {_widened_leaf(state, edge)}." for edge in edges]


def _describe_evidence(edge: Edge) -> str:
    end = f"the {edge.side} end of {short_name(edge.name)}"
    crowd = f"{edge.near} of the best {edge.top} trials lie near {end}"
    if edge.winning_value is None:
        return f"{crowd}, so better values may lie beyond it"
    return f"{crowd}, and the best config has {setting(edge.winning_value)}, which is beyond it"


def widening_options(state: RunState, edges: list[Edge], run: str) -> list[str]:
    """The options for `tunerl search`, on the run's own space file, that widen the crowded ranges."""
    changes = [
        f"{format_key(place)}.{edge.wider.kind}={_bounds(edge)}"
        for edge in edges
        for place in state.space.places_of(state.space.parameters[edge.name])
    ]
    warm_start = [] if state.settings.search.searcher.name == "grid" else ["--warm-start", run]
    return [word for change in dict.fromkeys(changes) for word in ("--set", change)] + warm_start


def _bounds(edge: Edge) -> str:
    return f"[{edge.wider.low:.12g}, {edge.wider.high:.12g}]"


def _widened_leaf(state: RunState, edge: Edge) -> str:
    """The widened distribution as text to paste into the space file, with its schedule and condition."""
    leaf = state.space.leaf_of(state.space.parameters[edge.name])
    parts = [f"{edge.wider.kind}: {_bounds(edge)}"]
    if "schedule" in leaf:
        parts.append(f"schedule: {leaf['schedule']}")
    if "when" in leaf:
        parts.append(f"when: {json.dumps(leaf['when'], ensure_ascii=False)}")
    return f"{{{', '.join(parts)}}}"
