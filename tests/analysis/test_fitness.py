import pytest

from tunerl.analysis.fitness import consistency, cost_to_reach, efficiency, stability

STEPS = [1000, 2000, 3000, 4000]
FIRST, SECOND = [20, 100, 60, 180], [40, 80, 140, 160]


def test_the_hand_worked_case():
    assert efficiency(FIRST, STEPS) == pytest.approx(3.75e-4)
    assert stability(FIRST) == pytest.approx(0.7778, abs=5e-5)
    assert consistency([FIRST, SECOND]) == pytest.approx(0.4923, abs=5e-5)


def test_a_rising_curve_is_stable_and_equal_seeds_are_consistent():
    assert stability(SECOND) == 1
    assert consistency([FIRST, FIRST]) == 1


@pytest.mark.parametrize("strengths", [[0, 0, 0, 0], [-5, -3, -4, -1]])
def test_nothing_is_defined_for_a_policy_no_better_than_random(strengths):
    assert efficiency(strengths, STEPS) is None
    assert stability(strengths) is None
    assert consistency([strengths, strengths]) is None


def test_what_needs_more_data_is_undefined():
    assert consistency([FIRST]) is None
    assert stability([50]) is None
    assert efficiency(FIRST, [0, 10, 20, 30]) is None


def test_the_goal_counts_when_first_reached():
    assert cost_to_reach(100, FIRST, STEPS) == 2000
    assert cost_to_reach(181, FIRST, STEPS) is None
    assert cost_to_reach(60, FIRST[::-1], STEPS, sign=-1) == 2000
