"""Runs a model's one `learn()` call in stretches.

Calling `learn()` once for each stretch would restart schedules, action noise and callbacks. So it runs in a
greenlet, which is left between an update and the next rollout. That works for any SB3 algorithm.
"""

from collections.abc import Callable
from typing import Any

import torch
from greenlet import getcurrent, greenlet
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback


class PausableLearning:
    def __init__(self, model: BaseAlgorithm, total_timesteps: int, callbacks: list[BaseCallback]) -> None:
        self._pauser = _Pauser(model)
        chain: Any = [self._pauser, *callbacks] if callbacks else self._pauser
        self._greenlet = greenlet(lambda: model.learn(total_timesteps, chain, log_interval=None))  # type: ignore[arg-type]
        self._gradients_enabled = True

    @property
    def finished(self) -> bool:
        return self._greenlet.dead

    def run_until(self, should_pause: Callable[[], bool]) -> None:
        """Trains until `should_pause`, asked after each update, says so, or to the end."""
        if self.finished:
            return
        self._pauser.should_pause = should_pause
        self._greenlet.parent = getcurrent()
        # torch's switch belongs to the thread, and ARS is left with it off.
        with torch.set_grad_enabled(self._gradients_enabled):
            self._greenlet.switch()
            self._gradients_enabled = torch.is_grad_enabled()

    def abandon(self) -> None:
        """Unwinds an unfinished `learn()`, whose frames would keep the model and its buffers alive."""
        if self._greenlet:
            self._greenlet.parent = getcurrent()
            with torch.set_grad_enabled(self._gradients_enabled):
                self._greenlet.throw()
        self._pauser.should_pause = bool
        self._pauser.locals = {}


class _Pauser(BaseCallback):
    needs_steps = False

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self.should_pause: Callable[[], bool] = bool
        self._counters = {"num_timesteps": model.num_timesteps, "_episode_num": model._episode_num}

    def _on_training_start(self) -> None:
        # A resumed model is told the whole budget and then set forward, so that every schedule is one line
        # over it. `reset_num_timesteps=False` would not do that for ARS.
        vars(self.model).update(self._counters)

    def _on_rollout_start(self) -> None:
        if self.should_pause():
            getcurrent().parent.switch()

    def _on_step(self) -> bool:
        return True
