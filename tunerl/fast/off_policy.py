"""DQN, SAC, TD3 and DDPG as SB3 models, with a collection loop that does not touch torch's modules."""

from typing import Any

import numpy as np
from stable_baselines3 import DDPG, DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, Schedule, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecEnv

from tunerl.fast.encoder import map_parts, parts_of
from tunerl.fast.model import FastModel, count_skipped_steps, needs_steps

_PLAIN_BUFFERS = (ReplayBuffer, NStepReplayBuffer, DictReplayBuffer)


def _takes_plain_rows(buffer: Any) -> bool:
    """Whether a transition can be written straight into this buffer's arrays.

    `load_replay_buffer` can bring a buffer of any kind. HER has more to do once it overwrites episodes.
    """
    if type(buffer) is HerReplayBuffer:
        return not (buffer.full or buffer.copy_info_dict)
    return type(buffer) in _PLAIN_BUFFERS and not buffer.optimize_memory_usage


class FastOffPolicy(FastModel, OffPolicyAlgorithm):
    """The base of the fast off-policy algorithms, which replaces their collection loop."""

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        """Collects transitions as SB3's loop does, with the same random numbers.

        Callbacks read the local variables by name, so those names are SB3's.
        """
        if self.handed_over:
            return super().collect_rollouts(
                env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
            )
        n_envs = env.num_envs
        by_step = train_freq.unit is TrainFrequencyUnit.STEP
        if train_freq.frequency < 1 or (n_envs > 1 and not by_step):
            raise ValueError(f"train_freq must be positive, and count steps with several envs: {train_freq}")
        callback.on_rollout_start()
        learner = self.learner()
        watched = needs_steps(callback)
        step = learner.stepper(env)
        num_collected_steps = num_collected_episodes = 0
        continue_training = True
        if self.use_sde:
            learner.sde.redraw(n_envs)

        while (num_collected_steps if by_step else num_collected_episodes) < train_freq.frequency:
            if self.use_sde and self.sde_sample_freq > 0 and num_collected_steps % self.sde_sample_freq == 0:
                learner.sde.redraw(n_envs)
            if self.num_timesteps < learning_starts and not (self.use_sde and self.use_sde_at_warmup):
                actions, buffer_actions = self._sample_action(learning_starts, action_noise, n_envs)
            else:
                actions, buffer_actions = learner.explore(self, action_noise)
            new_obs, rewards, dones, infos = step(actions)
            self.num_timesteps += n_envs
            num_collected_steps += 1

            if watched:
                callback.update_locals(locals())
                if not callback.on_step():
                    return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, False)

            self._update_info_buffer(infos, dones)
            ended = np.flatnonzero(dones).tolist() if True in dones.tolist() else []
            if ended or not _takes_plain_rows(replay_buffer):
                self._store_transition(replay_buffer, buffer_actions, new_obs, rewards, dones, infos)
            else:
                self._store_mid_episode(replay_buffer, buffer_actions, new_obs, rewards)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()

            for index in ended:
                num_collected_episodes += 1
                self._episode_num += 1
                if action_noise is not None:
                    action_noise.reset(**({"indices": [index]} if n_envs > 1 else {}))
                if log_interval is not None and self._episode_num % log_interval == 0:
                    self.dump_logs()

        if not watched:
            count_skipped_steps(callback, num_collected_steps)
            callback.update_locals(locals())
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * n_envs, num_collected_episodes, continue_training)

    def _store_mid_episode(self, buffer: Any, actions: np.ndarray, new_obs: Any, rewards: Any) -> None:
        """`_store_transition` for the usual step, on which no episode ends."""
        normalizer = self._vec_normalize_env
        row = buffer.pos
        before: Any
        if normalizer is None:
            before = self._last_original_obs = self._last_obs
            after = new_obs
        else:
            before = self._last_original_obs
            rewards = normalizer.old_reward
            after = self._last_original_obs = map_parts(np.ndarray.copy, normalizer.old_obs)
        self._last_obs = new_obs
        for stored, observations in ((buffer.observations, before), (buffer.next_observations, after)):
            for key, store in parts_of(stored).items():
                part = observations if key is None else observations[key]
                store[row] = part[:, None] if part.ndim == 1 else part  # A Discrete part needs an axis.
        buffer.actions[row] = actions.reshape(len(rewards), -1)
        buffer.rewards[row] = rewards
        if type(buffer) is HerReplayBuffer:
            buffer.ep_start[row] = buffer._current_ep_start
        buffer.dones[row] = buffer.timeouts[row] = 0
        buffer.pos = (row + 1) % buffer.buffer_size
        buffer.full = buffer.full or buffer.pos == 0


class FastEpsilonGreedy(FastOffPolicy):
    """The base of fast DQN and QR-DQN, which update their target network and exploration rate by env steps."""

    _n_calls: int
    target_update_interval: int
    exploration_schedule: Schedule

    def _on_step(self) -> None:
        if self.handed_over:
            super()._on_step()
            return
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self.learner().update_target(self.tau)
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)


class FastDQN(FastEpsilonGreedy, DQN):
    pass


class FastSAC(FastOffPolicy, SAC):
    pass


class FastTD3(FastOffPolicy, TD3):
    pass


class FastDDPG(FastOffPolicy, DDPG):
    pass
