"""Races for the best agent, with real SB3."""

import json
import shutil

import pytest
import yaml
from driving import SUPPORT, tiny
from racing import OPENERS, by_x, race, steady

import tunerl
from tunerl.api.delivering import export_winner
from tunerl.api.preparing import load_space, prepare
from tunerl.errors import InputError
from tunerl.preparation.code_changes import changed_code
from tunerl.report.closing import closing
from tunerl.runs import events
from tunerl.runs.clock import SimulatedClock
from tunerl.runs.folder import RunFolder
from tunerl.runs.journal import open_journal, read_run
from tunerl.spec.model import UNLIMITED_STEPS

pytestmark = pytest.mark.slow
SAC = {"learning_rate": {"loguniform": [1e-3, 3e-3]}, "batch_size": 32, "policy_kwargs": {"net_arch": [16]}}


@pytest.fixture(scope="module")
def raced(tmp_path_factory, in_process):
    space = {"root": str(SUPPORT), "env": {"factory": "toy_envs:Aim", "normalize": True}, "algo": "sac"}
    space |= {"hyperparams": SAC, "search": {"time_budget": 12}, "resources": {"max_concurrent": 1}}
    prepare(load_space(space))  # Compiling the engine could take the whole budget.
    return tunerl.search(space, tmp_path_factory.mktemp("race") / "run")


def test_a_race_delivers_one_model_with_its_score_on_fresh_episodes(raced):
    best = raced.best
    state = read_run(raced.path)

    again = tunerl.evaluate(raced.path / "best")
    assert best.agent.mean == pytest.approx(again["mean_reward"])
    assert best.agent.low < best.agent.mean < best.agent.high
    assert best.agent.mean > state.chance
    assert best.agent.episodes == again["episodes"]
    assert again["seed"] != state.trials[best.trial].eval_seed
    assert (best.test, best.baseline, best.verdict) == (None, None, None)


def test_its_files_name_real_steps(raced):
    config = yaml.safe_load((raced.path / "best" / "config.yaml").read_text())

    winner = read_run(raced.path).trials[raced.best.trial]
    assert winner.saved_steps <= config["total_timesteps"] <= 2 * winner.saved_steps
    for name in ("space.yaml", "report.html", "trials.csv", "best/config.yaml", "best/README.md"):
        text = (raced.path / name).read_text()
        assert str(UNLIMITED_STEPS) not in text.partition("<script>")[0]
        assert f"{UNLIMITED_STEPS:,}" not in text
    assert "such an agent again" in (raced.path / "best" / "README.md").read_text()
    assert load_space(raced.path / "space.yaml").experiment.is_race


def test_more_time_trains_the_leader_on_with_its_buffer_and_keeps_the_better_model(raced, capsys):
    before = read_run(raced.path)
    leader = max(before.trials.values(), key=lambda trial: trial.seconds)
    score = raced.best.search_score
    with pytest.raises(InputError, match="time_budget"):
        tunerl.resume(raced, trials=50)

    tunerl.resume(raced, time_budget=8)

    after = read_run(raced.path).trials[leader.id]
    assert after.curve[: len(leader.curve)] == leader.curve
    assert after.timesteps > leader.timesteps
    assert raced.best.search_score >= score
    updates = [evaluation.gradient_steps - evaluation.timesteps for evaluation in after.evaluations]
    assert max(updates) - min(updates) <= 1  # there was no second warm-up
    assert "edited" not in capsys.readouterr().err


def test_an_agent_whose_trial_had_to_start_again_stays_until_it_is_beaten(raced, tmp_path):
    folder = RunFolder(tmp_path)
    state = race(steady, workers=2, openers=OPENERS, path=tmp_path).run()
    first, second = by_x(state, 0.9), by_x(state, 0.8)
    shutil.copytree(raced.path / "best", folder.best)
    exported = events.Exported(trial=first.id, winner=first.id, seed=0, mean_reward=5, race_score=first.score)

    with open_journal(folder, SimulatedClock(), []) as journal:
        journal.record(exported)
        journal.record(events.Restarted(trial=first.id))
        journal.record(events.WinnerChosen(trial=second.id, test=0))
        export_winner(journal, code=None, budget=None)

    state = read_run(tmp_path)
    assert state.exported.trial == first.id
    assert "has not beaten the agent" in state.warnings[-1]
    assert any(f"trial {first.id}" in line for line in closing(state, folder) if "Winner:" in line)


