from collections import Counter

import numpy as np
import pytest
from scipy import stats

from tunerl.analysis.intervals import (
    Interval,
    holm,
    least_share,
    paired_interval,
    pairing_helps,
    student,
    unseen_share,
    unseen_shift,
    verdict,
    welch,
)

RUNS = 4000


def simulated(seed, mean, spread, seeds=5):
    return np.random.default_rng(seed).normal(mean, spread, (RUNS, seeds)).tolist()


def test_intervals_agree_with_scipy():
    a, b = [480, 500, 455, 145, 500], [210, 260, 199]
    one, two = student(a), welch(a, b)
    assert (one.low, one.high) == pytest.approx(stats.ttest_1samp(a, 0).confidence_interval())
    assert (two.low, two.high) == pytest.approx(stats.ttest_ind(a, b, equal_var=False).confidence_interval())


@pytest.mark.parametrize("seeds", [2, 5])
def test_the_interval_covers_the_true_mean_in_95_percent_of_runs(seeds):
    intervals = map(student, simulated(0, 300, 80, seeds))
    assert sum(i.low <= 300 <= i.high for i in intervals) / RUNS == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("baseline_spread", [80, 8])
def test_with_no_real_difference_one_run_in_forty_is_called_better(baseline_spread):
    pairs = zip(simulated(1, 300, 80), simulated(2, 300, baseline_spread), strict=True)
    verdicts = Counter(verdict(welch(a, b), "max") for a, b in pairs)
    assert verdicts["better"] / RUNS == pytest.approx(0.025, abs=0.008)
    assert verdicts["worse"] / RUNS == pytest.approx(0.025, abs=0.008)


def test_a_difference_of_three_deviations_is_nearly_always_found():
    pairs = zip(simulated(3, 390, 30), simulated(4, 300, 30), strict=True)
    assert sum(verdict(welch(a, b), "max") == "better" for a, b in pairs) / RUNS > 0.95


def test_seeds_that_all_tie():
    assert student([500] * 5) == Interval(500, 500, 500)
    assert verdict(welch([500] * 5, [500] * 5), "max") == "unclear"
    assert verdict(welch([500] * 5, [200] * 5), "max") == "better"
    assert verdict(welch([500] * 5, [200] * 5), "min") == "worse"


def test_the_paired_interval_and_the_exact_bound_agree_with_scipy():
    a, b = [480, 300, 455, 145], [470, 280, 450, 130]
    interval = paired_interval(a, b)

    assert (interval.low, interval.high) == pytest.approx(stats.ttest_rel(a, b).confidence_interval())
    assert (pairing_helps(a, b), pairing_helps(a, b[::-1])) == (True, False)
    assert least_share(7, 10) == pytest.approx(
        stats.binomtest(7, 10, alternative="greater").proportion_ci().low
    )
    assert unseen_share(10) == pytest.approx(1 - least_share(10, 10)) == pytest.approx(0.26, abs=0.005)


@pytest.mark.parametrize(("fall", "rise"), [(1, 1), (1, 0.8), (0.3, 1), (1, 0)])
@pytest.mark.parametrize("seeds", [2, 5, 20])
def test_the_unseen_shift_is_the_worst_that_both_sides_could_hide(fall, rise, seeds):
    p, q = np.meshgrid(*[np.linspace(0, 1, 501)] * 2)
    could_be_missed = ((1 - p) * (1 - q)) ** seeds >= 0.04

    worst = (p * fall + q * rise)[could_be_missed].max()

    assert unseen_shift(fall, rise, seeds) == pytest.approx(worst, abs=0.003)


@pytest.mark.parametrize(
    ("p_values", "clear"),
    [([0.04], 1), ([0.04, 0.04], 0), ([0.04, 0.01, 0.02], 3), ([0.01, 0.03, 0.04], 1), ([], 0)],
)
def test_holms_correction_steps_down_from_the_clearest_difference(p_values, clear):
    judges = [lambda alpha, p=p: "better" if p < alpha else "unclear" for p in p_values]

    assert holm(judges).count("better") == clear
