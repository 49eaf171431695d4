"""`search.try_first` and `search.warm_start`, up to the trials that they lead to."""

import shutil

import pytest
from driving import REPOSITORY, tiny
from simulation import UNIT, Simulation, X
from simulation import space as space_of_x
from synthetic_runs import GAMMA, RANDOM_RETURN, RATE, SMALL_SPACE, scripted_run

from tunerl.api.preparing import prepare
from tunerl.errors import InputError
from tunerl.integrations.slots import fill_slots
from tunerl.runs.journal import read_run
from tunerl.space.space import Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec.search_keys import MAX_TRIALS

pytestmark = pytest.mark.usefixtures("unforked")
SEARCHERS = ["auto", "tpe", "random", "optuna.samplers.RandomSampler", "ray.tune.search.optuna.OptunaSearch"]


def settled(**keys):
    return prepare(load_spec(tiny(**{"hyperparams": SMALL_SPACE} | keys)))


@pytest.mark.parametrize("searcher", SEARCHERS)
def test_given_configs_follow_the_baseline_with_any_searcher_and_across_a_resume(searcher):
    search = {"searcher": searcher, "scheduler": "none", "trials": 6}
    simulation = Simulation(space_of_x(search=search, confirm=False), baseline=0.5, first=[0.25, 7])
    simulation.make_methods = lambda state: fill_slots(state.experiment, simulation.loaded.code, {}).methods
    simulation.run(kill_after=18)

    state = simulation.resume()

    tried = [trial.params[X] for trial in state.trials.values()]
    assert tried[:3] == [0.5, 0.25, 7]
    assert len(set(tried)) == 6
    assert not state.warnings


def test_a_grid_does_not_repeat_a_given_config():
    space = space_of_x({"choice": [1, 2, 3, 4]}, search={"searcher": "grid"}, confirm=False)

    state = Simulation(space, baseline=1, first=[3, 9]).run()

    assert [trial.params[X] for trial in state.trials.values()] == [1, 3, 9, 2, 4]


def test_a_config_to_try_first_is_completed_as_a_baseline_is_and_tried_once():
    given = [{"gamma": 0.5}, {"gamma": 0.99}, {"gamma": 0.5}, {"n_envs": 2, "n_epochs": 3}]

    assert settled(search={"try_first": given}).given[1:] == [
        {RATE: 3e-4, GAMMA: 0.5},
        {RATE: 3e-4, GAMMA: 0.99, "env.n_envs": 2, "hyperparams.n_epochs": 3},
    ]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"try_first": [{}, {"gama": 0.5}]}, "search.try_first.1.gama.*Did you mean 'gamma'"),
        ({"try_first": [{"gamma": 5}]}, "search.try_first.0.gamma = 5"),
        ({"try_first": [{"gamma": UNIT}]}, "search.try_first.0.gamma: a distribution can't stand here"),
        ({"try_first": [0.5]}, "search.try_first.0 = 0.5: must be a mapping"),
        ({"try_first": [{"gamma": 0.5}, {"gamma": 0.6}], "trials": 2}, "search.trials = 2.*at least 3"),
        ({"try_first": [{"n_envs": 2}], "scheduler": "pbt"}, "search.try_first.0.*can't change while"),
        ({"warm_start": "nowhere"}, "search.warm_start = nowhere.*is not a run"),
    ],
)
def test_bad_input_is_refused_by_its_key(search, message):
    with pytest.raises(InputError, match=message):
        settled(search=search)


def earlier(path, scores, **keys):
    """A run whose trials have gammas of 0.91, 0.92 and so on, and a fixed n_epochs."""
    space = {"hyperparams": SMALL_SPACE | {"n_epochs": 7}}
    with scripted_run(path, **space | keys) as run:
        for number, score in enumerate(scores, 1):
            run.trial([score] * 4, {RATE: 1e-3, GAMMA: round(0.9 + number / 100, 2)})
    return str(path)


def test_the_best_earlier_configs_are_fitted_into_the_new_space_and_take_turns_with_the_usual_ones(tmp_path):
    run = earlier(tmp_path / "first", [100, 400, RANDOM_RETURN, 300])
    space = {"learning_rate": {"loguniform": [2e-3, 1]}, "gamma": UNIT, "n_epochs": {"int": [1, 9]}}

    found, cold = settled(hyperparams=space, search={"warm_start": run}), settled(hyperparams=space)

    warm = [{RATE: 2e-3, GAMMA: gamma, "hyperparams.n_epochs": 7} for gamma in (0.92, 0.94, 0.91)]
    assert found.openers[:6:2] == warm
    assert [each for each in found.openers if each not in warm] == cold.openers != []


def test_another_searcher_begins_with_each_runs_best_on_a_third_of_its_trials(tmp_path):
    runs = [
        earlier(tmp_path / "a", [400, 300]),
        earlier(tmp_path / "b", [30, 40, 500], search={"seed": 1000}),
    ]

    found = settled(search={"warm_start": runs, "searcher": "tpe", "trials": 6})

    assert [queued.params[GAMMA] for queued in found.make_queue()[1:]] == [0.91, 0.93]
    assert found.experiment.first.search.seed == 2000


def test_a_run_that_learnt_nothing_is_no_guide_and_one_of_another_algorithm_is_refused(tmp_path):
    found = settled(search={"warm_start": earlier(tmp_path / "flat", [RANDOM_RETURN] * 3)})

    assert found.warm_start[0].configs == []
    assert any("takes nothing from flat" in warning for warning in found.warnings)
    with pytest.raises(InputError, match=r"search.warm_start.*tuned dqn"):
        settled(search={"warm_start": earlier(tmp_path / "other", [400], algo="dqn")})


def test_a_run_of_release_one_can_be_built_on(tmp_path):
    stored = REPOSITORY / "tests" / "stored" / "format-1"
    run = shutil.copytree(stored, tmp_path / "old")
    old = read_run(run)
    space = old.experiment.first.to_data() | {"root": str(run)}
    space["search"] = {"warm_start": str(run)}

    found = prepare(load_spec(space))

    assert found.experiment.first.search.seed != old.experiment.first.search.seed
    assert found.warm_start[0].configs
    assert all(map(Space(found.experiment.first).contains, found.warm_start[0].configs))


def test_a_warm_start_leaves_the_number_of_trials_to_the_time_budget(tmp_path):
    search = {"warm_start": earlier(tmp_path / "first", [400]), "time_budget": "10m"}

    found = prepare(load_spec({"env": "CartPole-v1", "total_timesteps": 5000, "search": search})).experiment

    assert (found.first.search.trials, found.first.search.seed) == (MAX_TRIALS, 1000)
    assert load_spec(found.to_data()).spec.search == found.first.search
