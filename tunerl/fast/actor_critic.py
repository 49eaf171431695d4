"""The networks that PPO and A2C share, and what both compute from a rollout."""

from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer

from tunerl.fast.categorical import Bernoulli, Categorical
from tunerl.fast.compiler import kernel
from tunerl.fast.distribution import Distribution
from tunerl.fast.encoder import Observations, batch_size, map_parts, parts_of
from tunerl.fast.gaussian import Gaussian, StateDependentGaussian
from tunerl.fast.learner import Learner
from tunerl.fast.mlp import Columns, Mlp, Pass, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters

# The columns of `Samples.targets`.
OLD_VALUE, OLD_LOG_PROB, ADVANTAGE, RETURN = range(4)

# A whole rollout's activations would not fit the cache.
_EVALUATED_AT_ONCE = 256


class Samples:
    """A minibatch of one size, with the passes of both networks over it."""

    def __init__(self, learner: "ActorCritic", size: int) -> None:
        columns = Columns(size, sum(learner.widths))
        self.table = columns.table
        self.rows = columns.rows
        self.features, self.actions, self.masks, self.targets = learner.split(self.table)
        self.actor = Pass(learner.actor, columns)
        self.critic = Pass(learner.critic, columns)
        self.scorer = learner.distribution.scorer(self.actor, self.actions, self.masks)

    def score(self) -> float:
        """Computes the values and the log-probabilities. Returns the mean entropy."""
        self.actor.forward()
        self.critic.forward()
        return self.scorer.score()

    def backward(self, ent_coef: float) -> None:
        """Backpropagates through both networks, from the loss's derivatives by the log-probabilities and values."""
        self.scorer.chain(-ent_coef / len(self.table))
        self.actor.backward()
        self.critic.backward()


def _distribution(model: Any, parameters: Parameters) -> Distribution:
    space = model.action_space
    policy = model.policy
    if isinstance(space, spaces.Box):
        if policy.use_sde:
            return StateDependentGaussian(policy, parameters)
        return Gaussian(policy, parameters)
    # MaskablePPO treats each binary action as a choice of two, so that either can be forbidden.
    if isinstance(space, spaces.MultiBinary) and not model.takes_masks:
        return Bernoulli(space)
    return Categorical(space)


