"""Whatever arguments of the env a trial trains with, all trials are scored on one task."""

import re

import pytest
import yaml
from driving import prepared, tiny

import tunerl
from tunerl.api.preparing import prepare
from tunerl.runs.migrate import convert_scoring
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec.env_keys import Env

pytestmark = pytest.mark.usefixtures("in_process")
LIMIT = "gymnasium.wrappers.TimeLimit"


def guess(kwargs=None, name="Guess", env=None, **keys):
    return tiny(env_keys={"factory": f"real_envs:{name}", "kwargs": kwargs or {}} | (env or {}), **keys)


def evaluated_on(space, params):
    env = Space(prepared(load_spec(space)).spec).config(params).env
    return env.evaluation_kwargs, env.evaluation_wrappers


def test_a_reward_weight_cannot_buy_a_win(tmp_path):
    space = guess({"pay": 0, "fee": {"uniform": [-9, 9]}}, baseline={"fee": -1}, search={"trials": 3})

    run = tunerl.search(space, tmp_path / "run", progress=False)

    assert set(run.trials["score"]) == {4}
    assert tunerl.evaluate(run.path / "best")["mean_reward"] == 4
    assert tunerl.evaluate(run.path / "best", overrides=["env.kwargs.fee=-2"])["mean_reward"] == 8
    assert tunerl.check(space)["choices"] == ["every trial is scored on the baseline's task, with fee = -1"]


@pytest.mark.parametrize("fixed", [{}, {"eval_kwargs": {"extras": 0}, "test_kwargs": {"extras": 0}}])
def test_each_design_of_observations_is_scored_with_its_own(tmp_path, fixed):
    space = guess(
        {"extras": {"choice": [0, 2]}}, env=fixed, search={"searcher": "grid"}, baseline={"extras": 2}
    )

    run = tunerl.search(space, tmp_path / "run", progress=False)

    assert list(run.trials["state"]) == ["completed"] * 2


@pytest.mark.parametrize(
    ("space", "params", "expected"),
    [
        (guess({"gain": {"uniform": [1, 2]}}), {"gain": 1.5}, {"gain": 1.5}),
        (guess({"gain": {"uniform": [1, 2]}}, env={"eval_kwargs": {"gain": 3}}), {"gain": 1.5}, {"gain": 3}),
        (guess({"pay": {"int": [1, 5]}}, env={"eval_kwargs": {"pay": "as_trained"}}), {"pay": 4}, {"pay": 4}),
        (guess({"fee": [{"uniform": [0, 2]}, 7]}), {"fee.0": 2}, {"fee": [1, 7]}),
        (guess({"pay": 2}, baseline={"kwargs.pay": 3}), {}, {"pay": 3}),
        (guess(search={"try_first": {"kwargs.pay": 30}}), {"pay": 30}, {}),
        (
            guess({"config": {"length": 3, "pay": {"int": [1, 3]}}}),
            {"config.pay": 3},
            {"config": {"length": 3, "pay": 2}},
        ),
        (
            guess(
                {"config": {"choice": [{"pay": 1}, {"length": 9}]}},
                env={"eval_kwargs": {"config": {"pay": 2}}},
            ),
            {"config": {"length": 9}},
            {"config": {"pay": 2}},
        ),
    ],
    ids=["view", "given", "as_trained", "list", "baseline", "try_first", "nested", "whole mapping"],
)
def test_the_value_that_evaluation_takes(space, params, expected):
    assert evaluated_on(space, {f"env.kwargs.{name}": value for name, value in params.items()})[0] == expected


def test_every_algorithm_and_env_is_scored_with_the_one_baselines_value():
    env = {"factory": "real_envs:Guess", "kwargs": {"pay": {"int": [1, 9]}}}
    space = tiny(baseline={"pay": 7}) | {"algo": {"choice": ["ppo", "a2c"]}, "hyperparams": {}}

    experiment = prepare(load_spec(space | {"env": [env | {"name": "a"}, env | {"name": "b"}]})).experiment

    assert [spec.env.eval_kwargs for spec in experiment.every_spec] == [{"pay": 7}] * 4
    assert [each["eval_kwargs"] for each in experiment.to_data()["env"]] == [{"pay": 7}] * 2


