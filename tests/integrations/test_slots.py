"""Optuna's and Tune's parts in a search, on made-up scores."""

import csv
import random
import re

import optuna
import pytest
import tune_parts
import yaml
from driving import REPOSITORY, tiny
from ray import tune
from ray.tune import schedulers, stopper
from ray.tune.search.optuna import OptunaSearch
from simulation import X, outcomes, rising
from slotted_search import SlottedSearch

import tunerl
from tunerl.findings import ranking
from tunerl.tuning.job import StepResult

pytestmark = pytest.mark.usefixtures("unforked")
ORDER = [5, 3, 8, 1, 6, 9, 2]
GRID = {"x": {"choice": ORDER}, "baseline": ORDER[0]}


@pytest.fixture(autouse=True)
def heard():
    tune_parts.heard.clear()
    return tune_parts.heard


def in_pieces(path, score, evaluations, **settings):
    """The state after a search that is stopped and resumed every so many evaluations."""
    return SlottedSearch(path, score, **settings).run_in_pieces(evaluations)


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: {"class": "optuna.samplers.TPESampler", "seed": 0},
        lambda: optuna.samplers.TPESampler(seed=0),
        lambda: {"class": "ray.tune.search.optuna.OptunaSearch", "seed": 0},
        lambda: tune.search.ConcurrencyLimiter(OptunaSearch(seed=0), 2),
    ],
    ids=["sampler's path", "sampler", "searcher's path", "searcher"],
)
def test_a_searcher_of_the_users_homes_in_across_resumes(tmp_path, make, mode):
    search = {"trials": 40, "searcher": make(), "scheduler": "none", "mode": mode}

    def score(step):
        return -abs(step.x - 0.7) * (1 if mode == "max" else -1)

    state = in_pieces(
        tmp_path, score, 17, baseline=0.1, search=search, total_timesteps=20, eval={"every": 10}
    )

    drawn = [x for x, _, _ in outcomes(state)]
    assert len(set(drawn)) == 40
    assert sum(abs(x - 0.7) < 0.15 for x in drawn[20:]) >= 11
    assert state.warnings == []


@pytest.mark.parametrize("evaluations", [None, 7])
def test_a_tune_searcher_hears_true_configs_and_remembers_them_after_a_resume(tmp_path, heard, evaluations):
    search = {"trials": 5, "searcher": {"class": "tune_parts.Climber"}}

    state = in_pieces(tmp_path, rising, evaluations, baseline=0.05, search=search)

    assert [x for x, _, _ in outcomes(state)] == [0.05, 0.1, 0.2, 0.3, 0.4]
    assert heard[-4:] == [(f"000{n}", {X: n / 10}, False) for n in (1, 2, 3, 4)]


def test_a_tune_searcher_hears_only_the_retry_of_a_trial_that_crashed(tmp_path, heard):
    def score(step):
        return StepResult("crashed", "no licence") if step.trial.id == "0001" else rising(step)

    search = SlottedSearch(tmp_path, score, search={"trials": 3, "searcher": {"class": "tune_parts.Climber"}})
    search.run()
    search.score = rising
    heard.clear()

    search.resume(retried=["0001"])

    assert [entry for entry in heard if entry[0] == "0001"] == [("0001", {X: 0.1}, False)]


def test_a_searcher_that_has_no_more_to_suggest_ends_the_search(tmp_path):
    search = {"searcher": tune_parts.Climber(suggestions=2)}
    state = SlottedSearch(tmp_path, baseline=0.05, workers=2, search=search, confirm={}).run()

    assert (len(outcomes(state)), state.round.search_ended_by) == (3, "searcher")
    assert ranking.best(state).test is not None


def test_a_searcher_that_cannot_be_given_its_memory_back_costs_a_warning(tmp_path):
    search = {"trials": 4, "searcher": {"class": "tune_parts.Erratic"}, "scheduler": "none"}

    state = in_pieces(tmp_path, rising, 25, baseline=0.05, search=search)

    assert len(outcomes(state)) == 4
    assert "without the earlier results" in state.warnings[0]


def test_a_suggestion_outside_the_space_is_named(tmp_path):
    search = SlottedSearch(tmp_path, search={"searcher": {"class": "tune_parts.Stray"}})
    with pytest.raises(tunerl.RunError, match="suggested 'y'"):
        search.run()


@pytest.mark.parametrize("searcher", ["optuna.samplers.RandomSampler", "ray.tune.search.optuna.OptunaSearch"])
def test_a_searcher_of_the_users_keeps_to_the_constraints(tmp_path, searcher):
    search = {"trials": 8, "searcher": {"class": searcher, "seed": 1}}

    state = in_pieces(tmp_path, rising, 23, baseline=0.1, search=search, constraints=["x < 0.2"])

    drawn = {x for x, _, _ in outcomes(state)}
    assert len(drawn) == 8
    assert max(drawn) < 0.2


