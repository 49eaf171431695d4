"""Minibatches from SB3's replay buffers, drawn with the same random numbers as there."""

import copy
import weakref
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from tunerl.fast.compiler import kernel
from tunerl.fast.encoder import Encoder, Observations, map_parts
from tunerl.fast.integers import random_below
from tunerl.fast.mlp import Columns
from tunerl.fast.normalization import normalized


class Minibatch:
    """Reusable arrays for a minibatch of transitions. The TD target is `rewards + discounts * value of following`.

    `current` and `following` each hold features and then actions, which is a critic's input.
    """

    def __init__(self, encoder: Encoder, n_actions: int, size: int) -> None:
        self._encoder, self.size = encoder, size
        self.current, self.following = (Columns(size, encoder.width + n_actions) for _ in range(2))
        self._features, self.actions = np.split(self.current.table, [encoder.width], axis=1)
        self._next_features, self.next_actions = np.split(self.following.table, [encoder.width], axis=1)
        # A discount is zero where the episode terminated.
        self.rewards, self.discounts = np.zeros((2, size), np.float32)
        self._last_rows = np.zeros(size, np.int64)
        self._finished: tuple[object, np.ndarray] | None = None

    def draw(self, model: Any) -> None:
        """Fills the arrays with the transitions that `model.replay_buffer.sample` would draw."""
        buffer, normalizer = model.replay_buffer, model._vec_normalize_env
        kind = None if buffer.optimize_memory_usage else type(buffer)
        if kind in (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer):
            rows = random_below(buffer.size(), self.size)
            if buffer.n_envs > 1:
                rows = rows * buffer.n_envs + random_below(buffer.n_envs, self.size)
            if normalizer is None and self._encoder.is_flat and buffer.observations.dtype == np.float32:
                self._read_outcomes(model, rows)
                _gather(buffer.observations, rows, self._features)
                _gather(buffer.next_observations, self._last_rows, self._next_features)
                return
            before, after = self._read(model, rows)
        elif kind is HerReplayBuffer:
            before, after = self._read_with_hindsight(model)
        else:  # `load_replay_buffer` can bring a buffer of any kind.
            self._copy(buffer.sample(self.size, env=normalizer), model.gamma)
            return
        if normalizer is not None:
            before, after = normalized(normalizer, before), normalized(normalizer, after)
        self._encoder.write(before, self._features)
        self._encoder.write(after, self._next_features)

    def _read(self, model: Any, rows: np.ndarray) -> tuple[Observations, Observations]:
        self._read_outcomes(model, rows)
        buffer = model.replay_buffer
        before = map_parts(lambda part: _take(part, rows), buffer.observations)
        return before, map_parts(lambda part: _take(part, self._last_rows), buffer.next_observations)

    def _read_outcomes(self, model: Any, rows: np.ndarray) -> None:
        """Reads the actions, rewards and discounts at `rows`, where a row is `step * n_envs + env`."""
        buffer, normalizer = model.replay_buffer, model._vec_normalize_env
        n_steps, gamma = (
            (buffer.n_steps, buffer.gamma) if type(buffer) is NStepReplayBuffer else (1, model.gamma)
        )
        scale, limit = 1.0, np.inf
        if normalizer is not None and normalizer.norm_reward:
            scale, limit = (normalizer.ret_rms.var + normalizer.epsilon) ** -0.5, normalizer.clip_reward
        _follow(
            buffer.rewards, buffer.dones, buffer.timeouts, rows, self._last_rows, self.rewards, self.discounts,
            buffer.pos, n_steps, float(gamma), float(scale), float(limit),
        )  # fmt: skip
        if buffer.actions.dtype == np.float32:
            _gather(buffer.actions, rows, self.actions)
        else:
            self.actions[...] = _take(buffer.actions, rows)

    def _read_with_hindsight(self, model: Any) -> tuple[Observations, Observations]:
        """Draws a HER minibatch: real transitions, then ones relabelled with a goal that their episode reached."""
        buffer, normalizer = model.replay_buffer, model._vec_normalize_env
        finished, n_virtual = self._finished_rows(buffer), int(buffer.her_ratio * self.size)
        drawn = finished[random_below(len(finished), self.size)]
        before, after = self._read(model, np.concatenate([drawn[n_virtual:], drawn[:n_virtual]]))
        virtual, where = slice(self.size - n_virtual, None), np.divmod(drawn[:n_virtual], buffer.n_envs)
        goals = before["desired_goal"][virtual] = after["desired_goal"][virtual] = buffer._sample_goals(
            *where
        )
        infos = (
            copy.deepcopy(buffer.infos[where]) if buffer.copy_info_dict else [{} for _ in range(n_virtual)]
        )
        [rewards] = buffer.env.env_method(
            "compute_reward", after["achieved_goal"][virtual], goals, infos, indices=[0]
        )
        rewards = rewards.astype(np.float32).ravel()
        self.rewards[virtual] = rewards if normalizer is None else normalizer.normalize_reward(rewards)
        return before, after

    def _finished_rows(self, buffer: HerReplayBuffer) -> np.ndarray:
        """The rows that belong to finished episodes. Until the buffer is full, they change only when one ends."""
        stage = weakref.ref(buffer), buffer._current_ep_start.tolist(), buffer.full
        if buffer.full or self._finished is None or self._finished[0] != stage:
            self._finished = stage, np.flatnonzero(buffer.ep_length[: buffer.size()] > 0)
        if not len(self._finished[1]):
            buffer.sample(self.size)  # Raises SB3's own error.
        return self._finished[1]

    def _copy(self, drawn: Any, gamma: float) -> None:
        self._encoder.write(map_parts(np.asarray, drawn.observations), self._features)
        self._encoder.write(map_parts(np.asarray, drawn.next_observations), self._next_features)
        self.actions[...], self.rewards[...] = drawn.actions.numpy(), drawn.rewards.numpy().ravel()
        discounts = gamma if drawn.discounts is None else drawn.discounts.numpy()
        self.discounts[...] = ((1 - drawn.dones.numpy()) * discounts).ravel()