def test_a_solved_task_has_its_settings_tested(tmp_path, in_process):
    keys = {"total_timesteps": 640, "eval": {"every": 64}, "confirm": {"test_seeds": 2}}
    space = tiny(hyperparams={"gamma": {"uniform": [0.9, 0.99]}}, **keys)
    space["search"] = {"goal": "agent", "trials": 2, "target": 5}

    run = tunerl.search(space, tmp_path / "run")

    assert run.best.agent.mean == 5
    assert run.best.test.scores == [5, 5]
    steps = yaml.safe_load((run.path / "best" / "config.yaml").read_text())["total_timesteps"]
    assert {trial.planned_steps for trial in read_run(run.path).in_phase("test")} == {steps}
    assert json.loads((run.path / "best" / "metrics.json").read_text())["test"]["mean"] == 5


def test_a_trial_of_a_race_goes_on_from_its_checkpoint_after_an_exception(tmp_path, in_process):
    fault = {"fault": "raises_once", "after": 40, "marker": str(tmp_path / "raised")}
    keys = {"callbacks": ["toy_envs.Clock"], "hyperparams": {"gamma": {"uniform": [0.9, 0.99]}}}
    space = tiny("Faulty", fault, search={"goal": "agent", "trials": 1}, **keys)

    run = tunerl.search(space, tmp_path / "run")

    (trial,) = read_run(run.path).trials.values()
    assert (trial.state, [point.timesteps for point in trial.curve]) == ("completed", [16, 32, 48, 64])
    assert "the arm is stuck" in (run.path / "trials" / trial.id / "error.txt").read_text()


def test_a_trial_that_an_outage_has_ended_trains_on_after_a_retry(tmp_path, in_process):
    fault = {"fault": "raises_until_mended", "after": 40, "marker": str(tmp_path / "mended")}
    keys = {"callbacks": ["toy_envs.Clock"], "hyperparams": {"gamma": {"uniform": [0.9, 0.99]}}}
    space = tiny("Faulty", fault, search={"goal": "agent", "trials": 1, "time_budget": 600}, **keys)
    run = tunerl.search(space, tmp_path / "run")
    state = read_run(run.path)
    (before,) = state.trials.values()
    edited = state.commands[-1].checksums | {"toy_envs.Clock": "edited"}
    (tmp_path / "mended").touch()

    tunerl.resume(run, retry_failed=True)

    (after,) = read_run(run.path).trials.values()
    assert (before.state, after.state) == ("crashed", "completed")
    assert after.curve[: len(before.curve)] == before.curve
    assert (before.timesteps, after.timesteps, run.best.agent.timesteps) == (32, 64, 64)
    # Its earlier training still counts, so an edit of the callback would have been refused.
    assert "toy_envs.Clock" in changed_code(state, edited, [before.id])[0]


def test_the_agents_score_is_in_the_searchs_metric_with_either_goal(tmp_path, in_process):
    space = tiny("Paid", {"pay": 3}, search={"metric": "mean_length"})

    agent = tunerl.search(space, tmp_path / "run").best.agent

    assert (agent.mean, agent.episodes, agent.timesteps) == (5, 2, 64)


@pytest.mark.parametrize(
    ("keys", "early"),
    [
        ({}, 2),
        ({"total_timesteps": 2_000_000}, None),
        ({"eval": {"episodes": 10}}, None),
        ({"search": {"objective": "mean"}}, None),
    ],
)
def test_a_search_for_settings_shortens_its_early_evaluations_where_they_would_cost_much(
    unforked, keys, early
):
    space = {"env": "Pendulum-v1", "algo": "ppo", "total_timesteps": 10_000} | keys

    assert prepare(load_space(space)).experiment.settings.eval.early_episodes == early


def test_check_shows_the_plan_of_a_race(unforked):
    space = {"env": "CartPole-v1", "algo": "ppo", "search": {"time_budget": "10m"}}

    checked = tunerl.check(space, cores=8)

    assert checked["goal"] == "agent"
    assert checked["plan"][0].startswith(f"race    {checked['trials']} configs train for")
    assert "the best 8 for" in checked["plan"][0]
    assert checked["estimated_seconds"] == 600
    assert 10_000 < checked["total_timesteps"]["ppo"] < 10**9
