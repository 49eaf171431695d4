"""What SAC, TQC and TD3 share: a set of critics with their targets, and actions scaled to [-1, 1]."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.noise import ActionNoise

from tunerl.fast.action_noise import draw_noise
from tunerl.fast.compiler import Bound, bind, kernel
from tunerl.fast.encoder import Observations
from tunerl.fast.learner import Learner, require_finite
from tunerl.fast.minibatches import Minibatch
from tunerl.fast.mlp import Mlp, Pass, linear_layers
from tunerl.fast.pairs import pair
from tunerl.fast.parameters import Optimizer
from tunerl.fast.program import Meter, Steps


class ContinuousLearner(Learner):
    """The base of SAC's, TQC's and TD3's learners: the critics, their targets and the scaling of actions."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        space = model.action_space
        self.n_actions = space.low.size
        self._shape = (-1, *space.shape)
        self._dtype = space.dtype
        self._bounds = np.array([space.low.ravel(), space.high.ravel()], np.float64)
        self.critics = Mlp.from_modules(policy.critic.q_networks, policy.activation_fn)
        self.target_critics = Mlp.from_modules(policy.critic_target.q_networks, policy.activation_fn)
        first = linear_layers(policy.critic.q_networks[0])
        self.first_critic = Mlp(self.critics.parameters, [first], policy.activation_fn)
        self.critic_optimizer = Optimizer(self.critics.parameters, policy.critic.optimizer)
        # Arrays of one, through which the kernels get the Polyak rate and the entropy coefficient. TD3's is zero.
        self.tau, self.alpha = np.zeros((2, 1))
        # The tensors of the critics in each half of a pair.
        n_critics = len(self.critics.shapes)
        tensors_per_critic = len(self.critics.parameters.tensors) // n_critics
        critics_in_first_half = (n_critics + 1) // 2
        middle = tensors_per_critic * critics_in_first_half
        self.halves = slice(middle), slice(middle, None)
        targets = self.target_critics.parameters
        first_half, second_half = (
            targets.bind_polyak_update(self.critics.parameters, self.tau, tensors) for tensors in self.halves
        )
        self.update_target_critics = pair([first_half], [second_half])
        self.critic_loss = Meter("critic's loss")
        self.actor_loss = Meter("actor's loss")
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
            scaled = np.minimum(np.maximum(scaled + draw_noise(action_noise), -1), 1)
        return self._unscale(scaled), scaled

    def _unscale(self, scaled: np.ndarray) -> np.ndarray:
        actions = scaled.astype(np.float64, order="C").reshape(self._shape)
        require_finite(_unscale_actions(actions.ravel(), self._bounds), "actions")
        return actions.astype(self._dtype)


