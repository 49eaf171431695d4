"""The openers of the `auto` searcher: portfolios of configs that together did well on other envs.

`benchmarks/build_portfolio.py` writes `portfolio.yaml` from short trainings. `long_portfolio.yaml` has the configs that
did best in `benchmarks/long_curves/`, and `image_portfolio.yaml` the usual settings for a CNN.
"""

from importlib import resources
from itertools import chain, zip_longest
from typing import Any

from tunerl.formats import yaml_io
from tunerl.space.lengths import group_of, is_long, scale_to_length
from tunerl.space.neighbours import fit_to_space
from tunerl.space.space import Params, Space
from tunerl.spec.algorithms import family
from tunerl.spec.problems import Origin
from tunerl.spec.task import TaskKind

_BUFFER = "hyperparams.buffer_size"
# An off-policy opener makes one update for each step of its vector env, so fewer envs mean more updates. Beside a slow
# env, updates on the fast engine cost little. Two envs can still be stepped on two cores.
_FEW_ENVS = 2


def portfolio(algo: str, task: TaskKind, steps: int, engine: str = "fast", cores: int = 1) -> list[Params]:
    """The configs for this algorithm and task, best first, scaled to a training of `steps` steps on so many cores.

    Empty for an algorithm that has no portfolio.
    """
    has_time_for_updates = engine == "fast" and cores <= _FEW_ENVS
    configs = _for_length(algo, task, steps, has_time_for_updates)
    if task.has_own_units:
        # They were all chosen on actions near -1 to 1.
        return [config | {"env.scale_actions": True} for config in configs]
    return configs


def _for_length(algo: str, task: TaskKind, steps: int, has_time_for_updates: bool) -> list[Params]:
    """Chooses among the portfolios for images, short trainings and long ones, and scales the configs to `steps`."""
    image_configs, image_steps = _read("image_portfolio.yaml", algo, "any")
    if task.observations == "image" and image_configs:
        return _scale_configs(algo, image_configs, steps / image_steps)

    actions = "continuous" if task.continuous else "discrete"
    short_configs, short_steps = _read("portfolio.yaml", algo, actions)
    if not is_long(algo, steps):
        # These were chosen on trainings of many lengths. Scaled down to 5,000 steps, they lose as often as they gain.
        return [_scale_buffer(config, steps, short_steps) for config in short_configs]

    long_configs, long_steps = _read("long_portfolio.yaml", algo, actions)
    long_configs = _scale_configs(algo, long_configs, steps / long_steps)
    short_configs = _scale_configs(algo, short_configs, steps / short_steps)
    if not task.is_slow:
        return long_configs + short_configs
    if has_time_for_updates and family(algo) == "off_policy":
        long_configs = [config | {"env.n_envs": _FEW_ENVS} for config in long_configs]
        short_configs = [config | {"env.n_envs": _FEW_ENVS} for config in short_configs]
    # The configs for short trainings make more updates for each step, which costs little beside a slow env.
    # So the two kinds take turns.
    alternating = chain.from_iterable(zip_longest(long_configs, short_configs))
    return [config for config in alternating if config]


def _scale_configs(algo: str, configs: list[Params], growth: float) -> list[Params]:
    return [config | scale_to_length(algo, config, growth) for config in configs]


def _scale_buffer(config: Params, steps: int, recorded_steps: int) -> Params:
    """Scales the buffer size alone, so that it holds the same share of the training."""
    if _BUFFER not in config:
        return config
    return config | {_BUFFER: round(config[_BUFFER] * steps / recorded_steps)}


def _read(name: str, algo: str, actions: str) -> tuple[list[Params], int]:
    """Reads a file's configs for this algorithm or a related one, and the steps at which they were chosen."""
    text = (resources.files("tunerl.space") / name).read_bytes()
    sections: dict[str, Any] = yaml_io.parse(text, Origin(name))
    section = sections.get(algo, {})
    if actions not in section:
        section = sections.get(group_of(algo), {})
    return section.get(actions, []), section.get("steps", 1)


def openers(space: Space, configs: list[Params], baseline: Params) -> list[Params]:
    """Fits the configs into the space, and drops those that then equal the baseline or an earlier one."""
    if not any(name in space.parameters for config in configs for name in config):
        return []
    points: list[Params] = []
    for config in configs:
        point = fit_to_space(space, config, baseline)
        if point is not None and point != baseline and point not in points:
            points.append(point)
    return points
