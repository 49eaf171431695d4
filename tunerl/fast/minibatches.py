"""Minibatches from SB3's replay buffers, drawn with the same random numbers as there."""

import copy
import functools
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from operator import is_
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from tunerl.fast import replay
from tunerl.fast.compiler import bind
from tunerl.fast.encoder import Encoder, Observations, map_parts, parts_of
from tunerl.fast.integers import BOUND_LIMIT, addresses_of
from tunerl.fast.mlp import Columns
from tunerl.fast.normalization import normalize_observations

_SUPPORTED_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer, HerReplayBuffer)


class Minibatch:
    """Reusable arrays for a minibatch of transitions. The TD target is `rewards + discounts * value of next`.

    `current` and `next` each hold features and then actions, which is a critic's input.
    """

    def __init__(self, encoder: Encoder, n_actions: int, size: int) -> None:
        self.encoder = encoder
        self.size = size
        self.current = Columns(size, encoder.width + n_actions)
        self.next = Columns(size, encoder.width + n_actions)
        self.features, self.actions = np.split(self.current.table, [encoder.width], axis=1)
        self.next_features, self.next_actions = np.split(self.next.table, [encoder.width], axis=1)
        self.action_rows = self.current.rows[encoder.width :]
        self.next_action_rows = self.next.rows[encoder.width :]
        # A discount is zero where the episode terminated.
        self.rewards, self.discounts = np.zeros((2, size), np.float32)

    def write_observations(self, before: Observations, after: Observations, normalizer: Any = None) -> None:
        if normalizer is not None:
            before = normalize_observations(normalizer, before)
            after = normalize_observations(normalizer, after)
        self.encoder.write(before, self.features)
        self.encoder.write(after, self.next_features)


