"""The page in real Chromium. Every test also fails on a console error or a request to the outside."""

import os
import sys

import pytest
from chromium import DRAWN, find_chromium, launched_chromium
from playwright.sync_api import expect
from synthetic_runs import GAMMA, RATE, SMALL_SPACE, scripted_run, simulated_search

from tunerl.report.dashboard import serving
from tunerl.report.html import write_report
from tunerl.runs.folder import RunFolder
from tunerl.runs.ranking import best

pytestmark = pytest.mark.skipif(
    find_chromium() is None and not os.environ.get("CI"), reason="no chromium is on PATH"
)
expect.set_options(timeout=30_000)
MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;{{7*7}}%{x}'


@pytest.fixture(scope="module")
def browser():
    with launched_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    problems, requests = [], []
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert problems == []
    assert [url for url in requests if not url.startswith((requests[0], "data:"))] == []


def show(page, path, state):
    page.goto(write_report(RunFolder(path), state).as_uri())
    page.wait_for_selector(DRAWN)


def column(page, number):
    return page.locator(f"#board tbody td:nth-child({number})").all_inner_texts()


def sort_by(page, label):
    page.locator("#board th", has_text=label).first.click()


def traces(page, chart):
    return {t.get("name"): t for t in page.evaluate("id => document.getElementById(id).data", chart)}


def test_a_finished_search(page, tmp_path):
    state = simulated_search(tmp_path, hyperparams=SMALL_SPACE)
    winner = best(state)
    show(page, tmp_path, state)
    expect(page.locator(".verdict")).to_have_text("Better than the baseline")
    expect(page.locator("#seeds .point")).to_have_count(2 * (5 + 1))
    assert traces(page, "curves").keys() == {"pruned", "failed", "completed", "baseline", "winner"}
    assert page.evaluate("curves.layout.shapes.map(rung => rung.x0)") == [10_000, 30_000]
    expect(page.locator(".bars li").first).to_contain_text("learning_rate")
    expect(page.locator("#parameters .notice")).to_contain_text("high end of learning_rate")
    expect(page.locator("#scatters .chart.drawn")).to_have_count(2)
    expect(page.locator("#failures h3")).to_have_text("2 trials diverged")

    assert column(page, 2)[0].startswith(winner.trial)
    page.click("#more")
    scores = sorted(trial.score for trial in state.in_phase("search") if trial.score is not None)
    for expected in (scores[::-1], scores):
        sort_by(page, "Score")
        assert [float(text) for text in column(page, 4)[:-2]] == pytest.approx(expected, rel=1e-3)
    page.fill("#filter", "score > 300 completed")
    assert len(column(page, 4)) == sum(
        t.state == "completed" and t.score > 300 for t in state.in_phase("search")
    )
    page.fill("#filter", "")
    page.select_option("#state", "diverged")
    page.click("#board tbody tr")
    expect(page.locator("#trial .notice")).to_contain_text("The weights are NaN")
    page.keyboard.press("Escape")

    page.locator("#best-so-far").scroll_into_view_if_needed()
    dot = page.locator("#best-so-far .tracewinner .point").bounding_box()
    page.mouse.move(dot["x"] + 5, dot["y"] + 5)
    expect(page.locator("#best-so-far .hovertext")).to_contain_text(winner.trial)
    page.mouse.click(dot["x"] + 5, dot["y"] + 5)
    expect(page.locator("#trial-title")).to_have_text(f"Trial {winner.trial}")
    expect(page.locator("#trial-curve .point")).to_have_count(10)
    expect(page.locator("#trial-metrics h4")).to_have_text(["mean_length", "info/effort"])
    page.click("#close")

    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_selector(DRAWN)
    expect(page.locator("html")).to_have_js_property("scrollWidth", 360)


