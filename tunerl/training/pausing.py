"""Runs a model's single `learn()` call so that it can be paused and continued.

Calling `learn()` again after each pause would restart schedules, action noise and callbacks. So it runs in a greenlet,
which pauses between an update and the next rollout. That works for any SB3 algorithm.
"""

from collections.abc import Callable
from typing import Any

import torch
from greenlet import getcurrent, greenlet
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback


class PausableLearning:
    """A `learn()` call that can be paused between updates.

    It also pauses just before the callbacks' `on_training_end`, so that the last evaluation comes first.
    """

    def __init__(self, model: BaseAlgorithm, total_timesteps: int, callbacks: list[BaseCallback]) -> None:
        self._pauser = _Pauser(model)
        self._callbacks = callbacks
        chain: Any = [self._pauser, *callbacks] if callbacks else self._pauser
        self._greenlet = greenlet(lambda: model.learn(total_timesteps, chain, log_interval=None))  # type: ignore[arg-type]
        self._gradients_enabled = True

    @property
    def finished(self) -> bool:
        """Whether `learn()` has made its last update."""
        return self._pauser.at_end or self._greenlet.dead

    @property
    def is_open(self) -> bool:
        """Whether the callbacks have seen the start of training, and not yet its end."""
        return bool(self._greenlet)

    def run_until(self, should_pause: Callable[[], bool]) -> None:
        """Trains until `should_pause`, asked after each update, says so, or to the last update."""
        if not self.finished:
            self._pauser.should_pause = should_pause
            self._enter(self._greenlet.switch)

    def end(self) -> None:
        """Calls the callbacks' `on_training_end`, and frees `learn()`'s frames, which hold the model and buffers."""
        if self.is_open and self._pauser.at_end:
            self._enter(self._greenlet.switch)
        elif self.is_open:
            self._enter(self._greenlet.throw)
            for callback in self._callbacks:
                callback.on_training_end()
        self._pauser.should_pause = None
        self._pauser.locals = {}

    def _enter(self, how: Callable[[], object]) -> None:
        self._greenlet.parent = getcurrent()
        # torch's grad mode is per thread, not per greenlet, and ARS pauses with it off.
        with torch.set_grad_enabled(self._gradients_enabled):
            how()
            self._gradients_enabled = torch.is_grad_enabled()


class _Pauser(BaseCallback):
    needs_steps = False
    leaves_model_alone = True

    def __init__(self, model: BaseAlgorithm) -> None:
        super().__init__()
        self.should_pause: Callable[[], bool] | None = None
        self.at_end = False
        self._counters = {"num_timesteps": model.num_timesteps, "_episode_num": model._episode_num}

    def _on_training_start(self) -> None:
        # A resumed model is told the whole budget and then its counters, so that every schedule spans that
        # budget. `reset_num_timesteps=False` would not do that for ARS.
        vars(self.model).update(self._counters)

    def _on_rollout_start(self) -> None:
        if self.should_pause is not None and self.should_pause():
            getcurrent().parent.switch()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self.at_end = True
        getcurrent().parent.switch()
