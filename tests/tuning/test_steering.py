"""What a search makes of `add`, `stop` and `finish`, in the simulator."""

from itertools import count

import pytest
from racing import EPISODES, race, x_of
from simulation import Simulation, X, outcomes, search_only, space

from tunerl.errors import RunError
from tunerl.findings import ranking
from tunerl.runs import events
from tunerl.tuning.job import StepResult

_ids = count()


def add(x, **others):
    return events.ConfigAdded(request=str(next(_ids)), by="ada", params={X: x} | others)


def stop(trial):
    return events.StopRequested(request=str(next(_ids)), by="ada", trial=trial)


def finish():
    return events.FinishRequested(request=str(next(_ids)), by="ada")


class TimedInbox:
    """Offers each request from its time on until it is answered, as a sender does whose search was killed."""

    def __init__(self, simulation, timed):
        self._simulation = simulation
        self._waiting = list(timed)
        self.refusals = []

    def take(self):
        due = [request for time, request in self._waiting if time <= self._simulation.journal.clock.now]
        yield from due

    def answer(self, request, refusal):
        self._waiting = [entry for entry in self._waiting if entry[1] is not request]
        self.refusals += filter(None, [refusal])


def steered(simulation, *timed):
    simulation.inbox = TimedInbox(simulation, timed)
    return simulation


def plain(trials=4, searcher="random", **search):
    return {"trials": trials, "searcher": searcher, "scheduler": "none"} | search


def added_trial(state):
    [trial_id] = state.added_trials
    return state.trials[trial_id]


def test_an_added_config_is_next_in_line_and_can_win():
    state = steered(Simulation(space(search=plain()), first=[0.1]), (3, add(7))).run()

    assert [x for x, _, _ in outcomes(state)[:3]] == [0.5, 7, 0.1]
    assert len(state.in_phase("search")) == 5
    assert ranking.best(state).trial == "0001"
    assert ranking.best(state).verdict == "better"


def test_an_added_config_trains_beyond_the_last_trial_and_a_grid_keeps_its_points():
    spec = search_only({"choice": [1, 2, 3]}, search={"searcher": "grid", "scheduler": "none"})
    state = steered(Simulation(spec, baseline=1), (0, add(8)), (35, add(9))).run()

    assert outcomes(state) == [(x, "completed", 10) for x in (1, 8, 2, 3, 9)]
    assert state.round.search_ended_by == "trials"


def test_a_config_added_to_a_search_of_one_trial_is_confirmed_against_it():
    state = steered(Simulation(space(search=plain(1))), (3, add(7))).run()

    assert state.round.finalists == ["0001", "0000"]


@pytest.mark.parametrize("searcher", ["auto", "tpe"])
def test_a_stopped_trial_has_no_score_and_is_no_evidence(searcher):
    simulation = Simulation(space(search=plain(8, searcher)), first=[1.0])
    state = steered(simulation, (13, stop("0001"))).run()

    stopped = state.trials["0001"]
    assert (stopped.state, stopped.score, stopped.index) == ("stopped", None, 3)
    assert "0001" not in ranking.evidence(state)
    assert stopped not in ranking.rank_trials(state)
    assert simulation.resume(trials=9).trials["0001"].state == "stopped"


def test_optuna_hears_of_a_stopped_trial_as_of_no_result():
    simulation = steered(Simulation(search_only(search=plain(3, "tpe"))), (13, stop("0001")))
    with simulation.command() as coordinator:
        coordinator.run()
        study = coordinator._methods.searcher.caught_up(simulation.state)

    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "FAIL", "COMPLETE"]


def test_a_trial_that_fails_while_it_is_being_stopped_ends_as_stopped():
    simulation = Simulation(search_only(search=plain(2)))
    with simulation.command() as coordinator:
        job = coordinator.next_job()
        coordinator.started(job.trial)
        simulation.journal.record(stop(job.trial))
        assert coordinator.unwanted() == [job.trial]
        coordinator.reported(job.trial, StepResult("crashed", "closed under its feet"))
        coordinator.released(job.trial)
        coordinator.advance()

    assert (simulation.state.trials["0000"].state, simulation.state.trials["0000"].error) == ("stopped", None)