@pytest.mark.parametrize(
    ("wrapper", "name", "low", "high", "value"),
    [
        (LIMIT, "max_episode_steps", 1, 3, 2),
        (LIMIT, "max_episode_steps", 100, 300, 200),
        ("real_envs.Bonus", "bonus", 1, 3, 3),
        ("gymnasium.wrappers.FrameStackObservation", "stack_size", 1, 3, 3),
    ],
)
def test_a_wrappers_argument_follows_the_trial_unless_it_could_change_the_task(
    wrapper, name, low, high, value
):
    space = guess(env={"wrappers": [{wrapper: {name: {"int": [low, high]}}}]})

    assert evaluated_on(space, {f"env.wrappers.0.{wrapper}.{name}": high})[1] == [{wrapper: {name: value}}]


def test_the_weights_of_a_scored_wrapper_are_the_baselines():
    space = guess(
        name="TwoRewards", env={"wrappers": [{"real_envs.Weighs": {"second": {"uniform": [0, 9]}}}]}
    )

    assert evaluated_on(space, {"env.wrappers.0.real_envs.Weighs.second": 9})[1] == [
        {"real_envs.Weighs": {"second": 0.5}}
    ]


@pytest.mark.parametrize(
    ("space", "reason"),
    [
        (guess({"length": {"int": [2, 6]}, "pay": {"int": [1, 3]}}), "length changes how episodes go"),
        (guess({"rare": {"uniform": [0, 1]}}), "nothing that random play reaches"),
        (guess({"pay": 0, "gain": {"uniform": [1, 2]}}), "too sparse"),
        (guess({"goal": {"int": [35, 45]}}, "Corridor"), "goal changes the observations"),
        (
            guess({"takes_seed": {"choice": [False, 0.0, ""]}}, "OwnCart", baseline={"takes_seed": False}),
            "ignores its seed",
        ),
        (
            tiny("Pendulum-v1") | {"env": {"id": "Pendulum-v1", "kwargs": {"g": {"uniform": [2, 12]}}}},
            "g changes",
        ),
        (guess(env={"wrappers": [{"real_envs.Repeats": {"times": {"int": [1, 3]}}}]}), "times changes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_argument_is_refused_with_two_lines_that_both_work(space, reason):
    with pytest.raises(tunerl.InputError, match=reason) as raised:
        prepared(load_spec(space))

    lines = re.findall(r"^  (eval_\w+: .*)$", str(raised.value), re.MULTILINE)
    assert ["as_trained" in line for line in lines] == [False, True]
    for line in lines:
        assert prepared(load_spec(space | {"env": space["env"] | yaml.safe_load(line)})).env.failure is None


def test_mappings_merge_in_evaluation_and_in_the_test():
    env = Env(
        id="any",
        kwargs={"config": {"length": 8, "pay": 3, "log": "on"}, "parts": [{"a": 1, "b": 2}]},
        eval_kwargs={"config": {"pay": 1, "log": "left_out"}, "parts": [{"a": 5}]},
        test_kwargs={"config": {"length": 2, "pay": "as_trained"}},
    )

    assert env.evaluation_kwargs == {"config": {"length": 8, "pay": 1}, "parts": [{"a": 5}]}
    assert env.held_out_kwargs == {"config": {"length": 2, "pay": 3}, "parts": [{"a": 5}]}


def test_a_stored_runs_mappings_still_replace_each_other():
    old = {
        "id": "any",
        "kwargs": {"c": {"a": 1, "b": 2}},
        "eval_kwargs": {"c": {"b": 3}},
        "test_kwargs": {"c": {"d": 4}},
    }

    converted = convert_scoring(old, {}, "info/time")

    env = Env(**converted["env"])
    assert (env.evaluation_kwargs, env.held_out_kwargs) == ({"c": {"b": 3}}, {"c": {"d": 4}})
    assert converted["log"] == {"info_default": {"time": "left_out"}}