class ActorCritic(Learner):
    """The base of PPO's and A2C's learners: the actor, the critic, their optimiser and the action distribution."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        buffer = model.rollout_buffer
        actor = linear_layers(policy.mlp_extractor.policy_net, policy.action_net)
        critic = linear_layers(policy.mlp_extractor.value_net, policy.value_net)
        log_std = [policy.log_std] if isinstance(model.action_space, spaces.Box) else []
        parameters = Parameters(tensors_of(actor + critic) + log_std)
        self.actor = Mlp(parameters, [actor], policy.activation_fn)
        self.critic = Mlp(parameters, [critic], policy.activation_fn)
        self.optimizer = Optimizer(parameters, policy.optimizer)
        self.shared += [parameters, self.optimizer]
        self.distribution = _distribution(model, parameters)
        n_masks = policy.action_net.out_features if model.takes_masks else 0
        # The columns of a table's four parts. See `split`.
        self.widths = self.encoder.width, buffer.action_dim, n_masks, 4
        self._samples: dict[int, Samples] = {}

    def samples(self, size: int) -> Samples:
        if size not in self._samples:
            self._samples[size] = Samples(self, size)
        return self._samples[size]

    def split(self, table: np.ndarray) -> list[np.ndarray]:
        """Splits a table into features, actions, masks (if any), and the four columns from OLD_VALUE to RETURN."""
        return np.split(table, np.cumsum(self.widths[:-1]), axis=1)

    def predict(self, observations: Observations, masks: np.ndarray | None = None) -> np.ndarray:
        return self.distribution.mode(self.forward(self.actor, observations), masks)

    def values(self, observations: Observations) -> np.ndarray:
        return self.forward(self.critic, observations).outputs[:, 0].copy()

    def evaluate(
        self, observations: Observations, actions: np.ndarray, masks: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values of these observations, and the log-probabilities of these actions."""
        samples = self.samples(batch_size(observations))
        self.encoder.write(observations, samples.features)
        samples.actions[...] = actions
        if masks is not None:
            samples.masks[...] = masks
        samples.score()
        return samples.critic.outputs[:, 0].copy(), samples.scorer.log_probs.copy()

    def complete(
        self,
        buffer: RolloutBuffer,
        observations: Observations,
        actions: np.ndarray,
        last_values: np.ndarray,
        dones: np.ndarray,
        is_scored: bool,
    ) -> None:
        """Fills in the rest of a rollout buffer that holds rewards, episode starts and any masks.

        With `is_scored`, the buffer keeps its values and log-probabilities, because a callback has changed the weights
        since they were computed.
        """
        for key, stored in parts_of(buffer.observations).items():
            stored[...] = parts_of(observations)[key].reshape(stored.shape)
        buffer.actions[...] = actions
        values = buffer.values.ravel()
        log_probs = buffer.log_probs.ravel()
        observations = map_parts(lambda part: part.reshape(len(values), -1), observations)
        actions = actions.reshape(len(values), -1)
        masks = getattr(buffer, "action_masks", None)
        if not is_scored:
            for start in range(0, len(values), _EVALUATED_AT_ONCE):
                rows = itemgetter(slice(start, start + _EVALUATED_AT_ONCE))
                chunk_masks = None if masks is None else rows(masks.reshape(len(values), -1))
                rows(values)[...], rows(log_probs)[...] = self.evaluate(
                    map_parts(rows, observations), rows(actions), chunk_masks
                )
        _estimate_advantages(
            buffer.rewards, buffer.values, buffer.episode_starts, last_values, dones.astype(np.float32),
            buffer.gamma, buffer.gae_lambda, buffer.advantages,
        )  # fmt: skip
        buffer.returns = buffer.advantages + buffer.values
        buffer.pos = buffer.buffer_size
        buffer.full = True

    def table(self, buffer: Any) -> np.ndarray:
        """The rollout as one array, with a row for each transition in SB3's order and the columns of `split`."""
        n_rows = buffer.buffer_size * buffer.n_envs

        def in_order(array: np.ndarray) -> np.ndarray:
            return (array if buffer.generator_ready else array.swapaxes(0, 1)).reshape(n_rows, -1)

        features = np.empty((n_rows, self.encoder.width), np.float32)
        self.encoder.write(map_parts(in_order, buffer.observations), features)
        masks = [buffer.action_masks] if hasattr(buffer, "action_masks") else []
        others = (buffer.actions, *masks, buffer.values, buffer.log_probs, buffer.advantages, buffer.returns)
        return np.concatenate([features, *map(in_order, others)], axis=1, dtype=np.float32)

    def record_fit(self, model: Any, table: np.ndarray) -> None:
        """Logs the values common to PPO and A2C: explained variance, update count and any action std."""
        model.logger.record("train/explained_variance", _explained_variance(table[:, -4:]))
        model.logger.record("train/n_updates", model._n_updates, exclude="tensorboard")
        if self.distribution.log_std is not None:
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
    """Computes generalised advantage estimates (GAE), backwards through the rollout.

    A[t] = r[t] + gamma V[t+1] - V[t] + gamma lambda A[t+1], where no term crosses an episode's end.
    """
    for env in range(rewards.shape[1]):
        advantage = 0.0
        next_value = last_values[env]
        ended = last_dones[env]
        for step in range(len(rewards) - 1, -1, -1):
            future = gamma * (1 - ended) * (next_value + gae_lambda * advantage)
            advantage = rewards[step, env] + future - values[step, env]
            advantages[step, env] = advantage
            next_value = values[step, env]
            ended = starts[step, env]


@kernel("void(f4[:, :])")
def normalize_advantages(targets: np.ndarray) -> None:
    """Gives the advantages mean 0 and sample deviation 1, in place."""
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
