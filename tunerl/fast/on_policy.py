"""PPO and A2C as SB3 models, with a rollout loop that runs only the actor."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from tunerl.fast.model import FastModel, count_skipped_steps, needs_steps


class FastOnPolicy(FastModel, OnPolicyAlgorithm):
    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: RolloutBuffer, n_rollout_steps: int
    ) -> bool:
        """SB3's loop, except that values and log-probabilities are computed in batches at the end.

        Callbacks read the local variables by name, so those names are SB3's.
        """
        self._hand_over_if_changed()
        if self.handed_over:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        rollout_buffer.reset()
        callback.on_rollout_start()
        learner = self.learner()
        watched = needs_steps(callback)
        n_envs, step = env.num_envs, learner.stepper(env)
        sampled = learner.distribution.start_rollout(n_rollout_steps, n_envs, self.sde_sample_freq)
        sample, actor, features = learner.distribution.sample, learner.actor, learner.features
        last_obs: Any = self._last_obs
        first_weights = actor.parameters.values.copy() if watched else None
        stored = rollout_buffer.observations
        # The buffer has the space's type, which would truncate what VecNormalize makes of integers.
        observations = np.empty((n_rollout_steps, *last_obs.shape), np.result_type(stored, np.float32))

        for n_steps in range(n_rollout_steps):
            last_obs = self._last_obs
            clipped_actions = sample(actor(features(last_obs)), n_steps)
            new_obs, rewards, dones, infos = step(clipped_actions)
            self.num_timesteps += n_envs

            if watched:
                actions = sampled[n_steps].reshape(clipped_actions.shape)
                step_values, step_log_probs = learner.evaluate(last_obs, sampled[n_steps])
                obs_tensor = torch.as_tensor(last_obs)
                values, log_probs = torch.from_numpy(step_values[:, None]), torch.from_numpy(step_log_probs)
                callback.update_locals(locals())
                if not callback.on_step():
                    return False
                stored[n_steps] = last_obs.reshape(stored.shape[1:])
                rollout_buffer.actions[n_steps] = sampled[n_steps]
                rollout_buffer.values[n_steps], rollout_buffer.log_probs[n_steps] = (
                    step_values,
                    step_log_probs,
                )
                rollout_buffer.pos += 1

            self._update_info_buffer(infos, dones)
            if True in dones.tolist():
                for index in np.flatnonzero(dones):
                    final = infos[index].get("terminal_observation")
                    if final is not None and infos[index].get("TimeLimit.truncated", False):
                        rewards[index] += self.gamma * learner.values(np.asarray(final)[None])[0]
            observations[n_steps] = last_obs
            rollout_buffer.rewards[n_steps] = rewards
            rollout_buffer.episode_starts[n_steps] = self._last_episode_starts
            self._last_obs, self._last_episode_starts = new_obs, dones

        last_values = learner.values(new_obs)
        # Unless weights changed, scoring in batches gives the same last bits with and without a callback.
        is_scored = first_weights is not None and not np.array_equal(first_weights, actor.parameters.values)
        learner.complete(rollout_buffer, observations, sampled, last_values, dones, is_scored)
        if not watched:
            count_skipped_steps(callback, n_rollout_steps)
            actions, obs_tensor = sampled[-1].reshape(clipped_actions.shape), torch.as_tensor(last_obs)
            log_probs = torch.from_numpy(rollout_buffer.log_probs[-1].copy())
        n_steps, values = n_rollout_steps, torch.from_numpy(last_values[:, None])
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True


class FastPPO(FastOnPolicy, PPO):
    learner_name = "ppo.PpoLearner"


class FastA2C(FastOnPolicy, A2C):
    learner_name = "a2c.A2cLearner"
