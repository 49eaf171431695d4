"""The last lines of a run, for every kind of run."""

import re
from pathlib import Path

import pytest
from run_kinds import FINISHED
from synthetic_runs import make_simulation, played_search

from tunerl.cli.output import print_status, print_training
from tunerl.report.closing import closing, count_rows
from tunerl.report.html import page_content
from tunerl.report.run_summary import RunSummary
from tunerl.runs.folder import RunFolder

LONG_PATH = Path("/", *["a-folder-with-a-long-name"] * 4, "run")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    return {name: make(root / name) for name, make in FINISHED.items()}


def lines_of(state, path="run"):
    return closing(state, RunFolder(Path.cwd() / path))


def text_of(state):
    return " ".join(" ".join(lines_of(state)).split())


@pytest.mark.parametrize("path", ["run", LONG_PATH], ids=["short path", "long path"])
@pytest.mark.parametrize("name", FINISHED)
def test_it_fits_15_rows_with_the_agent_its_score_and_one_next_step(runs, name, path):
    lines = lines_of(runs[name], path)

    assert count_rows(["", *lines]) <= 15
    for label in ("Score:", "Agent:", "Report:", "Next:"):
        assert sum(line.startswith(label) for line in lines) == 1
    assert RunSummary(runs[name], Path("run")).evidence in " ".join(lines)


@pytest.mark.parametrize(
    ("name", "opening"),
    [
        ("better", "Better than the baseline. On 5 fresh seeds the winner is ahead by"),
        (
            "unclear",
            "No clear difference from the baseline. On 5 fresh seeds the winner is ahead by 24, which could",
        ),
        ("worse", "best/ holds the baseline, as trial 0001 tested worse than the baseline."),
        ("limits-missed", "The limits are not met. No config meets search.require."),
        ("everything", "The limits are not met. No config meets search.require."),
        ("out-of-time", "No trial completed in the time."),
    ],
)
def test_what_matters_most_is_said_first(runs, name, opening):
    assert text_of(runs[name]).startswith(opening)


@pytest.mark.parametrize("name", [name for name in FINISHED if name != "everything"])
def test_no_fact_is_cut_off(runs, name):
    assert " ..." not in text_of(runs[name])


def test_a_winner_that_was_set_aside_can_be_found(runs):
    assert "test seeds explains. That trial's export is in winner/." in text_of(runs["set-aside"])


def test_a_race_says_what_is_known_of_its_settings_and_of_its_episodes(runs):
    assert "Its settings may do worse on another seed." in text_of(runs["race"])
    assert "optimistic, as the same episodes chose this model." in text_of(runs["race-replayed"])
    assert re.search(r"fresh seeds its settings score \d.* the baseline's \d", text_of(runs["race-solved"]))
    assert "trained afresh" in RunSummary(runs["race-solved"], Path("run")).quote


def test_misses_on_many_envs_make_one_short_reason(runs):
    reason = RunSummary(runs["everything"], Path("run")).reason
    assert reason.endswith("on-terrain-0 (the limit is mean_length <= 5), and misses on 5 more envs.")


def test_the_score_is_that_of_what_was_exported(runs):
    assert re.search(
        r"Score: 485 \(.*\), against 40 for trial 0001 Agent: \S+ \(the baseline;", text_of(runs["worse"])
    )


def test_several_envs_have_their_own_units_and_several_algorithms_a_name(runs):
    assert re.search(r"Score: CartPole-v1 \d{3}.* Acrobot-v1 -\d{3}", text_of(runs["two-envs"]))
    assert re.search(r"Winner: trial \d+ \(DQN\)", text_of(runs["algorithms"]))


def test_a_range_that_is_too_narrow_is_the_next_step(runs):
    state = runs["better"]
    assert re.search("Next: Search a wider range of learning_rate: .* --warm-start run ", text_of(state))


def test_what_has_no_room_is_in_status_and_in_the_report(runs, capsys):
    state = runs["everything"]
    folder = RunFolder(Path.cwd() / "run")
    print_status(state, folder)
    status = " ".join(capsys.readouterr().out.split())
    page = " ".join(page_content(state, folder)["slots"].values())

    assert re.search(r"report.html \(with \d more notes\)", text_of(state))
    for text in ("terrain-5", "key_with_a_long_name_19", "Warning 4:", "the simulator is gone"):
        assert text not in text_of(state)
        assert text in status
        assert text in page


def test_a_single_training_with_many_metrics_fits_too(tmp_path, capsys):
    make_simulation(tmp_path, lambda step: 100, "training").run()
    metrics = {"mean_reward": 100, "std_reward": 1, "episodes": 5, "mean_length": 9, "cut_episodes": 1}
    metrics |= {"success_rate": 0.5, "info": {f"metric_{number}": number for number in range(30)}}

    print_training({"path": str(tmp_path), "metrics": metrics}, "agent")

    lines = capsys.readouterr().out.splitlines()
    assert count_rows(lines) <= 15
    assert "and 28 more, in metrics.json" in lines
    assert lines[-1].endswith("--seeds 5")


@pytest.mark.parametrize(("search", "level"), [({}, None), ({"target": 290}, "the target of 290")])
def test_no_level_is_named_that_neither_the_user_nor_the_env_has_set(tmp_path, search, level):
    state = played_search(tmp_path, [100, 280], [280, 300, 295], [90, 100, 110], search=search)
    summary = RunSummary(state, tmp_path)

    levels = re.findall(r"seeds reached (.*?)\.", " ".join([*summary.verdict, summary.quote]))

    assert set(levels) == ({level} if level else set())
