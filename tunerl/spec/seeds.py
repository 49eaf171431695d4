"""Which seeds each part of a run uses. The parts lie far apart, so they share none.

Env i of a training gets its seed plus i, and episode i of an evaluation gets the evaluation's seed plus i.
"""

from dataclasses import dataclass

from tunerl.spec.algorithms import MAX_ENVS

DEFAULT_EVAL_SEED = 1_000_000_000
_EVALUATION_WIDTH = 100_000
_FIRST_TRAINING_SEED = {"confirm": 1_100_000_000, "test": 1_300_000_000, "seeds": 1_700_000_000}
_FIRST_EVALUATION_SEED = {"confirm": 1_200_000_000, "test": 1_400_000_000, "seeds": 1_800_000_000}
_SELECTION_SEED = 1_500_000_000
_RANDOM_POLICY_SEED = 1_600_000_000
# Below 2**31 with room to spare, as some simulators keep a seed in a signed 32-bit integer.
_MODULUS = 2_100_000_000
LARGEST_SEED = _MODULUS + _EVALUATION_WIDTH
_STRIDE_BETWEEN_SEARCHES = 1_297_871_377


def scoring_seed(eval_seed: int) -> int:
    """The evaluation seed for an export's `metrics.json`, which gives episodes that no evaluation has seen."""
    return eval_seed + _EVALUATION_WIDTH // 2


@dataclass(frozen=True)
class SeedPlan:
    """Derives the training and evaluation seeds of every phase from `search.seed`."""

    search_seed: int

    def _place(self, position: int) -> int:
        return (self.search_seed * _STRIDE_BETWEEN_SEARCHES + position) % _MODULUS

    def search(self, trial_number: int, seeds_per_trial: int) -> tuple[list[int], int]:
        """Training seeds of a search trial, and the evaluation seed that all such trials share."""
        first = trial_number * seeds_per_trial
        training = [self._place(n * MAX_ENVS) for n in range(first, first + seeds_per_trial)]
        return training, self._place(DEFAULT_EVAL_SEED)

    def repeat(self, phase: str, number: int, envs: int = 1) -> tuple[list[int], int]:
        """The training seeds and evaluation seed of one repeat of a config in confirm, test, or a set of seeds.

        Each repeat is evaluated on episodes of its own.
        """
        places = range(number * envs, (number + 1) * envs)
        training = [self._place(_FIRST_TRAINING_SEED[phase] + n * MAX_ENVS) for n in places]
        return training, self._place(_FIRST_EVALUATION_SEED[phase] + number * _EVALUATION_WIDTH)

    @property
    def selection(self) -> int:
        """The seed of the episodes on which the winning config's models are compared."""
        return self._place(_SELECTION_SEED)

    @property
    def random_policy(self) -> int:
        return self._place(_RANDOM_POLICY_SEED)
