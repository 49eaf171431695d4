"""The search over several algorithms or envs, and the word on rising curves, on scripted scores."""

import pytest
from simulation import Simulation, X, search_only
from slotted_search import SlottedSearch
from synthetic_runs import make_simulation

from tunerl.findings import ranking
from tunerl.findings.rising import rising_tasks
from tunerl.report.experiment_tables import algo_rows
from tunerl.report.next_steps import longer_trainings
from tunerl.runs.records import Evaluation
from tunerl.tuning.schedulers import like_results

ALGOS = {"choice": ["ppo", "a2c"]}


@pytest.mark.parametrize(
    ("searcher", "scheduler"),
    [
        ("auto", "auto"),
        ("tpe", "asha"),
        ("random", "median"),
        ("ray.tune.search.optuna.OptunaSearch", "asha"),
    ],
)
def test_a_slow_starter_is_judged_among_its_own_kind_and_wins(tmp_path, searcher, scheduler):
    def score(step):
        return step.x + (step.index if step.params["algo"] == "a2c" else 8)

    search = {"searcher": searcher, "scheduler": scheduler, "trials": 24}
    simulation = SlottedSearch(tmp_path, score, algo=ALGOS, search=search)
    simulation.run(kill_after=50)

    state = simulation.resume()

    stopped = [trial for trial in state.in_phase("search") if trial.stopped_early]
    assert ranking.best(state).params["algo"] == "a2c"
    assert set(map(state.algo_of, stopped)) == {"ppo", "a2c"}
    assert [row[0] for row in algo_rows(state)] == ["Algorithm", "a2c", "ppo"]


def test_a_grid_has_each_algorithms_own_points():
    per_algo = {"a2c": {"hyperparams": {"x": {"choice": [7]}}}}
    spec = search_only({"choice": [1, 2]}, algo=ALGOS, per_algo=per_algo, search={"searcher": "grid"})

    trials = Simulation(spec, baseline=1).run().in_phase("search")

    assert [(trial.params["algo"], trial.params[X]) for trial in trials] == [
        ("ppo", 1),
        ("ppo", 2),
        ("a2c", 7),
    ]


@pytest.mark.parametrize(
    ("curve", "is_rising"),
    [
        ([40 * n for n in range(1, 11)], True),
        ([100, 300, *[500] * 8], False),
        ([20, 21] * 4 + [21, 22], False),
    ],
)
def test_curves_that_still_rise_get_the_command_to_train_longer(tmp_path, curve, is_rising):
    keys = {"total_timesteps": 10_000, "confirm": False, "search": {"trials": 1}}

    state = make_simulation(tmp_path, lambda step: curve[step.index - 1], **keys).run()

    expected = {"best": ["--seeds", "5", "--set", "total_timesteps=30000"]}
    expected["best"] += ["--set", "hyperparams.learning_rate=0.00021"]
    assert longer_trainings(state, rising_tasks(state)) == (expected if is_rising else {})


def test_the_command_to_train_longer_asks_for_no_larger_replay_buffer(tmp_path):
    keys = {"algo": "dqn", "total_timesteps": 10_000, "confirm": False, "search": {"trials": 1}}
    keys["hyperparams"] = {"buffer_size": 5000, "learning_starts": 100, "gamma": {"choice": [0.9, 0.99]}}

    state = make_simulation(tmp_path, lambda step: 40 * step.index, **keys).run()

    options = longer_trainings(state, [0])["best"]
    assert "hyperparams.learning_starts=200" in options
    assert not any("buffer_size" in option for option in options)


def test_a_result_is_compared_only_with_those_on_the_same_env():
    steps = {"solved early": [[10, 10], [10, 20]], "rival": [[10, 20], [40, 80]]}

    def score(step):
        return Evaluation(
            step.index, step.seed, steps[step.x][step.task][step.index - 1], 1, 1, 0, 1, 0, 0, 1
        )

    keys = {"env": ["CartPole-v1", "Acrobot-v1"], "eval": {"every": 50}}
    spec = search_only({"choice": list(steps)}, search={"searcher": "grid", "scheduler": "none"}, **keys)
    state = Simulation(spec, score, baseline="rival").run(kill_after=12)
    rival, solved_early = state.in_phase("search")

    assert (solved_early.index, solved_early.timesteps) == (3, rival.curve[1].timesteps)
    assert like_results(solved_early, [solved_early, rival]) == {rival.id: rival.curve[2]}