def test_a_live_page_goes_from_nothing_to_a_result_and_keeps_the_readers_place(page, tmp_path):
    path = tmp_path / "run"
    with serving(path, 0) as addresses:
        page.goto(addresses.page)
        expect(page.locator("main")).to_contain_text("no run here yet")
        with scripted_run(path, search={"mode": "min"}) as run:
            expect(page.locator(".verdict")).to_have_text("No result yet")
            page.wait_for_selector(DRAWN)
            run.trial([400, 300, 200, 150])
            watched = run.trial([300, 250], state="running")
            expect(page.locator(".verdict")).to_have_text("The baseline leads")
            page.wait_for_selector(DRAWN)

            page.locator("#curves").scroll_into_view_if_needed()
            box = page.locator("#curves .nsewdrag").bounding_box()
            page.mouse.move(box["x"] + 100, box["y"] + 50)
            page.mouse.down()
            page.mouse.move(box["x"] + 300, box["y"] + 150, steps=3)
            page.mouse.up()
            expect(page.locator(".dragcover")).to_have_count(0)
            zoom = page.evaluate("curves.layout.xaxis.range")
            assert 0 < zoom[0] < zoom[1] < 4000
            sort_by(page, "Trial")
            page.click("#space-file summary")
            page.click(f"#board [data-trial='{watched}']")

            run.evaluate(watched, 120)
            run.evaluate(watched, 100, "completed")
            run.trial([400, 400, 400, 400])
            expect(page.locator("#trial-curve .point")).to_have_count(4)
            page.wait_for_selector(DRAWN)
            expect(page.locator("#trial[open] .tag")).to_have_text("winner")
            assert page.evaluate("curves.layout.xaxis.range") == zoom
            assert column(page, 1) == ["2", "1", "3"]
            assert page.locator("#space-file pre").is_visible()
            assert traces(page, "best-so-far")["best so far"]["y"] == [150, 100, 100]
        page.close()


def test_only_failures_and_users_text_stays_text(page, tmp_path):
    with scripted_run(tmp_path, name=MARKUP) as run:
        run.journal.warn(MARKUP)
        run.trial([], state="crashed", error=MARKUP)
        run.close("failed", MARKUP)
    show(page, tmp_path, run.state)
    expect(page.locator(".verdict")).to_have_text("No result")
    page.click("#failures .chip")
    for place in ("h1", "header pre", "header p.notice", "#failures", "#trial .notice"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert page.title().startswith(MARKUP)
    expect(page.locator("img, .chart.drawn")).to_have_count(0)


def test_a_population_with_markup_in_its_names_and_values(page, tmp_path):
    env = {"id": "CartPole-v1", "kwargs": {"<b>k</b>": {"choice": ["<i>v</i>", MARKUP]}}}
    with scripted_run(tmp_path, env=env, search={"scheduler": "pbt", "seeds_per_trial": 2}) as run:
        params = {RATE: 1e-3, GAMMA: 0.98, "env.kwargs.<b>k</b>": MARKUP}
        weak, strong = run.trial([[10, 30]], state="running"), run.trial([90], params, "running")
        exploit = {"trial": weak, "donor": strong, "params": params | {RATE: 2e-3}, "checkpoint": None}
        run.record("generation", index=1, exploits=[exploit])
        for trial, score in ((weak, 300), (strong, 200)):
            for state in ("running", "running", "completed"):
                run.evaluate(trial, score, state, info={MARKUP: 1.0, "broken": float("nan")})
        run.close()
    show(page, tmp_path, run.state)
    expect(page.locator(".sentences")).to_contain_text("do not confirm the schedule")
    assert traces(page, "curves")["copied another"]["text"] == [strong]
    for text in ("kwargs.<b>k</b>", "<i>v</i>"):
        expect(page.locator("#parallel")).to_contain_text(text)
    page.click("#board tbody tr")
    expect(page.locator("#trial-tables")).to_contain_text(f"From {strong}: learning_rate 0.002")
    expect(page.locator("#trial-curve .js-line")).to_have_count(3)
    for place in (".settings", "#board", "#method", "#trial-tables", "#trial-metrics"):
        expect(page.locator(place)).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_a_value_outside_the_range_is_not_drawn_inside_it(page, tmp_path):
    with scripted_run(tmp_path, hyperparams=SMALL_SPACE | {"n_steps": {"pow2": [16, 256]}}) as run:
        run.trial([100] * 4)
        run.trial([200] * 4)
    show(page, tmp_path, run.state)
    baseline = page.evaluate("parallel.data[0]")
    assert baseline["x"] == [0, 1, 2, 3, None]
    assert baseline["y"][2] < 0
    expect(page.locator("#parallel .annotation", has_text="other")).to_have_count(1)
