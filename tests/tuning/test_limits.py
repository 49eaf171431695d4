"""`search.require` and `search.then` in the decisions of a search, on made-up results."""

import math
import random
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import pytest
from racing import race, x_of
from simulation import Simulation, search_only, space

from tunerl.errors import InputError, RunError
from tunerl.findings import delivery, ranking
from tunerl.integrations.tune_searcher import _result_for_searcher
from tunerl.report.limits import describe_miss_of_settings
from tunerl.report.run_summary import RunSummary
from tunerl.runs import events
from tunerl.runs.records import Evaluation
from tunerl.spec.criteria import read_requirements
from tunerl.tuning.job import StepResult

LIMIT = {"require": "info/energy <= 5"}
THEN = {"then": {"metric": "info/energy", "mode": "min"}}


def result(step, score, energy):
    counts = {"index": step.index, "seed": step.seed, "timesteps": 10 * step.index, "gradient_steps": 1}
    times = {"train_seconds": step.index, "eval_seconds": 0.1, "steps_per_second": 10}
    return Evaluation(
        **counts, **times, mean_reward=score, std_reward=0, mean_length=9, info={"energy": energy}
    )


def hungry(step):
    """A larger `x` scores more and uses more. The limit is at 0.5."""
    return result(step, step.x * step.index, 10 * step.x)


def winners_x(state):
    return x_of(ranking.winner(state))


@pytest.mark.parametrize(
    ("text", "measures", "excess"),
    [
        ("info/energy <= 5", {"info/energy": 6}, 0.2),
        ("5 >= info/energy", {"info/energy": 4}, -0.2),
        ("success_rate >= 0.8", {"success_rate": 0.4}, 0.5),
        ("info/crashes <= 0", {"info/crashes": 3}, 3),
        (
            "info/rewards/high-speed / mean_length < 2",
            {"info/rewards/high-speed": 30, "mean_length": 10},
            0.5,
        ),
        ("1 <= info/a <= 2", {"info/a": 3}, 0.5),
        ("info/a <= 1 or weights <= 10", {"info/a": 3, "weights": 5}, -0.5),
        ("not info/a > 1", {"info/a": 2}, 1),
    ],
)
def test_a_limit_says_by_what_share_it_is_missed(text, measures, excess):
    assert read_requirements((text,))[0].excess(measures) == pytest.approx(excess)


@pytest.mark.parametrize(
    ("text", "measures"),
    [("info/a < 1", {"info/a": 1}), ("success_rate > 0", {}), ("1 / info/a < 1", {"info/a": 0})],
)
def test_a_strict_limit_a_missing_metric_and_a_failed_sum_are_misses(text, measures):
    assert 0 < read_requirements((text,))[0].excess(measures) < math.inf


@pytest.mark.parametrize(
    ("search", "words"),
    [
        ({"require": "energy <= 5"}, "require.0.? = .*write info/energy"),
        ({"require": ["weights < 9", "info/energy"]}, "require.1.? = .*such as info/energy <= 5"),
        ({"require": "info/energy =< 5"}, "can't be read"),
        ({"require": "info/energy <= '5'"}, "without quotes"),
        ({"require": "1 < 2"}, "names no metric"),
        ({"then": {"metric": "energy"}}, "search.then.metric"),
        ({"then": "mean_reward"}, "is search.metric already"),
    ],
)
def test_a_bad_limit_is_refused_with_its_fix(search, words):
    with pytest.raises(InputError, match=f"(?s){words}"):
        Simulation(space(search=search))


@pytest.mark.parametrize("searcher", ["auto", "tpe", "random"])
def test_the_winner_is_the_best_config_within_the_limit(searcher):
    state = Simulation(space(search=LIMIT | {"searcher": searcher}), hungry, baseline=0.05).run()

    within = [x_of(trial) for trial in state.in_phase("search") if x_of(trial) <= 0.5]
    assert winners_x(state) == pytest.approx(max(within), abs=0.01)
    assert winners_x(state) <= 0.5


