"""What SAC and TD3 share: a set of critics with their targets, and actions scaled to [-1, 1]."""

import functools
from abc import abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.noise import ActionNoise

from tunerl.fast.learner import Learner, require_finite
from tunerl.fast.minibatches import Batch
from tunerl.fast.mlp import Mlp, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters


class Critics:
    """The Q-networks of one `ContinuousCritic`."""

    def __init__(self, critic: Any, activation: type) -> None:
        stacks = [linear_layers(network) for network in critic.q_networks]
        self.parameters = Parameters(tensor for stack in stacks for tensor in tensors_of(stack))
        self.networks = [Mlp(self.parameters, stack, activation) for stack in stacks]

    def smallest(self, features: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return functools.reduce(np.minimum, (q(features, actions).outputs[:, 0] for q in self.networks))


class ContinuousLearner(Learner):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy, self._space = model.policy, model.action_space
        self._half_range = 0.5 * (self._space.high - self._space.low)
        self.critics = Critics(policy.critic, policy.activation_fn)
        self.target_critics = Critics(policy.critic_target, policy.activation_fn)
        self._critic_optimizer = Optimizer(self.critics.parameters, policy.critic.optimizer)
        self.shared += [self.critics.parameters, self.target_critics.parameters, self._critic_optimizer]

    @abstractmethod
    def act(self, features: np.ndarray, deterministic: bool) -> np.ndarray:
        """The actor's actions, in [-1, 1]."""

    def predict(self, observations: np.ndarray) -> np.ndarray:
        return self._unscale(self.act(self.features(observations), deterministic=True))

    def explore(self, model: Any, action_noise: ActionNoise | None) -> tuple[np.ndarray, np.ndarray]:
        """Actions for the env, and the same in [-1, 1] for the buffer."""
        scaled = self.act(self.features(model._last_obs), deterministic=False).reshape(-1, *self._space.shape)
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self._unscale(scaled), scaled

    def _unscale(self, scaled: np.ndarray) -> np.ndarray:
        require_finite(scaled.sum(), "actions")
        scaled = np.ascontiguousarray(scaled).reshape(-1, *self._space.shape)
        return self._space.low + (scaled + 1) * self._half_range

    def fit_critics(self, batch: Batch, next_values: np.ndarray, weight: float) -> float:
        """One step on `weight` times the sum, over critics, of mean((Q - target)^2). Returns that loss."""
        targets = batch.rewards + batch.discounts * next_values
        loss = 0.0
        for network in self.critics.networks:
            run = network(batch.features, batch.actions)
            errors = run.outputs[:, 0] - targets
            loss += weight * float(errors.dot(errors)) / len(errors)
            require_finite(loss, "critic's loss")
            run.output_gradient[:, 0] = errors * (2 * weight / len(errors))
            run.backward()
        self._critic_optimizer.step()
        return loss

    def value_gradient(
        self, features: np.ndarray, actions: np.ndarray, n_critics: int
    ) -> tuple[float, np.ndarray]:
        """-mean(the smallest Q of the first `n_critics`), and its derivative by the actions."""
        runs = [network(features, actions) for network in self.critics.networks[:n_critics]]
        smallest = functools.reduce(np.minimum, (run.outputs[:, 0] for run in runs))
        unclaimed = np.full(len(actions), -1 / len(actions), np.float32)
        gradient = np.zeros(actions.shape, np.float32)
        for run in runs:
            # Where critics tie, only the first gets the gradient.
            run.output_gradient[:, 0] = claimed = unclaimed * (run.outputs[:, 0] == smallest)
            unclaimed -= claimed
            gradient += run.input_gradient()[:, features.shape[1] :]
        return -float(smallest.sum()) / len(actions), gradient
