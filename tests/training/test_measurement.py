"""The rules of measurement, on tiny real trainings."""

import json
import random
import subprocess
import sys
from contextlib import closing
from itertools import count

import numpy as np
import pytest
import torch
from driving import SUPPORT, tiny, training_of, weights

import tunerl
from tunerl.spacefile.loading import load_spec
from tunerl.training.models import gradient_steps

pytestmark = pytest.mark.usefixtures("unforked")
ENGINES = ["fast", "sb3"]
CONTINUOUS = {"sac": {}, "ddpg": {}, "td3": {"action_noise": {"type": "ornstein_uhlenbeck", "sigma": 0.3}}}


@pytest.fixture
def train(tmp_path):
    numbers = count()

    def train(spec, **options):
        folder = tmp_path / str(next(numbers))
        return tunerl.train(spec, folder, **options) | {"folder": folder}

    return train


def column(trained, name):
    return [evaluation[name] for evaluation in trained["evaluations"]]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("algo", ["a2c", "ddpg", "dqn", "ppo", "sac", "td3"])
@pytest.mark.slow
def test_weights_depend_on_the_seed_and_not_on_evaluation_or_what_ran_before(train, algo, engine):
    env = "Aim" if algo in CONTINUOUS else "CartPole-v1"
    common = {"algo": algo, "engine": engine, "hyperparams": CONTINUOUS.get(algo, {})}
    common |= {"env_keys": {"n_envs": 2, "normalize": True}, "log": {"checkpoint_every": 64}}

    def final(every, seed):
        trained = train(tiny(env, eval={"every": every, "deterministic": False}, **common), seed=seed)
        assert trained["engine"] == engine
        random.random(), np.random.random(), torch.rand(1)
        return weights(max((trained["folder"] / "checkpoints").iterdir()))

    assert final(every=8, seed=1) == final(every=64, seed=1) != final(every=64, seed=2)


def test_an_exported_config_makes_the_same_model_again(train):
    schedule = {"learning_rate": {"value": 0.01, "schedule": "linear"}}
    first = train(tiny("Aim", hyperparams=schedule, env_keys={"normalize": True, "frame_stack": 2}), seed=5)

    again = train(first["folder"] / "config.yaml")

    assert column(again, "mean_reward") == column(first, "mean_reward")
    assert weights(again["folder"]) == weights(first["folder"])
    assert again["metrics"] == first["metrics"]


def test_the_export_is_the_best_evaluation_with_the_statistics_of_that_step(train):
    spec = tiny(
        "Scripted", {"curve": [1, 9, 2, 3]}, callbacks=["toy_envs.Clock"], env_keys={"normalize": True}
    )

    trained = train(spec)

    agent = tunerl.load(trained["folder"])
    assert column(trained, "mean_reward") == [1, 9, 2, 3]
    assert agent.model.num_timesteps == trained["metrics"]["timesteps"] == 32
    assert agent._runner.normalizer.obs_rms.count == pytest.approx(33, abs=0.01)


@pytest.mark.slow
def test_an_export_scores_the_same_and_acts_the_same_with_sb3_alone(train):
    hyperparams = {"learning_rate": {"value": 0.05, "schedule": "linear"}}
    trained = train(tiny("Aim", hyperparams=hyperparams, env_keys={"normalize": True, "frame_stack": 2}))
    folder, seed = trained["folder"], trained["metrics"]["seed"]
    loading = (folder / "README.md").read_text().split("```python\n")[1].split("\n\nobservations")[0]
    script = f"""
import sys
sys.modules.update(tunerl=None, ray=None, numba=None)
sys.path.append({str(SUPPORT)!r})
{loading}
envs.seed({seed})
observations, total = envs.reset(), 0.0
for _ in range(10):
    observations, rewards, _, _ = envs.step(model.predict(observations, deterministic=True)[0])
    total += float(rewards[0])
print(total)
"""

    plain = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)

    assert plain.returncode == 0, plain.stderr
    assert float(plain.stdout) == pytest.approx(trained["metrics"]["returns"][0], rel=1e-4)
    assert tunerl.evaluate(folder).items() <= json.loads((folder / "metrics.json").read_text()).items()
    assert tunerl.evaluate(folder, seed=1, episodes=3)["returns"][:2] != trained["metrics"]["returns"]


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
def test_the_score_is_the_raw_return_of_the_whole_episode(train, vec_env):
    env_keys = {
        "wrappers": ["toy_envs.Lives", "toy_envs.Scaled"],
        "normalize": True,
        "n_envs": 2,
        "vec_env": vec_env,
    }

    trained = train(tiny(kwargs={"length": 7}, env_keys=env_keys, eval={"episodes": 3}))

    assert column(trained, "mean_reward") == column(trained, "mean_length") == [7] * 4


