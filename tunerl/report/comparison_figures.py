"""A comparison's learning curves, as figures for a paper."""

import math
import warnings
from itertools import product
from pathlib import Path
from typing import Any, Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tunerl.caller import option
from tunerl.findings.compare_entries import Entry
from tunerl.report.comparison_curves import Curve, curve_of, panels
from tunerl.report.comparison_tables import one_line
from tunerl.report.wording import count, shorten

Axis = Literal["steps", "seconds"]
_AXIS_LABELS: dict[Axis, str] = {"steps": "Env steps", "seconds": "Seconds of training, for one seed"}
# Okabe and Ito's, which colour-blind readers can tell apart.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":")
_LONGEST_NAME = 50
_MOST_ACROSS = 3
# Names must not be parsed as maths, and many venues refuse the Type 3 fonts that Matplotlib embeds by default.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42, "font.size": 9}


def write_figures(entries: list[Entry], folder: Path) -> list[str]:
    """Writes the curves by steps and by seconds, each as PDF and PNG. Returns warnings."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for axis in _AXIS_LABELS:
            figure = draw(entries, axis)
            for suffix in ("pdf", "png"):
                figure.savefig(folder / f"curves_by_{axis}.{suffix}", dpi=200)
    if any("missing from font" in str(warning.message) for warning in caught):
        return [f"The figures' font lacks some letters of a name. Give other names with {option('names')}."]
    return []


def draw(entries: list[Entry], axis: Axis) -> Figure:
    by_title = panels(entries)
    across = min(len(by_title), _MOST_ACROSS)
    down = math.ceil(len(by_title) / across)
    size = max(5.5, 3.2 * across), 2.9 * down + 0.5 + 0.2 * (len(entries) // 2)
    figure = Figure(figsize=size, layout="constrained")
    styles = [{"linestyle": dashes, "color": color} for dashes, color in product(_DASHES, _COLORS)]
    metrics = dict.fromkeys(entry.state.settings.metric_label for entry in entries)
    for place, (title, curves) in enumerate(by_title.items(), 1):
        plot = figure.add_subplot(down, across, place)
        for number, task in curves:
            _draw_curve(plot, curve_of(entries[number], task), axis, styles[number])
        plot.set_title(shorten(one_line(title), 70 // across))
        plot.set_ylabel(one_line(" or ".join(metrics)).replace("mean_reward", "Mean return"))
        plot.set(xlabel=_AXIS_LABELS[axis], xlim=(0, None))
        if axis == "steps":
            plot.xaxis.set_major_formatter(EngFormatter(sep=""))
        plot.grid(alpha=0.25)
        plot.spines[["top", "right"]].set_visible(False)
    _add_legend(figure, entries, styles)
    return figure


def _draw_curve(plot: Axes, curve: Curve, axis: Axis, style: dict[str, Any]) -> None:
    x = getattr(curve, axis)
    scores = curve.scores
    plot.fill_between(
        x, [s.low for s in scores], [s.high for s in scores], color=style["color"], alpha=0.18, lw=0
    )
    plot.plot(x, [s.mean for s in scores], marker="o", markersize=2.5, **style)


def _add_legend(figure: Figure, entries: list[Entry], styles: list[dict[str, Any]]) -> None:
    lines = [Line2D([], [], **style) for style in styles[: len(entries)]]
    labels = [
        f"{shorten(one_line(entry.name), _LONGEST_NAME)} ({count(len(entry.trials), 'seed')})"
        for entry in entries
    ]
    columns = 2 if max(map(len, labels)) < 40 else 1
    legend = figure.legend(
        lines, ["x"] * len(lines), loc="outside lower center", ncols=columns, frameon=False
    )
    # The labels are set afterwards, as `legend` would leave out a name that begins with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
