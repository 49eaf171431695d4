"""A race keeps its work through crashes, and is not misled by luck or by trials that are out."""

import math
from dataclasses import replace

import pytest
from racing import EPISODES, OPENERS, by_x, far_ahead, race, steady, winners_x, with_env_share, x_of

from tunerl.errors import RunError
from tunerl.findings import ranking
from tunerl.findings.race_results import has_solved
from tunerl.planning.race_budget import RaceBudget
from tunerl.planning.race_plan import RACE_POLICY
from tunerl.runs.journal import read_run
from tunerl.runs.tasks import Task
from tunerl.tuning.job import StepResult
from tunerl.tuning.race_curves import has_stalled, level, results

CRASH = StepResult("crashed", "the simulator has lost its licence", seconds=1)
# One worker has time for only the first few.
BEST_EARLY = [0.1, 0.9, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8]


def test_a_finalist_goes_on_after_an_exception_now_and_then():
    moments = [150, 250, 350]

    def curve(trial, seconds):
        if x_of(trial) == 0.9 and moments and seconds > moments[0]:
            del moments[0]
            return CRASH
        return steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    winner = ranking.winner(state)
    assert (x_of(winner), winner.state, moments) == (0.9, "completed", [])
    assert winner.seconds > 400
    assert any(f"trials/{winner.id}/error.txt" in warning for warning in state.warnings)


def test_after_an_outage_has_crashed_every_trial_a_resume_goes_on_from_their_checkpoints(tmp_path):
    def curve(trial, seconds):
        return CRASH if simulation.journal.clock.now > 300 else steady(trial, seconds)

    simulation = race(curve, workers=2, openers=OPENERS, path=tmp_path)
    simulation.keep_checkpoints()
    for command in (simulation.run, simulation.resume):
        with pytest.raises(RunError, match="lost its licence"):
            command()
    before = by_x(read_run(tmp_path), 0.9)
    simulation.score = race(steady).score

    after = simulation.resume().trials[before.id]

    assert (before.state, after.state) == ("crashed", "completed")
    assert after.curve[: len(before.curve)] == before.curve
    assert after.seconds > before.seconds + 250


def test_early_entrants_that_crash_alike_do_not_stop_a_race_that_has_sound_ones():
    def curve(trial, seconds):
        return CRASH if int(trial.id) < 4 and seconds > 15 else steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    assert [trial.state for trial in state.trials.values()][:4] == ["crashed"] * 4
    assert ranking.winner(state).seconds > 300


@pytest.mark.parametrize("workers", [2, 8])
def test_a_part_of_the_space_that_always_crashes_does_not_stop_the_race(workers):
    def curve(trial, seconds):
        return CRASH if trial.id != "0000" and x_of(trial) < 0.85 else steady(trial, seconds)

    state = race(curve, workers=workers, openers=OPENERS).run()

    assert sum(trial.state == "crashed" for trial in state.trials.values()) > 10
    assert ranking.winner(state).seconds > 300


@pytest.mark.parametrize("workers", [1, 2])
def test_a_leader_that_is_lost_near_the_end_is_replaced(workers):
    def curve(trial, seconds):
        is_lost = x_of(trial) == 0.9 and simulation.journal.clock.now > 530
        return StepResult("diverged", "NaN") if is_lost else steady(trial, seconds)

    simulation = race(curve, workers=workers, openers=BEST_EARLY)
    state = simulation.run()

    assert by_x(state, 0.9).state == "diverged"
    completed = [trial for trial in state.trials.values() if trial.state == "completed"]
    assert [trial.curve[-1].elapsed > 570 for trial in completed] == [True] * workers


@pytest.mark.parametrize(("workers", "budget"), [(1, 600), (2, 600), (2, None)])
@pytest.mark.parametrize(("on_all_episodes", "wins"), [(1, False), (20, True)])
def test_a_trial_that_was_cut_wins_only_on_all_episodes(workers, budget, on_all_episodes, wins):
    limits = {} if budget else {"steps": 50_000, "search": {"trials": 9}}
    simulation = race(steady, budget, workers=workers, openers=BEST_EARLY, **limits)
    play = simulation.score

    def score(step):
        evaluation = play(step)
        if step.x != 0.1:
            return evaluation
        value = on_all_episodes if evaluation.episodes == EPISODES else 20
        return replace(evaluation, mean_reward=value, best_value=value, training_return=-50)

    simulation.score = score
    state = simulation.run()

    assert winners_x(state) == (0.1 if wins else 0.9)
    assert by_x(state, 0.1).evaluations[-1].episodes == EPISODES
    assert by_x(state, 0.9).index == by_x(state, 0.9).n_evaluations


def test_a_trial_that_solves_the_task_at_once_ends_the_race_at_once():
    state = race(
        lambda trial, seconds: 500 if x_of(trial) == 0.1 else steady(trial, seconds),
        search={"target": 500},
        workers=2,
        openers=OPENERS,
    ).run()

    assert (winners_x(state), state.round.search_ended_by) == (0.1, "target")
    assert len(state.in_phase("search")) <= 4


