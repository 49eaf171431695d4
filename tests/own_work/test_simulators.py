"""Options for envs that are costly, exclusive or in need of a port, and the user's callbacks."""

import json
from contextlib import closing

import numpy as np
import own_work_envs as toys
import pytest
from driving import saved_training, training_of
from own_work_envs import metrics_in, tiny

import tunerl
from tunerl.errors import InputError
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.training.lockstep import advance


@pytest.fixture
def events():
    toys.Diary.events.clear()
    return toys.Diary.events


def test_evaluation_gets_eval_kwargs_and_not_the_shaped_reward(tmp_path):
    described = {"kwargs": {"bonus": 1000}, "eval_kwargs": {"bonus": -1000}}
    described["wrappers"] = [{"own_work_envs.Shaping": {"bonus": 1e6}}]
    tunerl.train(tiny("Drift", described=described, log={"info": "auto"}), tmp_path / "out")
    assert metrics_in(tmp_path / "out")["mean_reward"] == pytest.approx(-8000, abs=100)
    first = json.loads((tmp_path / "out" / "episodes.jsonl").read_text().splitlines()[0])
    assert (first["mode"], first["return"]) == ("train", pytest.approx(8000, abs=100))


def test_searched_env_and_wrapper_arguments_reach_the_training_envs(tmp_path):
    described = {
        "kwargs": {"bonus": {"uniform": [1, 2]}},
        "wrappers": [{"own_work_envs.Shaping": {"bonus": {"int": [5, 9]}}}],
    }
    loaded = load_spec(tiny("Drift", described=described))
    space = Space(loaded.spec)
    params = space.draw(lambda parameter: parameter.distribution.high)
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path, params)) as training,
    ):
        [env] = training.model.get_env().envs
        assert (env.env.bonus, env.unwrapped.bonus) == (9, 2)


@pytest.mark.parametrize("algo", ["ppo", "dqn", "ars", "recurrent_ppo"])
def test_single_instance_never_opens_two_envs(algo, tmp_path):
    config = tiny("Licensed", algo, described={"single_instance": True}, log={"checkpoint_every": 50})
    tunerl.train(config, tmp_path / "out")
    assert tunerl.evaluate(tmp_path / "out")["returns"] == [7, 7, 7]
    assert toys.Licensed.alive == 0


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_no_transition_spans_an_evaluation(engine, tmp_path):
    loaded = load_spec(tiny("Licensed", "dqn", described={"single_instance": True}, engine=engine))
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path)) as training,
    ):
        advance([training], 1)
        advance([training], 2)
    buffer = training.model.replay_buffer
    before, after = buffer.observations[:128, 0], buffer.next_observations[:128, 0]
    assert len(set(before[:, 0])) == 2
    np.testing.assert_array_equal(after - before, np.tile([0, 1], (128, 1)))
    assert (before[64, 1], buffer.dones[63, 0], buffer.timeouts[63, 0]) == (0, 1, 1)


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_a_rollout_after_an_evaluation_starts_in_the_new_env(engine, tmp_path):
    config = tiny("Licensed", described={"single_instance": True}, engine=engine, total_timesteps=96)
    loaded = load_spec(config)
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path)) as training,
    ):
        advance([training], 1)
        training.train_to(96)
    buffer = training.model.rollout_buffer
    copies, steps = buffer.observations.reshape(32, 2).T
    assert set(copies) == {toys.Licensed.made % 1000}
    np.testing.assert_array_equal(steps, np.arange(32) % 7)
    np.testing.assert_array_equal(buffer.episode_starts.ravel(), steps == 0)


@pytest.mark.parametrize("engine", ["fast", "sb3"])
def test_normalised_transitions_do_not_span_an_evaluation_either(engine, tmp_path):
    described = {"single_instance": True, "normalize": True}
    loaded = load_spec(tiny("Licensed", "dqn", described=described, engine=engine))
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path)) as training,
    ):
        advance([training], 1)
        advance([training], 2)
    buffer = training.model.replay_buffer
    assert buffer.observations[64, 0].tolist() == [buffer.observations[127, 0, 0], 0]
    assert buffer.next_observations[64, 0].tolist() == [buffer.observations[127, 0, 0], 1]


