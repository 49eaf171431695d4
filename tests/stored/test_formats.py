"""What a release has stored must open in every later one. Each folder here is a run of one format: never edit one."""

import json
import shutil
from pathlib import Path

import pytest
from driving import cli
from simulation import Simulation

import tunerl
from tunerl.findings import outcomes, ranking
from tunerl.runs.events import FORMAT
from tunerl.runs.journal import read_run
from tunerl.tuning import confirmation

# The order in which the release that wrote format 2 ranked each run's trials: winner, finalists, the others.
STANDINGS = {
    "format-1": ["0002", "0001", "0000"],
    "format-1-killed-in-confirmation": ["0001", "0000"],
    "format-1-killed-in-population": [],
    "format-1-killed-in-search": ["0000"],
    "format-2": ["0001", "0002", "0000"],
    "format-2-extended": ["0012", "0001", "0010", "0000", "0011"],
    "format-2-killed-in-confirmation": ["0001", "0002", "0000", "0003"],
    "format-2-killed-in-population": [],
    "format-2-killed-in-search": ["0000"],
    "format-2-killed-in-test": ["0001", "0002", "0000"],
    "format-2-seeds": ["0001", "0002", "0000"],
    "format-2-two-envs": ["0001", "0002", "0000"],
}


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "run")


def holds(today, then):
    """Later releases may add fields. The ends of the intervals, which were too narrow, have been corrected."""
    if isinstance(then, dict):
        kept = {key: value for key, value in then.items() if key not in ("low", "high")}
        return then.keys() <= today.keys() and all(holds(today[key], value) for key, value in kept.items())
    if isinstance(then, list):
        return len(today) == len(then) and all(map(holds, today, then))
    return today == (pytest.approx(then) if isinstance(then, float) else then)


def copy_journal(name, tmp_path):
    """Makes `tmp_path` a run with only this one's journal, and returns the status that its release printed."""
    folder = Path(__file__).with_name(name)
    shutil.copy(folder / "journal.jsonl", tmp_path)
    return json.loads((folder / "status.json").read_text())


@pytest.mark.parametrize("name", STANDINGS)
@pytest.mark.parametrize("rules_have_changed", [False, True])
def test_an_older_journal_keeps_its_winner_standings_and_scores(
    name, rules_have_changed, tmp_path, monkeypatch
):
    then = copy_journal(name, tmp_path)
    if rules_have_changed:
        monkeypatch.setattr(outcomes, "CLEAR_GAP", -1)
        monkeypatch.setattr(confirmation, "TIE", 100)
        monkeypatch.setattr(confirmation, "best_first", lambda state, names, *_: names[::-1])

    state = read_run(tmp_path)

    best = ranking.best(state)
    assert state.status == then["state"]
    assert [trial.id for trial in ranking.rank_trials(state)] == STANDINGS[name]
    assert holds([trial.to_json() for trial in state.trials.values()], then["trials"])
    assert holds(json.loads(json.dumps(best and best.to_json())), then["best"])


@pytest.mark.parametrize("name", [name for name in STANDINGS if "killed" in name])
def test_a_killed_run_of_an_older_format_goes_on_in_the_present_one(name, tmp_path):
    copy_journal(name, tmp_path)
    old_lines = (tmp_path / "journal.jsonl").read_bytes()
    before = read_run(tmp_path)

    written = Simulation(None, lambda step: -100 - step.seed % 7, path=tmp_path).run_with_kills(5)

    read = read_run(tmp_path)
    assert (tmp_path / "journal.jsonl").read_bytes().startswith(old_lines)
    assert (read.status, read.trials, read.rounds) == ("finished", written.trials, written.rounds)
    assert {trial.state for trial in read.trials.values()} == {"completed"}
    assert all(read.trials[t.id].curve[: t.index] == t.curve for t in before.trials.values())
    assert ranking.has_tested_winner(read) == bool(read.settings.confirm)
    assert ranking.winner(before) is None or ranking.winner(read).id == ranking.winner(before).id


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-2-extended", "format-2-two-envs"])
def test_the_winner_of_an_older_format_defends_its_place_against_lucky_trials(name, tmp_path):
    winner = copy_journal(name, tmp_path)["best"]["trial"]

    def score(step):
        if step.trial.source == winner:
            return 0
        return 400 if step.phase == "search" else -1000

    Simulation(None, score, path=tmp_path).resume(trials=8)

    state = read_run(tmp_path)
    assert ranking.leaderboard(state)[0].id != winner
    assert ranking.best(state).trial == winner
    assert ranking.best(state).test is not None


@pytest.mark.slow
def test_a_stored_run_has_the_status_that_it_had_and_a_report(stored):
    status = json.loads(cli("status", stored, "--json").stdout)

    assert holds(status, json.loads((stored / "status.json").read_text()))
    assert f"Trial {status['best']['trial']}" in tunerl.open_run(stored).report().read_text()


def test_a_stored_run_exports_again_and_its_stored_export_scores_as_recorded(stored, tmp_path):
    recorded = json.loads((stored / "best" / "metrics.json").read_text())

    again = tunerl.open_run(stored).export(tmp_path / "again")

    for folder in (stored / "best", again):
        assert tunerl.evaluate(folder)["returns"] == pytest.approx(recorded["returns"], rel=1e-3)


@pytest.mark.slow
def test_a_stored_run_can_be_extended(stored, in_process):
    before = tunerl.open_run(stored).trials

    after = tunerl.resume(stored, trials=4).trials

    assert after.score[: len(before)].tolist() == before.score.tolist()
    assert (after.phase == "search").sum() == 4


def test_an_export_of_a_later_format_is_refused(stored):
    metrics = stored / "best" / "metrics.json"
    metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"format": 99}))

    with pytest.raises(tunerl.InputError, match=r"format 99\. Upgrade"):
        tunerl.load(stored / "best")


def test_a_path_may_start_at_the_home_folder(stored, monkeypatch):
    monkeypatch.setenv("HOME", str(stored.parent))

    assert tunerl.open_run("~/run").path == stored
    assert tunerl.load("~/run/best").predict([1, 0, 0]).shape == (1,)
