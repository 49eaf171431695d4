import numpy as np
import pytest

from tunerl.fast.integers import random_below


@pytest.mark.parametrize("high", [1, 2, 3, 64, 65, 1_000_000, 2**32 - 1, 2**32, 2**40])
def test_the_draws_and_the_generators_state_are_those_of_randint(high):
    np.random.seed(5)
    expected, following = np.random.randint(0, high, 300), np.random.rand()
    np.random.seed(5)
    assert random_below(high, 300).tolist() == expected.tolist()
    assert np.random.rand() == following
