"""What a built-in space may do to a file that asked for neither more envs nor normalisation."""

from contextlib import closing

import numpy as np
import pytest
import toy_envs
from driving import prepared, tiny, training_of
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import tunerl
from tunerl.planning.work import work_of
from tunerl.space.space import Space
from tunerl.spacefile.loading import SpaceFile, load_spec
from tunerl.spec.algorithms import ALGORITHMS
from tunerl.spec.experiment import Experiment
from tunerl.spec.task import TaskKind
from tunerl.training.folding import loses_precision
from tunerl.training.lockstep import advance
from tunerl.training.muting import with_muted_inputs
from tunerl.usercode.code_root import resolve

pytestmark = pytest.mark.usefixtures("unforked")
FOLDED = {"normalize": True, "fold_normalize": True}
ROLLOUT = {"n_steps": 16, "batch_size": 16}
SETTINGS = {"a2c": {}, "ppo": ROLLOUT | {"use_sde": True}, "trpo": ROLLOUT}


@pytest.mark.parametrize("episodes", [2, 3, 10, 40])
def test_no_draw_opens_more_envs_than_one_for_training_and_those_for_evaluation(tmp_path, episodes):
    given = load_spec(tiny("Counted", eval={"episodes": episodes}) | {"hyperparams": None})
    spec = prepared(given).spec
    space, loaded = Space(spec), SpaceFile(Experiment.of(spec), given.origin, given.code, {})
    params = space.draw(lambda parameter: parameter.distribution.from_unit(parameter.name == "env.n_envs"))
    toy_envs.Counted.most = 0

    with closing(training_of(loaded, tmp_path, params)) as training:
        [(evaluation, _)] = advance([training], 1)

    assert 1 < params["env.n_envs"] < toy_envs.Counted.most <= 1 + min(episodes, 32)
    assert evaluation.mean_reward == 5


@pytest.mark.parametrize("algo", ["a2c", "ppo", "trpo", "dqn", "qrdqn", "sac", "td3", "tqc", "sac sde"])
def test_a_folded_model_acts_on_raw_observations_as_the_trained_one_did(tmp_path, algo):
    algo, _, sde = algo.partition(" ")
    env = "CartPole-v1" if "dqn" in algo else "Aim"
    space = tiny(env, algo=algo, env_keys=FOLDED, hyperparams={"use_sde": True} if sde else {})
    if algo in SETTINGS:
        space["hyperparams"] = SETTINGS[algo]
    loaded = load_spec(space)
    with closing(training_of(loaded, tmp_path)) as training:
        advance([training], 4)
        trained, deployed, config = training.current.snapshot(), training.best, training.config
    runner = trained.runner(config)
    statistics = runner.normalizer.obs_rms
    noise = np.random.default_rng(0).normal(size=(200, len(statistics.mean)))
    # Far enough out for SB3's usual clipping to show.
    raw = (statistics.mean + 8 * np.sqrt(statistics.var) * noise).astype(np.float32)

    deployed.write(tmp_path / "out")

    model = resolve(ALGORITHMS[algo].import_path).load(tmp_path / "out" / "model.zip")
    expected = runner.model.predict(runner.normalizer.normalize_obs(raw), deterministic=True)[0]
    assert model.predict(raw, deterministic=True)[0] == pytest.approx(expected, abs=1e-4)
    assert runner.model.predict(raw, deterministic=True)[0] != pytest.approx(expected, abs=1e-4)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["model.zip"]


@pytest.mark.parametrize("normalize", [True, False])
def test_a_folded_export_scores_as_recorded_and_can_be_trained_on(tmp_path, normalize):
    first = tunerl.train(tiny("Aim", env_keys=FOLDED), tmp_path / "first", progress=False)
    more = tiny("Aim", env_keys={"normalize": normalize}, init_from=str(tmp_path / "first"))
    loaded = load_spec(more)

    with closing(training_of(loaded, tmp_path)) as training:
        score = training._evaluator.score(training.current.runner(), 2, first["metrics"]["seed"])

    assert "vecnormalize" not in (tmp_path / "first" / "README.md").read_text()
    assert tunerl.evaluate(tmp_path / "first")["returns"] == pytest.approx(first["metrics"]["returns"])
    assert score.summary()["mean_reward"] == pytest.approx(first["metrics"]["mean_reward"], rel=1e-3)


