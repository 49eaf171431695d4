"""The report as one HTML page, which fetches nothing. The dashboard serves the same page, and updates it."""

import base64
import hashlib
import json
import re
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tunerl.files import write_atomically
from tunerl.findings import insights, ranking
from tunerl.report import appendix, spending, wording
from tunerl.report.chart_data import chart_data
from tunerl.report.experiment_tables import algo_rows
from tunerl.report.failure_groups import failures
from tunerl.report.race_wording import agent_interval
from tunerl.report.run_index import HEADS
from tunerl.report.run_summary import RunSummary
from tunerl.report.several_envs import describe_scale, scale_rows
from tunerl.report.trained_values import setting_rows
from tunerl.report.trial_details import tracebacks
from tunerl.report.wording import scoring_episode
from tunerl.runs.folder import RunFolder
from tunerl.runs.state import RunState
from tunerl.space.space import short_name

_REPORT_SCRIPTS = (
    "plots.js",
    "copying.js",
    "charts.js",
    "tradeoff.js",
    "filter.js",
    "leaderboard.js",
    "trial.js",
    "live.js",
    "main.js",
)


def write_report(folder: RunFolder, state: RunState) -> Path:
    """Writes `report.html`, and returns its path.

    The file may be sent to others, so it names its run without the folders above it.
    """
    content = page_content(state, folder, Path(folder.path.resolve().name))
    write_atomically(folder.report, report_page(content))
    return folder.report


def page_content(state: RunState, folder: RunFolder, shown_as: Path | None = None) -> dict[str, Any]:
    """All that changes as a run goes on: the HTML for each of the page's slots, and the charts' data.

    `shown_as` is how the page and its commands name the run. By default that is its whole path.
    """
    place = shown_as or folder.path
    summary = RunSummary(state, folder.path, place)
    best = summary.best
    groups = failures(state)
    errors = tracebacks(folder, state, [group.trials[0] for group in groups])
    sides = [state.baseline.params]
    if best is not None and not best.is_baseline:
        # A race compares its winner with the baseline only if it has tested both.
        sides = [best.params] if state.is_race and best.test is None else [best.params, *sides]
    context = {
        "state": state,
        "spec": state.settings,
        "summary": summary,
        "kind": state.experiment.kind,
        "best": best,
        "place": place,
        "setting_rows": setting_rows(state, sides),
        "is_compared": len(sides) > 1,
        "time_shares": [
            (use, spending.label_of(use), share) for use, share in spending.time_shares(state).items()
        ],
        "evaluation_share": spending.evaluation_share(state),
        "steps_trained": sum(trial.timesteps * trial.width for trial in state.trials.values()),
        "steps": ranking.steps_saved(state),
        "why_no_importance": insights.why_no_importance(state),
        "study_tables": {
            "Beside the score": summary.outcome_rows,
            "The common scale": scale_rows(state),
            "The best of each algorithm": algo_rows(state),
        },
        "scale_sentence": describe_scale(state) if state.listed_tasks else None,
        "winner_role": wording.winner_role(state),
        "trials_begun": wording.trials_begun(state),
        "failures": groups,
        "tracebacks": errors,
        "appendix": appendix,
        "agent_interval": agent_interval,
        "scoring_episode": scoring_episode,
        "interval_numbers": wording.interval_numbers,
    }
    template = _templates().get_template("slots.html")
    slots = {name: "".join(block(template.new_context(context))) for name, block in template.blocks.items()}
    kind = "race" if state.is_race else state.experiment.kind
    about: dict[str, Any] = {"name": state.settings.name, "kind": kind, "status": state.status}
    about |= {"lists_envs": bool(state.listed_tasks), "parameters": len(state.space.varied_parameters)}
    about["identity"] = f"{state.header.id} {state.header.created} {place}"
    return about | {"slots": slots, "data": chart_data(summary, errors)}


def report_page(content: dict[str, Any], live: dict[str, Any] | None = None) -> str:
    """Renders the report as an HTML page.

    `live` is for the dashboard: the content's `version`, and the `index` and `tensorboard` links.
    """
    about = {key: content[key] for key in ("data", "identity", "status")}
    return _page(
        "report.html",
        _with_plotly(*_REPORT_SCRIPTS),
        name=content["name"],
        kind=content["kind"],
        lists_envs=content["lists_envs"],
        parameters=content["parameters"],
        slots={name: Markup(html) for name, html in content["slots"].items()},
        data=_embed(about | {"live": live}),
        live=live,
    )


def index_page(root: Path, runs: list[dict[str, Any]], tensorboard: str | None) -> str:
    context = {"name": root.name, "root": root, "heads": HEADS, "runs": runs, "tensorboard": tensorboard}
    return _page("index.html", _asset("index.js"), **context)


def comparison_page(content: dict[str, Any]) -> str:
    script = _with_plotly("plots.js", "copying.js", "comparison.js")
    return _page("comparison.html", script, name="Comparison", data=_embed(content["panels"]), **content)


def problem_page(message: str) -> str:
    return _page("problem.html", "", name="Problem", message=message)


def _embed(data: object) -> Markup:
    """JSON for a script element. Without a "<", no text can end that element."""
    return Markup(json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"))


def _with_code(text: str) -> Markup:
    """A message as HTML, with what it has between backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(text))))


def _page(template: str, script: str, **context: Any) -> str:
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    assets = {"style": Markup(_asset("style.css")), "script": Markup(script), "script_digest": digest}
    return _templates().get_template(template).render(assets | context)


def _asset(name: str) -> str:
    return (resources.files("tunerl.report") / "page" / name).read_text(encoding="utf-8")


@cache
def _with_plotly(*scripts: str) -> str:
    from plotly.offline import get_plotlyjs  # slow to import, and the index needs no charts

    page_code = "\n".join(map(_asset, scripts))
    return f'{get_plotlyjs()}\n;(() => {{\n"use strict";\n{page_code}}})();'


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("tunerl.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = (
        wording.number,
        wording.setting,
        wording.duration,
        wording.count,
        wording.shorten,
        wording.algo_name,
        short_name,
    )
    environment.filters.update({function.__name__: function for function in words}, with_code=_with_code)
    return environment