@pytest.mark.parametrize("searcher", ["auto", "tpe"])
def test_the_searcher_moves_towards_configs_within_the_limit(searcher):
    def late_draws(seed):
        search = {"require": "info/energy <= 3", "searcher": searcher, "seed": seed}
        state = Simulation(search_only(search=search), hungry, baseline=0.9).run()
        return [x_of(trial) for trial in state.in_phase("search")[20:]]

    assert fmean(x for seed in range(3) for x in late_draws(seed)) < 0.42


def test_a_trial_is_not_pruned_for_a_limit_that_it_meets_only_at_its_end():
    def thrifty_at_last(step):
        return result(step, step.x * step.index, 1 if step.progress == 1 or step.x < 0.5 else 9)

    state = Simulation(
        search_only(search=LIMIT | {"trials": 5}), thrifty_at_last, first=[0.2, 0.3, 0.4, 0.9], baseline=0.1
    ).run()

    assert winners_x(state) == 0.9


@pytest.mark.parametrize("scheduler", ["auto", "asha", "median"])
def test_a_trial_is_not_pruned_for_the_scores_of_those_that_miss_the_limit(scheduler):
    search = LIMIT | {"trials": 7, "scheduler": scheduler}
    state = Simulation(
        search_only(search=search), hungry, baseline=0.95, first=[0.9, 0.85, 0.8, 0.75, 0.7, 0.2]
    ).run()

    assert winners_x(state) == 0.2


def test_confirmation_drops_a_finalist_that_met_the_limit_by_luck():
    def lucky(step):
        return result(step, step.x * step.index, 9 if step.x > 0.8 and step.phase != "search" else 1)

    state = Simulation(space(search=LIMIT | {"trials": 4}), lucky, baseline=0.1, first=[0.6, 0.7, 0.9]).run()

    assert winners_x(state) == 0.7


def test_a_target_is_reached_only_within_the_limit():
    state = Simulation(
        search_only(search=LIMIT | {"target": 3}), hungry, baseline=0.9, first=[0.4, 0.1]
    ).run()

    assert [x_of(trial) for trial in state.trials.values()] == [0.9, 0.4]


def test_the_baseline_is_not_delivered_for_a_score_that_comes_from_missing_the_limit():
    state = Simulation(space(search=LIMIT | {"trials": 3}), hungry, baseline=0.9, first=[0.3, 0.2]).run()

    assert x_of(delivery.choose_trial_to_deliver(state)) == 0.3
    assert any(
        "The baseline misses search.require, with info/energy 9" in line for line in summary_of(state).verdict
    )
    measures = [{"info/energy": 3}]
    state.apply(events.Exported(trial="0001", seed=0, mean_reward=3, winner="0001", measures=measures))
    assert summary_of(state).headline.label == "limits met"


def summary_of(state):
    return RunSummary(state, Path("run"))


def test_if_nothing_meets_the_limit_that_is_said_first_with_the_nearest():
    state = Simulation(space(search=LIMIT | {"trials": 3}), hungry, baseline=0.9, first=[0.6, 0.8]).run()

    assert winners_x(state) == 0.6
    assert summary_of(state).verdict[0] == (
        "No config meets search.require. The nearest is trial 0001, with info/energy 6 (the limit is info/energy <= 5)."
    )


def test_a_trial_that_is_too_large_ends_without_a_score():
    def sized(step):
        return StepResult("too_large", weights=999) if step.x > 0.8 else hungry(step)

    state = Simulation(
        search_only(search={"require": "info/energy < 99", "trials": 2}), sized, first=[0.9]
    ).run()

    assert state.trials["0001"].is_too_large
    assert state.trials["0001"].to_json()["metrics"] == {"weights": 999}