def _take(stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return stored.reshape(-1, *stored.shape[2:]).take(rows, axis=0)


@kernel("void(f4[:, :, ::1], i8[::1], f4[:, :])")
def _gather(stored: np.ndarray, rows: np.ndarray, table: np.ndarray) -> None:
    """`table[...] = _take(stored, rows)`."""
    n_envs = stored.shape[1]
    for i in range(len(rows)):
        step, env = (rows[i], 0) if n_envs == 1 else divmod(rows[i], n_envs)
        for j in range(stored.shape[2]):
            table[i, j] = stored[step, env, j]


@kernel("void(f4[:, ::1], f4[:, ::1], f4[:, ::1], i8[::1], i8[::1], f4[::1], f4[::1], i8, i8, f8, f8, f8)")
def _follow(
    rewards: np.ndarray,
    dones: np.ndarray,
    timeouts: np.ndarray,
    rows: np.ndarray,
    last_rows: np.ndarray,
    returns: np.ndarray,
    discounts: np.ndarray,
    position: int,
    n_steps: int,
    gamma: float,
    scale: float,
    limit: float,
) -> None:
    """Sums scaled rewards over `n_steps` from each row, or up to the end of its episode or of the data."""
    n_envs = rewards.shape[1]
    for i in range(len(rows)):
        step, env = (rows[i], 0) if n_envs == 1 else divmod(rows[i], n_envs)
        total, discount = 0.0, 1.0
        for ahead in range(n_steps):
            reward = rewards[step, env] * scale
            total += discount * (limit if reward > limit else -limit if reward < -limit else reward)
            discount *= gamma
            following = step + 1 if step + 1 < len(rewards) else 0
            if ahead == n_steps - 1 or dones[step, env] or timeouts[step, env] or following == position:
                break
            step = following
        last_rows[i], returns[i] = step * n_envs + env, total
        discounts[i] = discount * (1 - dones[step, env] * (1 - timeouts[step, env]))