@pytest.mark.slow
def test_without_single_instance_each_copy_gets_a_process(tmp_path):
    assert tunerl.train(tiny("Licensed"), tmp_path / "out")["metrics"]["returns"] == [7, 7, 7]


@pytest.mark.parametrize("vec_env", ["dummy", "subproc"])
def test_index_kwarg_gives_all_live_envs_different_numbers(vec_env, tmp_path):
    described = {
        "kwargs": {"folder": str(tmp_path)},
        "index_kwarg": "worker_id",
        "n_envs": 2,
        "vec_env": vec_env,
    }
    loaded = load_spec(tiny("Numbered", described=described, eval={"every": 64, "episodes": 1}))
    with (
        loaded.code.entered(),
        closing(training_of(loaded, tmp_path / "a")) as one,
    ):
        advance([one], 1)
        assert len(list(tmp_path.glob("*.lock"))) == 3
        tunerl.train(tiny("Numbered", described=described | {"vec_env": "dummy"}), tmp_path / "out")
    assert len(list(tmp_path.glob("*.seen"))) >= 3 + 2 + 3
    assert list(tmp_path.glob("*.lock")) == []


def test_a_factory_must_return_an_env(tmp_path):
    with pytest.raises(InputError, match="returned a dict"):
        tunerl.train(tiny("Drift") | {"env": {"factory": "builtins:dict"}}, tmp_path / "out")


@pytest.mark.parametrize(
    ("algo", "engine"), [("ppo", "fast"), ("ppo", "sb3"), ("sac", "fast"), ("ars", "sb3")]
)
def test_a_callback_sees_one_training_with_each_evaluation_and_each_new_best(algo, engine, events, tmp_path):
    config = tiny(
        "Drift", algo, callbacks=["own_work_envs.Diary"], engine=engine, eval={"every": 32, "episodes": 2}
    )
    tunerl.train(config, tmp_path / "out")

    def of(kind):
        return [value for name, value in events if name == kind]

    assert (of("start"), of("end"), of("step")) == ([0], [128], list(range(1, 129)))
    assert [evaluation.timesteps for evaluation in of("evaluation")] == [32, 64, 96, 128]
    scores = [evaluation.mean_reward for evaluation in of("evaluation")]
    assert [e.mean_reward for e in of("best")] == [
        s for i, s in enumerate(scores) if s >= max(scores[: i + 1])
    ]
    assert of("best")[-1].timesteps == metrics_in(tmp_path / "out")["timesteps"]


@pytest.mark.parametrize(
    ("algo", "engine"), [("ppo", "fast"), ("sac", "fast"), ("sac", "sb3"), ("ars", "sb3")]
)
def test_a_callback_hears_of_a_resumed_model_that_is_evaluated_at_once(algo, engine, events, tmp_path):
    config = tiny(
        "Drift", algo, callbacks=["own_work_envs.Diary"], engine=engine, eval={"every": 32, "episodes": 2}
    )
    loaded = load_spec(config)
    with loaded.code.entered():
        with closing(training_of(loaded, tmp_path / "logs")) as training:
            advance([training], 1)
            saved = saved_training(training, tmp_path / "checkpoint")
        events.clear()
        with closing(training_of(loaded, tmp_path / "logs", saved=saved)) as training:
            [(evaluation, _)] = advance([training], 2, until=0)

    assert events[:2] == [("start", 32), ("evaluation", evaluation)]
    assert evaluation.timesteps == 32


def test_a_callback_can_end_training(events, tmp_path):
    tunerl.train(tiny("Drift", callbacks=[{"own_work_envs.Diary": {"stop_at": 40}}]), tmp_path / "out")
    assert [value.timesteps for name, value in events if name == "evaluation"] == [40]
    assert tunerl.load(tmp_path / "out").model.num_timesteps == 40
