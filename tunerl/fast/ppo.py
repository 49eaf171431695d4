"""PPO's update.

With r = exp(log p - old log p), A the advantage, R the return and c the clip range, a minibatch's loss is

    mean(-min(A r, A clip(r, 1 - c, 1 + c))) - ent_coef mean(H) + vf_coef mean((V - R)^2).

Its derivative by log p is -A r / n, or 0 where the clipped term is the smaller. By V it is
2 vf_coef (V - R) / n, or 0 where `clip_range_vf` holds V near its old value.
"""

import math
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
from tunerl.fast.program import LATEST, Meter, Program, Step

# The entries of the settings that the loss reads.
_CLIP_RANGE, _CLIP_RANGE_VF, _ENT_COEF, _VF_COEF, _KL_LIMIT = range(5)
# The entries of the sums, over minibatches, that it adds to.
_POLICY_LOSS, _VALUE_LOSS, _CLIP_FRACTION, _COUNT, _EPOCH_KL, _EPOCH_COUNT = range(6)


class _Epochs:
    """Runs the epochs of an update, with one compiled call for all of an epoch's whole minibatches."""

    def __init__(self, learner: "PpoLearner", n_rows: int, batch_size: int, normalizes: bool) -> None:
        self.table = np.zeros((n_rows, sum(learner.widths)), np.float32)
        self.settings = np.zeros(5)
        self.sums = np.zeros(6)
        self.entropy = Meter("entropy")
        self.loss = Meter("loss")
        # An array of one: the KL divergence that has ended this update, or zero while it goes on.
        self.excess_kl = np.zeros(1)
        self._order = np.zeros(n_rows, np.int64)
        self._round_index = np.zeros(1, np.int64)
        # A shorter last minibatch needs arrays of its own size, and so a program of its own.
        n_whole, rest = divmod(n_rows, batch_size)
        self._parts: list[tuple[Samples, Program, range]] = []
        for size, rounds in ((batch_size, range(n_whole)), (rest, range(n_whole, n_whole + 1))):
            if size and rounds:
                samples = learner.samples(size)
                steps = self._steps(samples, batch_size, normalizes and size > 1)
                program = Program([*steps, learner.optimizer.apply], self._round_index)
                self._parts.append((samples, program, rounds))

    def _steps(self, samples: Samples, batch_size: int, normalizes: bool) -> list[Any]:
        """The steps for one minibatch, up to the optimiser's.

        As in SB3, a minibatch whose KL divergence is too large changes no weight, and ends the update. The second
        gate skips its backward pass, and the first skips all later minibatches.
        """
        actor = samples.actor
        critic = samples.critic
        scorer = samples.scorer
        stop_if_kl_exceeded = Step(bind(_is_zero, self.excess_kl), is_gate=True)
        find_loss = bind(
            _loss, scorer.log_probs, critic.outputs, samples.targets, self.entropy.values, self.settings,
            scorer.d_log_probs, critic.output_gradient, self.sums, self.excess_kl,
        )  # fmt: skip
        normalization = [bind(normalize_advantages, samples.targets)] if normalizes else []
        return [
            stop_if_kl_exceeded,
            bind(_gather, self.table, self._order, self._round_index, samples.rows, batch_size),
            *normalization,
            actor.forward,
            critic.forward,
            self.entropy.of(scorer.score),
            self.loss.of(find_loss),
            stop_if_kl_exceeded,
            scorer.backward,
            critic.backward,
            actor.backward,
        ]

    def run_one(self) -> None:
        self._order[...] = np.random.permutation(len(self._order))
        self.sums[_EPOCH_KL] = self.sums[_EPOCH_COUNT] = 0
        for samples, program, rounds in self._parts:
            samples.scorer.d_entropy[0] = -self.settings[_ENT_COEF] / len(samples.table)
            program.run(rounds.stop, rounds.start)


