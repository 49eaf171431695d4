"""Properties of whole simulated runs with a time budget."""

import random
from functools import cache

import pytest
from simulation import Simulation, X, fills, noisy, search_only, space

from tunerl.findings import ranking
from tunerl.report.shortfalls import find_shortfalls
from tunerl.report.verdict import verdict_sentences
from tunerl.runs import events
from tunerl.runs.tasks import Task

EPOCHS = "hyperparams.n_epochs"
FIXED = {"top": 3, "seeds": 3, "test_seeds": 5}
# The seconds of a whole training, of which a usual one takes 20. The cost model sees only `n_epochs` in advance.
COSTS = {
    "even": lambda step: 20,
    "tenfold": lambda step: 3 * step.params[EPOCHS],
    "good configs are slow": lambda step: 2 * 10**step.x,
    "episodes grow": lambda step: 10 + 25 * step.x * step.progress,
}
# Workers, and their budget.
MACHINES = [(1, 500), (1, 1500), (2, 300), (2, 800), (8, 160), (64, 160)]


def make_search(costs, workers, seconds, seed=0, score=noisy, scale=1.0, **keys):
    """A search with five evaluations to a trial, whose steps take up to a tenth more or less than `costs` says."""

    def step_seconds(step):
        return scale * COSTS[costs](step) / 5 * random.Random(f"{step.seed}/{step.index}").uniform(0.9, 1.1)

    if costs == "tenfold":
        keys["hyperparams"] = {"n_epochs": {"logint": [2, 20]}}
    search = {"time_budget": seconds, "seed": seed} | keys.pop("search", {})
    spec = space(search=search, eval={"every": 20}, **keys)
    return Simulation(spec, score, step_seconds, workers=workers, startup=8)


@cache
def finished_search(costs, workers, seconds):
    # On many workers, a quicker searcher and no early stopping keep the test short.
    search = {"searcher": "random", "scheduler": "none", "trials": 100_000} if workers > 8 else {}
    return make_search(costs, workers, seconds, search=search).run()


def on_all_machines(test):
    slow = pytest.mark.slow
    machines = [pytest.param(*machine, marks=[slow] if machine[0] > 8 else []) for machine in MACHINES]
    return pytest.mark.parametrize("costs", COSTS)(
        pytest.mark.parametrize(("workers", "seconds"), machines)(test)
    )


@on_all_machines
@pytest.mark.slow
def test_the_budget_is_kept_and_used(costs, workers, seconds):
    state = finished_search(costs, workers, seconds)

    assert fills(state.elapsed, seconds)
    assert sum(trial.total_seconds for trial in state.trials.values()) > 0.7 * workers * seconds


@on_all_machines
def test_no_phase_is_starved(costs, workers, seconds):
    state = finished_search(costs, workers, seconds)

    best = ranking.best(state)
    assert min(len(best.test.scores), len(best.baseline.scores)) >= 2
    assert state.rounds[0].seeds_ranked >= 1
    assert sum(trial.total_seconds for trial in state.in_phase("search")) > 0.3 * workers * seconds


@pytest.mark.parametrize("trainings", [12, 25, 70])
@pytest.mark.parametrize("confirm", [{}, FIXED, False], ids=["auto", "fixed", "off"])
@pytest.mark.parametrize("scale", [0.5, 100], ids=["quick", "slow"])
@pytest.mark.slow
def test_a_budget_is_used_whatever_the_sizes_and_the_scale(trainings, confirm, scale):
    seconds = 20 * scale * trainings

    state = make_search("even", 1, seconds, scale=scale, confirm=confirm).run()

    assert fills(state.elapsed, seconds)
    assert (ranking.best(state).test is not None) == (confirm is not False)


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_a_budget_is_used_on_an_env_of_a_millisecond_a_step(workers):
    def step_seconds(step):
        # 2,000 steps, and ten episodes that grow to 200 steps as the policy learns.
        return 0.001 * (2000 + 10 * 200 * step.x * step.progress)

    task = Task(name="Slow-v0", chance=-1, slow_step_seconds=0.001, episode_steps=20)
    seconds = 200 + 800 / workers
    spec = space(total_timesteps=20_000, eval={"episodes": 10}, search={"time_budget": seconds})

    state = Simulation(spec, noisy, step_seconds, workers=workers, startup=8, tasks=[task]).run()

    assert fills(state.elapsed, seconds)
    assert ranking.best(state).test is not None