@pytest.mark.parametrize("confirm", [True, False])
def test_then_decides_among_configs_that_tie(confirm):
    def solves(step):
        return result(step, 100 + step.x / 10 if step.x > 0.25 else 50, 10 * step.x)

    keys = {"search": THEN | {"trials": 6, "scheduler": "none"}, "confirm": confirm}
    state = Simulation(space(**keys), solves, baseline=0.1, first=[0.9, 0.8, 0.7, 0.3, 0.6]).run()

    assert winners_x(state) == 0.3


def test_then_does_not_overrule_a_gap_that_fresh_seeds_show():
    def lucky(step):
        noise = random.Random(step.seed).gauss(0, 0.1)
        return result(step, 100 if step.phase == "search" else 50 + 50 * (step.x > 0.5) + noise, 10 * step.x)

    state = Simulation(space(search=THEN | {"trials": 3}), lucky, baseline=0.9, first=[0.2, 0.6]).run()

    assert winners_x(state) == 0.6


def with_energy(simulation, energy_of):
    """Gives a race's results an energy. Each trial's last model is its best."""
    play = simulation.score

    def scored(step):
        evaluation = play(step)
        energy = energy_of(step.trial)
        criteria = simulation.state.criteria
        measures = {"info/energy": energy}
        standing = {"best_excess": criteria.excess(measures), "best_tiebreak": criteria.tiebreak(measures)}
        return replace(evaluation, info={"energy": energy}, **standing)

    simulation.score = scored
    return simulation


OPENERS = [0.1, 0.2, 0.9, 0.45, 0.6, 0.7, 0.8, 0.3]


def test_a_race_trains_and_delivers_the_best_trial_within_the_limit():
    simulation = race(
        lambda trial, seconds: x_of(trial) * seconds, search=LIMIT, workers=2, openers=OPENERS, baseline=0.05
    )

    state = with_energy(simulation, lambda trial: 10 * x_of(trial)).run()

    assert winners_x(state) == 0.45
    assert ranking.winner(state).seconds > 300


def test_a_race_at_the_ceiling_goes_on_for_then():
    simulation = race(
        lambda trial, seconds: 100 if x_of(trial) > 0.25 else 0,
        search=THEN,
        env={"score_range": [0, 100]},
        workers=2,
        openers=OPENERS,
    )

    state = with_energy(simulation, lambda trial: 10 * x_of(trial)).run()

    assert winners_x(state) == 0.3
    assert state.round.search_ended_by == "time_budget"


def test_a_search_whose_trials_are_all_too_large_says_so():
    simulation = Simulation(
        search_only(search={"require": "weights <= 100", "trials": 2}),
        lambda step: StepResult("too_large", weights=999),
    )

    with pytest.raises(RunError, match=r"No config meets search.require.* the smallest has 999 weights"):
        simulation.run()


@pytest.mark.parametrize("name", ["pbt", "pb2"])
def test_a_member_that_misses_the_limit_copies_one_with_the_same_score_that_meets_it(name):
    search = LIMIT | {"trials": 2, "scheduler": {"name": name, "interval": 5}}
    state = Simulation(
        search_only(search=search), lambda step: result(step, 100, 10 * step.x), baseline=0.9, first=[0.2]
    ).run()

    assert [exploit.donor for exploit in state.trials["0000"].exploits] == ["0001"]


def test_a_baseline_that_wins_and_misses_the_limit_in_its_test_is_said_to():
    def lucky(step):
        return result(step, 100, 1 if step.phase == "search" else 9)

    state = Simulation(space(search=LIMIT | {"trials": 1}), lucky).run()
    best = replace(ranking.best(state), meets_requirements=True)

    assert (
        "but its settings do not on average: the test seeds have" in describe_miss_of_settings(state, best)[0]
    )


def test_a_searcher_of_tunes_sees_a_limit_that_was_missed_on_an_earlier_env():
    state = Simulation(search_only(search=LIMIT | {"trials": 1}), hungry, baseline=0.4).run()
    trial = state.trials["0000"]
    trial.curve[-1] = replace(trial.curve[-1], score_excess=0.5)

    told = _result_for_searcher(state, trial)

    assert told["mean_reward"] == told["score"] < trial.score / 2
