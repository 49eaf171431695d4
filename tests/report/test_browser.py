"""A run's page in real Chromium."""

import re

import pytest
from chromium import DRAWN, drag_to_zoom, x_range
from playwright.sync_api import expect
from racing import race, x_of
from simulation import Simulation, search_only
from synthetic_runs import (
    GAMMA,
    RATE,
    SMALL_SPACE,
    TWO_ENVS,
    WIDE_SPACE,
    make_level_search,
    make_simulation,
    played_search,
    scripted_run,
    simulated_search,
)

from tunerl.findings.ranking import best
from tunerl.report.dashboard import serving
from tunerl.report.html import write_report
from tunerl.runs import events
from tunerl.runs.folder import RunFolder
from tunerl.runs.records import Evaluation

pytestmark = pytest.mark.slow
MARKUP = '</script><img src=x onerror="document.title=1"><b>&amp;{{7*7}}%{x}'


def show(page, path, state):
    page.goto(write_report(RunFolder(path), state).as_uri())
    page.wait_for_selector(DRAWN)


def column(page, key):
    return page.locator(f"#board tbody [data-column={key}]").all_inner_texts()


def sort_by(page, label):
    page.locator("#board th", has_text=label).first.click()


def traces(page, chart):
    return {t.get("name"): t for t in page.evaluate("id => document.getElementById(id).data", chart)}


