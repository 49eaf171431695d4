"""Each model file that people load acts as it was scored, and `init_from` it trains on inputs of the same scale."""

import json
import shutil
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import toy_envs
from driving import prepared, tiny, training_of
from ray import tune
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import tunerl
from tunerl.spacefile.loading import load_spec
from tunerl.spec.seeds import DEFAULT_EVAL_SEED

pytestmark = pytest.mark.usefixtures("in_process")
FOLDED = {"normalize": True, "fold_normalize": True}
BESIDE = {"normalize": {"clip_obs": 1.5, "norm_reward": False}}
STACKED = {"normalize": True, "frame_stack": 2}


def mean_return(act, seed, reset=lambda: None, env_class=toy_envs.Aim):
    """Over the two episodes of an evaluation with this seed."""
    env, total = env_class(), 0.0
    for episode in range(2):
        observation, _ = env.reset(seed=seed + episode)
        reset()
        for _ in range(10):
            observation, reward, *_ = env.step(act(observation))
            total += reward
    return total / 2


def score_of_agent(folder, seed):
    agent = tunerl.load(folder)
    return mean_return(agent.predict, seed, agent.reset)


def score_of_model_alone(folder, seed):
    model = PPO.load(Path(folder) / "model.zip")
    return mean_return(lambda observation: model.predict(observation, deterministic=True)[0], seed)


def space(env_keys, **keys):
    hyperparams = {"learning_rate": {"loguniform": [0.01, 0.02]}}
    keys = {"search": {"trials": 1}} | keys
    return tiny("Aim", env_keys=env_keys, hyperparams=hyperparams, **keys)


