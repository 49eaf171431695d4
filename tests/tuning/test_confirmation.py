"""How confirmation chooses the winner, and how an earlier winner defends its place."""

import random
from collections import Counter

import pytest
from simulation import Simulation, X, noisy, space

from tunerl.findings import ranking
from tunerl.report.verdict import verdict_sentences
from tunerl.runs.tasks import Task
from tunerl.tuning.job import StepResult

GRID = {"searcher": "grid", "scheduler": "none"}
FIXED = {"top": 3, "seeds": 3, "test_seeds": 5}


def count_trainings(state, phase):
    return Counter(trial.params[X] for trial in state.in_phase(phase))


def seeds_of(trials):
    return {seed for trial in trials for seed in (*trial.seeds, trial.eval_seed)}


def test_confirmation_grows_with_the_trials_but_stays_the_smaller_part():
    finalists = []
    trainings = []
    for trials in (5, 40, 100):
        spec = space(search={"searcher": "random", "trials": trials}, eval={"every": 100})
        counts = count_trainings(Simulation(spec, lambda step: 1).run(), "confirm")
        finalists.append(len(counts))
        trainings.append(counts.total())

    assert 1 < finalists[0] < finalists[1] < finalists[2]
    assert trainings[0] < trainings[1] < trainings[2] < 100 / 2
    assert all(total >= 2 * count for total, count in zip(trainings, finalists, strict=True))


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_a_clear_loser_drops_out_and_close_rivals_get_its_seeds(mode, sign):
    def score(step):
        takes_its_turn = (step.x + (step.trial.repeat + 1 if step.trial.source else 0)) % 2
        return sign * (10 + takes_its_turn if step.x > 1 else step.x)

    spec = space({"int": [0, 3]}, search=GRID | {"mode": mode}, confirm={"top": 4})

    state = Simulation(spec, score, baseline=0).run()

    assert count_trainings(state, "confirm") == {0: 1, 1: 1, 2: 3, 3: 3}
    assert ranking.best(state).params[X] in (2, 3)


def test_at_a_ceiling_the_one_that_learns_sooner_wins_and_the_output_says_by_how_much():
    def score(step):
        return min(500 * step.index / step.x, 500 - (step.x == 3))

    task = Task(name="CartPole-v1", chance=0, reward_threshold=475)

    state = Simulation(space({"choice": [9, 3]}, search=GRID), score, baseline=9, tasks=[task]).run()

    best = ranking.best(state)
    assert best.params == {X: 3}
    assert (
        "The winner reaches the env's reward threshold of 475 in 30 steps, 33% of the baseline's 90."
        in verdict_sentences(state, best)
    )


def test_a_clearly_higher_cost_does_not_win_by_learning_sooner():
    def score(step):
        return {"quick": -20_000, "good": -12_000 if step.progress > 0.5 else -500_000}[step.x]

    spec = space({"choice": ["quick", "good"]}, search=GRID)

    state = Simulation(spec, score, baseline="quick", chance=(-1_000_000, 20_000)).run()

    assert ranking.best(state).params == {X: "good"}


@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_confirmation_sees_through_a_lucky_seed_and_the_test_has_seeds_of_its_own(mode, sign):
    def score(step):
        usual = {"baseline": 10, "steady": 50, "lucky": 90 if step.phase == "search" else 20}[step.x]
        return sign * (usual + random.Random(f"{step.x}{step.seed}").random())

    spec = space({"choice": ["baseline", "steady", "lucky"]}, search=GRID | {"mode": mode}, confirm=FIXED)

    state = Simulation(spec, score, baseline="baseline").run()

    best = ranking.best(state)
    assert ranking.leaderboard(state)[0].params == {X: "lucky"}
    assert (best.params, best.verdict) == ({X: "steady"}, "better")
    assert [best.search_score, best.test.mean, best.difference.mean] == pytest.approx(
        [sign * 50, sign * 50, sign * 40], abs=1
    )
    assert (len(state.in_phase("confirm")), len(best.test.scores), len(best.baseline.scores)) == (9, 5, 5)
    seeds = [seeds_of(state.in_phase(phase)) for phase in ("search", "confirm", "test")]
    assert len(set.union(*seeds)) == sum(map(len, seeds))


def test_finalists_are_compared_only_on_seeds_that_all_have_had():
    scores = {"first": [400, 200, 10], "second": [300, 150, 150]}
    spec = space({"choice": list(scores)}, search=GRID, confirm={"seeds": 2}, eval={"every": 100})

    def score(step):
        return scores[step.x][step.trial.repeat + 1 if step.phase == "confirm" else 0]

    simulation = Simulation(spec, score, baseline="first")
    leaders = {}

    def note_leader(event, state):
        if state.round.finalists:
            ended = sum(trial.ended for trial in state.in_phase("confirm"))
            leaders[ended] = ranking.best(state).params[X]

    simulation.observers.append(note_leader)
    simulation.run()

    assert leaders == {0: "first", 1: "first", 2: "first", 3: "first", 4: "second"}


