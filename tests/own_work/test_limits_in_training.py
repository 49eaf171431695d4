"""`search.require` with real trainings: sizes, the choice of a model, and the result on fresh episodes."""

import pytest
import yaml
from driving import saved
from own_work_envs import metrics_in, tiny
from sb3_contrib import TQC
from stable_baselines3 import DQN, PPO, SAC, TD3
from typer.testing import CliRunner

import tunerl
from tunerl.cli.commands import app
from tunerl.envs.episode_wrappers import Episode
from tunerl.envs.info import InfoRules
from tunerl.errors import EnvValueError, InputError
from tunerl.report.run_summary import RunSummary
from tunerl.runs.journal import read_run
from tunerl.spec.config import TrainConfig
from tunerl.training.best_model import BestModelContest
from tunerl.training.evaluation import Score
from tunerl.training.model_size import count_acting_weights
from tunerl.training.saved import Progress

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("algorithm", "env", "deterministic", "weights"),
    [
        (PPO, "CartPole-v1", True, 4 * 8 + 8 + 8 * 2 + 2),
        (DQN, "CartPole-v1", True, 4 * 8 + 8 + 8 * 2 + 2),
        (PPO, "Pendulum-v1", True, 3 * 8 + 8 + 8 + 1),
        (PPO, "Pendulum-v1", False, 3 * 8 + 8 + 8 + 1 + 1),
        (SAC, "Pendulum-v1", True, 3 * 8 + 8 + 8 + 1),
        (SAC, "Pendulum-v1", False, 3 * 8 + 8 + 2 * (8 + 1)),
        (TD3, "Pendulum-v1", True, 3 * 8 + 8 + 8 + 1),
        (TQC, "Pendulum-v1", True, 3 * 8 + 8 + 8 + 1),
    ],
)
def test_weights_are_those_that_the_agent_needs_in_order_to_act(algorithm, env, deterministic, weights):
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]})

    assert count_acting_weights(model, deterministic) == weights


def search_of(net_arch, require, **search):
    hyperparams = {"policy_kwargs": {"net_arch": net_arch}}
    search = {"trials": 5, "require": require, "searcher": "random", "scheduler": "none"} | search
    return tiny("CartPole-v1", hyperparams=hyperparams, search=search, confirm=False)


def test_no_network_that_is_too_large_trains(tmp_path):
    widths = [{"int": [4, 400]}, {"pow2": [4, 512]}]
    run = tunerl.search(search_of(widths, "weights <= 500", trials=8), tmp_path / "run", progress=False)

    trials = run.trials
    too_large = trials[trials.weights > 500]
    assert set(too_large.timesteps) == {0}
    assert 0 < len(too_large) < 8
    assert max(trials["hyperparams.policy_kwargs.net_arch.0"][1:]) < 60
    assert run.best.meets_requirements is True
    assert metrics_in(run.path / "best")["weights"] <= 500


def test_the_built_in_space_has_networks_for_a_small_limit():
    checked = tunerl.check(
        {
            "env": "CartPole-v1",
            "algo": "ppo",
            "total_timesteps": 1000,
            "search": {"require": "weights <= 200"},
        }
    )

    assert any("too large" in choice for choice in checked["choices"])


@pytest.mark.parametrize(
    ("space", "words"),
    [
        (search_of({"choice": [[8], [64]]}, "weights <= 50"), "The nearest has 58 weights"),
        (search_of([8], "info/energy <= 5"), r"require.0.*never gave info\['energy'\]"),
        (search_of([8], "success_rate >= 0.9"), "is_success"),
        (search_of([8], None, then="info/energy"), r"then.metric.*never gave info\['energy'\]"),
    ],
)
def test_a_limit_that_can_not_be_met_or_measured_is_refused_before_any_training(space, words, tmp_path):
    with pytest.raises(InputError, match=f"(?s){words}"):
        tunerl.search(space, tmp_path / "run", progress=False)


