"""`best/` never holds a config that tested worse than the baseline."""

import json
import shutil

import pytest
from driving import events, tiny
from synthetic_runs import make_simulation, played_search

import tunerl
from tunerl.findings import delivery, ranking
from tunerl.integrations.tracked_runs import summary_run
from tunerl.report.closing import closing
from tunerl.report.run_summary import RunSummary
from tunerl.runs import events as lines
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import read_run
from tunerl.spacefile.loading import load_spec

pytestmark = pytest.mark.usefixtures("in_process")


def lucky_space():
    return tiny(
        env_keys={"factory": "steady_envs:Lucky"},
        total_timesteps=16,
        hyperparams={"gamma": {"choice": [0.1, 0.2, 0.3]}},
        callbacks=["toy_envs.Clock"],
        baseline={"hyperparams.gamma": 0.1},
        search={"trials": 2, "searcher": "grid", "scheduler": "none"},
        confirm={"top": 2, "seeds": 2, "test_seeds": 5},
    )


def gamma_in(folder):
    return load_spec(folder / "config.yaml").spec.hyperparams["gamma"]


@pytest.fixture(scope="module")
def finished(in_process, tmp_path_factory):
    return tunerl.search(lucky_space(), tmp_path_factory.mktemp("worse") / "run", progress=False)


@pytest.fixture
def run(finished, tmp_path):
    return tunerl.open_run(shutil.copytree(finished.path, tmp_path / "run"))


@pytest.mark.slow
def test_best_is_the_baseline_and_all_outputs_say_so(run, tmp_path):
    best, state = run.best, read_run(run.path)

    assert (best.verdict, best.trial) == ("worse", "0001")
    assert (gamma_in(run.path / "best"), gamma_in(run.path / "winner")) == (0.1, 0.2)
    assert best.to_json()["exported"] == {
        "trial": "0000",
        "params": {"hyperparams.gamma": 0.1},
        "is_baseline": True,
    }
    assert json.loads((run.path / "best" / "metrics.json").read_text())["test"]["mean"] == best.baseline.mean
    assert "fell behind the baseline" in (run.path / "winner" / "README.md").read_text()
    assert "trial 0001, fell behind it" in (run.path / "best" / "README.md").read_text()
    assert gamma_in(run.export(tmp_path / "again")) == 0.1
    assert [gamma_in(each) for each in sorted(run.export(tmp_path / "top", top=3).iterdir())] == [0.1, 0.2]
    for text in (" ".join(closing(state, RunFolder(run.path))), run.report().read_text()):
        assert "holds the baseline" in text
        assert "Load the winner" not in text
    tracked = summary_run(state, RunFolder(run.path), "finished")
    assert (tracked.export, tracked.notes["exported_trial"]) == (run.path / "best", "0000")


@pytest.mark.slow
def test_an_extension_with_a_better_winner_keeps_both_earlier_exports(run):
    tunerl.resume(run.path, trials=3, progress=False)

    assert (run.best.verdict, run.best.exported.trial) == ("better", run.best.trial)
    assert gamma_in(run.path / "best") == 0.3
    assert [gamma_in(each) for each in sorted((run.path / "earlier-winners").iterdir())] == [0.1, 0.2]
    assert not (run.path / "winner").exists()


@pytest.mark.slow
def test_a_resume_mends_a_run_that_has_a_worse_winner_in_best(run):
    shutil.rmtree(run.path / "best")
    (run.path / "winner").rename(run.path / "best")
    journal = run.path / "journal.jsonl"
    *earlier, exported, closed = journal.read_text().splitlines()
    as_before = json.loads(exported) | {"winner": "0001", "trial": "0001", "set_aside": None}
    journal.write_text("\n".join([*earlier, json.dumps(as_before), closed, ""]))
    assert not run.best.exported.is_baseline
    assert "still holds the winner" in run.report().read_text()

    tunerl.resume(run.path, progress=False)

    assert (gamma_in(run.path / "best"), gamma_in(run.path / "winner")) == (0.1, 0.2)
    assert events(run.path, "restarted") == []


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize(
    ("winner", "baseline", "why"),
    [
        ([300, 300.5, 299.5, 300, 301], [500, 499.5, 500.5, 500, 499], "on every test seed"),
        ([300, 480], [490, 500], "on every test seed"),
        ([300, 400, 200], [310, 480, 300], "on every test seed"),
        ([None, None, None], [400, 410, 390], "on every test seed"),
        ([400, 400, 400, 400, 400, 470], [460, 465, 470, 460, 465, 460], "spread of the test seeds"),
        ([300, 500, 400], [480, 490, 470], None),
        ([300, 480], [303, 500], None),
        ([500, 500], [500, 500], None),
        ([500 - 1e-5] * 3, [500] * 3, None),
    ],
)
def test_a_winner_that_is_plainly_behind_is_set_aside_without_a_verdict(
    tmp_path, mode, winner, baseline, why
):
    def signed(scores):
        return [score if score is None or mode == "max" else -score for score in scores]

    sides = signed(winner), signed(baseline)
    state = played_search(tmp_path, signed([400, 500]), *sides, search={"mode": mode})

    assert ranking.best(state).verdict in ("unclear", None)
    assert delivery.choose_trial_to_deliver(state).id == ("0000" if why else "0001")
    if why:
        state.exported = lines.Exported(trial="0000", seed=0, mean_reward=0, winner="0000", set_aside="0001")
        [note] = RunSummary(state, tmp_path).winner_changes
        assert why in note
        assert "too little for a verdict" in note


@pytest.mark.parametrize(("second_test", "is_set_aside"), [(200, True), (480, False)])
def test_a_second_test_clears_a_winner_only_by_finding_it_better(tmp_path, second_test, is_set_aside):
    def score(step):
        trial = step.trial
        if (trial.source or trial.id) != "0001":
            return 200 + trial.repeat
        return trial.repeat + ([25, second_test][trial.test] if trial.phase == "test" else 490)

    search = {"trials": 3, "searcher": "random", "scheduler": "none"}
    simulation = make_simulation(tmp_path, score, search=search, confirm={"test_seeds": 10})
    assert delivery.worse_winner(simulation.run()).id == "0001"

    state = simulation.resume(trials=6)

    assert state.winners[-1].test == 1
    assert (delivery.choose_trial_to_deliver(state).id == "0000") == is_set_aside