def test_stopping_the_only_trial_is_not_blamed_on_the_scheduler():
    with pytest.raises(RunError, match="stopped by hand"):
        steered(Simulation(search_only(search=plain(1))), (3, stop("0000"))).run()


def test_finish_ends_the_search_at_once_and_the_winner_is_confirmed_and_tested():
    simulation = Simulation(space(search={"time_budget": 600}), workers=2, first=[0.9])
    state = steered(simulation, (25, finish())).run()

    search = state.in_phase("search")
    assert max(trial.ended_at for trial in search) <= 26
    assert "stopped" in {trial.state for trial in search}
    assert len(state.rounds) == 1
    assert state.round.search_ended_by == "finish"
    assert ranking.best(state).verdict == "better"
    assert len(simulation.resume(seconds=300).in_phase("search")) > len(search)


@pytest.mark.parametrize("time", [0, 3])
def test_finish_waits_for_a_first_completed_trial_and_starts_no_other(time):
    state = steered(Simulation(space(search=plain(20))), (time, finish())).run()

    assert outcomes(state) == [(0.5, "completed", 10)]
    assert ranking.best(state).baseline is not None


def test_after_the_search_phase_every_request_is_refused():
    simulation = Simulation(space(search=plain(2)), first=[0.9])
    requests = [add(1), finish(), stop("0002"), stop("0000"), stop("0099")]
    state = steered(simulation, *((22, request) for request in requests)).run()

    reasons = ["search phase is over", "search phase is over", "would bias", "ended already", "no trial 0099"]
    for reason, refusal in zip(reasons, simulation.inbox.refusals, strict=True):
        assert reason in refusal
    assert not state.requests


@pytest.mark.parametrize(("kind", "words"), [("seeds", "set of seeds"), ("training", "single training")])
def test_only_a_search_can_be_steered(kind, words):
    simulation = Simulation(space(search={"trials": 2}), kind=kind)
    state = steered(simulation, (2, add(1)), (2, stop("0000")), (2, finish())).run()

    assert [words in refusal for refusal in simulation.inbox.refusals] == [True] * 3
    assert state.trials["0000"].state == "completed"


def population():
    return Simulation(space(search={"trials": 4, "scheduler": {"name": "pbt", "interval": 2}}), workers=2)


def test_an_added_member_catches_up_with_its_population_and_a_stopped_one_leaves():
    state = steered(population(), (9, add(5)), (9, stop("0002"))).run()

    assert [trial.state for trial in state.in_phase("search")] == [
        *["completed"] * 2,
        "stopped",
        *["completed"] * 2,
    ]
    assert "0004" in {exploit.donor for trial in state.trials.values() for exploit in trial.exploits}


def test_a_finished_population_goes_on_with_one_member_for_each_worker():
    state = steered(population(), (5, finish())).run()

    assert sorted(trial.state for trial in state.in_phase("search")) == ["completed"] * 2 + ["stopped"] * 2
    assert ranking.best(state).baseline is not None


def linear(trial, seconds):
    return x_of(trial) * seconds


@pytest.mark.parametrize(("time", "workers"), [(0, 1), (100, 2), (300, 1), (300, 2)])
def test_a_config_added_to_a_race_starts_at_once_and_a_better_one_wins(time, workers):
    state = steered(race(linear, workers=workers), (time, add(10))).run()

    guest = added_trial(state)
    asked_at = state.added_trials[guest.id].elapsed
    assert guest.curve[0].elapsed <= asked_at + 3 * state.header.evaluation_interval
    assert ranking.winner(state) is guest
    assert state.elapsed <= 612


def test_a_poor_config_added_to_the_final_gets_its_turn_and_gives_the_worker_back():
    state = steered(race(linear, workers=2, openers=[0.9, 0.8]), (250, add(0.001))).run()

    guest = added_trial(state)
    assert guest.index == max(state.race.plan.cuts[-1].after, 3)
    assert guest.state == "pruned"
    assert sum(trial.state == "completed" for trial in state.in_phase("search")) == 2


