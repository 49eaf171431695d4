"""The steps of a study, with real Ray and real SB3."""

import shutil

import pytest
from driving import events, tiny, weights

import tunerl
from tunerl.errors import InputError

pytestmark = pytest.mark.usefixtures("shared_ray")
TESTED = {"confirm": {"top": 2, "seeds": 1, "test_seeds": 2}, "resources": {"max_concurrent": 2}}


def seeds_of(run):
    return {seed for trial in events(run.path, "trial") for seed in (*trial["seeds"], trial["eval_seed"])}


@pytest.fixture(scope="module")
def first(shared_ray, tmp_path_factory):
    """Its searched argument is the pay, which only the held-out split overrides."""
    space = tiny(
        "Paid",
        {"pay": {"uniform": [1, 2]}},
        env_keys={"test_kwargs": {"pay": 100}},
        search={"trials": 3, "scheduler": "none", "try_first": [{"pay": 1.9}]},
        **TESTED,
    )
    return tunerl.search(space, tmp_path_factory.mktemp("study") / "first")


def test_the_held_out_split_scores_the_test_and_the_export_and_chooses_nothing(first):
    scores = first.trials.groupby("phase")["score"]
    [exported] = events(first.path, "exported")

    assert first.trials["env.kwargs.pay"][1] == 1.9
    assert max(scores.max()["search"], scores.max()["confirm"]) <= 10
    assert first.best.test.scores == first.best.baseline.scores == [500, 500]
    assert exported["mean_reward"] == 500
    assert first.trials.set_index("trial")["phase"][exported["trial"]] != "test"
    assert "held-out split: pay=100" in (first.path / "report.html").read_text()


def test_a_warm_start_has_fresh_seeds_and_results_of_its_own_and_outlives_the_earlier_run(first, tmp_path):
    old = shutil.copytree(first.path, tmp_path / "old")
    overrides = ["env.kwargs.pay.uniform=[1, 3]", "search.try_first=[]", "search.trials=2"]
    run = tunerl.search(old / "space.yaml", tmp_path / "new", overrides=overrides, warm_start=old)
    shutil.rmtree(old)
    tunerl.resume(run, trials=3)

    searched = run.trials.query("phase == 'search'")
    assert list(searched["env.kwargs.pay"][:2]) == [1, first.best.params["env.kwargs.pay"]]
    assert (run.state, len(searched)) == ("finished", 3)
    assert not seeds_of(run) & seeds_of(first)
    page = (run.path / "report.html").read_text()
    assert "configs from old" in page
    assert str(tmp_path) not in page


def test_seeds_of_an_export_are_fresh_and_can_be_added_to_and_compared(first, tmp_path):
    result = tunerl.train(first.path / "best", tmp_path / "seeds", seeds=2, overrides=["total_timesteps=96"])
    run = tunerl.resume(tmp_path / "seeds", trials=3)

    assert (result["scores"], result["mean"], result["path"]) == ([500, 500], 500, str(run.path))
    assert run.best.test.seeds[:2] == result["seeds"]
    assert len(seeds_of(run) - seeds_of(first)) == 6
    assert set(run.trials["timesteps"]) == {96}
    assert "One config on 3 seeds" in (run.path / "report.html").read_text()
    assert tunerl.evaluate(run.path / "best")["mean_reward"] == 500
    [warning] = tunerl.compare(first, run)["warnings"]
    assert "training budgets differ" in warning


def test_a_seed_of_a_set_is_the_training_that_train_repeats(tmp_path):
    config = tiny("Aim", resources={"max_concurrent": 2})
    result = tunerl.train(config, tmp_path / "set", seeds=2, seed=5)
    overrides = [f"eval.seed={result['eval_seeds'][1]}"]
    alone = tunerl.train(config, tmp_path / "one", seed=result["seeds"][1], overrides=overrides)

    assert result["low"] < result["mean"] < result["high"]
    assert alone["evaluations"][-1]["mean_reward"] == result["scores"][1] != result["scores"][0]
    assert weights(tmp_path / "one") == weights(
        tunerl.open_run(tmp_path / "set").export(tmp_path / "e", trial=1)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 1}, "--seeds 1: must be a whole number from 2"),
        ({"address": "x:1"}, "--address.*Add --seeds"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        tunerl.train(tiny(), tmp_path / "out", **options)