def test_a_tune_scheduler_sees_one_trial_for_each_of_ours(tmp_path, heard):
    search = {"searcher": "grid", "scheduler": {"class": "tune_parts.Record", "grace": 3}}
    state = SlottedSearch(tmp_path, **GRID, search=search, confirm={}).run()

    assert [index for _, _, index in outcomes(state)] == [10, 3, 10, 3, 3, 10, 3]
    assert heard == [
        (trial.id, trial.params, point.index, point.value)
        for trial in state.in_phase("search")
        for point in trial.curve
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"class": "tune_parts.Record"},
        lambda: schedulers.ASHAScheduler(time_attr="evaluation", grace_period=2, max_t=10),
        lambda: schedulers.ASHAScheduler(time_attr="timesteps_total", grace_period=20, max_t=100),
        lambda: schedulers.MedianStoppingRule(time_attr="training_iteration", grace_period=2),
    ],
)
def test_a_resume_changes_no_decision_of_a_tune_scheduler(tmp_path, make):
    whole, broken = (
        in_pieces(tmp_path / str(n), rising, n, **GRID, search={"searcher": "grid", "scheduler": make()})
        for n in (None, 1)
    )

    assert outcomes(broken) == outcomes(whole)
    assert {outcome for _, outcome, _ in outcomes(whole)} == {"completed", "pruned"}
    assert ranking.best(whole).params == {X: 9}


@pytest.mark.parametrize("seed", range(5))
def test_our_median_rule_decides_as_tunes_does(tmp_path, seed):
    def noisy(step):
        return step.x + random.Random(f"{seed}/{step.x}/{step.index}").gauss(0, 3)

    theirs = schedulers.MedianStoppingRule("evaluation", grace_period=2, min_samples_required=3)
    ours, tunes = (
        in_pieces(tmp_path / name, noisy, None, **GRID, search={"searcher": "grid", "scheduler": scheduler})
        for name, scheduler in (("ours", "median"), ("tunes", theirs))
    )

    assert outcomes(ours) == outcomes(tunes)


def test_a_trial_that_a_stopper_ends_is_complete_and_can_win(tmp_path):
    plateau = {"class": "ray.tune.stopper.TrialPlateauStopper", "metric": "mean_reward", "num_results": 3}
    search = {"searcher": "grid", "scheduler": "none", "stopper": plateau}

    state = in_pieces(tmp_path, lambda step: step.x * min(step.index, 3), 2, **GRID, search=search)

    assert outcomes(state) == [(x, "completed", 5) for x in ORDER]
    assert ranking.best(state).params == {X: 9}


@pytest.mark.parametrize("evaluations", [None, 4])
def test_a_stopper_can_end_the_whole_search(tmp_path, evaluations):
    search = {"searcher": "grid", "scheduler": "none", "stopper": tune_parts.Enough(80)}

    state = in_pieces(tmp_path, rising, evaluations, **GRID, search=search)

    assert ([x for x, _, _ in outcomes(state)], state.round.search_ended_by) == ([5, 3, 8], "stopper")


def test_tunes_loggers_get_each_result_once_across_resumes(tmp_path, heard):
    def score(step):
        return StepResult("crashed", "ValueError") if (step.x, step.index) == (2, 3) else rising(step)

    names = ["CSVLoggerCallback", "JsonLoggerCallback", "TBXLoggerCallback"]
    log = {"tune_callbacks": [*(f"ray.tune.logger.{name}" for name in names), tune_parts.Witness()]}
    search = {"searcher": "grid", "scheduler": "none"}

    state = in_pieces(tmp_path, score, 4, x={"choice": [1, 2]}, baseline=1, search=search, log=log)

    assert state.warnings == []
    with (tmp_path / "trials/0000/tune/progress.csv").open() as file:
        assert [float(row["mean_reward"]) for row in csv.DictReader(file)] == list(range(1, 11))
    assert heard == [
        *(("0000", each) for each in (*range(1, 11), "TERMINATED")),
        *(("0001", each) for each in (1, 2, "ERROR")),
    ]


def test_a_callback_that_fails_costs_one_warning(tmp_path, heard):
    log = {"tune_callbacks": ["tune_parts.Clumsy", "tune_parts.Witness"]}
    state = SlottedSearch(tmp_path, **GRID, search={"searcher": "grid"}, log=log).run()

    [warning] = state.warnings
    assert "Clumsy failed" in warning and "the server has gone" in warning
    assert state.round.search_ended_by == "trials"
    assert ("0006", "TERMINATED") in heard


