"""The pages of runs on several envs or with several algorithms, and all pages on a phone, in real Chromium."""

import re

import pytest
from chromium import DRAWN
from driving import wait_for
from playwright.sync_api import expect
from run_kinds import FINISHED
from synthetic_runs import TWO_ENVS

from tunerl.findings import ranking
from tunerl.report.dashboard import serving
from tunerl.report.html import write_report
from tunerl.runs.folder import RunFolder

pytestmark = pytest.mark.slow
PHONE = {"width": 390, "height": 800}


def show(page, path, kind):
    state = FINISHED[kind](path)
    page.goto(write_report(RunFolder(path), state).as_uri())
    page.wait_for_selector(DRAWN)
    return state


def values(page, charts, key="y"):
    """For each of these charts, the values of all its traces."""
    script = "(nodes, key) => nodes.map(node => node.data.flatMap(trace => trace[key] ?? []))"
    return [set(chart) - {None} for chart in page.locator(charts).evaluate_all(script, key)]


def is_in_width(locator):
    box = locator.bounding_box()
    if box is None:  # a chart has just drawn it anew
        return False
    return box["x"] >= 0 and box["x"] + box["width"] <= locator.page.viewport_size["width"]


def test_two_envs_have_their_own_curves_and_units(page, tmp_path):
    state = show(page, tmp_path, "two-envs")
    best = ranking.best(state)

    card = page.locator("#answer > .card").first
    cartpole, acrobot = (f"{best.by_env[name].test.mean:.4g}" for name in TWO_ENVS)
    expect(card.locator("tbody tr")).to_contain_text([f"CartPole-v1{cartpole}", f"Acrobot-v1{acrobot}"])
    expect(card.locator("p.small")).to_contain_text("from 0 for random play to 1 for a solved task")
    assert f"{best.test.mean:.3g}" not in card.locator("[data-slot=verdict]").inner_text()
    expect(page.locator("blockquote")).to_contain_text(
        re.compile(f"{cartpole} .* on CartPole-v1.*{acrobot} .* on Acrobot-v1.*a solved task. On that scale")
    )

    page.click(f"#board [data-trial='{best.trial}']")
    expect(page.locator("#trial-curve .point")).to_have_count(20)
    for charts in ("#curves", "#bands", "#trial-curve"):
        expect(page.locator(f"{charts} h4")).to_have_text(TWO_ENVS)
        first, second = values(page, f"{charts} .chart")
        assert min(first) > -50 > max(second)
        assert [max(steps) for steps in values(page, f"{charts} .chart", "x")] == [10_000] * 2
    page.click("#close")

    partial = {trial.id for trial in state.in_phase("search") if trial.tasks_reached == 1}
    assert partial
    for drawn in values(page, "#best-so-far, #parallel, #scatters .chart", "customdata"):
        assert drawn
        assert drawn.isdisjoint(partial)
    page.click("#more")
    page.click("#board th[data-column=score]")
    marked = [
        "on 1 of 2 envs" in text for text in page.locator("#board td[data-column=score]").all_inner_texts()
    ]
    assert marked == [False] * (16 - len(partial)) + [True] * len(partial)


def test_a_baseline_that_won_is_not_compared_with_itself(page, tmp_path):
    show(page, tmp_path, "two-envs-baseline-won")

    expect(page.locator("#env-scores thead th")).to_have_text(["Env", "Baseline"])
    assert re.findall(r"(?i)\b(?:unclear|verdict)\b", page.inner_text("main")) == []


def test_the_score_axis_is_in_sight_beside_many_parameters(page, tmp_path):
    show(page, tmp_path, "better")
    label = page.locator("#parallel .xtick", has_text="score")

    assert page.evaluate("parallel.parentNode.scrollWidth <= parallel.parentNode.clientWidth")
    wait_for(lambda: is_in_width(label), seconds=30)
    page.set_viewport_size(PHONE)
    wait_for(lambda: is_in_width(label), seconds=30)
    assert is_in_width(page.locator("#board td[data-column=score]").first)


@pytest.mark.parametrize(
    "kind",
    [
        "race-solved",
        "two-envs",
        "algorithms",
        "limits-met",
        "limits-missed",
        "unclear",
        "baseline-won",
        "untested",
    ],
)
def test_a_page_fits_a_phone(page, tmp_path, kind):
    page.set_viewport_size(PHONE)
    show(page, tmp_path, kind)

    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    expect(page.locator(".verdict")).to_be_in_viewport(ratio=1)


def test_the_statistics_behind_a_verdict_are_one_click_away(page, tmp_path):
    show(page, tmp_path, "unclear")
    figures = page.locator("#details li").first
    expect(figures).to_be_hidden()

    page.get_by_text("The figures behind this").click()

    expect(figures).to_be_visible()


def test_the_index_and_the_comparison_name_the_algorithm_and_fit_a_phone(page, tmp_path):
    long_name = "a-very-long-name-" * 4
    for name, kind in {long_name: "algorithms", "plain": "unclear", "third": "baseline-won"}.items():
        FINISHED[kind](tmp_path / name)
    page.set_viewport_size(PHONE)
    with serving(tmp_path, 0) as addresses:
        page.goto(addresses.page)
        row = page.locator(f"[data-run='{long_name}']")
        expect(row.locator("[data-column=Algorithm]")).to_have_text("dqn (over ppo)")
        for cell in page.locator(
            "#runs td:is(:first-child, [data-column='Test score'], [data-column=Verdict])"
        ).all():
            assert is_in_width(cell)

        for _ in range(2):
            page.click("#runs th >> text=Run")
        for name in (long_name, "plain"):
            page.check(f"[data-run='{name}'] input")
        row.locator("a").click()
        expect(page.locator("blockquote")).to_contain_text("The chosen algorithm is DQN.")
        page.go_back()
        expect(page.locator("#runs a")).to_have_text(["third", "plain", long_name])
        expect(page.locator("#runs tr:has(input:checked) a")).to_have_text(["plain", long_name])

        page.click("#compare")
        expect(page.locator(".compared [data-column=Algorithm]")).to_have_text(["ppo", "dqn"])
        assert all(map(is_in_width, page.locator(".compared td").all()))