class Sampler:
    """The steps of a program that fill a minibatch with the transitions that `model.replay_buffer.sample` would draw.

    They are kernels for SB3's plain buffers with Box observations of floats. Otherwise some of them run in Python.
    They must run within `with sampler.prepare(model):`.
    """

    def __init__(self, batch: Minibatch, model: Any) -> None:
        buffer = model.replay_buffer
        self._sources = _sources_of(model)
        # The rows of the transitions, and of the last ones that their n-step returns reach.
        self._rows, self._last_rows = np.zeros((2, batch.size), np.int64)
        self._draw_settings = np.zeros(6, np.int64)
        self._return_settings = np.zeros(3)
        self._scalings: dict[Any, np.ndarray] = {}
        self._is_supported = _is_supported(buffer, model._vec_normalize_env)
        self._draws_in_kernel = self._is_supported and type(buffer) is not HerReplayBuffer
        self.steps: list[Callable[[], Any]]
        # A step that held the model itself would make a reference cycle, which delays freeing the buffer.
        model = weakref.proxy(model)
        if not self._is_supported:
            self.steps = [functools.partial(_copy_buffer_sample, batch, model)]
        elif type(buffer) is HerReplayBuffer:
            her = _HerSampler(batch, model, self._rows)
            self.steps = [her.draw_rows, *self._outcome_steps(batch, buffer), her.relabel]
        else:
            self.steps = [
                bind(replay.draw_rows, self._rows, self._last_rows, self._draw_settings),
                *self._outcome_steps(batch, buffer),
                *self._observation_steps(batch, model),
            ]

    def _outcome_steps(self, batch: Minibatch, buffer: Any) -> list[Callable[[], Any]]:
        """The steps that fill in the rewards, the discounts and the actions of the drawn rows."""
        stored = buffer.rewards.ravel(), buffer.dones.ravel(), buffer.timeouts.ravel()
        settings = self._draw_settings, self._return_settings
        results = self._last_rows, batch.rewards, batch.discounts
        sum_rewards = bind(replay.sum_rewards, *stored, self._rows, *settings, *results)
        scaling = replay.no_scaling(buffer.actions)
        return [sum_rewards, replay.bind_gather(buffer.actions, self._rows, scaling, batch.action_rows)]

    def _observation_steps(self, batch: Minibatch, model: Any) -> list[Callable[[], Any]]:
        buffer = model.replay_buffer
        before = parts_of(buffer.observations)
        after = parts_of(buffer.next_observations)
        are_readable = all(map(replay.can_gather, [*before.values(), *after.values()]))
        if not (are_readable and batch.encoder.is_numeric):
            stored = _StoredObservations(buffer)
            return [functools.partial(stored.copy_to, batch, model, self._rows, self._last_rows)]
        steps: list[Callable[[], Any]] = []
        for key, columns in batch.encoder.columns.items():
            scaling = self._scalings[key] = replay.no_scaling(before[key])
            steps.append(replay.bind_gather(before[key], self._rows, scaling, batch.current.rows[columns]))
            steps.append(replay.bind_gather(after[key], self._last_rows, scaling, batch.next.rows[columns]))
        return steps

    def is_current(self, model: Any) -> bool:
        """Whether the model still has the buffer's arrays and the normaliser that the steps were made for."""
        return all(map(is_, _sources_of(model), self._sources))

    def prepare(self, model: Any) -> AbstractContextManager[Any]:
        """Tells the kernels the state of the buffer and the normaliser. Returns the lock of any generator they use."""
        if not self._is_supported:
            return nullcontext()
        buffer = model.replay_buffer
        normalizer = model._vec_normalize_env
        n_filled = buffer.buffer_size if buffer.full else buffer.pos
        if not n_filled:
            buffer.sample(len(self._rows))  # Raises SB3's own error.
        n_steps = 1
        gamma = model.gamma
        if type(buffer) is NStepReplayBuffer:
            n_steps = buffer.n_steps
            gamma = buffer.gamma
        scale = 1.0
        limit = np.inf
        if normalizer is not None and normalizer.norm_reward:
            scale = (float(normalizer.ret_rms.var) + normalizer.epsilon) ** -0.5
            limit = normalizer.clip_reward
        generator = np.random.mtrand.get_bit_generator()
        self._draw_settings[:] = *addresses_of(generator), buffer.n_envs, n_filled, buffer.pos, n_steps
        self._return_settings[:] = gamma, scale, limit
        if normalizer is not None and self._scalings:
            statistics = parts_of(normalizer.obs_rms) if normalizer.norm_obs else {}
            for key, scaling in self._scalings.items():
                replay.set_scaling(scaling, statistics.get(key), normalizer)
        return generator.lock if self._draws_in_kernel else nullcontext()


def _is_supported(buffer: Any, normalizer: Any) -> bool:
    """Whether the kernels can stand in for both. `load_replay_buffer` can bring a buffer of any kind."""
    if normalizer is not None and type(normalizer) is not VecNormalize:
        return False
    if type(buffer) not in _SUPPORTED_BUFFERS or buffer.optimize_memory_usage:
        return False
    outcomes = buffer.rewards, buffer.dones, buffer.timeouts
    observations = *parts_of(buffer.observations).values(), *parts_of(buffer.next_observations).values()
    return (
        buffer.buffer_size < BOUND_LIMIT
        and replay.can_gather(buffer.actions)
        and all(array.dtype == np.float32 for array in outcomes)
        and all(array.flags.c_contiguous for array in (*outcomes, *observations))
    )


def _sources_of(model: Any) -> tuple[Any, ...]:
    """All that a sampler's steps are bound to. If any of it is replaced, they must be made again."""
    buffer = model.replay_buffer
    if type(buffer) not in _SUPPORTED_BUFFERS or buffer.optimize_memory_usage:
        return (type(buffer),)
    return (
        type(buffer), type(model._vec_normalize_env), buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts,
        *parts_of(buffer.observations).values(), *parts_of(buffer.next_observations).values(),
    )  # fmt: skip