@pytest.mark.parametrize(("training_return", "is_stalled"), [(100, True), (None, False)])
def test_level_evaluations_are_no_stall_while_no_training_episode_has_ended(training_return, is_stalled):
    simulation = race(lambda trial, seconds: 100, 60)
    play = simulation.score
    simulation.score = lambda step: replace(play(step), training_return=training_return)

    state = simulation.run()

    assert has_stalled(state, ranking.winner(state), RACE_POLICY) == is_stalled


@pytest.mark.parametrize(("rollout", "is_settled"), [(1, True), (10**6, False)])
def test_one_model_that_is_evaluated_again_has_neither_stalled_nor_met_a_ceiling(rollout, is_settled):
    task = Task(name="Made-up-v0", chance=-1, reward_threshold=200)
    simulation = race(lambda trial, seconds: 210, 60, tasks=[task])
    play = simulation.score

    def score(step):
        evaluation = play(step)
        return replace(evaluation, gradient_steps=evaluation.timesteps // rollout)

    simulation.score = score
    state = simulation.run()

    winner = ranking.winner(state)
    assert len(winner.curve) >= 3
    assert has_solved(state, winner) == has_stalled(state, winner, RACE_POLICY) == is_settled


def test_one_dip_that_is_evaluated_again_and_again_does_not_lower_a_trials_level():
    simulation = race(steady, None, steps=50_000, search={"trials": 1})
    play = simulation.score

    def score(step):
        evaluation = play(step)
        if step.index <= 5:
            return evaluation
        return replace(evaluation, gradient_steps=10**6, mean_reward=-1, training_return=-1)

    simulation.score = score
    state = simulation.run()

    (trial,) = state.trials.values()
    assert [point.value for point in trial.curve[-3:]] == [-1] * 3
    assert level(results(state, trial), RACE_POLICY.window) == trial.curve[4].value


def test_more_time_finds_the_finalist_that_had_lent_its_core():
    simulation = with_env_share(0.9, far_ahead)
    state = simulation.run()
    entrants = len(state.trials)
    assert [trial.seconds > 100 for trial in state.trials.values() if trial.may_go_on] == [True, True]

    assert len(simulation.resume(seconds=600).trials) == entrants


def test_on_one_worker_a_challenger_that_disappoints_gives_the_worker_back(monkeypatch):
    monkeypatch.setattr(RaceBudget, "race_policy", replace(RACE_POLICY, stall_share=0))

    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return 50 + 15 * math.log1p(seconds)
        return 1.85 * min(seconds, 57) if x_of(trial) == 0.1 else 0

    simulation = race(curve, workers=1, openers=BEST_EARLY)
    simulation.run(kill_after=60)

    state = simulation.resume(seconds=3000)

    assert 60 < by_x(state, 0.1).seconds < 400
    assert by_x(state, 0.9).seconds > 2700


def test_a_model_that_is_evaluated_again_keeps_the_return_of_its_training():
    simulation = race(lambda trial, seconds: 100, None, steps=50_000, search={"trials": 1})
    play = simulation.score

    def score(step):
        model, is_repeat = divmod(step.index + 1, 2)
        return replace(play(step), gradient_steps=model, training_return=None if is_repeat else 10 * model)

    simulation.score = score
    state = simulation.run()

    assert results(state, ranking.winner(state)) == [55, 60, 65, 70, 75]


def test_a_cut_trial_whose_luck_is_refuted_does_not_hide_one_that_is_really_good():
    simulation = race(steady, workers=2, openers=BEST_EARLY)
    play = simulation.score

    def score(step):
        evaluation = play(step)
        if step.x not in (0.1, 0.2):
            return evaluation
        value = 15
        if step.x == 0.1:
            value = 1 if evaluation.episodes == EPISODES else 20
        return replace(evaluation, mean_reward=value, best_value=value, training_return=-50)

    simulation.score = score

    assert winners_x(simulation.run()) == 0.2


def test_a_trial_that_reaches_the_target_on_a_resume_does_not_replace_a_better_agent():
    def curve(trial, seconds):
        is_last = trial.index + 1 == trial.n_evaluations
        return 50 if x_of(trial) == 0.9 and is_last else steady(trial, seconds)

    simulation = race(curve, search={"target": 30}, workers=2, openers=OPENERS)
    simulation.run()
    simulation.score = race(lambda trial, seconds: 31 if x_of(trial) == 0.8 else 0).score

    state = simulation.resume(seconds=600)

    assert state.round.search_ended_by == "target"
    assert (winners_x(state), ranking.best(state).search_score) == (0.9, 50)


def test_a_finalist_that_has_trained_all_its_steps_does_not_count_as_damaged(tmp_path):
    simulation = race(steady, None, steps=50_000, search={"trials": 4}, workers=2, path=tmp_path)
    simulation.keep_checkpoints()
    simulation.run()

    state = simulation.resume(seconds=60)

    assert not [warning for warning in state.warnings if "damaged" in warning]
