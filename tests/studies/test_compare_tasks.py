"""Which pairs of runs `compare` takes for the same task."""

import json

import pytest
from driving import tiny
from synthetic_runs import played_search

import tunerl
from tunerl.checks.baseline import baseline_config
from tunerl.checks.default_arguments import find_spelled_defaults
from tunerl.spacefile.loading import load_spec

PLAIN = {"returns": [3, 2], "episode lengths": [5, 5], "rewards": [3, 2], "observations": [1, 2]}
SHAPED = {"fingerprint": PLAIN | {"rewards": [7, 9], "observations": [2, 4]}, "source": "with a wrapper"}
KEY = {"api_key": {"from_env": "KEY"}, "dsn": {"from_env": "DSN"}}
WRITTEN = {"api_key": "abc", "dsn": "mysql://me:abc@db/prices"}


def stored(path, score, env, defaults=(), **behaviour):
    """A run whose journal has these keys of `env`, and this evidence."""
    played_search(path, [50, 100], [score + seed for seed in range(5)], [50] * 5, confirm={"top": 1})
    first, rest = (path / "journal.jsonl").read_text().split("\n", 1)
    header = json.loads(first)
    header["experiment"]["specs"]["ppo"][0]["env"] |= env
    header["tasks"][0]["behaviour"] |= {"source": "plain", "fingerprint": PLAIN} | behaviour
    header["tasks"][0]["spelled_defaults"] = dict(defaults)
    (path / "journal.jsonl").write_text(f"{json.dumps(header)}\n{rest}")
    return path


@pytest.mark.parametrize(
    ("first", "second", "evidence", "is_same"),
    [
        ({}, {"kwargs": {"weight": 1.0}}, {"defaults": {"weight": 1.0}}, True),
        ({"kwargs": {"weight": 1}}, {"kwargs": {"weight": 1}}, {"defaults": {"weight": 1}}, True),
        ({}, {"kwargs": {"goal_bonus": 5}}, {}, False),
        ({}, {}, {"source": "with a new comment"}, True),
        ({}, {}, {"source": "with a new reward", "fingerprint": PLAIN | {"returns": [4, 2]}}, False),
        ({}, {}, {"fingerprint": PLAIN | {"observations": [5, 6]}}, False),  # another data file
        ({"kwargs": {"weight": 2}}, {"kwargs": {"weight": 1}}, {"defaults": {"weight": 1}}, False),
        ({}, {"wrappers": ["my.Shaped"]}, SHAPED, True),
        ({}, {"wrappers": ["my.Shaped"], "reward_from": "env"}, SHAPED, True),
        ({}, {"wrappers": ["my.Shaped"], "reward_from": "Shaped"}, {}, False),
        ({}, {"wrappers": ["my.Shaped"], "kwargs": {"goal_bonus": 5}}, SHAPED, False),
        ({}, {"wrappers": ["my.Skip"]}, {"fingerprint": PLAIN | {"episode lengths": [2, 2]}}, False),
        ({}, {"wrappers": ["my.Sticky"]}, {"fingerprint": PLAIN | {"returns": [1, 2]}}, False),
        ({}, {"wrappers": ["my.Unseeded"]}, {"fingerprint": {"spaces": [2, 2]}}, False),
        ({}, {"wrappers": [{"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 99}}]}, {}, False),
        ({"kwargs": WRITTEN}, {"kwargs": KEY}, {}, True),
        ({"kwargs": WRITTEN}, {"kwargs": WRITTEN | {"api_key": "def"}}, {}, True),
        ({"kwargs": WRITTEN}, {"kwargs": WRITTEN | {"dsn": "mysql://me:abc@db/other"}}, {}, False),
        ({"kwargs": KEY}, {"kwargs": KEY}, {"fingerprint": PLAIN | {"observations": [5, 6]}}, False),
        ({"kwargs": {"level": 3}}, {"kwargs": {"level": {"from_env": "LEVEL"}}}, {}, False),
    ],
)
def test_a_verdict_needs_evidence_that_the_task_is_the_same(tmp_path, first, second, evidence, is_same):
    runs = stored(tmp_path / "a", 400, first), stored(tmp_path / "b", 60, second, **evidence)

    result = tunerl.compare(*runs)

    assert result["pairs"][0]["verdict"] == ("better" if is_same else None)
    assert (result["warnings"] == []) == is_same


@pytest.mark.parametrize(
    ("env", "defaults", "others"),
    [
        ("Pendulum-v1", {"g": 10, "max_episode_steps": 200}, {"render_mode": "rgb_array"}),
        ("FrozenLake8x8-v1", {"is_slippery": True}, {"map_name": "4x4", "max_episode_steps": 7}),
    ],
)
def test_defaults_are_those_of_the_registration_and_then_of_the_class(env, defaults, others):
    spec = load_spec(tiny() | {"env": {"id": env, "kwargs": defaults | others}}).experiment.first

    assert find_spelled_defaults(baseline_config(spec)) == defaults


@pytest.mark.slow
def test_real_runs_store_that_evidence(tmp_path, in_process):
    wrappers = [{"gymnasium.wrappers.ClipReward": {"min_reward": 0, "max_reward": 0.5}}]
    envs = {"plain": {}, "ablated": {"kwargs": {"sutton_barto_reward": False}, "wrappers": wrappers}}
    for name, keys in envs.items():
        space = tiny("CartPole-v1", env_keys=keys, total_timesteps=16)
        tunerl.train(space, tmp_path / name, seeds=2, progress=False)

    [pair] = tunerl.compare(*(tmp_path / name for name in envs))["pairs"]

    assert (pair["verdict"], pair["why_no_verdict"]) == ("unclear", None)