class _StoredObservations:
    """Reads a buffer's observations with NumPy."""

    def __init__(self, buffer: Any) -> None:
        self._before, self._after = (
            map_parts(lambda part: part.reshape(-1, *part.shape[2:]), stored)
            for stored in (buffer.observations, buffer.next_observations)
        )

    def take(self, rows: np.ndarray, last_rows: np.ndarray) -> tuple[Observations, Observations]:
        """The observations at `rows`, and the next observations at `last_rows`."""
        if not isinstance(self._before, dict):
            return self._before.take(rows, 0), self._after.take(last_rows, 0)
        before = {key: part.take(rows, 0) for key, part in self._before.items()}
        return before, {key: part.take(last_rows, 0) for key, part in self._after.items()}

    def copy_to(self, batch: Minibatch, model: Any, rows: np.ndarray, last_rows: np.ndarray) -> None:
        batch.write_observations(*self.take(rows, last_rows), model._vec_normalize_env)


def _copy_buffer_sample(batch: Minibatch, model: Any) -> None:
    """Lets a buffer of an unknown kind draw the minibatch."""
    drawn = model.replay_buffer.sample(batch.size, env=model._vec_normalize_env)
    batch.write_observations(
        map_parts(np.asarray, drawn.observations), map_parts(np.asarray, drawn.next_observations)
    )
    batch.actions[...] = drawn.actions.numpy()
    batch.rewards[...] = drawn.rewards.numpy().ravel()
    discounts = model.gamma if drawn.discounts is None else drawn.discounts.numpy()
    batch.discounts[...] = ((1 - drawn.dones.numpy()) * discounts).ravel()


class _HerSampler:
    """Draws a HER minibatch: real transitions, then ones relabelled with a goal that their episode reached."""

    def __init__(self, batch: Minibatch, model: Any, rows: np.ndarray) -> None:
        self._batch = batch
        self._model = model
        self._rows = rows
        self._observations = _StoredObservations(model.replay_buffer)
        self._n_real = batch.size
        self._finished: tuple[object, np.ndarray] | None = None

    def draw_rows(self) -> None:
        """Draws rows of finished episodes. As in SB3, the first draws become the virtual ones, and stand last."""
        buffer = self._model.replay_buffer
        size = self._batch.size
        finished = self._finished_rows(buffer)
        n_virtual = int(buffer.her_ratio * size)
        drawn = finished[replay.random_below(len(finished), size)]
        self._n_real = size - n_virtual
        self._rows[: self._n_real] = drawn[n_virtual:]
        self._rows[self._n_real :] = drawn[:n_virtual]

    def relabel(self) -> None:
        """Reads the observations, and gives the virtual transitions their new goals and rewards."""
        buffer = self._model.replay_buffer
        normalizer = self._model._vec_normalize_env
        before, after = self._observations.take(self._rows, self._rows)
        virtual = slice(self._n_real, None)
        where = np.divmod(self._rows[virtual], buffer.n_envs)
        goals = buffer._sample_goals(*where)
        before["desired_goal"][virtual] = after["desired_goal"][virtual] = goals
        infos = (
            copy.deepcopy(buffer.infos[where]) if buffer.copy_info_dict else [{} for _ in range(len(goals))]
        )
        [rewards] = buffer.env.env_method(
            "compute_reward", after["achieved_goal"][virtual], goals, infos, indices=[0]
        )
        rewards = rewards.astype(np.float32).ravel()
        self._batch.rewards[virtual] = rewards if normalizer is None else normalizer.normalize_reward(rewards)
        self._batch.write_observations(before, after, normalizer)

    def _finished_rows(self, buffer: HerReplayBuffer) -> np.ndarray:
        """The rows that belong to finished episodes. Until the buffer is full, they change only when one ends."""
        stage = buffer._current_ep_start.tolist(), buffer.full
        if buffer.full or self._finished is None or self._finished[0] != stage:
            self._finished = stage, np.flatnonzero(buffer.ep_length[: buffer.size()] > 0)
        if not len(self._finished[1]):
            buffer.sample(self._batch.size)  # Raises SB3's own error.
        return self._finished[1]
