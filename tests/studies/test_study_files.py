"""Files with several algorithms or envs, and with `auto`, up to the plan of their search."""

import random
from statistics import fmean

import jsonschema
import pytest
from driving import SUPPORT, saved, tiny

import tunerl
from tunerl.analysis.scales import Scale
from tunerl.api.preparing import prepare
from tunerl.errors import InputError
from tunerl.planning.sizes import count_trials, with_trials
from tunerl.preparation.automatic import seconds_of_a_trial, too_slow
from tunerl.scaffold.schema import space_schema
from tunerl.space.experiment_space import ExperimentSpace
from tunerl.spacefile.loading import load_spec

pytestmark = pytest.mark.usefixtures("unforked")
UNIT = {"uniform": [0, 1]}
MIXED = {
    "env": "Pendulum-v1",
    "algo": {"choice": ["PPO", "sac"]},
    "total_timesteps": 1000,
    "eval": {"every": 250, "episodes": 2},
    "hyperparams": {"gamma": UNIT, "policy_kwargs": {"net_arch": [8]}},
    "per_algo": {
        "sac": {
            "total_timesteps": 200,
            "hyperparams": {"gamma": {"choice": [0.5]}, "tau": UNIT, "policy_kwargs": {"n_critics": 1}},
        }
    },
}
LISTED = {
    "env": ["CartPole-v1", {"id": "Acrobot-v1", "name": "swing", "total_timesteps": 3000}],
    "algo": "ppo",
}
LISTED |= {"total_timesteps": 1000, "eval": {"episodes": 3}}


def test_each_algorithm_has_the_file_with_its_own_keys_laid_over():
    space, rng = ExperimentSpace(load_spec(MIXED).experiment), random.Random(0)
    points = {point["algo"]: point for point in (space.sample(rng) for _ in range(20))}
    ppo, sac = (space.config(points[algo]) for algo in ("ppo", "sac"))

    assert list(points["ppo"]) == ["algo", "hyperparams.gamma"]
    assert (ppo.total_timesteps, ppo.eval_every, sac.total_timesteps, sac.eval_every) == (1000, 250, 200, 50)
    assert sac.hyperparams == {
        "gamma": 0.5,
        "tau": points["sac"]["hyperparams.tau"],
        "policy_kwargs": {"net_arch": [8], "n_critics": 1},
    }
    assert all(space.contains(each) and space.point(space.by_key(each)) == each for each in points.values())


def test_the_baseline_and_given_configs_may_name_their_algorithm():
    given = {
        "baseline": {"algo": "sac", "tau": 0.1},
        "search": {"try_first": [{"algo": "ppo"}, {"tau": 0.2}]},
    }

    plan = prepare(load_spec(MIXED | given))

    assert [(each["algo"], each.get("hyperparams.tau")) for each in plan.given] == [
        ("sac", 0.1),
        ("ppo", None),
        ("sac", 0.2),
    ]


