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

    def set_wind(self, wind):
        self.wind = wind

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


class ReachesIn(Curriculum):
    def raise_level(self):
        self.training_env.envs[0].unwrapped.level += 1


class Annealer(BaseCallback):
    """Turns up the wind at each step, and once changes the model and the second env."""

    has_switched = False

    def _on_step(self):
        self.training_env.env_method("set_wind", self.num_timesteps / 10)
        if not self.has_switched:
            self.has_switched = True
            self.model.ent_coef = 0.125
            self.model.lr_schedule = lambda _: 0.004
            self.training_env.set_attr("note", "second", indices=1)
        return True


class Reporter(BaseCallback):
    """Asks the env for figures and files, and holds on to things that no checkpoint may have."""

    def __init__(self, key=None):
        super().__init__()
        self.key = key

    def _on_step(self):
        return True

    def on_evaluation(self, evaluation):
        folder = tunerl.current_trial().folder
        self.training_env.env_method("save_history", folder / f"history-{evaluation.index}.txt")
        self.lengths = self.training_env.env_method("mean_length")
        self.policy = self.model.policy
        self.frames = os.urandom(11_000_000)
        self.header = f"Bearer {self.key}"