@pytest.mark.parametrize(
    ("costs", "workers", "seconds"), [("tenfold", 1, 800), ("tenfold", 2, 400), ("even", 8, 160)]
)
@pytest.mark.slow
def test_no_test_score_changes_what_is_trained(costs, workers, seconds):
    def with_other_test_scores(step):
        return random.Random(f"{step.x}/{step.seed}").gauss(-50, 100) if step.phase == "test" else noisy(step)

    runs = []
    for score in (noisy, with_other_test_scores):
        simulation = make_search(costs, workers, seconds, score=score)
        simulation.run()
        state = simulation.resume(seconds=seconds / 2)
        runs.append([state.winners, [(t.phase, t.params, t.seeds, t.index) for t in state.trials.values()]])

    assert runs[0] == runs[1]


@pytest.mark.parametrize(
    ("workers", "seconds"), [(1, 500), (2, 300), (8, 160), pytest.param(64, 100, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("seed", range(3))
def test_more_time_or_more_trials_never_leave_the_run_without_a_tested_winner(workers, seconds, seed):
    rng = random.Random(seed)
    search = {"searcher": "random", "scheduler": "none", "trials": 3 * workers + 20}
    simulation = make_search("even", workers, seconds, seed, search=search)
    assert ranking.best(simulation.run()).test is not None

    def check(event, state):
        if not isinstance(event, events.Evaluated):
            assert ranking.has_tested_winner(state)
        if isinstance(event, events.WinnerChosen) and event.trial != state.winners[-2].trial:
            assert state.round.seeds_counted[state.winners[-2].trial] > 0

    simulation.observers.append(check)
    for share in rng.sample([0.05, 0.2, 0.5, 1], 4):
        simulation.seconds = rng.choice([2, 4, 12])
        before = simulation.state.elapsed
        state = simulation.resume(simulation.state.trial_limit + rng.choice([0, 10]), share * seconds)

        assert ranking.best(state).test is not None
        assert state.elapsed - before <= max(1.02 * share * seconds, simulation.startup + 1e-3)


@pytest.mark.parametrize(("workers", "seconds"), [(1, 600), (2, 300), (8, 200)])
@pytest.mark.parametrize("slowdown", [1.3, 1.6])
def test_on_a_machine_that_slows_down_confirmation_comes_before_a_larger_test(workers, seconds, slowdown):
    def lucky_in_the_search(step):
        return noisy(step) + (step.phase == "search") * random.Random(step.seed).gauss(0, 2)

    simulation = make_search("even", workers, seconds, score=lucky_in_the_search)
    usual_seconds = simulation.seconds
    simulation.seconds = lambda step: (
        usual_seconds(step) * (slowdown if simulation.state.round.finalists else 1)
    )

    state = simulation.run()

    first = state.rounds[0]
    assert first.seeds_ranked >= 1
    assert ranking.best(state).test is not None
    # So many seeds take no longer than two.
    free_seeds = max(workers, 2)
    assert not first.choice.is_short or first.test.seeds <= free_seeds + 1


def test_one_slow_finalist_does_not_cost_the_others_their_confirmation():
    spec = space(
        {"int": [0, 9]},
        search={"searcher": "grid", "scheduler": "none", "time_budget": 500},
        confirm={"top": 3},
    )

    state = Simulation(spec, seconds=lambda step: 25 if step.x == 7 else 1, baseline=0).run()

    assert [state.trials[name].params[X] for name in state.round.finalists] == [9, 8]
    assert state.round.seeds_ranked > 0
    assert len(ranking.best(state).test.scores) >= 5


def test_a_test_that_is_quicker_than_foreseen_gets_more_seeds():
    spec = space(search={"time_budget": 400})
    usual = Simulation(spec, noisy, baseline=0.1).run()

    state = Simulation(spec, noisy, lambda step: 0.5 if step.phase == "test" else 1, baseline=0.1).run()

    best = ranking.best(state)
    assert fills(state.elapsed, 400)
    assert len(best.test.scores) == len(best.baseline.scores) > len(ranking.best(usual).test.scores)


def test_the_time_of_a_test_that_no_longer_fits_goes_back_to_the_search():
    values = [n / 100 for n in range(4)] + [1] + [n / 100 for n in range(4, 50)]
    spec = space({"choice": values}, search={"searcher": "grid", "scheduler": "none", "time_budget": 400})

    state = Simulation(spec, seconds=lambda step: 15 if step.x == 1 else 1, baseline=0).run()

    assert fills(state.elapsed, 400)
    assert ranking.best(state).params[X] == 1
    assert "no test" in find_shortfalls(state)[0]


def test_the_time_is_used_even_if_the_race_is_decided_at_once():
    def far_apart(step):
        return 25 * step.index * random.Random(step.x).random() ** 4 + random.Random(step.seed).gauss(
            0, 0.001
        )

    spec = space(search={"time_budget": 1000}, confirm={"test_seeds": 5}, eval={"every": 25})

    state = Simulation(spec, far_apart, seconds=2.5, baseline=0.1).run()

    assert state.rounds[0].seeds_counted.total() < state.rounds[0].confirmations
    assert fills(state.elapsed, 1000)


def test_a_race_that_the_budget_shrinks_says_so():
    search = {"searcher": "random", "trials": 40, "time_budget": 250, "scheduler": "none"}

    state = Simulation(space(search=search, confirm={"test_seeds": 2}), noisy, baseline=0.1).run()

    assert f"confirmation had {state.rounds[0].confirmations} of its 8 trainings" in find_shortfalls(state)[0]


def test_a_budget_too_short_for_one_trial_still_has_a_winner():
    state = Simulation(space(search={"time_budget": 70}), seconds=20).run()

    assert ranking.best(state).timesteps == 30
    assert "after 30 of its 100 steps" in verdict_sentences(state, ranking.best(state))[0]
    assert [trial.id for trial in ranking.rank_trials(state)] == ["0000"]


def test_a_baseline_that_would_take_the_whole_budget_makes_way():
    hyperparams = {"n_epochs": {"int": [1, 10]}, "batch_size": 2}
    spec = search_only(search={"time_budget": 60}, total_timesteps=10**6, hyperparams=hyperparams)
    simulation = Simulation(spec, baseline={X: 0.1, EPOCHS: 10}, openers=[{X: 0.5, EPOCHS: 1}])

    with simulation.command() as coordinator:
        job = coordinator.next_job()

    assert simulation.state.trials["0000"].state == "pending"
    assert job.params[EPOCHS] == 1


def test_a_slow_start_is_not_taken_from_the_search_alone():
    state = Simulation(space(search={"time_budget": 1000}), noisy, seconds=2, startup=500).run()

    assert sum(trial.total_seconds for trial in state.in_phase("search")) >= 0.38 * 500
    assert ranking.best(state).test is not None


def test_a_trial_that_leads_as_the_search_ends_is_finished_at_the_cost_of_the_test():
    spec = space(search={"time_budget": 1000, "searcher": "random", "scheduler": "none", "trials": 999})

    def search_with(late_leader):
        def seconds(step):
            return 3 if step.trial.id == late_leader else 2

        def score(step):
            return 99 if late_leader in (step.trial.id, step.trial.source or "") else step.x

        return Simulation(spec, score, seconds).run()

    first_search = search_with(None)
    last = max(t.id for t in first_search.in_phase("search") if t.id < first_search.in_phase("confirm")[0].id)

    state = search_with(last)

    assert ranking.best(state).trial == last
    assert ranking.best(state).test is not None
    assert state.elapsed <= 1030