def test_an_export_takes_settings_that_the_built_in_spaces_own_keys_would_refuse(tmp_path):
    drawn = {"n_envs": 2, "max_open": 3, "normalize": False, "fold_normalize": True}
    tunerl.train(tiny(env_keys=drawn), tmp_path, progress=False)
    more = ["env.n_envs=16", "env.frame_stack=4", "env.normalize=true"]

    again, changed = (prepared(load_spec(tmp_path / "config.yaml", each)).spec for each in ([], more))

    assert again.env.n_envs + again.evaluation_envs(2, again.eval.episodes) == 3
    assert (changed.env.n_envs, changed.env.frame_stack) == (16, 4)


@pytest.mark.parametrize(
    ("keys", "need"),
    [
        ({"env_keys": FOLDED | {"frame_stack": 2}}, "no frame_stack"),
        ({"env_keys": FOLDED, "hyperparams": {"policy_kwargs": {"net_arch": {"pi": [8]}}}}, "hidden layer"),
        ({"env_keys": FOLDED, "algo": "crossq"}, "linear layer"),
        ({"env_keys": {"n_envs": 4, "max_open": 4}}, "leaves evaluation no env"),
    ],
)
def test_a_promise_that_cannot_be_kept_is_refused(keys, need):
    with pytest.raises(tunerl.InputError, match=rf"env\.(fold_normalize|max_open).*{need}"):
        tunerl.check(tiny("Aim", **keys))


@pytest.mark.parametrize(
    ("algo", "hyperparams"),
    [
        ("ppo", {"n_steps": 24, "batch_size": 20, "n_epochs": 3}),
        ("a2c", {}),
        ("dqn", {"train_freq": 3, "gradient_steps": 2, "learning_starts": 20}),
        ("sac", {"train_freq": 4, "gradient_steps": -1}),
    ],
)
def test_work_is_counted_as_training_does_it(tmp_path, algo, hyperparams):
    space = tiny(
        kwargs={"continuous": algo == "sac"}, algo=algo, hyperparams=hyperparams, env_keys={"n_envs": 2}
    )
    loaded = load_spec(space)

    with closing(training_of(loaded, tmp_path)) as training:
        [(done, _)] = advance([training], 4)

    work = work_of(Space(loaded.spec), {}, TaskKind())
    assert (work.env_steps, work.passes / ALGORITHMS[algo].passes) == (done.timesteps, done.gradient_steps)


def test_trpos_work_follows_its_conjugate_gradient_steps_and_the_samples_that_they_use():
    def multiplications(**hyperparams):
        space = tiny(algo="trpo") | {"hyperparams": hyperparams | {"n_critic_updates": 0}}
        return work_of(Space(load_spec(space).spec), {}, TaskKind()).multiplications

    usual = multiplications()
    assert multiplications(cg_max_steps=30) == pytest.approx(2 * usual, rel=0.15)
    assert multiplications(sub_sampling_factor=4) == pytest.approx(usual / 4)
    assert usual > 0


@pytest.mark.parametrize(
    ("algo", "hyperparams"),
    [("ppo", {"n_epochs": 3}), ("sac", {"gradient_steps": 3}), ("trpo", {"cg_max_steps": 3})],
)
def test_the_updates_of_a_class_of_ones_own_are_counted(algo, hyperparams):
    own, listed = (
        work_of(Space(load_spec(tiny(algo=name) | {"hyperparams": hyperparams}).spec), {}, TaskKind())
        for name in ("mine:Learner", algo)
    )

    assert own == listed


@pytest.mark.parametrize(("deviation", "loses"), [(0, False), (0.05, True), (100, False)])
def test_a_large_constant_loses_no_precision(deviation, loses):
    normalizer = VecNormalize(make_vec_env(toy_envs.Toy, env_kwargs={"size": 1}))
    statistics, rng = normalizer.obs_rms, np.random.default_rng(0)
    for _ in range(2000):
        statistics.update(rng.normal(50_000, deviation, (8, 1)).astype(np.float32))

    assert loses_precision(with_muted_inputs(normalizer).obs_rms) == loses
