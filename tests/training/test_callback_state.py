"""A training that goes on from a checkpoint keeps what its callbacks had changed."""

from contextlib import closing

import pytest
from driving import events, saved_training, tiny, training_of, without_ray

import tunerl
from tunerl.runs.journal import read_run
from tunerl.spacefile.loading import load_spec
from tunerl.training import env_calls

pytestmark = pytest.mark.usefixtures("unforked")


def space(callback, env=None, **keys):
    return tiny(env_keys={"factory": "curricula:Levels"} | (env or {}), callbacks=[callback], **keys)


def advance(training, *indices):
    for index in indices:
        training.train_to(training.config.mark(index))
        training.evaluate(index)


def checkpoint_after_two(tmp_path, config):
    with closing(training_of(load_spec(config), tmp_path / "logs")) as training:
        advance(training, 1, 2)
        return saved_training(training, tmp_path / "checkpoint")


def continued(tmp_path, config, saved):
    return closing(training_of(load_spec(config), tmp_path / "logs", saved=saved))


@pytest.mark.parametrize(
    ("algo", "engine", "env"),
    [
        ("ppo", "auto", {"n_envs": 2, "normalize": True}),
        ("ppo", "sb3", {}),
        ("dqn", "auto", {}),
    ],
)
def test_a_curriculum_keeps_its_level_through_two_checkpoints(tmp_path, algo, engine, env):
    config = space("curricula.Curriculum", env, algo=algo, engine=engine)
    saved = checkpoint_after_two(tmp_path, config)
    with continued(tmp_path, config, saved) as training:
        advance(training, 3)
        saved = saved_training(training, tmp_path / "later")

    with continued(tmp_path, config, saved) as training:
        training.train_to(training.model.num_timesteps + 1)
        [callback] = training._callbacks

        assert (callback.level, list(callback.recent)) == (3, [1, 2, 3])
        assert callback.n_calls * training.model.n_envs == training.model.num_timesteps
        assert set(training.model.env.get_attr("level")) == {3}
        assert all(episode["r"] == 3 * episode["l"] for episode in training.model.ep_info_buffer)
        assert set(training.model.env.get_attr("pay")) == {3}


def test_new_arguments_hold_as_in_a_population(tmp_path):
    saved = checkpoint_after_two(tmp_path, space({"curricula.Curriculum": {"top": 9}}))

    with continued(tmp_path, space({"curricula.Curriculum": {"top": 2}}), saved) as training:
        advance(training, 3)

        assert training.model.env.get_attr("level") == [2]


def test_a_value_that_a_population_has_changed_wins_over_the_callbacks(tmp_path):
    saved = checkpoint_after_two(tmp_path, space("curricula.Annealer", {"n_envs": 2}))
    config = space("curricula.Annealer", {"n_envs": 2}, hyperparams={"ent_coef": 0.02})

    with continued(tmp_path, config, saved) as training:
        advance(training, 3)

        assert training.model.ent_coef == 0.02


def test_changes_to_the_model_and_to_single_envs_are_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(env_calls, "_MOST_CALLS", 3)
    config = space("curricula.Annealer", {"n_envs": 2})
    saved = checkpoint_after_two(tmp_path, config)

    with continued(tmp_path, config, saved) as training:
        advance(training, 3)
        model = training.model

        assert (model.ent_coef, model.policy.optimizer.param_groups[0]["lr"]) == (0.125, 0.004)
        assert model.env.get_attr("level") == [7, 7]
        assert model.env.get_attr("note", indices=1) == ["second"]
        assert not hasattr(model.env.envs[0], "note")


def test_freed_layers_stay_free_and_a_closure_reads_the_new_callback(tmp_path):
    config = space("curricula.Unfreezer", engine="sb3")
    saved = checkpoint_after_two(tmp_path, config)

    with continued(tmp_path, config, saved) as training:
        advance(training, 3)
        [callback] = training._callbacks
        callback.rate = 0.005

        assert all(weight.requires_grad for weight in training.model.policy.parameters())
        assert callback.layers is training.model.policy.mlp_extractor
        assert callback.schedule(1) == 0.005


def test_a_dict_that_is_shared_with_the_env_stays_shared(tmp_path):
    config = space("curricula.Sharer")
    saved = checkpoint_after_two(tmp_path, config)

    with continued(tmp_path, config, saved) as training:
        advance(training, 3)

        assert training.model.env.get_attr("settings") == [{"level": 3}]


def test_a_call_that_only_reports_does_no_harm(tmp_path, capsys):
    config = space("curricula.Reporter")
    saved = checkpoint_after_two(tmp_path, config)

    with continued(tmp_path, config, saved) as training:
        training.train_to(training.model.num_timesteps + 1)

        assert training.model.env.get_attr("level") == [2]
    assert (tmp_path / "logs" / "history-2.txt").read_text() == "6 episodes"
    assert "`mean_length` could not be repeated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("callback", "reason"),
    [
        ("curricula.ReachesIn", "uses `envs` or `unwrapped`"),
        ({"curricula.Hoarder": {"what": "frames"}}, "Hoarder.hoard can't be stored"),
        ({"curricula.Hoarder": {"what": "lock"}}, "Hoarder.hoard can't be stored"),
        (
            {"curricula.Hoarder": {"what": "secret", "key": {"from_env": "KEY"}}},
            "Hoarder.hoard can't be stored",
        ),
    ],
)
def test_where_a_change_can_not_be_kept_the_callback_and_the_envs_start_anew_together(
    tmp_path, monkeypatch, capsys, callback, reason
):
    monkeypatch.setenv("KEY", "k3y-0f-the-br0ker")
    config = space(callback)
    saved = checkpoint_after_two(tmp_path, config)

    with continued(tmp_path, config, saved) as training:
        advance(training, 3)

        assert training.model.env.get_attr("level") == [training._callbacks[0].level] == [1]
    assert saved.callbacks is None
    assert reason in capsys.readouterr().out


def test_an_env_that_is_reopened_for_each_evaluation_keeps_its_level(tmp_path):
    config = space("curricula.Curriculum", {"single_instance": True})

    with closing(training_of(load_spec(config), tmp_path)) as training:
        advance(training, 1, 2, 3)
        training.train_to(training.config.mark(4))

        assert training.model.ep_info_buffer[-1]["r"] == 3 * 5
        assert training.model.env.get_attr("wind") == [0.5]


def test_a_race_never_takes_a_trial_back_to_an_easier_level(tmp_path):
    config = space("curricula.Curriculum", total_timesteps=256, eval={"every": 16, "episodes": 1})
    config["search"] = {"goal": "agent", "trials": 4}
    config["hyperparams"] |= {"learning_rate": {"loguniform": [1e-4, 1e-3]}}

    with without_ray():
        tunerl.search(config, tmp_path, progress=False)

    longest = max(read_run(tmp_path).trials.values(), key=lambda trial: trial.index)
    assert [event["trial"] for event in events(tmp_path, "started")].count(longest.id) > 1
    returns = [evaluation.training_return for evaluation in longest.evaluations]
    assert returns == sorted(returns)
    assert returns[-1] > 5 * 5