def test_the_trade_off_marks_the_pareto_front_and_offers_its_exports(page, tmp_path):
    results = {0.1: (10, 1), 0.2: (20, 4), 0.3: (15, 4.5), 0.4: (30, 9), 0.5: (25, 9.5)}

    def play(step):
        score, energy = results[step.x]
        times = {"train_seconds": step.index, "eval_seconds": 0.1, "steps_per_second": 10}
        returns = {
            "mean_reward": score,
            "std_reward": 0,
            "mean_length": 9,
            "weights": 100 - int(100 * step.x),
        }
        return Evaluation(
            step.index, step.seed, 10 * step.index, 1, **times, **returns, info={"energy": energy}
        )

    spec = search_only(search={"trials": 5, "require": "info/energy <= 5", "scheduler": "none"})
    state = Simulation(spec, play, path=tmp_path, baseline=0.1, first=[0.2, 0.3, 0.4, 0.5]).run()
    show(page, tmp_path, state)

    def front():
        return traces(page, "tradeoff-chart")["Pareto front"]["customdata"]

    assert front() == ["0000", "0001", "0003"]
    assert traces(page, "tradeoff-chart")["misses a limit"]["customdata"] == ["0003", "0004"]
    assert column(page, '"m:info/energy"') == ["4", "4.5", "1", "9", "9.5"]
    expect(page.locator("#front pre").last).to_have_text(
        f"tunerl export {tmp_path.name} --trial 0003 --to {tmp_path.name}-0003"
    )
    page.select_option("#tradeoff-x", "m:weights")
    assert front() == ["0004", "0003"]
    page.select_option("#tradeoff-x-side", "1")
    assert front() == ["0000", "0001", "0003"]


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
    expect(page.locator("[data-slot=importance]")).to_contain_text(
        "rank changes as one parameter goes through"
    )

    card = page.locator("#answer > .card").first
    expect(card.locator("p:visible")).to_have_text(
        re.compile(r"^On 5 fresh seeds the winner is ahead by [\d.]+, [^.]+\.$")
    )
    card.locator("summary").click()
    expect(card.locator("li").first).to_be_visible()
    expect(card.locator("li").first).to_contain_text(f"Trial {winner.trial} scores")

    for question in ("How sure it is", f"What won: trial {winner.trial}", "What to do next", "What it cost"):
        expect(page.locator(".question", has_text=question)).to_be_in_viewport(ratio=1)
    expect(page.locator(".step pre")).to_contain_text(
        [
            f'tunerl.load("{tmp_path.name}/best")',
            re.compile(
                rf"tunerl search .* --set 'hyperparams.learning_rate.loguniform=.* --warm-start {tmp_path.name} "
            ),
            f"tunerl train {tmp_path.name}/best --seeds 5 --set total_timesteps=150000",
            f"tunerl evaluate {tmp_path.name}/best --episodes 100",
        ]
    )
    page.locator(".copy").nth(2).click()
    assert page.evaluate("getSelection().toString()").startswith("tunerl train ")

    assert column(page, "trial")[0].startswith(winner.trial)
    page.click("#more")
    scores = sorted(trial.score for trial in state.in_phase("search") if trial.score is not None)
    for expected in (scores[::-1], scores):
        sort_by(page, "Score")
        assert [float(text) for text in column(page, "score")[:-2]] == pytest.approx(expected, rel=1e-3)
    page.fill("#filter", "score > 300 completed")
    assert len(column(page, "score")) == sum(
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
            expect(page.locator("#metric")).to_have_text("Scores in mean_reward, where lower is better")
            page.wait_for_selector(DRAWN)

            zoom = drag_to_zoom(page, "curves")
            assert 0 < zoom[0] < zoom[1] < 4000
            sort_by(page, "Trial")
            page.click("#space-file summary")
            page.click(f"#board [data-trial='{watched}']")

            run.evaluate(watched, 120)
            run.evaluate(watched, 100, "completed")
            run.trial([400, 400, 400, 400])
            run.repeats("test", "0000", [150])
            expect(page.locator("#trial-curve .point")).to_have_count(4)
            expect(page.locator("#phase option")).to_have_text(["Search phase", "Test phase", "All phases"])
            page.wait_for_selector(DRAWN)
            expect(page.locator("#trial[open] .tag")).to_have_text("leader")
            for section in ("#answer", "#progress", "#learning", "#leaderboard", "#trade-offs"):
                assert "winner" not in page.inner_text(section).lower()
            assert x_range(page, "curves") == zoom
            assert column(page, "rank") == ["2", "1", "3"]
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
    expect(page.locator(".sentences")).to_contain_text("the settings changed during training")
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
    assert baseline["y"][3] < 0
    expect(page.locator("#parallel .annotation", has_text="other")).to_have_count(1)


def test_a_trial_says_why_it_ended_and_what_it_trained_with(page, tmp_path):
    rate = WIDE_SPACE["learning_rate"] | {"schedule": "linear"}
    fixed = {"clip_range": {"value": 0.3, "schedule": "linear"}}
    with scripted_run(tmp_path, hyperparams=WIDE_SPACE | fixed | {"learning_rate": rate}) as run:
        defaults = {
            name: value for name, value in run.state.baseline.params.items() if "net_arch" not in name
        }
        baseline = run.trial([100] * 4, defaults)
        pruned = run.trial([60], defaults | {RATE: 0.002, f"{RATE}.schedule": "linear"}, "running")
        run.evaluate(pruned, 70, "pruned", cutoff=123.4)
        crashed, timed_out = run.trial([], state="crashed", error="KeyError: 'arm'"), run.add()
        run.record("ended", 12, trial=timed_out, state="timed_out", error="no end after 12 s")
        for _ in range(4):
            run.record("warning", message="Use `eval.episodes`.")
    RunFolder(tmp_path).trial(crashed).path.mkdir(parents=True)
    RunFolder(tmp_path).trial(crashed).error.write_text(f'Traceback:\n  File "arm.py", line 7 {MARKUP}')
    show(page, tmp_path, run.state)

    expect(page.locator("header .notice code")).to_have_text(["eval.episodes"])
    expect(page.locator("#failures pre")).to_contain_text('File "arm.py", line 7')
    for trial, texts in {
        baseline: ["net_arch[64, 64]", "clip_range0.3, linear", "learning_rate3e-4gamma"],
        pruned: ["evaluation 2 of 4, after 2,000 steps", "it needed 123.4 or more", "0.002, linear"],
        crashed: [f"line 7 {MARKUP}"],
        timed_out: ["Time12 s"],
    }.items():
        page.click(f"#board [data-trial='{trial}']")
        for text in texts:
            expect(page.locator("#trial[open]")).to_contain_text(text)
        page.keyboard.press("Escape")
        expect(page.locator("#trial")).to_be_hidden()


def test_the_leaderboard_leads_with_parameters_and_its_filter_takes_values_as_shown(page, tmp_path):
    with scripted_run(tmp_path, hyperparams=WIDE_SPACE, total_timesteps=12_000, eval={"every": 3000}) as run:
        first = run.state.baseline.params
        run.trial([100] * 4)
        run.trial([90], first | {"hyperparams.policy_kwargs.net_arch": [256], RATE: 0.0012345}, "pruned")
        run.trial([], first | {"hyperparams.use_sde": True}, "timed_out", "no end")
    show(page, tmp_path, run.state)

    heads = page.locator("#board th:visible")
    assert heads.all_inner_texts()[-3:] == ["sde_sample_freq", "mean_reward", "mean_length"]
    page.check("#fitness")
    expect(heads.last).to_have_text("Steps to target")
    for query, trials in {
        "steps>10,000": [0],
        "net_arch=[64, 64]": [0, 2],
        "net_arch = [64,64] score>=100": [0],
        "state=timed_out": [2],
        "gamma<4.0 score>95": [0],
        "State = timed out": [2],
        "use_sde!=true": [0, 1],
        "learning_rate=0.00123": [1],
        "hyperparams.learning_rate==3e-4": [0, 2],
        "sample eff.>0": [0, 1],
    }.items():
        page.fill("#filter", query)
        assert sorted(int(text[:4]) for text in column(page, "trial")) == trials, query
    for query, hint in {"scor>1": "no column “scor”.*score", "steps>many": "needs a number"}.items():
        page.fill("#filter", query)
        expect(page.locator("#shown")).to_have_text(re.compile(hint))


def test_a_changed_winner_on_two_envs(page, tmp_path):
    simulation = make_level_search(tmp_path, [30, 60, 90], env=TWO_ENVS, search={"trials": 2})
    simulation.run()
    state = simulation.resume(trials=3)
    RunFolder(tmp_path).earlier_winner("0001").mkdir(parents=True)
    show(page, tmp_path, state)

    expect(page.locator("#winner-change")).to_contain_text(f"{tmp_path.name}/earlier-winners/0001")
    expect(page.locator(".study tbody th")).to_have_text(TWO_ENVS)
    assert [text[:4] for text in column(page, "trial")] == [best(state).trial, "0001", "0000"]
    page.select_option("#phase", "test")
    assert len(column(page, "trial")) > 10


def test_a_single_training_shows_its_curve_and_nothing_of_a_search(page, tmp_path):
    state = make_simulation(tmp_path / "agent", lambda step: 100 * step.index, "training").run()
    show(page, tmp_path / "agent", state)

    expect(page.locator(".verdict")).to_have_text("One training")
    expect(page.locator(".chart.drawn:visible")).to_have_count(1)
    assert re.findall(r"(?i)\b(?:search|baseline|test|winner)\b", page.inner_text("body")) == []


CONTRASTS = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const luminance = (layers) => {
    for (const layer of layers) { pen.fillStyle = layer; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((value) => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (node) => (node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : []);
  const hasText = (node) => [...node.childNodes].some((child) => child.nodeType === 3 && child.data.trim());
  return [...document.querySelectorAll("nav *, main *:not(.chart *)")].filter(hasText).map((node) => {
    const ratio = luminance(behind(node)) / luminance([...behind(node), getComputedStyle(node).color]);
    return [Math.max(ratio, 1 / ratio), node.textContent];
  });
}"""


def test_a_worse_winner_on_a_phone_in_light_and_dark(page, tmp_path):
    name = "a_very_long_name_of_an_argument_of_the_env_that_goes_on"
    env = {"id": "CartPole-v1", "kwargs": {name: {"uniform": [0, 1]}}}
    winner = {RATE: 0.00123, GAMMA: 0.9987, f"env.kwargs.{name}": 0.123}
    state = played_search(
        tmp_path, [100, 500, 200], [30, 40, 50, 35, 45], [480, 490, 485, 480, 490], env=env, first=[winner]
    )
    page.set_viewport_size({"width": 390, "height": 600})
    show(page, tmp_path, state)

    expect(page.locator(".step").first).to_contain_text(re.compile("config.yaml.*plain SB3"))
    expect(page.locator("html")).to_have_js_property("scrollWidth", 390)
    lines = "cell => { const all = new Range(); all.selectNodeContents(cell); return all.getClientRects().length }"
    assert {cell.evaluate(lines) for cell in page.locator(".settings td").all()} == {1}
    for link in page.locator(".sections a").all():
        expect(link).to_be_in_viewport(ratio=1)
    page.click("#board tbody button")
    page.evaluate("trial.scrollTop = 500")
    assert page.evaluate("trial.scrollTop") > 100
    expect(page.locator("#close")).to_be_in_viewport(ratio=1)
    page.go_back()
    expect(page.locator("#trial")).to_be_hidden()
    expect(page.locator(".verdict")).to_have_text("Worse than the baseline")

    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        least = min(page.evaluate(CONTRASTS))
        assert least[0] >= 4.5, (scheme, least)
    for line in page.locator("#curves .legend .js-line").all():
        expect(line).to_have_css("stroke-opacity", "1")


def test_a_race_is_shown_by_the_clock_with_the_agents_score(page, tmp_path):
    simulation = race(lambda trial, seconds: x_of(trial) * seconds, workers=2, path=tmp_path)
    state = simulation.run()
    winner = state.trials[best(state).trial]
    agent = events.AgentScore(mean=400, low=380, high=410, episodes=30, timesteps=winner.timesteps)
    about = {"trial": winner.id, "winner": winner.id, "seed": winner.seeds[0], "mean_reward": 400}
    state.apply(events.Exported(elapsed=state.elapsed, agent=agent, **about))

    show(page, tmp_path, state)

    expect(page.locator("#agent-score")).to_contain_text(re.compile(r"400\s+95%: 380 to 410\s+on 30 fresh"))
    expect(page.locator("#race")).to_be_in_viewport()
    drawn = traces(page, "race")
    assert drawn.keys() == {"winner", "finalist", "left behind", "baseline", "the exported agent"}
    assert drawn["winner"]["x"][-2] == drawn["the exported agent"]["x"][0] == pytest.approx(10, rel=0.03)
    expect(page.locator("#parameters")).to_be_hidden()
    expect(page.locator(".settings .baseline")).to_have_count(0)
