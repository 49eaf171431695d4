"""The networks that PPO and A2C share, and what both compute from a rollout."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

from tunerl.fast.compiler import kernel
from tunerl.fast.distributions import Categorical, Gaussian, StateDependentGaussian
from tunerl.fast.learner import Learner
from tunerl.fast.mlp import Mlp, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters

# The last columns of a table of samples.
OLD_VALUE, OLD_LOG_PROB, ADVANTAGE, RETURN = range(4)

# A whole rollout's activations would not fit the cache.
_EVALUATED_AT_ONCE = 256


class ActorCritic(Learner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy, space = model.policy, model.action_space
        actor = linear_layers(policy.mlp_extractor.policy_net, policy.action_net)
        critic = linear_layers(policy.mlp_extractor.value_net, policy.value_net)
        is_discrete = isinstance(space, spaces.Discrete)
        parameters = Parameters(tensors_of(actor + critic) + ([] if is_discrete else [policy.log_std]))
        self.actor = Mlp(parameters, actor, policy.activation_fn)
        self.critic = Mlp(parameters, critic, policy.activation_fn)
        self.optimizer = Optimizer(parameters, policy.optimizer)
        self.shared += [parameters, self.optimizer]
        self.distribution: Categorical | Gaussian
        if is_discrete:
            self.distribution = Categorical()
        else:
            self.distribution = (StateDependentGaussian if policy.use_sde else Gaussian)(policy, parameters)

    def predict(self, observations: np.ndarray) -> np.ndarray:
        return self.distribution.mode(self.actor(self.features(observations)))

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.critic(self.features(observations)).outputs[:, 0].copy()

    def evaluate(self, observations: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of these observations, and the log-probabilities of these actions."""
        run = self.actor(self.features(observations))
        log_probs, _ = self.distribution.score(run, actions.astype(np.float32, copy=False))
        return self.values(observations), log_probs

    def complete(
        self,
        buffer: RolloutBuffer,
        observations: np.ndarray,
        actions: np.ndarray,
        last_values: np.ndarray,
        dones: np.ndarray,
        is_scored: bool,
    ) -> None:
        """Fill in the rest of a buffer that holds rewards and episode starts.

        One that `is_scored` keeps its values and log-probabilities: a callback has changed weights since.
        """
        buffer.observations[...] = observations.reshape(buffer.observations.shape)
        buffer.actions[...] = actions
        observations = observations.reshape(buffer.values.size, -1)
        actions = actions.reshape(buffer.values.size, -1)
        values, log_probs = buffer.values.ravel(), buffer.log_probs.ravel()
        for start in range(0, 0 if is_scored else len(values), _EVALUATED_AT_ONCE):
            rows = slice(start, start + _EVALUATED_AT_ONCE)
            values[rows], log_probs[rows] = self.evaluate(observations[rows], actions[rows])
        _estimate_advantages(
            buffer.rewards, buffer.values, buffer.episode_starts, last_values, dones.astype(np.float32),
            buffer.gamma, buffer.gae_lambda, buffer.advantages,
        )  # fmt: skip
        buffer.returns = buffer.advantages + buffer.values
        buffer.pos, buffer.full = buffer.buffer_size, True

    def samples(self, buffer: RolloutBuffer) -> np.ndarray:
        """A table with a row for each transition, in SB3's order. `split` gives its parts."""
        n_rows = buffer.buffer_size * buffer.n_envs
        stored = (buffer.observations, buffer.actions, buffer.values, buffer.log_probs)
        observations, *others = (
            (array if buffer.generator_ready else array.swapaxes(0, 1)).reshape(n_rows, -1)
            for array in (*stored, buffer.advantages, buffer.returns)
        )
        return np.concatenate([self.features(observations), *others], axis=1, dtype=np.float32)

    def split(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Features, actions, and the four columns from OLD_VALUE to RETURN."""
        n_features = self.actor.layout[0, 0]
        return table[:, :n_features], table[:, n_features:-4], table[:, -4:]

    def record_fit(self, model: Any, targets: np.ndarray) -> None:
        """Log what PPO and A2C both log."""
        model.logger.record("train/explained_variance", _explained_variance(targets))
        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        if isinstance(self.distribution, Gaussian):
            model.logger.record("train/std", float(np.exp(self.distribution.log_std).mean()))


@kernel("void(f4[:, :], f4[:, :], f4[:, :], f4[::1], f4[::1], f8, f8, f4[:, :])")
def _estimate_advantages(
    rewards: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    last_values: np.ndarray,
    last_dones: np.ndarray,
    gamma: float,
    gae_lambda: float,
    advantages: np.ndarray,
) -> None:
    """A[t] = r[t] + gamma V[t+1] - V[t] + gamma lambda A[t+1], where no term crosses an episode's end."""
    for env in range(rewards.shape[1]):
        advantage, next_value, ended = 0.0, last_values[env], last_dones[env]
        for step in range(len(rewards) - 1, -1, -1):
            future = gamma * (1 - ended) * (next_value + gae_lambda * advantage)
            advantage = rewards[step, env] + future - values[step, env]
            advantages[step, env] = advantage
            next_value, ended = values[step, env], starts[step, env]


@kernel("void(f4[:, :])")
def normalize_advantages(targets: np.ndarray) -> None:
    """Give the advantages mean 0 and sample deviation 1, in place."""
    mean = squares = 0.0
    for i in range(len(targets)):
        mean += targets[i, ADVANTAGE]
    mean /= len(targets)
    for i in range(len(targets)):
        squares += (targets[i, ADVANTAGE] - mean) * (targets[i, ADVANTAGE] - mean)
    scale = 1 / (np.sqrt(squares / (len(targets) - 1)) + 1e-8)
    for i in range(len(targets)):
        targets[i, ADVANTAGE] = (targets[i, ADVANTAGE] - mean) * scale


@kernel("f8(f4[:, :])")
def _explained_variance(targets: np.ndarray) -> float:
    """1 - Var(return - value) / Var(return), or NaN if the returns do not vary."""
    mean_return = mean_error = returns = errors = 0.0
    for i in range(len(targets)):
        mean_return += targets[i, RETURN]
        mean_error += targets[i, RETURN] - targets[i, OLD_VALUE]
    for i in range(len(targets)):
        deviation = targets[i, RETURN] - mean_return / len(targets)
        error = targets[i, RETURN] - targets[i, OLD_VALUE] - mean_error / len(targets)
        returns += deviation * deviation
        errors += error * error
    return np.nan if returns == 0 else 1 - errors / returns
