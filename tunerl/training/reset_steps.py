"""Keeps the steps that a vector env spends on resets out of what a model learns from."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from tunerl.envs.vectors import VectorEnvs
from tunerl.fast.encoder import parts_of

_ROLLOUT_ARRAYS = (
    "observations",
    "actions",
    "rewards",
    "values",
    "log_probs",
    "advantages",
    "returns",
    "action_masks",
)
_REPLAY_ARRAYS = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "infos")


class ResetStepRemover(BaseCallback):
    """A callback that overwrites reset steps in the model's buffer with random real transitions, before each update.

    Reset steps occur in a vector env that steps all its envs at once, so that one can't be reset while the others wait
    for their actions.
    """

    needs_steps = False
    leaves_model_alone = True

    def __init__(self, envs: VectorEnvs) -> None:
        super().__init__()
        self._envs = envs

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        steps = self._envs.reset_steps
        self._envs.reset_steps = []
        model: Any = self.model
        is_replay = hasattr(model, "replay_buffer")
        buffer = model.replay_buffer if is_replay else model.rollout_buffer
        latest = enumerate(reversed(steps[-buffer.buffer_size :]), 1)
        false = [
            (buffer.pos - back) % buffer.buffer_size * buffer.n_envs + env
            for back, envs in latest
            for env in envs
        ]
        if not false:
            return
        true = np.array(false)
        while (unfit := np.isin(true, false)).any():
            true[unfit] = np.random.randint(buffer.size() * buffer.n_envs, size=unfit.sum())
        targets = np.divmod(false, buffer.n_envs)
        sources = np.divmod(true, buffer.n_envs)
        for name in _REPLAY_ARRAYS if is_replay else _ROLLOUT_ARRAYS:
            for array in parts_of(getattr(buffer, name, {})).values():
                array[targets] = array[sources]
        if is_replay:
            # Each copy stands alone. It ends as by a time limit unless it was a true end, so no return runs past it.
            buffer.timeouts[targets] = np.maximum(buffer.timeouts[targets], 1 - buffer.dones[targets])
            buffer.dones[targets] = 1
