"""TRPO's update: a natural gradient step for the actor, then several epochs for the critic.

With r = exp(log p - old log p) and A the advantage, the actor's objective is mean(A r), with the gradient g. F is the
Hessian of the mean KL divergence from the old policy, plus `cg_damping` times the identity. Conjugate gradients solve
F s = g. The step starts as s sqrt(2 target_kl / (s F s)), and shrinks until it raises the objective and keeps the
divergence under `target_kl`.

At the old policy, that Hessian equals J^T H J, where J is the Jacobian of the actor's outputs and H the divergence's
Hessian by those. So a product with F takes one tangent pass and one backward pass, and no second derivatives.

The critic's loss is mean((V - R)^2). The optimiser steps only the critic.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from sb3_contrib.common.utils import conjugate_gradient_solver

from tunerl.fast.actor_critic import ADVANTAGE, OLD_LOG_PROB, RETURN, ActorCritic, normalize_advantages
from tunerl.fast.divergence import Divergence, divergence_of
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Columns, linear_layers, tensors_of
from tunerl.fast.parameters import Optimizer, Parameters
from tunerl.fast.tangent import Direction, TangentPass

# The actor's batch is a whole rollout. It is worked through in chunks whose activations fit the cache.
_SAMPLES_IN_A_CHUNK = 512


class TrpoLearner(ActorCritic):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        policy = model.policy
        parameters = self.actor.parameters
        critic = tensors_of(linear_layers(policy.mlp_extractor.value_net, policy.value_net))
        self.optimizer = Optimizer(_ParameterSlice(parameters, critic), policy.optimizer)
        self.shared = [parameters, self.optimizer]
        self.surrogate = Surrogate(policy, parameters, Direction(self.actor))

    def train(self, model: Any) -> None:
        model._update_learning_rate(model.policy.optimizer)
        table = self.table(model.rollout_buffer)
        self._update_actor(model, table)
        self._update_critic(model, table)
        model._n_updates += 1
        self.record_fit(model, table)

    def _update_actor(self, model: Any, table: np.ndarray) -> None:
        """Takes the natural gradient step that is described at the top of this module."""
        order = np.random.permutation(len(table))
        rows = table.take(order[:: max(model.sub_sampling_factor, 1)], axis=0)
        if model.normalize_advantage:
            normalize_advantages(self.split(rows)[-1])
        surrogate = self.surrogate
        objective, gradient = surrogate.set_old_policy(self, rows)
        require_finite(objective, "loss")

        def damped_fisher_product(vector: torch.Tensor) -> torch.Tensor:
            values = vector.numpy()
            return torch.from_numpy(surrogate.fisher_product(values) + model.cg_damping * values)

        direction = conjugate_gradient_solver(
            damped_fisher_product, torch.from_numpy(gradient), model.cg_max_steps
        )
        curvature = np.float64(direction.dot(damped_fisher_product(direction)).item())
        full_step = float(np.sqrt(2 * model.target_kl / curvature)) * direction.numpy()
        require_finite(full_step.sum(), "actor's step")

        accepted = self._line_search(model, full_step, objective)
        objective, divergence = accepted or (objective, 0.0)
        model.logger.record("train/policy_objective", objective)
        model.logger.record("train/kl_divergence_loss", divergence)
        model.logger.record("train/is_line_search_success", float(accepted is not None))

    def _line_search(self, model: Any, step: np.ndarray, old_objective: float) -> tuple[float, float] | None:
        """Shrinks the step until it raises the objective and keeps the divergence under `target_kl`, and takes it.

        Returns that objective and divergence. If no step is good, it returns None, and the actor stays as it was.
        """
        start = self.surrogate.weights()
        for attempt in range(model.line_search_max_iter):
            self.surrogate.set_weights(start + model.line_search_shrinking_factor**attempt * step)
            objective, divergence = self.surrogate.measure()
            if divergence < model.target_kl and objective > old_objective:
                return objective, divergence
        self.surrogate.set_weights(start)
        return None

    def _update_critic(self, model: Any, table: np.ndarray) -> None:
        features, _, _, targets = self.split(table)
        features = np.ascontiguousarray(features)
        returns = np.ascontiguousarray(targets[:, RETURN])
        batch_size = model.batch_size or len(table)
        losses = []
        for _ in range(model.n_critic_updates):
            order = np.random.permutation(len(table))
            shuffled_features = features.take(order, axis=0)
            shuffled_returns = returns.take(order)
            for start in range(0, len(table), batch_size):
                rows = slice(start, start + batch_size)
                losses.append(self._step_critic(shuffled_features[rows], shuffled_returns[rows]))
        model.logger.record("train/value_loss", sum(losses) / len(losses) if losses else math.nan)

    def _step_critic(self, features: np.ndarray, returns: np.ndarray) -> float:
        """Takes one optimiser step on a minibatch, and returns its loss."""
        critic = self.critic.pass_for(len(returns))
        critic.inputs[...] = features
        critic.forward()
        errors = np.subtract(critic.outputs[:, 0], returns, out=critic.output_gradient[:, 0])
        loss = float(errors.dot(errors)) / len(errors)
        require_finite(loss, "loss")
        errors *= 2 / len(errors)
        critic.backward()
        self.optimizer.step()
        return loss


class Surrogate:
    """The actor's objective and its divergence from the old policy, as functions of its weights.

    Its vectors hold the actor's parameters in the policy's order, as sb3-contrib's do.
    """

    def __init__(self, policy: Any, parameters: Parameters, direction: Direction) -> None:
        self._policy = policy
        self._parameters = parameters
        self._direction = direction
        positions = np.arange(parameters.values.size)
        actor = [tensor for name, tensor in policy.named_parameters() if "value" not in name]
        self._positions = np.concatenate([parameters.part(positions, tensor).ravel() for tensor in actor])
        self._workspaces: dict[int, _Workspace] = {}
        self._chunks: list[_Chunk] = []
        self._size = 0

    def weights(self) -> np.ndarray:
        return self._parameters.values[self._positions]

    def set_weights(self, vector: np.ndarray) -> None:
        self._parameters.values[self._positions] = vector

    def set_old_policy(self, learner: ActorCritic, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """Takes these rows of a table as the batch, and the current policy as the old one.

        Returns the objective and its gradient.
        """
        self._size = len(rows)
        self._chunks = []
        objective = 0.0
        gradient = np.zeros_like(self._parameters.gradients)
        for start in range(0, len(rows), _SAMPLES_IN_A_CHUNK):
            piece = rows[start : start + _SAMPLES_IN_A_CHUNK]
            if len(piece) not in self._workspaces:
                self._workspaces[len(piece)] = _Workspace(learner, self._direction, len(piece))
            workspace = self._workspaces[len(piece)]
            objective += workspace.score(piece)
            workspace.scorer.chain(0.0)
            workspace.run.backward()
            gradient += self._parameters.gradients
            activations = [array.copy() for array in workspace.run.activations]
            divergence = divergence_of(self._policy, self._parameters, workspace.run, self._direction)
            self._chunks.append(_Chunk(piece, workspace, activations, divergence))
        return objective / self._size, gradient[self._positions] / self._size

    def fisher_product(self, vector: np.ndarray) -> np.ndarray:
        """Multiplies a vector by the mean divergence's Hessian. Valid from `set_old_policy` until `set_weights`."""
        self._direction.values[self._positions] = vector
        self._direction.pack()
        product = np.zeros_like(self._parameters.gradients)
        for chunk in self._chunks:
            run = chunk.workspace.run
            for target, stored in zip(run.activations, chunk.activations, strict=True):
                target[...] = stored
            run.tangent()
            chunk.divergence.chain()
            run.backward()
            product += self._parameters.gradients
        return product[self._positions] / self._size

    def measure(self) -> tuple[float, float]:
        """The objective and the mean divergence at the current weights."""
        objective = divergence = 0.0
        for chunk in self._chunks:
            objective += chunk.workspace.score(chunk.rows)
            divergence += chunk.divergence.total()
        return objective / self._size, divergence / self._size