@pytest.mark.parametrize("time", [5, 70])
def test_a_config_added_to_a_race_by_steps_can_win(time):
    simulation = race(linear, None, steps=100_000, search={"trials": 4})
    state = steered(simulation, (time, add(10))).run()

    assert not simulation.inbox.refusals
    assert len(state.planned_trials) == 4
    assert ranking.winner(state) is added_trial(state)
    assert added_trial(state).timesteps == 100_000


def test_a_config_of_another_algorithm_joins_a_race():
    simulation = race(linear, workers=2, algos=["ppo", "a2c"])
    state = steered(simulation, (300, add(10, algo="a2c"))).run()

    assert state.algo_of(ranking.winner(state)) == "a2c"


def test_a_race_that_is_about_to_end_takes_no_config():
    simulation = steered(race(linear, workers=2), (585, add(10)))
    simulation.run()

    assert "too little time" in simulation.inbox.refusals[0]


@pytest.mark.parametrize("options", [{}, {"budget": None, "steps": 500_000, "search": {"trials": 4}}])
def test_a_stopped_leader_of_a_race_neither_comes_back_nor_wins(options):
    simulation = steered(race(linear, first=[50], **options), (400, stop("0001")))
    state = simulation.run()

    assert state.trials["0001"].state == "stopped"
    assert ranking.winner(state).id != "0001"
    assert ranking.winner(state).state == "completed"
    jobs = len(simulation.jobs)
    simulation.resume(seconds=300)
    assert "0001" not in {job.trial for job in simulation.jobs[jobs:]}


@pytest.mark.parametrize("options", [{}, {"budget": None, "steps": 500_000, "search": {"trials": 6}}])
@pytest.mark.parametrize("time", [0, 30, 300])
def test_a_finished_race_chooses_its_agent_on_all_episodes(time, options):
    simulation = steered(race(linear, workers=2, **options), (time, finish()))
    state = simulation.run()

    winner = ranking.winner(state)
    assert state.round.search_ended_by == "finish"
    assert (winner.state, winner.evaluations[-1].episodes) == ("completed", EPISODES)
    assert winner.score == max(trial.score or 0 for trial in state.trials.values())
    assert not state.unfinished("search")
    last_jobs = [job for job in simulation.jobs if job.horizon.plays_all_episodes]
    assert last_jobs
    assert all(job.first_result_by is not None for job in last_jobs)


def test_a_winner_that_is_stopped_on_a_resume_keeps_its_place_unless_it_is_beaten():
    simulation = race(linear, workers=2)
    before = ranking.best(simulation.run())
    simulation.score = race(lambda trial, seconds: 0).score
    steered(simulation, (700, stop(before.trial)))

    state = simulation.resume(seconds=600)

    after = ranking.best(state)
    assert state.trials[before.trial].state == "stopped"
    assert (after.trial, after.search_score) == (before.trial, before.search_score)


def test_a_finished_race_goes_on_with_more_time():
    simulation = steered(race(linear, workers=2), (100, finish()))
    before = ranking.winner(simulation.run()).score

    assert simulation.state.elapsed < 130
    assert ranking.winner(simulation.resume(seconds=200)).score > before


@pytest.mark.parametrize("kill_after", [3, 4, 7])
@pytest.mark.parametrize("goal", ["settings", "agent"])
def test_requests_are_followed_once_wherever_the_search_is_killed(goal, kill_after):
    simulation = race(linear, 120) if goal == "agent" else Simulation(search_only(search=plain(20)))
    state = steered(simulation, (2, stop("0000")), (5, add(10)), (35, finish())).run_with_kills(kill_after)

    assert not simulation.inbox.refusals
    assert len(state.requests) == 3
    assert state.trials["0000"].state == "stopped"
    assert ranking.winner(state) is added_trial(state)
    assert state.round.search_ended_by == "finish"
