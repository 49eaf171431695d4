"""How good settings change with the length of a training."""

from typing import Any

from tunerl.spec.algorithms import family
from tunerl.spec.values import is_number

# The steps of the short trainings on which each group's openers were chosen.
SHORT_STEPS = {"ppo": 100_000, "a2c": 50_000, "dqn": 25_000, "sac": 5_000}
# A training counts as long if it has more than this many times those steps.
_LONG_TRAINING_FACTOR = 3
# Each of these learns like a related algorithm, and takes the same arguments.
_RELATIVES = {
    "maskable_ppo": "ppo",
    "recurrent_ppo": "ppo",
    "trpo": "ppo",
    "qrdqn": "dqn",
    "tqc": "sac",
    "td3": "sac",
    "ddpg": "sac",
    "crossq": "sac",
}
# A training that is g times as long gets each of these values times g to this power. The powers lead from the best
# recorded configs for short trainings to the best ones for trainings that are 20 to 100 times as long.
_POWERS = {
    "on_policy": {"learning_rate": -1 / 3, "n_steps": 1 / 2, "batch_size": 1 / 3},
    "off_policy": {
        "learning_rate": -1 / 5,
        "batch_size": 1 / 10,
        "learning_starts": 1 / 2,
        "target_update_interval": 1 / 2,
        "buffer_size": 1,
    },
}


def group_of(algo: str) -> str:
    """The algorithm that represents this one's group. Settings carry over between the algorithms of a group."""
    return _RELATIVES.get(algo, algo)


def is_long(algo: str, steps: int) -> bool:
    """Whether a training is too long for the settings that suit short ones. Those learn fast, and then collapse."""
    return steps > _LONG_TRAINING_FACTOR * SHORT_STEPS.get(group_of(algo), SHORT_STEPS["ppo"])


def scale_to_length(algo: str, values: dict[str, Any], growth: float) -> dict[str, Any]:
    """Rescales the values that depend on a training's length, for a training that is `growth` times as long.

    Each becomes value * growth^power. A longer training wants smaller and surer updates: eight times the steps give
    PPO half the learning rate and twice the batch.

    :param values: By their names, plain or dotted.
    :return: Only the values that were rescaled. They are not rounded.
    """
    powers = _POWERS.get(family(algo) or "", {})
    scaled = {}
    for name, value in values.items():
        power = powers.get(name.removeprefix("hyperparams."))
        if power is not None and is_number(value):
            scaled[name] = value * growth**power
    return scaled
