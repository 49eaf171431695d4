"""An env with levels, and callbacks that raise them, as users write both."""

import os
import threading
from collections import deque

from stable_baselines3.common.callbacks import BaseCallback
from toy_envs import Toy

import tunerl


class Levels(Toy):
    """Pays the level at which its episode began, for each of five steps."""

    def __init__(self):
        super().__init__()
        self.level = 0
        self.wind = 0.0
        self.ended = 0

    def make_harder(self):
        self.level += 1

    def set_param(self, name, value):
        setattr(self, name, value)

    def attach(self, settings):
        self.settings = settings

    def reset(self, **kwargs):
        self.pay = float(self.level)
        return super().reset(**kwargs)

    def reward(self, action):
        self.ended += self.steps == self.length
        return self.pay

    def mean_length(self):
        return self.length * self.ended / self.ended

    def save_history(self, path):
        path.write_text(f"{self.ended} episodes")


class Curriculum(BaseCallback):
    """Raises the level after each evaluation, up to `top`."""

    def __init__(self, top=100):
        super().__init__()
        self.top = top
        self.level = 0
        self.recent = deque(maxlen=3)

    def _on_training_start(self):
        self.lock = threading.Lock()
        self.training_env.env_method("set_param", "wind", 0.5)

    def _on_step(self):
        self.logger.record("level", self.level)
        return True

    def on_evaluation(self, evaluation):
        self.recent.append(evaluation.index)
        if self.level < self.top:
            self.level += 1
            self.raise_level()

    def raise_level(self):
        self.training_env.env_method("make_harder")


def first_env(callback):
    return callback.training_env.get_attr("unwrapped")[0]


class ReachesIn(Curriculum):
    def raise_level(self):
        first_env(self).level += 1


class Annealer(BaseCallback):
    """Turns up the wind at each step, and once changes the model and the second env."""

    has_switched = False

    def _on_step(self):
        self.training_env.env_method("set_param", "wind", self.num_timesteps / 10)
        if not self.has_switched:
            self.has_switched = True
            self.training_env.env_method("set_param", "level", 7)
            self.model.ent_coef = 0.125
            self.model.lr_schedule = lambda _: 0.004
            self.training_env.set_attr("note", "second", indices=1)
        return True


class Unfreezer(BaseCallback):
    """Trains only the last layer at first. Then it frees the others, and holds on to them."""

    def _on_training_start(self):
        self.rate = None
        self.model.policy.mlp_extractor.requires_grad_(False)

    def _on_step(self):
        if self.rate is None and self.num_timesteps > 16:
            self.rate = 0.002
            self.layers = self.model.policy.mlp_extractor.requires_grad_(True)
            self.schedule = lambda _: self.rate
        return True


class Sharer(BaseCallback):
    """Gives the env a dict at the start, and changes that later."""

    def __init__(self):
        super().__init__()
        self.settings = {"level": 0}

    def _on_training_start(self):
        self.training_env.env_method("attach", self.settings)

    def _on_step(self):
        return True

    def on_evaluation(self, evaluation):
        self.settings["level"] += 1


class Hoarder(Curriculum):
    """Also keeps something that no checkpoint may have."""

    def __init__(self, what, key=None):
        super().__init__()
        self.what = what
        self.key = key

    def raise_level(self):
        super().raise_level()
        things = {"frames": os.urandom(11_000_000), "secret": f"Bearer {self.key}", "lock": threading.Lock()}
        self.hoard = things[self.what]


class Reporter(Curriculum):
    """Also asks the env for figures and files."""

    def on_evaluation(self, evaluation):
        super().on_evaluation(evaluation)
        folder = tunerl.current_trial().folder
        self.training_env.env_method("save_history", folder / f"history-{evaluation.index}.txt")
        self.lengths = self.training_env.env_method("mean_length")