@pytest.mark.parametrize(
    ("key", "part", "reason"),
    [
        ("scheduler", schedulers.HyperBandScheduler(), "pauses trials"),
        ("scheduler", {"class": "ray.tune.schedulers.HyperBandForBOHB"}, "pauses trials"),
        ("scheduler", {"class": "tune_parts.Napper"}, "pauses trials"),
        ("scheduler", schedulers.MedianStoppingRule(hard_stop=False), "hard_stop"),
        ("scheduler", schedulers.PopulationBasedTraining(hyperparam_mutations={"x": [1]}), "built-in pbt"),
        ("scheduler", schedulers.ASHAScheduler(metric="mean_rewrad", mode="max"), "mean_reward"),
        ("scheduler", {"class": "collections.Counter"}, "not a Tune TrialScheduler"),
        ("searcher", tune.search.Repeater(tune_parts.Climber(), 2), "seeds_per_trial"),
        ("searcher", OptunaSearch(metric=["a", "b"], mode=["max", "max"]), "several objectives"),
        ("searcher", {"class": "collections.Counter"}, "neither"),
        ("stopper", stopper.TrialPlateauStopper("loss"), "'loss', which no trial reports"),
        ("stopper", stopper.TrialPlateauStopper("info/gap"), "List 'gap' under log.info"),
        ("stopper", stopper.ExperimentPlateauStopper("success_rate"), "is_success"),
        ("scheduler", schedulers.TrialScheduler(), "no on_trial_result"),
        (
            "searcher",
            OptunaSearch({"gamma": optuna.distributions.FloatDistribution(0.9, 1)}),
            "metric and mode",
        ),
    ],
)
@pytest.mark.slow
def test_a_part_that_cannot_be_served_is_refused_before_any_training(tmp_path, key, part, reason):
    space = tiny("CartPole-v1", hyperparams={"gamma": {"uniform": [0.9, 1]}}, search={key: part})

    for call in (lambda: tunerl.check(space), lambda: tunerl.search(space, tmp_path / "run")):
        with pytest.raises(tunerl.InputError, match=rf"search\.{key}.*{reason}.*tunerl\.trainable"):
            call()

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ({"class": "optuna.samplers.TPESamplr"}, "TPESampler"),
        ({"class": "optuna.samplers.TPESampler", "sed": 1}, "sed"),
        ({"class": 3}, "import path"),
        ({"class": "optuna.samplers.TPESampler", "n_startup_trials": "few"}, "Check its arguments"),
        ({"class": "optuna.samplers.GridSampler", "search_space": {"gamma": [0.9]}}, "hyperparams.gamma"),
        ({"class": "optuna.samplers.BruteForceSampler"}, "step"),
        ({"class": "tune_parts.Orphan"}, "base class"),
    ],
)
def test_a_mistyped_class_or_argument_is_named(part, message):
    with pytest.raises(tunerl.InputError, match=rf"search\.searcher.*{message}"):
        tunerl.check(tiny(hyperparams={"gamma": {"uniform": [0.9, 1]}}, search={"searcher": part}))


def test_the_scheduler_and_the_listener_of_the_code_map_work(tmp_path, monkeypatch, capsys):
    page = (REPOSITORY / "docs" / "code-map.md").read_text(encoding="utf-8")
    source, keys = (re.search(rf"```{language}\n(.*?)```", page, re.S)[1] for language in ("python", "yaml"))
    (tmp_path / "my_parts.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    settings = yaml.safe_load(keys)
    settings["search"]["searcher"] = "grid"

    state = in_pieces(
        tmp_path / "run",
        lambda step: min(step.index, step.x),
        3,
        x={"choice": [10, 4]},
        baseline=10,
        **settings,
    )

    assert outcomes(state) == [(10, "completed", 10), (4, "pruned", 6)]
    assert capsys.readouterr().out == "0001 is out\n"


def test_a_scheduler_finds_the_result_before_in_last_result(tmp_path):
    search = {"searcher": "grid", "scheduler": {"class": "tune_parts.Impatient"}}

    state = in_pieces(
        tmp_path, lambda step: min(step.index, step.x), 3, x={"choice": [10, 4]}, baseline=10, search=search
    )

    assert outcomes(state) == [(10, "completed", 10), (4, "pruned", 5)]


@pytest.mark.parametrize(
    "sampler",
    [
        {"class": "optuna.samplers.QMCSampler", "seed": 1, "scramble": True},
        {"class": "optuna.samplers.GridSampler", "search_space": {X: [n / 10 for n in range(1, 9)]}},
    ],
)
def test_a_sampler_that_walks_a_sequence_repeats_no_config_after_a_resume(tmp_path, sampler):
    search = {"trials": 9, "searcher": sampler, "scheduler": "none"}

    state = in_pieces(tmp_path, rising, 25, baseline=0.05, search=search)

    assert len(outcomes(state)) == len({x for x, _, _ in outcomes(state)}) == 9


def test_more_trials_overrule_a_stopper_that_ended_the_search(tmp_path):
    search = {"trials": 5, "searcher": "grid", "scheduler": "none", "stopper": tune_parts.Enough(80)}
    simulation = SlottedSearch(tmp_path, **GRID, search=search)
    assert len(outcomes(simulation.run())) == 3

    assert len(outcomes(simulation.resume(trials=7))) == 7
