"""The report as one HTML page, which fetches nothing. The dashboard serves the same page, and updates it."""

import base64
import hashlib
import json
import shlex
from collections import Counter
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from tunerl.files import write_atomically
from tunerl.report import appendix, wording
from tunerl.report.chart_data import chart_data
from tunerl.report.failure_groups import failures
from tunerl.report.range_advice import edge_warnings, widening_options
from tunerl.report.study_words import algo_rows, env_rows, longer_trainings
from tunerl.report.verdict import verdict_sentences
from tunerl.runs import insights, ranking
from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState
from tunerl.spec.space import short_name

_SCRIPTS = ("plots.js", "charts.js", "leaderboard.js", "trial.js", "main.js")


def write_report(folder: RunFolder, state: RunState) -> Path:
    write_atomically(folder.report, report_page(page_content(state)))
    return folder.report


def page_content(state: RunState) -> dict[str, Any]:
    """All that changes as a run goes on: the HTML for each of the page's slots, and the charts' data."""
    best, edges = ranking.best(state), insights.crowded_ranges(state)
    context = {
        "state": state,
        "spec": state.spec,
        "best": best,
        "states": Counter(trial.state for trial in state.in_phase("search")),
        "sentences": verdict_sentences(state, best),
        "steps": ranking.steps_saved(state),
        "importance": insights.importance(state),
        "why_no_importance": insights.why_no_importance(state),
        "edges": edge_warnings(state, edges),
        "wider_search": shlex.join(
            ["tunerl", "search", "RUN/space.yaml", *widening_options(state, edges, "RUN")]
        ),
        "study_tables": {
            "On each env": env_rows(state, best),
            "The best of each algorithm": algo_rows(state),
        },
        "longer_trainings": [
            shlex.join(["tunerl", "train", f"RUN/{place}", *options])
            for place, options in longer_trainings(state).items()
        ],
        "failures": failures(state),
        "appendix": appendix,
        "interval_numbers": wording.interval_numbers,
    }
    template = _templates().get_template("slots.html")
    slots = {name: "".join(block(template.new_context(context))) for name, block in template.blocks.items()}
    about = {"name": state.spec.name, "is_seed_set": state.is_seed_set}
    return about | {"slots": slots, "data": chart_data(state, best)}


def report_page(content: dict[str, Any], live: dict[str, Any] | None = None) -> str:
    """`live` is for the dashboard: the content's `version`, and the `index` and `tensorboard` links."""
    data = json.dumps({"data": content["data"], "live": live}, separators=(",", ":"), allow_nan=False)
    return _page(
        "report.html",
        _report_script(),
        name=content["name"],
        is_seed_set=content["is_seed_set"],
        slots={name: Markup(html) for name, html in content["slots"].items()},
        # Without a "<", no text can end the element that holds the data.
        data=Markup(data.replace("<", "\\u003c")),
        live=live,
    )


def index_page(name: str, runs: list[dict[str, Any]], tensorboard: str | None) -> str:
    return _page("index.html", _asset("index.js"), name=name, runs=runs, tensorboard=tensorboard)


def _page(template: str, script: str, **context: Any) -> str:
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(_asset("style.css")), "script": Markup(script), "script_digest": digest}
    return _templates().get_template(template).render(assets | context)


def _asset(name: str) -> str:
    return (resources.files("tunerl.report") / "page" / name).read_text(encoding="utf-8")


@cache
def _report_script() -> str:
    from plotly.offline import get_plotlyjs  # slow to import, and the index needs no charts

    own = "\n".join(map(_asset, _SCRIPTS))
    return f'{get_plotlyjs()}\n;(() => {{\n"use strict";\n{own}}})();'


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tunerl.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = (wording.number, wording.setting, wording.duration, wording.count, wording.shortened, short_name)
    environment.filters.update({function.__name__: function for function in words})
    return environment