class _Workspace:
    """The arrays that all chunks of one size are worked through in, and which therefore stay in the cache."""

    def __init__(self, learner: ActorCritic, direction: Direction, size: int) -> None:
        columns = Columns(size, sum(learner.widths))
        self._table = columns.table
        _, actions, masks, self._targets = learner.split(self._table)
        self.run = TangentPass(learner.actor, columns, direction)
        self.scorer = learner.distribution.scorer(self.run, actions, masks)

    def score(self, rows: np.ndarray) -> float:
        """Runs the actor on these rows, and returns the sum of A r. Each term is also its own derivative by log p."""
        self._table[...] = rows
        self.run.forward()
        self.scorer.score()
        ratios = np.exp(self.scorer.log_probs - self._targets[:, OLD_LOG_PROB])
        terms = np.multiply(self._targets[:, ADVANTAGE], ratios, out=self.scorer.d_log_probs)
        return float(terms.sum(dtype=np.float64))


class _Chunk(NamedTuple):
    """Some rows of the actor's batch, with the old policy's activations on them and the divergence from it."""

    rows: np.ndarray
    workspace: _Workspace
    activations: list[np.ndarray]
    divergence: Divergence


class _ParameterSlice(Parameters):
    """Neighbouring tensors of a `Parameters`, left in its arrays, so that an optimiser can step only those."""

    def __init__(self, whole: Parameters, tensors: list[torch.Tensor]) -> None:
        start = whole.positions[tensors[0]]
        end = whole.positions[tensors[-1]] + tensors[-1].numel()
        self.tensors = tensors
        self.positions = {tensor: whole.positions[tensor] - start for tensor in tensors}
        self.values = whole.values[start:end]
        self.gradients = whole.gradients[start:end]
