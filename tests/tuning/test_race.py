"""The race for the best agent, on made-up learning curves and a simulated clock."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from racing import (
    EARLY_EPISODES,
    EPISODES,
    OPENERS,
    STEPS_A_SECOND,
    by_x,
    far_ahead,
    race,
    steady,
    winners_x,
    with_env_share,
    x_of,
)
from simulation import X

from tunerl.findings import delivery, ranking
from tunerl.planning.race_budget import RaceBudget
from tunerl.planning.race_plan import RACE_POLICY, plan_by_clock
from tunerl.report.race_wording import race_plan_lines
from tunerl.report.run_summary import RunSummary
from tunerl.runs import events
from tunerl.runs.journal import read_run
from tunerl.runs.tasks import Task
from tunerl.tuning.executor import InProcessExecutor
from tunerl.tuning.job import StepResult


@pytest.fixture
def without_stalls(monkeypatch):
    """Lets a test use flat curves as the simplest ones, without their trials counting as stalled."""
    monkeypatch.setattr(RaceBudget, "race_policy", replace(RACE_POLICY, stall_share=0))


@pytest.mark.parametrize(("workers", "budget"), [(1, 600), (2, 60), (2, 600), (2, 30_000), (8, 600)])
def test_the_time_is_used_and_the_winner_trains_for_over_half_of_it(workers, budget):
    state = race(steady, budget, workers=workers, openers=OPENERS, startup=12).run()

    winner = ranking.winner(state)
    assert x_of(winner) > 0.97 * max(map(x_of, state.trials.values()))
    assert winner.seconds > budget / 2
    assert winner.index == winner.n_evaluations
    assert 0.9 * budget < state.elapsed <= budget
    assert sum(trial.seconds for trial in state.trials.values()) > 0.95 * workers * (state.elapsed - 12)
    assert [trial.state for trial in state.trials.values()].count("completed") == workers


@pytest.mark.parametrize("workers", [4, 8, 32])
def test_each_worker_past_the_second_adds_one_long_training(workers):
    state = race(steady, workers=workers, openers=OPENERS, startup=12).run()

    assert len(state.trials) == workers + 7
    assert ranking.winner(state).seconds > 0.8 * 600
    assert x_of(ranking.winner(state)) > 0.97 * max(map(x_of, state.trials.values()))


def test_many_workers_probe_for_as_long_as_a_set_number_of_trials_needs():
    state = race(steady, search={"trials": 36}, workers=8, openers=OPENERS, startup=12).run()

    assert len(state.trials) == 36
    assert state.race.plan.cuts[0].after > 1


@pytest.mark.parametrize(("workers", "trials"), [(2, 3), (2, 5), (8, 9), (8, 15)])
def test_a_few_more_trials_than_workers_leave_no_time_unused(workers, trials):
    state = race(steady, search={"trials": trials}, workers=workers, openers=OPENERS, startup=12).run()

    assert len(state.trials) == trials
    assert sum(trial.seconds for trial in state.trials.values()) > 0.95 * workers * (600 - 12)


@pytest.mark.parametrize("workers", [2, 4, 8, 16])
def test_an_ordinary_race_has_time_for_all_its_cuts(workers):
    state = race(steady, workers=workers, openers=OPENERS, startup=12).run()

    *_, second_last, last = state.race.plan.cuts
    assert sum(trial.index >= last.after for trial in state.trials.values()) == second_last.keep


def test_no_training_is_repeated_and_every_trial_has_a_finalists_schedule():
    created = []
    simulation = race(steady, workers=2, openers=OPENERS)
    simulation.observers.append(lambda event, state: created.append(event))

    state = simulation.run()

    horizons = [event.horizon.seconds for event in created if isinstance(event, events.TrialCreated)]
    finalists = [trial.seconds for trial in state.trials.values() if trial.state == "completed"]
    assert horizons == [pytest.approx(sum(finalists) / 2, rel=0.05)] * 9
    assert not any(isinstance(event, events.Restarted) for event in created)
    assert state.phases == ["search"]


@given(
    seconds=st.floats(5, 1e6),
    share=st.floats(0.3, 0.99),
    interval=st.floats(0.5, 100),
    workers=st.integers(1, 256),
    entrants=st.none() | st.integers(1, 500),
)
@settings(max_examples=200)
def test_a_plan_narrows_the_field_to_the_workers_before_the_end(seconds, share, interval, workers, entrants):
    plan = plan_by_clock(seconds, seconds / share, interval, workers, entrants)

    afters = [cut.after for cut in plan.cuts]
    keeps = [plan.entrants, *(cut.keep for cut in plan.cuts)]
    assert afters == sorted(set(afters))
    assert 1 <= afters[0] <= afters[-1] < plan.evaluations
    assert keeps == sorted(keeps, reverse=True)
    assert keeps[-1] == min(workers, plan.entrants)
    assert entrants in (None, plan.entrants)
    assert 0.75 * seconds - 1e-6 <= plan.seconds < seconds


def test_a_slow_starter_that_was_cut_comes_back_when_the_leaders_stall():
    def curve(trial, seconds):
        if x_of(trial) == 0.1:
            return seconds
        return min(seconds, 40) * (1 + x_of(trial) / 2) if x_of(trial) > 0.35 else 0

    chosen = []
    simulation = race(curve, workers=2, openers=OPENERS)
    simulation.observers.append(lambda event, state: chosen.append(event))

    state = simulation.run()

    fields = [event.trials for event in chosen if isinstance(event, events.LeadersChosen)]
    starter = by_x(state, 0.1)
    assert starter is ranking.winner(state)
    assert any(starter.id not in field for field in fields)


def with_slow_family(slow_curve, **options):
    """A race of PPO, which is at once as good as it gets, and SAC with this curve."""
    openers = [{"algo": "sac" if n % 2 else "ppo", X: x} for n, x in enumerate(OPENERS)]

    def curve(trial, seconds):
        return (
            slow_curve(seconds) if trial.params["algo"] == "sac" else 100 + x_of(trial) * math.log1p(seconds)
        )

    return race(curve, algos=["ppo", "sac"], openers=openers, **options).run()


def test_a_family_that_shows_nothing_for_minutes_can_still_win():
    state = with_slow_family(lambda seconds: max(seconds - 150, 0), workers=2)

    winner = ranking.winner(state)
    assert winner.params["algo"] == "sac"
    assert winner.seconds > 300


@pytest.mark.parametrize(("workers", "most"), [(1, 120), (2, 290)])
def test_a_family_that_never_learns_gives_up_its_place(workers, most, without_stalls):
    state = with_slow_family(lambda seconds: 0, workers=workers)

    assert max(trial.seconds for trial in state.trials.values() if trial.params["algo"] == "sac") < most
    assert ranking.winner(state).seconds > 300


def with_a_trap(trap_level, **options):
    """A race in which the opener 0.9 is at this level at once, and stays there. The others rise slowly."""
    return race(
        lambda trial, seconds: trap_level if x_of(trial) == 0.9 else 30 * x_of(trial) * math.sqrt(seconds),
        workers=2,
        openers=OPENERS,
        **options,
    ).run()


def test_a_trial_that_stalls_at_once_leaves_its_time_to_those_that_will_pass_it():
    state = with_a_trap(300)

    assert by_x(state, 0.9).seconds < 100
    assert winners_x(state) == 0.8
    assert ranking.winner(state).seconds > 300


def test_a_trial_that_stalls_above_all_others_still_wins():
    state = with_a_trap(3000)

    assert winners_x(state) == 0.9
    assert ranking.winner(state).seconds > 300


def test_the_best_of_several_trials_on_a_plateau_trains_on_though_another_has_trained_longer():
    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return 328 + math.log1p(seconds) / 2
        return min(7 * seconds, 323) if x_of(trial) == 0.8 else x_of(trial) * seconds / 2

    state = race(curve, workers=2, openers=OPENERS).run()

    assert winners_x(state) == 0.9
    assert ranking.winner(state).seconds > 300


@pytest.mark.parametrize("workers", [2, 8])
def test_a_leader_that_nobody_can_catch_gets_the_cores_of_the_others(workers):
    simulation = with_env_share(0.9, far_ahead, workers)

    state = simulation.run()

    assert winners_x(state) == 0.9
    assert simulation.jobs[-1].trial == ranking.winner(state).id
    assert simulation.jobs[-1].cores == workers
    assert sum(job.cores is not None for job in simulation.jobs) <= workers


def test_a_trial_that_has_stalled_in_the_lead_does_not_get_the_cores_of_one_that_breaks_out_late():
    def curve(trial, seconds):
        return 1000 if x_of(trial) in (0.9, 0.3) else x_of(trial) * (seconds + max(seconds - 200, 0) * 20)

    state = with_env_share(0.9, curve).run()

    assert winners_x(state) not in (0.9, 0.3)
    assert min(by_x(state, x).seconds for x in (0.9, 0.3)) < 60


def test_a_close_second_keeps_its_core():
    simulation = with_env_share(0.9, lambda trial, seconds: 100 + x_of(trial) + seconds)

    simulation.run()

    assert all(job.cores is None for job in simulation.jobs)
    assert sorted(trial.seconds for trial in simulation.state.trials.values())[-2] > 400


@pytest.mark.parametrize(("share", "can_lend"), [(0.1, True), (0.9, False)])
def test_no_leader_stops_for_cores_that_would_gain_little_or_are_elsewhere(share, can_lend, monkeypatch):
    monkeypatch.setattr(InProcessExecutor, "can_lend_cores", can_lend)
    simulation = with_env_share(share, far_ahead)

    state = simulation.run()

    assert all(job.cores is None for job in simulation.jobs)
    assert [trial.state for trial in state.trials.values()].count("completed") == 2


def test_lent_cores_are_taken_back_when_the_best_trial_collapses():
    def curve(trial, seconds):
        return 0 if x_of(trial) == 0.9 and seconds > 220 else far_ahead(trial, seconds)

    simulation = with_env_share(0.9, curve)

    state = simulation.run()

    assert [job.cores for job in simulation.jobs if job.trial == by_x(state, 0.9).id].count(2) == 1
    assert by_x(state, 0.9).seconds < 270
    assert by_x(state, 0.8).seconds > 200


def test_a_leader_that_collapses_loses_its_place():
    def curve(trial, seconds):
        return 0 if x_of(trial) == 0.9 and seconds > 150 else steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    assert by_x(state, 0.9).seconds < 200
    assert by_x(state, 0.7).state == "completed"
    assert winners_x(state) == 0.8


@pytest.mark.parametrize("end", [0.0, StepResult("diverged", "NaN")])
def test_the_best_model_of_a_leader_that_is_lost_can_still_be_the_agent(end):
    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return end if seconds > 150 else 10 * steady(trial, seconds)
        return steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    assert winners_x(state) == 0.9
    assert ranking.best(state).search_score > 40
    assert state.elapsed > 540


def test_a_lower_metric_can_be_the_better_one():
    def curve(trial, seconds):
        return -steady(trial, seconds)

    simulation = race(curve, search={"mode": "min"}, workers=2, openers=OPENERS)

    state = simulation.run()

    assert {x_of(trial) for trial in state.trials.values() if trial.state == "completed"} == {0.8, 0.9}


def test_an_entrant_that_fails_is_replaced():
    def curve(trial, seconds):
        return StepResult("diverged", "NaN") if x_of(trial) in (0.1, 0.2) else steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    assert sum(trial.error is None for trial in state.trials.values()) == state.race.plan.entrants


def test_given_configs_all_start_and_trials_sets_the_number_of_entrants():
    first = [place / 20 for place in range(12)]

    assert len(race(steady, workers=2, first=first).run().trials) == 13
    assert len(race(steady, search={"trials": 4}, workers=2, openers=OPENERS).run().trials) == 4


def test_a_race_without_a_time_budget_trains_only_the_finalists_to_the_end():
    state = race(steady, None, steps=50_000, search={"trials": 9}, workers=2, openers=OPENERS).run()

    whole = [x_of(trial) for trial in state.trials.values() if trial.timesteps == 50_000]
    assert sorted(whole) == [0.8, 0.9]
    assert winners_x(state) == 0.9


def test_a_number_of_steps_limits_each_training_and_the_time_left_goes_to_more_of_them():
    state = race(steady, steps=60 * STEPS_A_SECOND, workers=2, openers=OPENERS).run()

    assert max(trial.timesteps for trial in state.trials.values()) == 60 * STEPS_A_SECOND
    assert sum(trial.state == "completed" for trial in state.trials.values()) > 10
    assert not any(
        trial.may_go_on for trial in state.trials.values() if trial.timesteps == 60 * STEPS_A_SECOND
    )
    assert 450 < state.elapsed <= 600


def test_a_leader_ends_by_itself_before_its_timeout():
    state = race(steady, search={"trial_timeout": 200}, workers=2, openers=OPENERS).run()

    assert 150 < max(trial.seconds for trial in state.trials.values()) < 200


def test_probing_that_runs_late_is_broken_off_so_that_a_finalist_has_half_of_the_budget():
    simulation = race(steady, workers=2, openers=OPENERS)

    def delay(event, state):
        if isinstance(event, events.Started) and not state.race.is_final:
            simulation.journal.clock.wait_until(simulation.journal.clock.now + 25)

    simulation.observers.append(delay)
    state = simulation.run()

    assert ranking.winner(state).seconds > 300


def test_a_solved_task_ends_the_race_and_the_time_left_tests_the_settings():
    state = race(steady, search={"target": 2}, workers=2, openers=OPENERS).run()

    best = ranking.best(state)
    assert state.round.search_ended_by == "target"
    assert max(trial.ended_at for trial in state.in_phase("search")) < 150
    assert len(best.test.seeds) == len(best.baseline.seeds) >= 5
    assert {trial.planned_steps for trial in state.in_phase("test")} == {
        state.in_phase("test")[0].planned_steps
    }
    assert state.elapsed <= 612


@pytest.mark.parametrize(("ceiling", "is_solved"), [(3, True), (math.inf, False)])
def test_a_reward_threshold_ends_the_race_only_at_the_envs_ceiling(ceiling, is_solved):
    task = Task(name="Made-up-v0", chance=-1, reward_threshold=1)
    simulation = race(lambda trial, seconds: min(steady(trial, seconds), ceiling), workers=2, tasks=[task])

    state = simulation.run()

    assert (state.round.search_ended_by == "target") == is_solved


def test_without_a_test_nothing_is_claimed_of_the_settings(tmp_path):
    race(steady, workers=2, openers=OPENERS, path=tmp_path).run()

    summary = RunSummary(read_run(tmp_path), tmp_path)

    best = summary.to_json()["best"]
    assert [best[key] for key in ("test", "baseline", "verdict")] == [None] * 3
    assert "were not tested" in " ".join(summary.verdict)
    assert summary.importance is None
    assert any("train" in step.code and "--seeds" in step.code for step in summary.next_steps)


@pytest.mark.parametrize("seconds", [60, 600, 20_000])
def test_more_time_trains_the_leaders_further(seconds):
    simulation = race(steady, workers=2, openers=OPENERS)
    before = {trial.id: trial.seconds for trial in simulation.run().trials.values()}

    state = simulation.resume(seconds=seconds)

    grown = {x_of(trial): trial.seconds - before[trial.id] for trial in state.trials.values()}
    assert grown == dict.fromkeys(grown, 0) | {x: pytest.approx(seconds, rel=0.15) for x in (0.8, 0.9)}
    assert winners_x(state) == 0.9


def test_more_time_never_gives_a_worse_agent():
    simulation = race(steady, workers=2, openers=OPENERS)
    before = ranking.best(simulation.run())
    simulation.score = race(lambda trial, seconds: 0).score

    after = ranking.best(simulation.resume(seconds=600))

    assert (after.trial, after.search_score) == (before.trial, before.search_score)


def test_more_workers_on_a_resume_get_new_trials():
    simulation = race(steady, workers=2, openers=OPENERS)
    entrants = len(simulation.run().trials)
    simulation.workers = 4

    state = simulation.resume(seconds=600)

    assert len(state.trials) == entrants + 2


@pytest.mark.parametrize("kill_after", [7, 11, 40])
def test_a_race_that_is_killed_again_and_again_ends_as_one_that_is_not(tmp_path, kill_after):
    simulation = race(steady, 120, workers=2, openers=OPENERS, path=tmp_path)
    simulation.run(kill_after=kill_after)

    state = simulation.run_with_kills(kill_after)

    assert winners_x(state) == 0.9
    assert all(trial.ended for trial in state.trials.values())
    assert ranking.winner(read_run(tmp_path)).id == ranking.winner(state).id


def test_only_the_leaders_keep_their_checkpoints_and_a_damaged_one_keeps_its_agent(tmp_path):
    simulation = race(steady, 120, workers=2, openers=OPENERS, path=tmp_path)
    simulation.keep_checkpoints()
    state = simulation.run()
    winner = ranking.winner(state)
    kept = sorted(path.parent.name for path in tmp_path.glob("trials/*/resume-0*"))
    assert kept == sorted([winner.id, by_x(state, 0.8).id])
    next(tmp_path.glob(f"trials/{winner.id}/resume-0*/checksums.json")).unlink()

    state = simulation.resume(seconds=60)

    assert state.trials[winner.id].curve == winner.curve
    assert (tmp_path / "trials" / winner.id / "best" / str(winner.seeds[0]) / "model.zip").exists()
    assert any(winner.id in warning for warning in state.warnings)


def test_a_task_is_solved_only_on_all_episodes():
    def curve(trial, seconds):
        is_lucky = x_of(trial) == 0.3 and not trial.horizon.plays_all_episodes
        return 10 if is_lucky else steady(trial, seconds)

    state = race(curve, search={"target": 10}, workers=2, openers=OPENERS).run()

    episodes = [evaluation.episodes for evaluation in by_x(state, 0.3).evaluations]
    assert episodes[:5] == [EARLY_EPISODES] * 3 + [EPISODES, EARLY_EPISODES]
    assert state.round.search_ended_by == "time_budget"


def test_a_solved_agent_is_delivered_though_its_settings_test_worse():
    def curve(trial, seconds):
        if trial.phase == "test":
            return 1 if x_of(trial) == 0.5 else 0
        return steady(trial, seconds)

    state = race(curve, search={"target": 2}, workers=2, openers=OPENERS).run()

    assert delivery.find_setback(state, ranking.winner(state)) is not None
    assert delivery.choose_trial_to_deliver(state) is ranking.winner(state)


@pytest.mark.parametrize("seed", range(6))
def test_noise_on_a_plateau_leaves_one_trial_half_of_the_budget(seed):
    rng = random.Random(seed)

    state = race(
        lambda trial, seconds: min(seconds, 60) * rng.gauss(1, 0.1), workers=2, openers=OPENERS
    ).run()

    assert max(trial.seconds for trial in state.trials.values()) > 300


def test_a_leader_that_has_left_with_the_best_result_plays_all_episodes_before_the_end():
    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return 0 if seconds > 150 else 10 * steady(trial, seconds)
        return steady(trial, seconds)

    state = race(curve, workers=2, openers=OPENERS).run()

    assert by_x(state, 0.9).evaluations[-1].episodes == EPISODES
    assert by_x(state, 0.9).seconds < 240


def test_a_lucky_trial_that_was_cut_does_not_win_when_a_resume_changes_the_best_finalist(without_stalls):
    def curve(trial, seconds):
        if x_of(trial) == 0.1:
            return 116 if seconds < 10 else 1
        return {0.9: 120, 0.8: 114}.get(x_of(trial), 0)

    simulation = race(curve, workers=2, openers=OPENERS)
    state = simulation.run()
    earlier = ranking.winner(state)
    earlier.curve[-1] = replace(earlier.curve[-1], score=112)  # on all episodes it was less good
    earlier.evaluations[-1] = replace(earlier.evaluations[-1], best_value=112)
    simulation.score = race(lambda trial, seconds: 100).score

    assert winners_x(simulation.resume(seconds=100)) == 0.8


def test_a_failed_trial_is_run_again_on_request_without_a_time_budget():
    def crashing(trial, seconds):
        return (
            StepResult("crashed", "no luck")
            if x_of(trial) == 0.9 and seconds > 25
            else steady(trial, seconds)
        )

    simulation = race(crashing, None, steps=50_000, search={"trials": 9}, workers=2, openers=OPENERS)
    crashed = by_x(simulation.run(), 0.9)
    simulation.score = race(steady).score

    state = simulation.resume(retried=[crashed.id])

    assert winners_x(state) == 0.9
    assert ranking.winner(state).timesteps == 50_000


def test_a_resume_on_fewer_workers_keeps_all_finalists_and_a_short_one_still_trains():
    simulation = race(steady, 30_000, workers=4, openers=OPENERS)
    before = ranking.winner(simulation.run()).seconds
    simulation.workers = 1

    state = simulation.resume(seconds=60)

    assert sum(trial.may_go_on for trial in state.trials.values()) == 4
    assert ranking.winner(state).seconds > before + 30


def test_more_entrants_than_the_time_allows_get_a_warning():
    state = race(steady, search={"trials": 200}, workers=2).run()

    assert len(state.trials) < 200
    assert any("search.trials" in warning for warning in state.warnings)


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ({}, True),
        ({"env": {"eval_kwargs": {"level": 2}}}, False),
        ({"callbacks": ["mine.Curriculum"]}, False),
    ],
)
def test_training_returns_count_where_training_plays_the_same_task(keys, counts):
    simulation = race(steady, workers=1, openers=[0.1, 0.9], **keys)
    play = simulation.score
    simulation.score = lambda step: replace(play(step), training_return=1000 * (step.x == 0.1))

    state = simulation.run()

    assert (by_x(state, 0.1).seconds > 300) == counts


@pytest.mark.parametrize(("lead", "is_longest"), [(0.5, True), (5, False)])
def test_of_two_models_that_nearly_tie_the_one_that_trained_longer_wins(lead, is_longest, without_stalls):
    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return 100 + lead if seconds < 120 else 0
        return 100 if x_of(trial) == 0.8 else 50

    state = race(curve, workers=2, openers=OPENERS).run()

    assert winners_x(state) == (0.8 if is_longest else 0.9)


def test_a_clearly_higher_cost_is_no_tie_however_much_random_play_costs():
    def curve(trial, seconds):
        if x_of(trial) == 0.9:
            return -12_000 - seconds * 20 if seconds < 120 else -500_000
        return -18_000 + seconds if x_of(trial) == 0.8 else -100_000

    state = race(curve, workers=2, openers=OPENERS, chance=(-1_000_000, 20_000)).run()

    assert winners_x(state) == 0.9


@pytest.mark.parametrize(("held_out", "is_fresh"), [({}, False), ({"split": "test"}, True)])
def test_an_env_that_plays_its_data_in_order_has_fresh_episodes_only_in_a_held_out_split(held_out, is_fresh):
    state = race(steady, 60, env={"sequential": True, "test_kwargs": held_out}).run()

    assert ("fresh episode" in " ".join(race_plan_lines(state.experiment))) == is_fresh


def test_a_slow_env_has_fewer_entrants_so_that_no_cut_rests_on_two_episodes():
    state = race(steady, 300, workers=2, openers=OPENERS, evaluation_interval=10, startup=25).run()

    assert state.race.plan.entrants > state.workers
    assert state.race.plan.cuts[0].after > 1