class Critics:
    """The steps that take all critics forward and backward over a minibatch. The Q estimate is their minimum.

    The critics are split in two halves, which a second thread can share (see `pairs`).

    :param critics_for_actor: Those whose estimate the actor maximises. By default that is all. TD3 uses only the
        first.
    """

    def __init__(
        self, learner: ContinuousLearner, batch: Minibatch, critics_for_actor: Mlp | None = None
    ) -> None:
        self._learner = learner
        self._batch = batch
        self._online = Pass(learner.critics, batch.current, learner.n_actions)
        self._target = Pass(learner.target_critics, batch.next)
        self._for_actor = self._online
        if critics_for_actor is not None:
            self._for_actor = Pass(critics_for_actor, batch.current, learner.n_actions)
        # The derivative by the actions through each of those critics, in turn. It has a column for each sample.
        self.d_action_rows = self._for_actor.input_gradient_rows

    def critic_update_steps(self, next_log_probs: np.ndarray, divisor: int) -> Steps:
        """One gradient step on the critics, given the log-probabilities of the minibatch's `next_actions`.

        A loss of squared errors is divided by `divisor`.
        """
        yield pair(
            [self._target.forward_half(0), self._online.forward_half(0)],
            [self._target.forward_half(1), self._online.forward_half(1)],
        )
        yield from self._critic_loss_steps(next_log_probs, divisor)
        yield Meter("weights").of(pair(self._backward_and_step(0), self._backward_and_step(1)))

    def _backward_and_step(self, half: int) -> list[Callable[[], Any]]:
        learner = self._learner
        if half >= len(learner.critics.shapes):
            return []  # A single critic leaves the second half empty.
        backward = self._online.backward_half(half, to_weights=True)
        return [backward, learner.critic_optimizer.bind_step(learner.halves[half])]

    def actor_loss_steps(self, log_probs: np.ndarray) -> Steps:
        """Finds the actor's loss and `d_action_rows`, once the actor's actions have replaced the minibatch's own."""
        critics = self._for_actor
        yield pair([critics.forward_half(0)], [critics.forward_half(1)])
        yield self._learner.actor_loss.of(self._actor_loss(log_probs))
        yield pair([critics.backward_half(0, to_weights=False)], [critics.backward_half(1, to_weights=False)])

    def _critic_loss_steps(self, next_log_probs: np.ndarray, divisor: int) -> Steps:
        online = self._online
        batch = self._batch
        arrays = online.outputs, self._target.outputs, batch.rewards, batch.discounts, next_log_probs
        loss = bind(_squared_errors, *arrays, online.output_gradient, self._learner.alpha, divisor)
        return [self._learner.critic_loss.of(loss)]

    def _actor_loss(self, log_probs: np.ndarray) -> Bound:
        critics = self._for_actor
        return bind(_loss_of_min_q, critics.outputs, log_probs, self._learner.alpha, critics.output_gradient)


@kernel("f8(f8[::1], f8[:, ::1])")
def _unscale_actions(actions: np.ndarray, bounds: np.ndarray) -> float:
    """Maps actions, one after another, from [-1, 1] to their bounds. Returns their sum."""
    checksum = 0.0
    for i in range(len(actions)):
        low = bounds[0, i % bounds.shape[1]]
        high = bounds[1, i % bounds.shape[1]]
        checksum += actions[i]
        actions[i] = low + 0.5 * (actions[i] + 1) * (high - low)
    return checksum


@kernel("f8(f4[:, :], f4[:, :], f4[::1], f4[::1], f4[::1], f4[:, :], f8[::1], i8)")
def _squared_errors(
    values: np.ndarray,
    next_values: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    next_log_probs: np.ndarray,
    d_values: np.ndarray,
    alpha: np.ndarray,
    divisor: int,
) -> float:
    """Returns the critics' loss, and writes its gradient to `d_values`.

    The sum, over critics, of mean((Q - y)^2) / divisor, for y = r + discount (min Q' - alpha log p').
    """
    loss = 0.0
    share = np.float32(1 / (divisor * len(values)))
    for i in range(len(values)):
        smallest = next_values[i, 0]
        for j in range(1, values.shape[1]):
            smallest = np.minimum(smallest, next_values[i, j])
        target = rewards[i] + discounts[i] * (smallest - np.float32(alpha[0]) * next_log_probs[i])
        for j in range(values.shape[1]):
            error = values[i, j] - target
            loss += error * error
            d_values[i, j] = (share + share) * error
    return float(loss * share)


@kernel("f8(f4[:, :], f4[::1], f8[::1], f4[:, :])")
def _loss_of_min_q(
    values: np.ndarray, log_probs: np.ndarray, alpha: np.ndarray, d_values: np.ndarray
) -> float:
    """Returns mean(alpha log p - min Q), and writes its gradient by Q. Where critics tie, the first gets it."""
    total = 0.0
    share = -1 / len(values)
    for i in range(len(values)):
        smallest = 0
        for j in range(values.shape[1]):
            smallest = j if values[i, j] < values[i, smallest] else smallest
            d_values[i, j] = 0
        d_values[i, smallest] = share
        total += values[i, smallest] - alpha[0] * log_probs[i]
    return total * share