def test_an_algorithms_steps_scale_those_of_each_env():
    per_algo = {"algo": {"choice": ["ppo", "dqn"]}, "per_algo": {"dqn": {"total_timesteps": 25}}}
    study = load_spec(LISTED | per_algo).experiment

    assert [spec.total_timesteps for spec in study.every_spec] == [1000, 3000, 25, 75]
    assert len({spec.n_evaluations for spec in study.every_spec}) == 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"algo": ["ppo", "sac"]}, r"algo = .*write \{choice"),
        ({"algo": {"choice": ["ppo", "sca"]}}, "algo = sca: unknown algorithm"),
        ({"algo": {"choice": ["ppo", "td3"]}}, "per_algo.sac: `algo` does not have sac"),
        ({"per_algo": {"sac": {"hyperparms": {}}}}, "per_algo.sac.hyperparms.*Did you mean 'hyperparams'"),
        ({"per_algo": {"sac": {"env": {"kwargs": {}}}}}, "per_algo.sac.env.kwargs.*can't be set for one"),
        ({"per_algo": {"sac": {"hyperparams": {"tua": 1}}}}, r"yaml:\d+: per_algo.sac.hyperparams.tua"),
        ({"per_algo": {"sac": {"total_timesteps": 0}}}, "per_algo.sac.total_timesteps = 0"),
        ({"per_algo": [1]}, "per_algo = .*must be a mapping"),
        ({"hyperparams": {"n_epochs": 2}}, "hyperparams.n_epochs.*That is for sac.*per_algo"),
        ({"baseline": {"algo": "dqn"}}, "baseline.algo = dqn: is not searched"),
        ({"search": {"scheduler": "pbt"}}, "search.scheduler = pbt.*one named algorithm"),
        ({"total_timesteps": "auto"}, "total_timesteps: `auto` needs a time budget"),
        ({"env": []}, "env: has 0 envs"),
        ({"env": ["Pendulum-v1"] * 2}, "env.1.name = Pendulum-v1: two envs have this name"),
        ({"env": [{"id": "Pendulum-v1", "name": "../up"}]}, "env.0.name = ../up: names a folder"),
        ({"env": ["Pendulum-v1", "Pendulun-v1"]}, "env.1.id = Pendulun-v1"),
        ({"env": ["Pendulum-v1", "CartPole-v1"]}, "algo = sac: does not work with the actions of CartPole"),
        (
            {"env": ["CartPole-v1", {"id": "Pendulum-v1", "kwargs": {"g": UNIT}}]},
            "env.1.kwargs.g: one config",
        ),
    ],
)
def test_bad_input_is_refused_at_its_place_in_the_file(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        prepare(load_spec(saved(MIXED | keys, tmp_path / "space.yaml")))


@pytest.mark.parametrize(
    ("space", "message"), [(MIXED, "algo: .*takes one algorithm"), (LISTED, "env: is a list")]
)
def test_what_takes_one_spec_refuses_a_study(tmp_path, space, message):
    for call in (lambda: tunerl.train(space, tmp_path / "out"), lambda: tunerl.param_space(space)):
        with pytest.raises(InputError, match=message):
            call()


def test_one_built_in_space_suits_all_envs_and_the_settled_file_gives_the_same_study():
    envs = [*LISTED["env"], {"id": "Pendulum-v1", "n_envs": 2}]
    plan = prepare(load_spec(LISTED | {"env": envs}))

    searched = ExperimentSpace(plan.experiment).parameters
    assert "env.normalize" in searched
    assert not {"hyperparams.use_sde", "env.n_envs"} & searched.keys()
    again = load_spec(plan.experiment.to_data()).experiment
    assert [each.to_data() for each in again.every_spec] == [
        each.to_data() for each in plan.experiment.every_spec
    ]
    for data in (MIXED, plan.experiment.to_data(), {"env": "CartPole-v1", "search": {"time_budget": "3m"}}):
        jsonschema.validate(data, space_schema())
    goals = [(env.name, env.scale.zero + env.scale.unit) for env in plan.tasks]
    assert goals == [("CartPole-v1", 475), ("swing", -100), ("Pendulum-v1", 0)]


def test_a_scale_is_the_same_in_any_units():
    for goal in (None, 40):
        scales = [Scale.of([k * x + 7 for x in (1, 2, 6)], [goal and k * goal + 7], 1) for k in (1, 1000)]
        assert scales[0].apply(20 + 7) == pytest.approx(scales[1].apply(20_000 + 7))
        assert scales[0].apply(fmean([8, 9, 13])) == 0
    assert Scale.of([10], [20, 0], -1).apply(0) == -1
    assert Scale.of([], [None], 1).apply(100) == 1


@pytest.mark.parametrize(
    ("env", "algos"),
    [
        ("CartPole-v1", ["ppo", "dqn"]),
        ("Pendulum-v1", ["ppo", "sac"]),
        (["CartPole-v1", "Pendulum-v1"], ["ppo"]),
    ],
)
def test_auto_takes_the_algorithms_that_suit_the_actions(env, algos):
    plan = prepare(load_spec({"env": env, "total_timesteps": 5000, "eval": {"episodes": 2}}))

    assert list(plan.checked) == algos
    assert [each["algo"] for each in plan.openers[: len(algos)]] == algos
    assert plan.choices[0].startswith(f"algo: {' or '.join(algos)}, as ")


@pytest.mark.slow
def test_two_keys_are_enough_and_a_slow_env_gets_few_steps():
    env = {"factory": "toy_envs:Slow", "kwargs": {"seconds": 0.002}}
    space = {
        "env": env,
        "search": {"time_budget": 305, "goal": "settings"},
        "root": str(SUPPORT),
        "resources": {"max_concurrent": 1},
    }

    plan = prepare(load_spec(space | {"per_algo": {"dqn": {"total_timesteps": 700}}}))

    assert seconds_of_a_trial(plan.experiment.first.search, 1) == pytest.approx(10, rel=0.1)
    assert plan.experiment.steps_of("dqn") == 700
    assert 100 <= plan.experiment.steps_of("ppo") <= 10 / 0.002
    assert f"ppo: {plan.experiment.steps_of('ppo'):,} steps, as it trains about" in plan.choices[1]


def test_many_workers_leave_time_for_one_phase_after_another():
    search = load_spec(tiny(search={"time_budget": 185})).spec.search

    assert seconds_of_a_trial(search, 2) < seconds_of_a_trial(search, 64) <= search.time_budget / 8


def test_a_finalists_time_stays_the_same_once_the_number_of_trials_is_settled():
    experiment = load_spec({"env": "CartPole-v1", "algo": "ppo", "search": {"time_budget": 600}}).experiment

    settled = with_trials(experiment, count_trials(experiment, given=[{}]))

    assert seconds_of_a_trial(experiment.settings.search, 8) > 0.85 * 600
    assert seconds_of_a_trial(settled.settings.search, 8) == seconds_of_a_trial(experiment.settings.search, 8)


def test_an_algorithm_is_too_slow_only_beside_one_that_gets_far_more_steps():
    assert too_slow({"ppo": 20_000, "sac": 900}) == ["sac"]
    assert too_slow({"ppo": 1200, "sac": 900}) == too_slow({"ppo": 900_000, "sac": 5000}) == []


def test_check_estimates_a_whole_study():
    env = [{"factory": "toy_envs:Paid", "name": name} for name in "ab"]
    found = tunerl.check(
        tiny() | {"env": env, "algo": {"choice": ["ppo", "a2c"]}, "hyperparams": {"n_steps": 16}}
    )

    assert (found["algo"], found["env"], found["parameters"]) == ("ppo or a2c", "a, b", ["algo"])
    assert found["total_timesteps"] == {"ppo": 128, "a2c": 128}
    assert any("No goal is known for a, b" in warning for warning in found["warnings"])


def test_setting_a_shared_key_that_every_algorithm_covers_sets_theirs():
    both = MIXED | {"per_algo": MIXED["per_algo"] | {"ppo": {"total_timesteps": 8}}}

    for space, steps in ((MIXED, [4000, 200]), (both, [4000, 4000])):
        assert [
            spec.total_timesteps for spec in load_spec(space, ["total_timesteps=4000"]).experiment.every_spec
        ] == steps


def test_a_given_config_may_name_the_one_algorithm():
    space = tiny(search={"try_first": {"algo": "ppo", "gamma": 0.5}})

    assert prepare(load_spec(space)).given[1:] == [{"hyperparams.gamma": 0.5}]