@pytest.fixture(scope="module", params=[FOLDED, BESIDE, STACKED], ids=["folded", "beside", "stacked"])
def searched(request, in_process, tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched") / "run"
    return request.param, tunerl.search(space(request.param, log={"checkpoint_every": 64}), folder)


def test_the_checkpoint_of_a_result_acts_as_it_was_scored(searched):
    env_keys, run = searched
    result = run.result_grid().get_best_result()
    seed = json.loads(next(line for line in (run.path / "journal.jsonl").open() if "eval_seed" in line))
    scored = pytest.approx(result.metrics["best_mean_reward"], rel=1e-5)

    with result.checkpoint.as_directory() as folder:
        assert score_of_agent(folder, seed["eval_seed"]) == scored
        if env_keys is FOLDED:
            assert score_of_model_alone(folder, seed["eval_seed"]) == scored
    [kept] = run.path.glob("trials/0000/checkpoints/*")
    metrics = json.loads((kept / "metrics.json").read_text())
    assert score_of_agent(kept, metrics["seed"]) == pytest.approx(metrics["mean_reward"], rel=1e-5)


@pytest.mark.parametrize("source", ["best", "trials/0000/best/0"])
def test_init_from_takes_the_normalisation_of_its_model(searched, source, tmp_path):
    env_keys, run = searched
    frames = {"frame_stack": env_keys.get("frame_stack")}
    loaded = load_spec(tiny("Aim", env_keys=frames, init_from=str(run.path / source)))

    spec = prepared(loaded).spec

    assert (spec.env.normalize, spec.env.fold_normalize) == (
        env_keys["normalize"],
        env_keys.get("fold_normalize"),
    )
    with closing(training_of(load_spec(spec.to_data()), tmp_path)) as training:
        score = training._evaluator.score(training.current.runner(), 2, 5).summary()["mean_reward"]
        assert abs(training.model.env.reset()).max() < 5
    assert score == pytest.approx(score_of_agent(run.path / source, 5), rel=1e-4)


def test_a_model_that_has_lost_its_statistics_is_refused(searched, tmp_path):
    env_keys, run = searched
    shutil.copy(run.path / "best" / "model.zip", tmp_path)

    if env_keys is FOLDED:
        assert score_of_agent(tmp_path, 5) == score_of_agent(run.path / "best", 5)
        return
    with pytest.raises(tunerl.InputError, match=r"has no vecnormalize\.pkl"):
        tunerl.load(tmp_path)
    with pytest.raises(
        tunerl.InputError, match=r"init_from.*Name a folder with its model\.zip and vecnormalize"
    ):
        prepared(load_spec(tiny("Aim", init_from=str(tmp_path / "model.zip"))))


def test_the_callbacks_checkpoint_acts_as_it_was_scored(tmp_path, monkeypatch):
    reports = []

    def report(metrics, checkpoint):
        reports.append(metrics)
        shutil.copytree(checkpoint.path, tmp_path, dirs_exist_ok=True)

    monkeypatch.setattr(tune, "report", report)
    envs = VecFrameStack(VecNormalize(make_vec_env(toy_envs.Aim)), 2)
    model = PPO("MlpPolicy", envs, n_steps=16, batch_size=16, n_epochs=1, learning_rate=0.01, seed=0)

    model.learn(32, callback=tunerl.TuneEvalCallback(toy_envs.Aim, every=16, episodes=2))

    assert score_of_agent(tmp_path, DEFAULT_EVAL_SEED) == pytest.approx(
        reports[-1]["best_mean_reward"], rel=1e-5
    )


@pytest.mark.slow
def test_the_checkpoint_of_an_own_tuner_loads_alone_and_restores(tmp_path, monkeypatch):
    from tunerl.execution import trainable as module

    config = {"hyperparams.learning_rate": 0.01}
    trainable = tunerl.trainable(space(FOLDED))
    monkeypatch.setattr(module.Sb3Trainable, "logdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    first, second = trainable(config), trainable(config)
    results = [first.step(), first.step()]
    first.save_checkpoint(str(tmp_path / "checkpoint"))
    seed = first._training.job.eval_seed
    first.cleanup()

    second.load_checkpoint(str(tmp_path / "checkpoint"))
    statistics = second.step() and second._training.trainings[0].model.env.obs_rms
    second.cleanup()

    scored = results[-1]["best_mean_reward"]
    assert score_of_model_alone(tmp_path / "checkpoint", seed) == pytest.approx(scored, rel=1e-5)
    assert statistics.count > 48


def test_a_fold_that_rounding_would_spoil_is_left_out(tmp_path, capsys):
    metrics = tunerl.train(tiny("FarFromZero", env_keys=FOLDED), tmp_path / "run")["metrics"]

    agent = tunerl.load(tmp_path / "run")
    assert mean_return(agent.predict, metrics["seed"], env_class=toy_envs.FarFromZero) == pytest.approx(
        metrics["mean_reward"]
    )
    assert 'VecNormalize.load("vecnormalize.pkl"' in (tmp_path / "run" / "README.md").read_text()
    assert "vecnormalize.pkl" in "".join(capsys.readouterr())
    further = tunerl.train(tiny("FarFromZero", init_from=str(tmp_path / "run")), tmp_path / "further")
    assert further["metrics"]["needs_vecnormalize"]
    (tmp_path / "run" / "vecnormalize.pkl").unlink()
    with pytest.raises(tunerl.InputError, match=r"has no vecnormalize\.pkl"):
        tunerl.load(tmp_path / "run")


def test_a_model_with_n_step_returns_loads_without_a_warning(tmp_path):
    spec = tiny(algo="dqn", env_keys=FOLDED, hyperparams={"n_steps": 3, "gamma": 0.9})

    with warnings.catch_warnings(record=True, action="always") as caught:
        tunerl.train(spec, tmp_path / "run", progress=False)
        tunerl.load(tmp_path / "run").predict(np.zeros(2))
        tunerl.evaluate(tunerl.open_run(tmp_path / "run").export(tmp_path / "again"))
        buffer = DQN.load(tmp_path / "again" / "model.zip").replay_buffer

    assert [str(each.message) for each in caught if "n_steps" in str(each.message)] == []
    assert (buffer.n_steps, buffer.gamma) == (3, 0.9)


def test_the_config_of_an_export_keeps_the_objective(tmp_path):
    run = tunerl.search(space({}, search={"trials": 1, "objective": "mean"}), tmp_path / "run")

    seeds = tunerl.open_run(tunerl.train(run.path / "best", tmp_path / "seeds", seeds=2)["path"])

    means = seeds.evaluations.groupby("trial").mean_reward.mean()
    assert seeds.trials.score.tolist() == pytest.approx(means.tolist())
