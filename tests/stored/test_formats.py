"""What a release has stored must open in every later one. Each folder here is a run of one format: never edit one."""

import json
import shutil
from pathlib import Path

import pytest

import tunerl
from tunerl.runs.state import FORMAT


@pytest.fixture(params=range(1, FORMAT + 1))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format-{request.param}"), tmp_path / "run")


def test_a_stored_run_gives_the_results_that_it_gave(stored):
    expected = json.loads((stored / "status.json").read_text())

    run = tunerl.open_run(stored)

    assert run.state == expected["state"]
    assert list(zip(run.trials.trial, run.trials.state, run.trials.score, strict=True)) == [
        (trial["id"], trial["state"], trial["score"]) for trial in expected["trials"]
    ]
    for field in ("trial", "params", "search_score", "verdict"):
        assert getattr(run.best, field) == expected["best"][field]
    assert run.best.test.scores == expected["best"]["test"]["scores"]
    assert f"Trial {run.best.trial}" in run.report().read_text()


def test_a_stored_run_exports_again_and_its_stored_export_scores_as_recorded(stored, tmp_path):
    recorded = json.loads((stored / "best" / "metrics.json").read_text())

    again = tunerl.open_run(stored).export(tmp_path / "again")

    for folder in (stored / "best", again):
        assert tunerl.evaluate(folder)["returns"] == pytest.approx(recorded["returns"], rel=1e-3)
