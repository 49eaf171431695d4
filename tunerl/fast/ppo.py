"""PPO's update.

With r = exp(log p - old log p), A the advantage, R the return and c the clip range, a minibatch's loss is

    mean(-min(A r, A clip(r, 1 - c, 1 + c))) - ent_coef mean(H) + vf_coef mean((V - R)^2).

Its derivative by log p is -A r / n, or 0 where the clipped term is the smaller. By V it is
2 vf_coef (V - R) / n, or 0 where `clip_range_vf` holds V near its old value.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tunerl.fast.actor_critic import (
    ADVANTAGE,
    OLD_LOG_PROB,
    OLD_VALUE,
    RETURN,
    ActorCritic,
    Samples,
    normalize_advantages,
)
from tunerl.fast.compiler import bind, kernel
from tunerl.fast.learner import require_finite


class PpoLearner(ActorCritic):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._by_size: dict[int, tuple[Samples, Callable[..., Any], Callable[..., Any]]] = {}

    def train(self, model: Any) -> None:
        model._update_learning_rate(model.policy.optimizer)
        progress = model._current_progress_remaining
        clip_range = model.clip_range(progress)
        clip_range_vf = math.inf if model.clip_range_vf is None else model.clip_range_vf(progress)
        kl_limit = math.inf if model.target_kl is None else 1.5 * model.target_kl
        table = self.table(model.rollout_buffer)
        batch_size = model.batch_size or len(table)
        history = []

        for epoch in range(model.n_epochs):
            shuffled = table.take(np.random.permutation(len(table)), axis=0)
            divergences = []
            for start in range(0, len(table), batch_size):
                rows = shuffled[start : start + batch_size]
                samples, normalize, find_loss = self._bound(len(rows))
                samples.table[...] = rows
                if model.normalize_advantage and len(rows) > 1:
                    normalize()
                entropy = samples.score()
                policy_loss, value_loss, clip_fraction, divergence = find_loss(
                    clip_range, clip_range_vf, model.vf_coef
                )
                loss = policy_loss - model.ent_coef * entropy + model.vf_coef * value_loss
                require_finite(loss, "loss")
                history.append((-entropy, policy_loss, value_loss, clip_fraction))
                divergences.append(divergence)
                if divergence > kl_limit:
                    break
                samples.backward(model.ent_coef)
                self.optimizer.step(model.max_grad_norm)
            model._n_updates += 1
            if divergence > kl_limit:
                if model.verbose >= 1:
                    print(f"Epoch {epoch} ends this update: the KL divergence reached {divergence:.2f}")
                break

        record = model.logger.record
        names = ("entropy_loss", "policy_gradient_loss", "value_loss", "clip_fraction")
        for name, column in zip(names, zip(*history, strict=True), strict=True):
            record(f"train/{name}", sum(column) / len(column))
        record("train/approx_kl", sum(divergences) / len(divergences))
        record("train/loss", loss)
        record("train/clip_range", clip_range)
        if model.clip_range_vf is not None:
            record("train/clip_range_vf", clip_range_vf)
        self.record_fit(model, table)

    def _bound(self, size: int) -> tuple[Samples, Callable[..., Any], Callable[..., Any]]:
        """The minibatch arrays for this size, with the advantage normalisation and loss kernels bound to them."""
        if size not in self._by_size:
            samples = self.samples(size)
            scorer, critic = samples.scorer, samples.critic
            arrays = (
                scorer.log_probs,
                critic.outputs,
                samples.targets,
                scorer.d_log_probs,
                critic.output_gradient,
            )
            self._by_size[size] = samples, bind(normalize_advantages, samples.targets), bind(_loss, *arrays)
        return self._by_size[size]


@kernel("UniTuple(f8, 4)(f4[::1], f4[:, :], f4[:, :], f4[::1], f4[:, :], f8, f8, f8)")
def _loss(
    log_probs: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    d_log_probs: np.ndarray,
    d_values: np.ndarray,
    clip_range: float,
    clip_range_vf: float,
    vf_coef: float,
) -> tuple[float, float, float, float]:
    """Writes the loss's gradients. Returns the policy loss, the value loss, the clip fraction and the KL estimate."""
    share = 1 / len(targets)
    policy_loss = value_loss = clipped = divergence = 0.0
    for i in range(len(targets)):
        log_ratio = log_probs[i] - targets[i, OLD_LOG_PROB]
        ratio = math.exp(log_ratio)
        gain = targets[i, ADVANTAGE] * np.float64(ratio)
        d_log_probs[i] = -gain * share
        if abs(ratio - 1) > clip_range:
            clipped += 1
            limit = targets[i, ADVANTAGE] * (1 + math.copysign(clip_range, ratio - 1))
            if limit < gain:
                gain, d_log_probs[i] = limit, 0
        policy_loss -= gain
        divergence += ratio - 1 - log_ratio

        error = np.float64(values[i, 0]) - targets[i, RETURN]
        d_values[i, 0] = 2 * vf_coef * error * share
        change = values[i, 0] - targets[i, OLD_VALUE]
        if abs(change) > clip_range_vf:
            error = targets[i, OLD_VALUE] + math.copysign(clip_range_vf, change) - targets[i, RETURN]
            d_values[i, 0] = 0
        value_loss += error * error
    return policy_loss * share, value_loss * share, clipped * share, divergence * share