def test_a_score_does_not_depend_on_how_many_episodes_run_side_by_side(train):
    returns = [
        train(tiny("CartPole-v1", eval={"episodes": 5, "n_envs": n}))["metrics"]["returns"] for n in (1, 2, 5)
    ]

    assert returns[0] == returns[1] == returns[2]
    assert len(set(returns[0])) > 1


@pytest.mark.parametrize(
    ("n_envs", "n_steps", "expected"),
    [(1, 16, [112, 208, 304, 400]), (4, 16, [128, 256, 320, 448]), (1, 256, [256, 256, 512, 512])],
)
def test_evaluation_k_follows_the_first_update_at_or_after_its_mark(train, n_envs, n_steps, expected):
    keys = {"env_keys": {"n_envs": n_envs}, "hyperparams": {"n_steps": n_steps}}

    trained = train(tiny(total_timesteps=400, eval={"every": 100}, **keys))

    assert (column(trained, "index"), column(trained, "timesteps")) == ([1, 2, 3, 4], expected)
    assert column(trained, "gradient_steps") == [steps // 16 for steps in expected]
    with np.load(trained["folder"] / "evaluations.npz") as log:
        assert log["timesteps"].tolist() == expected
        assert log["results"].shape == log["ep_lengths"].shape == (4, 2)


@pytest.mark.parametrize("keys", [{"eval": {"every": 1000}}, {"hyperparams": {"n_steps": 128}}])
def test_a_budget_below_one_interval_or_rollout_is_evaluated_once_after_the_update(train, keys):
    [evaluation] = train(tiny(**keys))["evaluations"]

    assert evaluation["timesteps"] >= 64
    assert evaluation["gradient_steps"] > 0


def test_a_rollout_that_passes_several_marks_counts_for_each_and_is_shown_once(train, capsys):
    evaluations = train(tiny(hyperparams={"n_steps": 32}))["evaluations"]

    assert [evaluation["timesteps"] for evaluation in evaluations] == [32, 32, 64, 64]
    assert capsys.readouterr().err.count("steps/s") == 2


def test_endless_episodes_are_cut_with_a_warning_unless_a_wrapper_ends_them(train, capsys, monkeypatch):
    monkeypatch.setattr("tunerl.checks.long_episodes._MOST_STEPS", 100)
    for module in ("envs.episode_wrappers", "spec.model"):
        monkeypatch.setattr(f"tunerl.{module}.DEFAULT_EPISODE_CAP", 1000)
    endless = {"kwargs": {"length": 0}, "eval": {"every": 64, "episodes": 1}}
    limit = {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 12}}

    [limited] = train(tiny(env_keys={"wrappers": [limit]}, **endless))["evaluations"]
    assert (limited["mean_length"], limited["cut_episodes"]) == (12, 0)
    assert "Warning" not in capsys.readouterr().err

    [cut] = train(tiny(**endless))["evaluations"]
    assert (cut["mean_length"], cut["cut_episodes"]) == (1000, 1)
    assert "cut at 1,000 steps" in capsys.readouterr().err


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("fault", "message"), [("nan_weights", "diverged"), ("nan_reward", "failed: .* a reward")]
)
def test_divergence_is_told_from_a_fault_of_the_env(train, engine, fault, message):
    with pytest.raises(tunerl.RunError, match=message):
        train(tiny("Faulty", {"fault": fault}, engine=engine, callbacks=["toy_envs.Clock"]))


def test_the_error_of_an_env_in_a_subprocess_comes_through(train):
    with pytest.raises(tunerl.RunError, match="ValueError: the arm fell off"):
        train(tiny("Faulty", {"fault": "raise", "after": -1}, env_keys={"vec_env": "subproc", "n_envs": 2}))


def test_train_refuses_a_space_and_a_used_folder(train, tmp_path):
    with pytest.raises(tunerl.InputError, match=r"hyperparams\.gamma: is a distribution"):
        train(tiny(hyperparams={"gamma": {"uniform": [0, 1]}}))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(tunerl.InputError, match="never overwritten"):
        tunerl.train(tiny(), tmp_path)


@pytest.mark.parametrize("algo", ["ppo", "a2c", "trpo"])
def test_gradient_steps_go_on_counting_where_the_optimisers_own_count_is_full(algo, tmp_path):
    spec = tiny(algo=algo)
    spec["hyperparams"] = {"n_steps": 16} if algo == "a2c" else {"n_steps": 16, "batch_size": 8}
    loaded = load_spec(spec)
    with loaded.code.entered(), closing(training_of(loaded, tmp_path)) as training:
        training.train_to(64)
        model = training.model
        steps = gradient_steps(model)
        model._n_updates *= 2**24
        for state in model.policy.optimizer.state.values():
            state["step"].fill_(2**24)

        assert gradient_steps(model) == steps * 2**24
