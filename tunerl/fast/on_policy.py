"""PPO and A2C as SB3 models, with a rollout loop that runs only the actor."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv

from tunerl.fast.encoder import map_parts, parts_of
from tunerl.fast.model import FastModel, count_skipped_steps, needs_steps


class FastOnPolicy(FastModel, OnPolicyAlgorithm):
    """The base of the fast on-policy algorithms, which replaces their rollout loop."""

    takes_masks = False

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        rollout_buffer: Any,
        n_rollout_steps: int,
        use_masking: bool = True,
    ) -> bool:
        """Collects a rollout as SB3 does, but computes values and log-probabilities in batches at the end.

        Callbacks read the local variables by name, so those names are SB3's.
        """
        self._hand_over_if_changed()
        if self.handed_over:
            masking = [use_masking] if self.takes_masks else []
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps, *masking)
        use_masking = use_masking and self.takes_masks
        if use_masking and not env.has_attr("action_masks"):
            raise ValueError("The env has no action_masks(). Give it one, or wrap it in ActionMasker.")
        rollout_buffer.reset()
        callback.on_rollout_start()
        learner = self.learner()
        watched = needs_steps(callback)
        n_envs = env.num_envs
        step = learner.stepper(env)
        sampled = learner.distribution.start_rollout(n_rollout_steps, n_envs, self.sde_sample_freq)
        sample = learner.distribution.sample
        encode = learner.encoder.write
        actor = learner.actor.pass_for(n_envs)
        last_obs: Any = self._last_obs
        weights = learner.actor.parameters.values
        first_weights = weights.copy() if watched else None
        # The buffer has the space's type, which would truncate what VecNormalize makes of integers.
        observations = map_parts(
            lambda part: np.empty((n_rollout_steps, *part.shape), np.result_type(part, np.float32)), last_obs
        )
        stores = list(parts_of(observations).items())
        action_masks = None
        masks = None

        for n_steps in range(n_rollout_steps):
            last_obs = self._last_obs
            if use_masking:
                action_masks = np.array(env.env_method("action_masks"))
                rollout_buffer.action_masks[n_steps] = action_masks.reshape(n_envs, -1)
            if self.takes_masks:
                masks = rollout_buffer.action_masks[n_steps]
            encode(last_obs, actor.inputs)
            actor.forward_to_explore()
            clipped_actions = sample(actor, n_steps, masks)
            new_obs, rewards, dones, infos = step(clipped_actions)
            self.num_timesteps += n_envs

            if watched:
                actions = sampled[n_steps].reshape(clipped_actions.shape)
                step_values, step_log_probs = learner.evaluate(last_obs, sampled[n_steps], masks)
                obs_tensor = obs_as_tensor(last_obs, self.device)
                values = torch.from_numpy(step_values[:, None])
                log_probs = torch.from_numpy(step_log_probs)
                callback.update_locals(locals())
                if not callback.on_step():
                    return False
                for key, stored in parts_of(rollout_buffer.observations).items():
                    stored[n_steps] = parts_of(last_obs)[key].reshape(stored.shape[1:])
                rollout_buffer.actions[n_steps] = sampled[n_steps]
                rollout_buffer.values[n_steps] = step_values
                rollout_buffer.log_probs[n_steps] = step_log_probs
                rollout_buffer.pos += 1

            self._update_info_buffer(infos, dones)
            if True in dones.tolist():
                for index in np.flatnonzero(dones):
                    final = infos[index].get("terminal_observation")
                    if final is not None and infos[index].get("TimeLimit.truncated", False):
                        alone = map_parts(lambda part: np.asarray(part)[None], final)
                        rewards[index] += self.gamma * learner.values(alone)[0]
            for key, store in stores:
                store[n_steps] = last_obs if key is None else last_obs[key]
            rollout_buffer.rewards[n_steps] = rewards
            rollout_buffer.episode_starts[n_steps] = self._last_episode_starts
            self._last_obs = new_obs
            self._last_episode_starts = dones

        last_values = learner.values(new_obs)
        # Unless weights changed, scoring in batches gives the same last bits with and without a callback.
        is_scored = first_weights is not None and not np.array_equal(first_weights, weights)
        learner.complete(rollout_buffer, observations, sampled, last_values, dones, is_scored)
        if not watched:
            count_skipped_steps(callback, n_rollout_steps)
            actions = sampled[-1].reshape(clipped_actions.shape)
            obs_tensor = obs_as_tensor(last_obs, self.device)
            log_probs = torch.from_numpy(rollout_buffer.log_probs[-1].copy())
        n_steps = n_rollout_steps
        values = torch.from_numpy(last_values[:, None])
        callback.update_locals(locals())
        callback.on_rollout_end()
        return True


class FastPPO(FastOnPolicy, PPO):
    pass


class FastA2C(FastOnPolicy, A2C):
    pass