def test_a_diverged_seed_counts_against_its_config():
    def score(step):
        diverges = (step.x, step.phase, step.trial.repeat) == (60, "confirm", 1)
        return StepResult("diverged", "NaN") if diverges else step.x

    state = Simulation(space({"choice": [50, 60]}, search=GRID, confirm=FIXED), score, baseline=50).run()

    best = ranking.best(state)
    assert [trial.state for trial in state.in_phase("confirm")].count("diverged") == 1
    assert (best.is_baseline, best.verdict) == (True, "unclear")
    assert len(state.in_phase("test")) == 5


def test_a_failed_seed_never_beats_a_real_result():
    def score(step):
        if step.phase != "test":
            return step.x
        return StepResult("diverged", "NaN") if step.x == 200 and step.trial.repeat else -50 - step.x / 100

    best = ranking.best(Simulation(space({"choice": [100, 200]}, search=GRID), score, baseline=100).run())

    assert best.test.scores == [-52] + [None] * 4
    assert best.difference.mean < 0


def test_one_finalist_is_tested_and_not_confirmed():
    state = Simulation(space(search={"trials": 4}, confirm={"top": 1}), baseline=0.1).run()

    assert (len(state.in_phase("confirm")), len(state.in_phase("test"))) == (0, 10)
    assert ranking.best(state).verdict == "better"


def test_no_worker_idles_while_a_phase_ends():
    spec = space({"int": [0, 3]}, search=GRID, confirm={"test_seeds": 2})
    simulation = Simulation(spec, seconds=lambda step: 100 if step.x == 0 else 1, baseline=0, workers=4)

    state = simulation.run()

    end_of_search = state.trials["0000"].ended_at
    begun_early = {trial.phase for trial in state.trials.values() if trial.curve[0].elapsed < end_of_search}
    assert begun_early == {"search", "confirm", "test"}


def test_workers_that_a_race_leaves_free_test_its_leader():
    spec = space({"int": [0, 3]}, search=GRID, confirm={"test_seeds": 2})

    state = Simulation(spec, baseline=0, workers=16).run()

    assert count_trainings(state, "test") == {0: 2, 3: 2}
    assert state.elapsed == pytest.approx(2 * 10)


def extend_with(newcomers, confirm, workers=1, **search):
    """Tests a winner that scores 50, and then adds two trials that score 90, and `newcomers` on fresh seeds."""

    def score(step):
        if step.x > 2:
            return 90 if step.phase == "search" else newcomers + step.x / 10
        return [10, 50, 30][step.x] + random.Random(step.seed).random()

    spec = space({"int": [0, 4]}, search=GRID | {"trials": 3} | search, confirm=confirm)
    simulation = Simulation(spec, score, baseline=0, workers=workers)
    before = ranking.best(simulation.run())
    assert (before.params[X], before.verdict) == (1, "better")
    return before, simulation.resume(trials=5)


@pytest.mark.parametrize("search", [{}, {"time_budget": 1000}], ids=["no budget", "budget"])
@pytest.mark.parametrize("workers", [1, 8])
@pytest.mark.parametrize("confirm", [{}, {"top": 1}, {"top": 2, "seeds": 2}], ids=["auto", "one", "fixed"])
@pytest.mark.slow
def test_lucky_newcomers_do_not_push_the_tested_winner_out(confirm, workers, search):
    before, state = extend_with(20, confirm, workers, **search)

    assert before.trial in state.round.finalists
    assert state.round.seeds_ranked > 0
    assert ranking.best(state).trial == before.trial
    assert ranking.best(state).test.mean == pytest.approx(before.test.mean, abs=1)


@pytest.mark.parametrize(("newcomers", "winner"), [(20, 1), (70, 4)], ids=["defended", "replaced"])
def test_a_winner_that_was_challenged_is_tested_on_new_seeds(newcomers, winner):
    before, state = extend_with(newcomers, {})

    after = ranking.best(state)
    assert after.params[X] == winner
    assert [choice.test for choice in state.winners] == [0, 1]
    assert len(after.test.seeds) == len(after.baseline.seeds) == len(before.test.seeds)
    earlier = [trial for trial in state.trials.values() if trial.test == 0]
    assert not seeds_of(earlier) & seeds_of(trial for trial in state.in_phase("test") if trial.test == 1)


@pytest.mark.parametrize("workers", [1, 2, pytest.param(8, marks=pytest.mark.slow)])
def test_a_kill_after_any_event_loses_nothing_and_changes_no_winner(workers):
    spec = space({"int": [0, 5]}, search=GRID, confirm={"top": 3, "test_seeds": 2}, eval={"every": 50})

    def score(step):
        return noisy(step) + random.Random(f"{step.seed}/{step.x}/more").gauss(0, 3)

    whole = Simulation(spec, score, workers=workers, baseline=0).run()

    for kill_after in range(1, whole.events_applied):
        simulation = Simulation(spec, score, workers=workers, baseline=0)
        kept = {trial.id: list(trial.curve) for trial in simulation.run(kill_after).trials.values()}
        state = simulation.resume()

        assert all(state.trials[name].curve[: len(curve)] == curve for name, curve in kept.items())
        assert ranking.best(state) == ranking.best(whole)
        assert state.round.finalists == whole.round.finalists
        assert len(state.winners) == 1
