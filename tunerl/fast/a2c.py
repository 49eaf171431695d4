"""A2C's update: one step on the whole rollout.

With A the advantage and R the return, the loss is

    mean(-A log p) - ent_coef mean(H) + vf_coef mean((V - R)^2).

Its derivative by log p is -A / n, and by V it is 2 vf_coef (V - R) / n.
"""

from typing import Any

from tunerl.fast.actor_critic import ADVANTAGE, RETURN, ActorCritic, normalize_advantages
from tunerl.fast.learner import require_finite


class A2cLearner(ActorCritic):
    """Does A2C's update, whose loss is at the top of this module."""

    def train(self, model: Any) -> None:
        model._update_learning_rate(model.policy.optimizer)
        table = self.table(model.rollout_buffer)
        size = len(table)
        samples = self.samples(len(table))
        samples.table[...] = table
        targets = samples.targets
        scorer = samples.scorer
        critic = samples.critic
        if model.normalize_advantage:
            normalize_advantages(targets)
        entropy = samples.score()
        scorer.d_log_probs[...] = targets[:, ADVANTAGE] / -size
        errors = critic.outputs[:, 0] - targets[:, RETURN]
        policy_loss = float(scorer.d_log_probs.dot(scorer.log_probs))
        value_loss = float(errors.dot(errors)) / size
        require_finite(policy_loss + value_loss + entropy, "loss")

        critic.output_gradient[:, 0] = errors * (2 * model.vf_coef / size)
        samples.backward(model.ent_coef)
        self.optimizer.step(model.max_grad_norm)

        model._n_updates += 1
        model.logger.record("train/entropy_loss", -entropy)
        model.logger.record("train/policy_loss", policy_loss)
        model.logger.record("train/value_loss", value_loss)
        self.record_fit(model, table)