class PpoLearner(ActorCritic):
    """Does PPO's update, whose loss is at the top of this module. MaskablePPO uses it too."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._epochs: dict[tuple[int, int, bool], _Epochs] = {}

    def train(self, model: Any) -> None:
        model._update_learning_rate(model.policy.optimizer)
        self.optimizer.prepare(model.max_grad_norm)
        progress = model._current_progress_remaining
        clip_range = model.clip_range(progress)
        clip_range_vf = math.inf if model.clip_range_vf is None else model.clip_range_vf(progress)
        kl_limit = math.inf if model.target_kl is None else 1.5 * model.target_kl
        table = self.table(model.rollout_buffer)
        layout = len(table), int(model.batch_size or len(table)), bool(model.normalize_advantage)
        if layout not in self._epochs:
            self._epochs[layout] = _Epochs(self, *layout)
        epochs = self._epochs[layout]
        epochs.table[...] = table
        epochs.settings[:] = clip_range, clip_range_vf, model.ent_coef, model.vf_coef, kl_limit
        epochs.sums[:] = epochs.excess_kl[:] = 0

        for epoch in range(model.n_epochs):
            epochs.run_one()
            model._n_updates += 1
            if divergence := epochs.excess_kl.item():
                if model.verbose >= 1:
                    print(f"Epoch {epoch} ends this update: the KL divergence reached {divergence:.2f}")
                break

        record = model.logger.record
        sums = epochs.sums.tolist()
        record("train/entropy_loss", -(epochs.entropy.take_mean() or 0.0))
        record("train/policy_gradient_loss", sums[_POLICY_LOSS] / sums[_COUNT])
        record("train/value_loss", sums[_VALUE_LOSS] / sums[_COUNT])
        record("train/clip_fraction", sums[_CLIP_FRACTION] / sums[_COUNT])
        record("train/approx_kl", sums[_EPOCH_KL] / sums[_EPOCH_COUNT])
        record("train/loss", float(epochs.loss.values[LATEST]))
        record("train/clip_range", clip_range)
        if model.clip_range_vf is not None:
            record("train/clip_range_vf", clip_range_vf)
        self.record_fit(model, table)


@kernel("f8(f8[::1])")
def _is_zero(number: np.ndarray) -> float:
    return 0.0 if number[0] else 1.0


@kernel("void(f4[:, ::1], i8[::1], i8[::1], f4[:, ::1], i8)")
def _gather(
    table: np.ndarray, order: np.ndarray, round_index: np.ndarray, columns: np.ndarray, batch_size: int
) -> None:
    """Copies the table's rows for minibatch `round_index` of an epoch into `columns`."""
    first = round_index[0] * batch_size
    for i in range(min(batch_size, len(order) - first)):
        row = table[order[first + i]]
        for j in range(len(row)):
            columns[j, i] = row[j]


@kernel("f8(f4[::1], f4[:, :], f4[:, :], f8[::1], f8[::1], f4[::1], f4[:, :], f8[::1], f8[::1])")
def _loss(
    log_probs: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    entropy_meter: np.ndarray,
    settings: np.ndarray,
    d_log_probs: np.ndarray,
    d_values: np.ndarray,
    sums: np.ndarray,
    excess_kl: np.ndarray,
) -> float:
    """Returns the loss, writes its gradients, and adds its parts to `sums`. Sets `excess_kl` if that is too large."""
    clip_range = settings[_CLIP_RANGE]
    clip_range_vf = settings[_CLIP_RANGE_VF]
    vf_coef = settings[_VF_COEF]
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
                gain = limit
                d_log_probs[i] = 0
        policy_loss -= gain
        divergence += ratio - 1 - log_ratio

        error = np.float64(values[i, 0]) - targets[i, RETURN]
        d_values[i, 0] = 2 * vf_coef * error * share
        change = values[i, 0] - targets[i, OLD_VALUE]
        if abs(change) > clip_range_vf:
            error = targets[i, OLD_VALUE] + math.copysign(clip_range_vf, change) - targets[i, RETURN]
            d_values[i, 0] = 0
        value_loss += error * error

    sums[_POLICY_LOSS] += policy_loss * share
    sums[_VALUE_LOSS] += value_loss * share
    sums[_CLIP_FRACTION] += clipped * share
    sums[_EPOCH_KL] += divergence * share
    sums[_COUNT] += 1
    sums[_EPOCH_COUNT] += 1
    if divergence * share > settings[_KL_LIMIT]:
        excess_kl[0] = divergence * share
    return (policy_loss + vf_coef * value_loss) * share - settings[_ENT_COEF] * entropy_meter[LATEST]
