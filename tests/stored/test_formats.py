"""What a release has stored must open in every later one. Each folder here is a run of one format: never edit one."""

import json
import shutil
from pathlib import Path

import pytest
from driving import cli

import tunerl
from tunerl.runs.events import FORMAT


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


def test_a_stored_run_has_the_status_that_it_had_and_a_report(stored):
    status = json.loads(cli("status", stored, "--json").stdout)

    assert holds(status, json.loads((stored / "status.json").read_text()))
    assert f"Trial {status['best']['trial']}" in tunerl.open_run(stored).report().read_text()


def test_a_stored_run_exports_again_and_its_stored_export_scores_as_recorded(stored, tmp_path):
    recorded = json.loads((stored / "best" / "metrics.json").read_text())

    again = tunerl.open_run(stored).export(tmp_path / "again")

    for folder in (stored / "best", again):
        assert tunerl.evaluate(folder)["returns"] == pytest.approx(recorded["returns"], rel=1e-3)


def test_a_stored_run_can_be_extended(stored, shared_ray):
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
