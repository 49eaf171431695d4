"""The tasks of the recorded curves, and the configs that are trained on each."""

import random
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from tunerl.formats import yaml_io
from tunerl.scaffold.zoo import read_recipe
from tunerl.space.built_in_spaces import with_built_in_space
from tunerl.space.neighbours import draw_near, fit_to_space
from tunerl.space.space import Params, Space
from tunerl.spacefile.loading import load_spec
from tunerl.spec.problems import Origin
from tunerl.spec.task import TaskKind

CONFIGS = 48
_MINIGRID = ["minigrid.wrappers.ImgObsWrapper", "gymnasium.wrappers.FlattenObservation"]


@dataclass(frozen=True)
class Task:
    algo: str
    env: str
    steps: int

    @property
    def name(self) -> str:
        return f"{self.algo}-{env_name(self.env)}"

    @property
    def three_lines(self) -> dict[str, Any]:
        env = {"id": f"minigrid:{self.env}", "wrappers": _MINIGRID} if "MiniGrid" in self.env else self.env
        return {"env": env, "algo": self.algo, "total_timesteps": self.steps}


def env_name(env: str) -> str:
    """What is held out together: all versions of an env, its continuous form, and all of MiniGrid."""
    return env.partition("-")[0].removesuffix("Continuous").replace("InvertedDouble", "Inverted")


TASKS = [
    Task("ppo", "CartPole-v1", 12_000),
    Task("ppo", "MountainCar-v0", 80_000),
    Task("ppo", "Pendulum-v1", 50_000),
    Task("ppo", "LunarLander-v3", 60_000),
    Task("ppo", "InvertedDoublePendulum-v5", 25_000),
    Task("ppo", "MiniGrid-Empty-Random-6x6-v0", 8_000),
    Task("ppo", "Hopper-v5", 30_000),
    Task("a2c", "CartPole-v1", 25_000),
    Task("a2c", "Pendulum-v1", 60_000),
    Task("a2c", "Acrobot-v1", 20_000),
    Task("dqn", "CartPole-v1", 20_000),
    Task("dqn", "LunarLander-v3", 25_000),
    Task("dqn", "Acrobot-v1", 20_000),
    Task("sac", "Pendulum-v1", 4_000),
    Task("sac", "InvertedPendulum-v5", 4_000),
]
_RECIPES = {
    "ppo": (
        "CartPole-v1",
        "MountainCar-v0",
        "Pendulum-v1",
        "LunarLander-v3",
        "BipedalWalker-v3",
        "InvertedDoublePendulum-v2",
    ),
    "a2c": ("CartPole-v1", "MountainCar-v0", "LunarLander-v3", "Pendulum-v1"),
    "dqn": ("CartPole-v1", "MountainCar-v0", "Acrobot-v1"),
    "sac": ("Pendulum-v1", "MountainCarContinuous-v0", "BipedalWalker-v3"),
}
# Configs for walkers, with little noise. Each has the Zoo's recipe for that env as its base.
_CHEAPER = {"n_envs": 4, "batch_size": 64, "net_arch": [64, 64]}
_CAUTIOUS = _CHEAPER | {"n_steps": 128, "learning_rate": 3e-4, "activation_fn": "relu"}
# It keeps Hopper's long horizon, but learns soon enough to pass a search's first rung.
_BRISK = _CHEAPER | {"n_steps": 64, "learning_rate": 2e-3, "activation_fn": "tanh", "n_epochs": 10}
_BRISK |= {"gae_lambda": 0.95, "log_std_init": -1.5}
_FOR_WALKERS = {"ppo": (("Hopper-v4", _CAUTIOUS), ("HalfCheetah-v4", _CAUTIOUS), ("Hopper-v4", _BRISK))}
# They were added with this env's curves in view, so they are held out with it.
_WALKER_SEEN = "Hopper"
# Rules of thumb for short trainings, written down before any curve was recorded.
_RULES_OF_THUMB = yaml_io.parse(Path(__file__).with_name("rules_of_thumb.yaml").read_text(), Origin("rules"))
# The steps of the space in which an algorithm's configs are drawn, before they are fitted to each task.
REFERENCE_STEPS = {"ppo": 100_000, "a2c": 50_000, "dqn": 25_000, "sac": 5_000}


def recipe_config(algo: str, env: str) -> dict[str, Any]:
    """A recipe of the installed Zoo, as the data of a config."""
    path = Path(str(distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algo}.yml")))
    return read_recipe(path, env, algo).config


def _dotted(space: Space, values: dict[str, Any]) -> Params:
    return Space(space.spec.model_copy(update={"baseline": values})).baseline({})


def _recipe_values(space: Space, algo: str, env: str) -> Params:
    config = recipe_config(algo, env)
    values = {key: config["env"].get(key, usual) for key, usual in (("n_envs", 1), ("normalize", False))}
    params = _dotted(space, values | config["hyperparams"])
    if params.get("hyperparams.gradient_steps") == -1:
        params["hyperparams.gradient_steps"] = params["hyperparams.train_freq"]
    return params


def shared_configs(algo: str, defaults: Params) -> list[tuple[str | None, Params]]:
    """The same for all tasks of an algorithm: recipes and rules of thumb, draws near those, and draws at random.

    Each comes with the env whose recipe it stems from, if any.
    """
    spec = load_spec({"env": "any", "algo": algo, "total_timesteps": REFERENCE_STEPS[algo]}).spec
    space, rng = Space(with_built_in_space(spec, TaskKind(continuous=True))), random.Random(algo)
    given = [(env_name(env), _recipe_values(space, algo, env)) for env in _RECIPES[algo]]
    given += [(None, _dotted(space, values)) for values in _RULES_OF_THUMB[algo]]
    centres = [(origin, fit_to_space(space, values, defaults) or {}) for origin, values in given]
    configs = list(centres)
    while len(configs) < CONFIGS * 2 // 3:
        origin, centre = centres[len(configs) % len(centres)]
        configs.append((origin, draw_near(space, centre, rng, 0.25)))
    configs += [(None, space.sample(rng)) for _ in range(CONFIGS - len(configs))]
    for env, changes in _FOR_WALKERS.get(algo, ()):
        values = _recipe_values(space, algo, env) | _dotted(space, changes)
        configs.append((_WALKER_SEEN, fit_to_space(space, values, defaults) or {}))
    return configs