@pytest.mark.parametrize(("limit", "is_met"), [(1000, True), (3, False)])
def test_the_result_says_whether_the_limits_held_on_fresh_episodes(limit, is_met, tmp_path, capsys):
    run = tunerl.search(search_of([8], f"mean_length <= {limit}", trials=2), tmp_path / "run")

    status = RunSummary(read_run(run.path), run.path).to_json()
    assert status["best"]["meets_requirements"] is is_met
    assert metrics_in(run.path / "best")["meets_requirements"] is is_met
    assert tunerl.evaluate(run.path / "best", seed=5)["meets_requirements"] is is_met
    assert status["trials"][0]["metrics"].keys() == {"mean_reward", "mean_length", "weights"}
    assert yaml.safe_load((run.path / "best" / "config.yaml").read_text())["search"]["require"] == [
        f"mean_length <= {limit}"
    ]
    assert ("No config meets search.require" in "".join(capsys.readouterr())) is not is_met


def test_without_limits_nothing_is_claimed_of_them(tmp_path):
    run = tunerl.search(search_of([8], None, trials=1), tmp_path / "run", progress=False)

    assert run.best.meets_requirements is None
    assert list(run.trials.weights) == [58]


@pytest.mark.parametrize(("keeps_last_miss", "kept"), [(False, 2), (True, 4)])
def test_a_trainings_best_model_is_the_best_within_the_limits(keeps_last_miss, kept):
    keys = {"total_timesteps": 4, "eval": {"every": 1, "episodes": 1}, "require": "info/energy <= 5"}
    config = TrainConfig.model_validate({"env": {"id": "Made-up-v0"}, "algo": "ppo"} | keys)
    results = {1: (30, 9), 2: (20, 4), 3: (10, 1), 4: (40, 6)}

    def play(index, episodes):
        reward, energy = results[index]
        return Score([Episode(raw_return=reward, length=1, success=None, info={"energy": energy}, cut=False)])

    contest = BestModelContest(config, Progress(), play, keeps_last_miss=keeps_last_miss)
    wins = [index for index in results if contest.enter(index, index, None)[1]]

    assert wins[-1] == kept


@pytest.mark.parametrize("keys", [{"require": "info/time <= 5"}, {"then": {"metric": "info/time"}}])
def test_no_limit_is_judged_on_only_the_episodes_that_give_its_key(keys):
    def score_with(log):
        data = {"env": {"id": "Made-up-v0"}, "algo": "ppo", "total_timesteps": 4, "log": log}
        config = TrainConfig.model_validate(data | keys)
        episodes = [Episode(0, 1, None, info, False) for info in ({"time": 2.0}, {}, {})]
        return Score(episodes, InfoRules.of(config).required), config.criteria

    score, criteria = score_with({})
    assert score.summary()["info"] == {}
    with pytest.raises(EnvValueError, match=r"2 of 3 evaluation episodes gave no info/time.*info_default"):
        score.standing(criteria, None)

    score, criteria = score_with({"info_default": {"time": "left_out"}})
    assert score.summary()["info"] == {"time": 2}
    assert score.standing(criteria, None).nearness == 0


@pytest.mark.parametrize(("limit", "words"), [(1000, "The agent meets"), (3, "The agent misses")])
def test_a_single_training_says_whether_its_agent_meets_the_limits(limit, words, tmp_path):
    config = saved(
        tiny("CartPole-v1", search={"require": f"mean_length <= {limit}"}), tmp_path / "config.yaml"
    )

    shown = CliRunner().invoke(app, ["train", str(config), "--out", str(tmp_path / "run")])

    assert f"{words} search.require on fresh episodes" in shown.stdout


def test_compare_names_the_seeds_that_miss_their_limits(tmp_path):
    for name, limit in {"within": 1000, "beyond": 3}.items():
        config = tiny("CartPole-v1", search={"require": f"mean_length <= {limit}"})
        tunerl.train(config, tmp_path / name, seeds=2, progress=False)

    assert tunerl.compare(tmp_path / "within", tmp_path / "beyond")["warnings"] == [
        "The seeds of beyond miss its search.require on average: mean_length <= 3."
    ]
