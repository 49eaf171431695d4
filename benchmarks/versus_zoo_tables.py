"""The Markdown tables of versus_zoo.py, from whatever has been measured."""

from collections.abc import Iterator

from versus_zoo_rows import RETRAINING_SEEDS, Record, Results, Size

from tunerl.analysis.intervals import Interval, student, verdict, welch

_MISSING = "-"
_STANDINGS = {"better": "ahead", "worse": "behind", "unclear": "no clear difference"}


def _interval(interval: Interval) -> str:
    return f"{interval.mean:.0f} ({interval.low:.0f} to {interval.high:.0f})"


def _label(size: Size) -> list[str]:
    return [size.env, f"{size.trials} x {size.steps:,}", str(size.repeat)]


def _time_rows(results: Results) -> Iterator[list[str]]:
    for size in results.sizes():
        searches = zoo, *ours = [results.search(size, kind) for kind in ("zoo", "tunerl", "sb3")]
        if any(ours):
            yield [
                *_label(size),
                *(f"{each['seconds']:.0f} s" if each else _MISSING for each in searches),
                *(f"{zoo['seconds'] / each['seconds']:.1f}x" if zoo and each else _MISSING for each in ours),
                " / ".join(f"{each['steps'] / 1000:,.0f}" if each else _MISSING for each in searches),
                " / ".join(f"{each['search_score']:.0f}" if each else _MISSING for each in searches),
            ]


def _scores(results: Results, size: Size, search: Record) -> list[float]:
    """Empty until all seeds are done. One that diverged counts as the worst of the others."""
    scores = list(results.retrained(size, search["winner"]).values())
    finite = [score for score in scores if score is not None]
    if len(scores) < RETRAINING_SEEDS or not finite:
        return []
    return [min(finite) if score is None else score for score in scores]


def _agent_cells(results: Results, size: Size, search: Record) -> list[str]:
    test = search.get("test")
    announced = test["mean"] if test else search["search_score"]
    shown = _interval(Interval(announced, test["low"], test["high"])) if test else f"{announced:.0f}"
    shown += f", {len(test['scores'])} seeds" if test else ""
    cells = [f"{search['seconds']:.0f} s", str(search["trials"]), shown]
    diverged = list(results.retrained(size, search["winner"]).values()).count(None)
    note = f", {diverged} diverged" if diverged else ""
    if not (scores := _scores(results, size, search)):
        return [*cells, _MISSING + note, _MISSING, _MISSING]
    retrained = student(scores)
    inside = ("yes" if test["low"] <= retrained.mean <= test["high"] else "no") if test else "no interval"
    return [*cells, _interval(retrained) + note, f"{announced - retrained.mean:+.0f}", inside]


def _agent_rows(results: Results) -> Iterator[list[str]]:
    for size in results.sizes():
        zoo, ours = results.search(size, "zoo"), results.search(size, "budget")
        if not (zoo and ours):
            continue
        standing = _MISSING
        if all(scores := [_scores(results, size, each) for each in (ours, zoo)]):
            difference = welch(*scores)
            standing = f"{_interval(difference)}: {_STANDINGS[verdict(difference, 'max')]}"
        name = "tunerl (its baseline won)" if ours["is_baseline"] else "tunerl"
        yield [*_label(size), "Zoo", *_agent_cells(results, size, zoo), ""]
        yield ["", "", "", name, *_agent_cells(results, size, ours), standing]


def _print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    if rows:
        header = ["Task", "Trials x steps", "Repeat", *header]
        print(f"\n### {title}\n")
        for cells in (header, ["---"] * len(header), *rows):
            print(f"| {' | '.join(cells)} |")


def print_tables(results: Results) -> None:
    header = ["Zoo", "tunerl", "tunerl, `engine: sb3`", "Speed-up", "Speed-up, `engine: sb3`"]
    header += ["Thousand steps trained (Zoo / tunerl / sb3)", "Best search score (same order)"]
    _print_table("Same search, less time", header, list(_time_rows(results)))
    header = ["Tool", "Time", "Trials run", "Announced", "Retrained (95%)", "Announced - retrained"]
    header += ["Inside the announced interval", "tunerl - Zoo (95%)"]
    _print_table("Same time, better agent", header, list(_agent_rows(results)))
