"""Properties of `make_plan`, for any costs, workers and budget."""

import math
from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from tunerl.planning.planner import Durations, Workload, make_plan, makespan, seconds_for_one_training
from tunerl.planning.policy import POLICY
from tunerl.planning.sizes import Sizes

WORKERS = st.sampled_from([1, 2, 8, 64])
ROUNDING = 1e-6


@dataclass(frozen=True)
class Case:
    work: Workload
    durations: Durations
    budget: float
    workers: int

    def plan_at_start(self):
        return make_plan(self.work, self.durations, self.budget, self.budget, self.workers)

    def plan_after_search(self, seconds_left):
        work = replace(self.work, search_trials=0)
        return make_plan(work, self.durations, seconds_left, self.budget, self.workers)

    def seconds_to_test(self, seeds):
        return makespan([self.durations.winner, self.durations.baseline] * seeds, self.workers)

    def seconds_to_confirm(self, trainings):
        return max(makespan([self.durations.finalist] * trainings, self.workers), self.durations.winner)


@st.composite
def cases(draw):
    finalist = draw(st.floats(0.1, 1000))
    budget = finalist * draw(st.floats(1, 500))
    durations = Durations(
        search_trial=finalist * draw(st.floats(0.1, 2)),
        finalist=finalist,
        winner=finalist * draw(st.floats(1, 3)),
        baseline=finalist * draw(st.floats(0.1, 10)),
        finish=budget * draw(st.floats(0, 0.1)),
        overrun=finalist * draw(st.floats(0, 0.5)),
    )
    usual = Sizes(draw(st.integers(4, 30)), draw(st.integers(2, 10)))
    is_set_by_user = draw(st.booleans())
    work = Workload(
        search_trials=draw(st.sampled_from([10, 40, 100_000])),
        usual=usual,
        firm=usual if is_set_by_user else Sizes(),
        most=usual if is_set_by_user else Sizes(60, 20),
    )
    return Case(work, durations, budget, draw(WORKERS))


@given(cases())
def test_a_plan_fits_its_budget_and_leaves_the_search_its_share(case):
    plan = case.plan_at_start()

    assert plan.seconds <= case.budget + ROUNDING
    kept = plan.seconds_after_search - plan.finish_seconds
    assert kept <= (1 - POLICY.search_share) * case.budget + ROUNDING


def _slow_episodes(budget):
    durations = Durations(search_trial=15, finalist=27, winner=27, baseline=22, finish=10, overrun=5)
    work = Workload(search_trials=math.inf, usual=Sizes(4, 5), most=Sizes(60, 20))
    return Case(work, durations, budget, workers=2)


def test_the_smallest_test_still_fits_when_its_seeds_play_longer_episodes_than_the_search_did():
    case = _slow_episodes(budget=165)
    reserved = case.plan_at_start()
    slower = replace(case, durations=replace(case.durations, winner=31, baseline=26))

    assert reserved.sizes == Sizes(0, 2)
    assert slower.plan_after_search(reserved.seconds_after_search).sizes == Sizes(0, 2)


def test_confirmation_leaves_the_smallest_test_its_spare_time():
    case = _slow_episodes(budget=165)
    confirm_and_test = 27 + (27 + 22) + case.durations.finish

    assert case.plan_after_search(confirm_and_test).sizes.confirmations == 0
    assert case.plan_after_search(confirm_and_test + 2 * case.durations.overrun).sizes.confirmations == 2


def test_a_test_that_can_shrink_takes_no_spare_time_from_the_search():
    plan = _slow_episodes(budget=1000).plan_at_start()

    assert plan.sizes.test_seeds > 2
    assert plan.spare_seconds == 0


@given(cases())
def test_a_search_with_no_limit_of_trials_takes_all_the_rest(case):
    plan = replace(case, work=replace(case.work, search_trials=math.inf)).plan_at_start()

    assert math.isclose(plan.seconds, case.budget)


@given(cases())
def test_without_a_budget_the_sizes_are_the_usual_ones(case):
    plan = replace(case, budget=math.inf).plan_at_start()

    assert plan.sizes == case.work.usual
    assert plan.search_trials == case.work.search_trials


@given(cases(), st.floats(0, 1))
def test_after_the_search_a_plan_ends_in_time_with_a_test_wherever_one_fits(case, share_left):
    seconds_left = case.durations.finish + share_left * case.budget

    plan = case.plan_after_search(seconds_left)

    assert plan.seconds <= seconds_left + 0.03 * case.budget
    assert plan.sizes.test_seeds != 1
    assert plan.sizes.test_seeds >= 2 or case.seconds_to_test(2) > share_left * case.budget
    assert plan.sizes.test_seeds <= case.work.most.test_seeds
    assert plan.sizes.confirmations <= case.work.most.confirmations


@given(cases(), st.floats(0, 1))
def test_the_test_takes_no_time_that_the_usual_confirmation_could_have_used(case, share_left):
    plan = case.plan_after_search(case.durations.finish + share_left * case.budget)

    confirmations = plan.sizes.confirmations
    if confirmations < case.work.usual.confirmations and plan.test_seconds > case.seconds_to_test(2):
        with_one_more = case.seconds_to_confirm(max(confirmations + 1, 2)) + case.seconds_to_test(2)
        assert with_one_more > share_left * case.budget - ROUNDING


@given(cases())
def test_the_phases_that_were_reserved_still_run_if_the_search_ends_on_time(case):
    reserved = case.plan_at_start()

    sizes = case.plan_after_search(reserved.seconds_after_search + ROUNDING).sizes

    assert sizes.confirmations >= min(reserved.sizes.confirmations, case.work.usual.confirmations)
    assert sizes.test_seeds >= min(reserved.sizes.test_seeds, 2)


@given(cases(), st.floats(0, 1))
def test_trainings_that_are_done_count_however_late_it_is(case, share_left):
    done = {
        "confirmations_done": (1.0,) * 4,
        "winner_tests_done": (1.0,) * 2,
        "baseline_tests_done": (1.0,) * 2,
    }

    sizes = replace(case, work=replace(case.work, **done)).plan_after_search(-share_left * case.budget).sizes

    assert sizes.confirmations >= 4
    assert sizes.test_seeds >= 2


@given(st.floats(10, 100_000), st.floats(1, 10), WORKERS)
def test_automatic_trainings_grow_with_the_budget_and_leave_room_for_all_phases(usable, factor, workers):
    seconds = seconds_for_one_training(usable, workers)
    durations = Durations(search_trial=seconds, finalist=seconds, winner=seconds, baseline=seconds, finish=0)
    work = Workload(search_trials=math.inf, usual=Sizes(4, 5), most=Sizes(60, 20))

    plan = make_plan(work, durations, usable, usable, workers)

    assert seconds_for_one_training(factor * usable, workers) >= seconds - ROUNDING
    assert plan.sizes.confirmations >= 4
    assert plan.sizes.test_seeds >= 3
    assert plan.search_trials >= 10
