"""What SAC, TQC and TD3 share: a set of critics with their targets, and actions scaled to [-1, 1]."""

from abc import abstractmethod
from typing import Any

import numpy as np
from stable_baselines3.common.noise import ActionNoise

from tunerl.fast.compiler import bind, kernel
from tunerl.fast.encoder import Observations
from tunerl.fast.learner import Learner, require_finite
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass, linear_layers
from tunerl.fast.parameters import Optimizer


class ContinuousLearner(Learner):
    """The base of SAC's, TQC's and TD3's learners: the critics, their targets and the scaling of actions."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy, space = model.policy, model.action_space
        self.n_actions, self._shape, self._dtype = space.low.size, (-1, *space.shape), space.dtype
        self._bounds = np.array([space.low.ravel(), space.high.ravel()], np.float64)
        self.critics = Mlp.alone(policy.critic.q_networks, policy.activation_fn)
        self.target_critics = Mlp.alone(policy.critic_target.q_networks, policy.activation_fn)
        first = linear_layers(policy.critic.q_networks[0])
        self.first_critic = Mlp(self.critics.parameters, [first], policy.activation_fn)
        self.critic_optimizer = Optimizer(self.critics.parameters, policy.critic.optimizer)
        self.update_target_critics = self.target_critics.parameters.following(self.critics.parameters)
        self.shared += [self.critics.parameters, self.target_critics.parameters, self.critic_optimizer]

    @abstractmethod
    def act(self, observations: Observations, deterministic: bool) -> np.ndarray:
        """The actor's actions in [-1, 1], as a new array."""

    def predict(self, observations: Observations) -> np.ndarray:
        return self._unscale(self.act(observations, deterministic=True))

    def explore(self, model: Any, action_noise: ActionNoise | None) -> tuple[np.ndarray, np.ndarray]:
        """Actions for the env, and the same in [-1, 1] for the buffer."""
        scaled = self.act(model._last_obs, deterministic=False).reshape(self._shape)
        if action_noise is not None:
            scaled = np.minimum(np.maximum(scaled + action_noise(), -1), 1)
        return self._unscale(scaled), scaled

    def _unscale(self, scaled: np.ndarray) -> np.ndarray:
        actions = scaled.astype(np.float64, order="C").reshape(self._shape)
        require_finite(_stretch(actions.ravel(), self._bounds), "actions")
        return actions.astype(self._dtype)


class Critics:
    """The forward and backward passes of all critics over a minibatch. The Q estimate is their minimum.

    `next_log_probs` are the log-probabilities of `batch.next_actions`. `judges` are the critics whose estimate the
    actor maximises, by default all of them.
    """

    def __init__(
        self,
        learner: ContinuousLearner,
        batch: Minibatch,
        next_log_probs: np.ndarray,
        judges: Mlp | None = None,
    ) -> None:
        self._optimizer, self._batch, self._next_log_probs = learner.critic_optimizer, batch, next_log_probs
        self._online = Pass(learner.critics, batch.current, learner.n_actions)
        self._target = Pass(learner.target_critics, batch.following)
        self._judges = self._online if judges is None else Pass(judges, batch.current, learner.n_actions)
        # The derivative by the actions through each judge, side by side.
        self.d_actions = self._judges.input_gradient
        self._squared_errors = bind(
            _squared_errors, self._online.outputs, self._target.outputs, batch.rewards, batch.discounts,
            next_log_probs, self._online.output_gradient,
        )  # fmt: skip
        self._negated_smallest = bind(_negated_smallest, self._judges.outputs, self._judges.output_gradient)

    def fit(self, model: Any, alpha: float, weight: float) -> float:
        """Takes one gradient step on the critics, and returns their loss."""
        self._target.forward()
        self._online.forward()
        loss = self._critic_loss(model, alpha, weight)
        require_finite(loss, "critic's loss")
        self._online.backward()
        self._optimizer.step()
        return loss

    def judge(self, actions: np.ndarray) -> float:
        """Returns -mean(Q) with these actions in place of the minibatch's own, and sets `d_actions`."""
        self._batch.actions[...] = actions
        self._judges.forward()
        loss = self._actor_loss()
        self._judges.backward_to_inputs()
        return loss

    def _critic_loss(self, model: Any, alpha: float, weight: float) -> float:
        return self._squared_errors(alpha, weight)

    def _actor_loss(self) -> float:
        return self._negated_smallest()


@kernel("f8(f8[::1], f8[:, ::1])")
def _stretch(actions: np.ndarray, bounds: np.ndarray) -> float:
    """Maps actions, one after another, from [-1, 1] to their bounds. Returns their sum."""
    checksum = 0.0
    for i in range(len(actions)):
        low, high = bounds[0, i % bounds.shape[1]], bounds[1, i % bounds.shape[1]]
        checksum += actions[i]
        actions[i] = low + 0.5 * (actions[i] + 1) * (high - low)
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[::1], f4[::1], f4[::1], f4[:, :], f4, f4)")
def _squared_errors(
    values: np.ndarray,
    next_values: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_log_probs: np.ndarray,
    d_values: np.ndarray,
    alpha: float,
    weight: float,
) -> float:
    """Returns the critics' loss, and writes its gradient to `d_values`.

    `weight` times the sum, over critics, of mean((Q - y)^2), for y = r + discount (min Q' - alpha log p').
    """
    loss, share = 0.0, weight / np.float32(len(values))
    for i in range(len(values)):
        smallest = next_values[i, 0]
        for j in range(1, values.shape[1]):
            if next_values[i, j] < smallest or np.isnan(next_values[i, j]):
                smallest = next_values[i, j]
        target = rewards[i] + discounts[i] * (smallest - alpha * next_log_probs[i])
        for j in range(values.shape[1]):
            error = values[i, j] - target
            loss += error * error
            d_values[i, j] = (share + share) * error
    return float(loss * share)


@kernel("f8(f4[:, :], f4[:, :])")
def _negated_smallest(values: np.ndarray, d_values: np.ndarray) -> float:
    """Returns -mean(min Q), and writes its gradient to `d_values`. Where critics tie, the first gets the gradient."""
    total, share = 0.0, -1 / len(values)
    for i in range(len(values)):
        smallest = 0
        for j in range(values.shape[1]):
            smallest = j if values[i, j] < values[i, smallest] else smallest
            d_values[i, j] = 0
        d_values[i, smallest] = share
        total += values[i, smallest]
    return total * share
