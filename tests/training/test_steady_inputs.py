"""An input that did not vary in training does no harm when it changes, and one that did is still used."""

import json
from contextlib import closing

import numpy as np
import pytest
from driving import TINY_OFF_POLICY, TINY_PPO, saved_training, tiny, training_of
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from steady_envs import Goal, Sign

import tunerl
from tunerl.spacefile.loading import load_spec
from tunerl.training.input_watcher import InputWatcher
from tunerl.training.lockstep import advance
from tunerl.training.muting import is_muted, with_muted_inputs

pytestmark = pytest.mark.usefixtures("unforked")
FOLDED = {"normalize": True, "fold_normalize": True}
BESIDE = {"normalize": True}
HER = "stable_baselines3.HerReplayBuffer"
SOME_KEYS = {"normalize": {"norm_obs_keys": ["x", "level"]}}


def sign(algo="ppo", env_keys=None, steps=64, **kwargs):
    described = {"factory": "steady_envs:Sign"} | (env_keys or {})
    kwargs = {"continuous": algo != "dqn"} | kwargs
    evaluation = {"every": steps // 2, "episodes": 8}
    return tiny(kwargs=kwargs, algo=algo, env_keys=described, total_timesteps=steps, eval=evaluation)


@pytest.fixture
def begin(tmp_path):
    def begin(spec, **options):
        loaded = load_spec(spec)
        with loaded.code.entered():
            return closing(training_of(loaded, tmp_path / "logs", **options))

    return begin


def play(folder, **kwargs):
    """The actions of a saved agent in six episodes."""
    agent, env, actions = tunerl.load(folder), Sign(**kwargs), []
    for seed in range(6):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        for _ in range(5):
            actions.append(agent.predict(observation))
            observation, *_ = env.step(actions[-1])
    return np.ravel(actions)


def uses_level(folder):
    return play(folder, level=1, continuous=True) != pytest.approx(play(folder, continuous=True))


@pytest.mark.parametrize(
    ("algo", "env_keys", "kwargs"),
    [
        ("ppo", FOLDED, {}),
        ("ppo", FOLDED | {"n_envs": 2}, {"level": 3.7}),
        ("ppo", FOLDED, {"noise": 1e-7}),
        ("ppo", FOLDED, {"unit": 1e-6}),
        ("ppo", FOLDED, {"unit": 1e9, "level": 2}),
        ("ppo", BESIDE | {"frame_stack": 3}, {"level": 2}),
        ("ppo", SOME_KEYS, {"keys": True, "level": 2}),
        ("ppo", {}, {"level": 2}),
        ("ppo", {}, {"keys": True, "level": 2}),
        ("ppo", {"frame_stack": 2}, {}),
        ("ppo", {"frame_stack": 4, "n_envs": 2}, {"level": 1}),
        ("sac", {"frame_stack": 3}, {"level": 1}),
        ("ppo", {}, {"keys": True, "image": True, "level": 2}),
        ("sac", FOLDED, {"level": 2}),
        ("sac", BESIDE | {"frame_stack": 3}, {"level": 0.3}),
        ("td3", {}, {"level": 2}),
        ("dqn", FOLDED, {}),
        ("dqn", {}, {"level": 2}),
    ],
)
def test_a_saved_model_ignores_a_steady_input_and_scores_as_it_did(begin, tmp_path, algo, env_keys, kwargs):
    assert_ignores_level(begin, tmp_path, sign(algo, env_keys, **kwargs))


@pytest.mark.parametrize(
    ("algo", "hyperparams", "keys", "level"),
    [
        ("ars", {"n_delta": 2}, {}, 1),
        ("ars", {"n_delta": 2}, {"policy": "LinearPolicy"}, 0),
        ("recurrent_ppo", TINY_PPO | {"policy_kwargs": {"lstm_hidden_size": 4, "net_arch": [4]}}, {}, 1),
        ("crossq", TINY_OFF_POLICY, {}, 1),
        ("ppo", TINY_PPO | {"policy_kwargs": {"net_arch": []}}, {}, 1),
        ("sac", TINY_OFF_POLICY | {"policy_kwargs": {"net_arch": []}}, {}, 1),
    ],
)
def test_every_kind_of_first_layer_holds_a_constant(begin, tmp_path, algo, hyperparams, keys, level):
    if algo == "ars":
        hyperparams = hyperparams | {"zero_policy": False}
    assert_ignores_level(begin, tmp_path, sign(algo, level=level) | {"hyperparams": hyperparams} | keys)


def assert_ignores_level(begin, tmp_path, spec):
    with begin(spec) as training:
        [(evaluation, _)] = advance([training], 2)
        training.best.write(tmp_path / "best")
        again = training._evaluator.score(training.best.runner(training.config), 8, training.config.eval.seed)
    kwargs = spec["env"]["kwargs"]

    usual = play(tmp_path / "best", **kwargs)

    for change in (0.01, 1):
        changed = kwargs | {"level": kwargs.get("level", 0) + change}
        assert play(tmp_path / "best", **changed) == pytest.approx(usual, abs=1e-7)
    assert len(set(usual)) > 1 or spec["algo"] == "dqn"
    assert training.best.attributes["ignored_inputs"]
    assert again.summary()["mean_reward"] == pytest.approx(evaluation.mean_reward, abs=1e-5)


@pytest.mark.parametrize("env_keys", [FOLDED, {}])
def test_evaluation_in_training_ignores_it_too(begin, env_keys):
    scores = []
    for level in (0, 1):
        with begin(sign(env_keys=env_keys | {"eval_kwargs": {"level": level}})) as training:
            scores.append(advance([training], 2)[0][1])

    assert scores[0] == pytest.approx(scores[1], abs=1e-7)


@pytest.mark.parametrize("env_keys", [{}, BESIDE | {"frame_stack": 2}])
def test_an_input_is_used_once_it_varies_and_a_resume_remembers_that(begin, tmp_path, env_keys):
    spec = sign("td3", env_keys, steps=96, level=2) | {"eval": {"every": 32, "episodes": 1}}
    ignored = []
    with begin(spec) as training:
        for index, level in ((1, 2), (2, 3)):
            training._envs.envs[0].unwrapped.level = level
            advance([training], index)
            ignored.append(training.current.deployed().attributes.get("ignored_inputs"))
        saved = saved_training(training, tmp_path / "checkpoint")
    with begin(spec, saved=saved) as training:
        advance([training], 3)
        ignored.append(training.current.deployed().attributes.get("ignored_inputs"))
        normalizer = training.current.runner().normalizer

    assert ignored == [["observation[1]"], None, None]
    assert normalizer is None or normalizer.obs_rms.var.max() < 10


@pytest.mark.parametrize(
    ("algo", "env_keys", "kwargs", "ignored"),
    [
        ("ppo", FOLDED, {"noise": 1e-5}, ["observation[1]"]),
        ("ppo", FOLDED, {"noise": 1e-3, "level": 2}, ["observation[1]"]),
        ("ppo", FOLDED, {"unit": 1e-3, "noise": 1}, None),
        (
            "maskable_ppo",
            SOME_KEYS,
            {"noise": 1e-5, "keys": True},
            ["observation['level'][0]", "observation['mode']"],
        ),
        ("dqn", BESIDE | {"frame_stack": 2}, {"noise": 1e-6}, ["observation[1]"]),
    ],
)
def test_a_nearly_constant_input_is_ignored_unless_the_policy_uses_it(begin, algo, env_keys, kwargs, ignored):
    spec = sign(algo, env_keys, steps=4096, continuous=False, **kwargs)
    spec["hyperparams"] = {"learning_rate": 0.005, "gamma": 0.5, "policy_kwargs": {"net_arch": [8]}}
    spec["hyperparams"] |= {"train_freq": 16} if algo == "dqn" else {"n_steps": 256, "n_epochs": 4}

    with begin(spec) as training:
        [(_, score)] = advance([training], 2)

    assert training.best.attributes.get("ignored_inputs") == ignored
    assert score > 4.4


def test_a_resumed_model_that_is_evaluated_at_once_ignores_noise_too(begin, tmp_path):
    spec = sign("ppo", FOLDED, steps=8192, continuous=False, noise=1e-5)
    spec["hyperparams"] = {"learning_rate": 0.005, "gamma": 0.5, "n_steps": 256, "n_epochs": 4}
    spec["hyperparams"] |= {"policy_kwargs": {"net_arch": [8]}}
    with begin(spec) as training:
        advance([training], 1)
        saved = saved_training(training, tmp_path / "checkpoint")

    with begin(spec, saved=saved) as training:
        [(evaluation, _)] = advance([training], 2, until=0)
        deployed = training.current.deployed()

    assert evaluation.timesteps == 4096
    assert deployed.attributes.get("ignored_inputs") == ["observation[1]"]


@pytest.mark.parametrize(
    ("env_keys", "kwargs"),
    [(FOLDED, {}), (BESIDE, {}), ({}, {}), (BESIDE, {"jump": 0.01}), (BESIDE, {"jump": 0.01, "noise": 1e-6})],
)
def test_an_input_that_marks_a_rare_event_is_kept(begin, tmp_path, env_keys, kwargs):
    with begin(sign(env_keys=env_keys, steps=256, blip=100, **kwargs)) as training:
        advance([training], 2)
        deployed = training.current.deployed()
    deployed.write(tmp_path / "model")

    assert "ignored_inputs" not in deployed.attributes
    assert uses_level(tmp_path / "model")


def goal(env_keys, buffer=None, **keys):
    hyperparams = {"replay_buffer_class": buffer} if buffer else {}
    return tiny(
        algo="td3", env_keys={"factory": "steady_envs:Goal"} | env_keys, hyperparams=hyperparams, **keys
    )


@pytest.mark.parametrize("env_keys", [{}, BESIDE])
def test_a_goal_that_her_relabels_is_kept_also_by_a_model_trained_on_from_it(begin, tmp_path, env_keys):
    start = tmp_path / "start"
    for spec in (goal(env_keys, HER), *[goal(env_keys, init_from=str(start))] * 2):
        with begin(spec) as training:
            advance([training], 2)
            exported = training.best.exported(training.config)
        exported.write(start)
        agent = tunerl.load(start)
        observation, _ = Goal().reset(seed=0)
        usual = agent.predict(observation)

        assert exported.attributes["ignored_inputs"] == ["observation['observation'][0]"]
        assert agent.predict(observation | {"desired_goal": np.float32([0])}) != pytest.approx(usual)


def test_nothing_is_ignored_with_a_replay_buffer_of_the_users_own(begin):
    with begin(goal(BESIDE, "steady_envs.AugmentingBuffer")) as training:
        advance([training], 1)

    assert "ignored_inputs" not in training.best.exported(training.config).attributes


@pytest.mark.parametrize("env_keys", [{}, BESIDE, FOLDED])
def test_fine_tuning_keeps_an_input_that_varied_for_the_earlier_model(begin, tmp_path, env_keys):
    start = tmp_path / "start"
    for spec in (sign(env_keys=env_keys, noise=1), sign(env_keys=env_keys) | {"init_from": str(start)}):
        with begin(spec) as training:
            advance([training], 2)
        training.best.write(start)

    assert "ignored_inputs" not in training.best.attributes
    assert uses_level(start)


@pytest.mark.parametrize("noise", [0, 1])
def test_training_sees_a_constant_in_every_frame_and_zeros_before_any_other_input(begin, noise):
    with begin(sign("td3", {"frame_stack": 3}, level=2, noise=noise)) as training:
        training.train_to(32)
        # The second episode begins at step 5.
        first, second = training.model.replay_buffer.observations[5:7, 0]

    assert first[:4].tolist() == [0, 0 if noise else 2] * 2
    assert second[:4].tolist() == first[2:].tolist()


def test_a_model_names_no_input_that_it_still_uses(begin):
    linear = sign("ars", level=1) | {"policy": "LinearPolicy", "hyperparams": {"n_delta": 2}}
    noisy_stack = sign("td3", BESIDE | {"frame_stack": 2}, level=2, noise=1e-6)
    for spec in (linear, noisy_stack):
        with begin(spec) as training:
            advance([training], 2)

        assert "ignored_inputs" not in training.best.attributes


@pytest.mark.parametrize(
    ("means", "deviations", "muted"),
    [
        ([0, 0, 5, 1e5], [1, 0, 0, 0], [False, True, True, True]),
        ([0, 0, 0, 1], [1, 1e-9, 1e-7, 1e-7], [False, True, True, True]),
        ([0, 0, 0, 1e5], [1, 1e-6, 1e12, 10], [False, False, False, False]),
        ([0, 0], [1e-7, 0], [False, True]),
        ([0, 3], [0, 0], [True, True]),
    ],
)
def test_the_statistics_alone_tell_constants_and_rounding_noise_from_small_units(means, deviations, muted):
    normalizer = VecNormalize(make_vec_env(Sign))
    statistics = normalizer.obs_rms = type(normalizer.obs_rms)(shape=(len(means),))
    for batch in np.random.default_rng(0).normal(means, deviations, (500, 16, len(means))):
        statistics.update(batch.astype(np.float32))

    once = with_muted_inputs(normalizer)

    assert is_muted(once.obs_rms).tolist() == is_muted(with_muted_inputs(once).obs_rms).tolist() == muted
    assert not is_muted(normalizer.obs_rms).any()


def test_watching_ends_once_every_input_has_varied():
    envs = make_vec_env(Sign, 4, env_kwargs={"noise": 1})
    watcher = InputWatcher(envs, None, lambda: False)
    envs.reset()

    for _ in range(200):
        envs.step(np.zeros(4, int))

    assert watcher.to_record() == {"steps": 256, "inputs": []}


@pytest.mark.slow
@pytest.mark.parametrize("env_keys", [FOLDED, BESIDE])
def test_an_export_that_has_learnt_keeps_its_score_in_onnx_too(tmp_path, env_keys):
    onnxruntime = pytest.importorskip("onnxruntime")
    spec = sign(env_keys=env_keys, steps=2048, continuous=False, unit=1e-4)
    spec["hyperparams"] |= {"n_steps": 64, "learning_rate": 0.01}
    trained = tunerl.train(spec, tmp_path / "run", progress=False)["metrics"]

    changed = tunerl.evaluate(tmp_path / "run", overrides=["env.kwargs.level=1"])
    folder = tunerl.open_run(tmp_path / "run").export(tmp_path / "onnx", onnx=True)

    assert changed["returns"] == trained["returns"]
    assert trained["mean_reward"] > 4.4
    session = onnxruntime.InferenceSession(folder / "policy.onnx")
    observations = np.float32([[x, level] for level in (0, 0.01, 1, -9) for x in (-8e-5, 8e-5)])
    assert session.run(None, {"observation": observations})[0].tolist() == [0, 1] * 4
    assert "or nearly so: `observation[1]`." in (folder / "README.md").read_text()
    assert json.loads((folder / "metrics.json").read_text())["needs_vecnormalize"] == (env_keys is BESIDE)
