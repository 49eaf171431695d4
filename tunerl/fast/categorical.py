"""The distributions of PPO and A2C over discrete actions."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import spaces

from tunerl.fast.compiler import bind, inlined, kernel
from tunerl.fast.distribution import Distribution, Scorer
from tunerl.fast.learner import require_finite
from tunerl.fast.mlp import Pass

# What sb3-contrib puts in place of a forbidden choice's logit.
_MASKED = np.float32(-1e8)


class Categorical(Distribution):
    """One or more categorical distributions, each over its own slice of the logits z.

    p = softmax(z).  d log p[a] / dz = onehot(a) - p.  dH / dz = -p (log p + H).
    """

    def __init__(self, space: Any) -> None:
        if isinstance(space, spaces.MultiBinary):
            sizes = [2] * space.shape[0]
        elif isinstance(space, spaces.Discrete):
            sizes = [space.n]
        else:
            sizes = list(space.nvec)
        # Choice i has the logits from `_edges[i]` up to `_edges[i + 1]`.
        self._edges = np.cumsum([0, *sizes], dtype=np.int64)
        self._shape = space.shape

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        self._uniform = np.random.random((n_steps, n_envs, len(self._edges) - 1))
        self._actions = np.zeros(self._uniform.shape, np.int64)
        self._env_actions = self._actions.reshape(n_steps, n_envs, *self._shape)
        return self._actions

    def sample(self, run: Pass, step: int, masks: Any = None) -> np.ndarray:
        if masks is not None:
            _mask(run.outputs, masks)
        require_finite(_draw(run.outputs, self._edges, self._uniform, self._actions, step), "actions")
        return self._env_actions[step]

    def mode(self, run: Pass, masks: Any = None) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        logits = run.outputs
        if masks is not None:
            logits = np.where(np.reshape(masks, logits.shape), logits, _MASKED)
        if not self._shape:
            return logits.argmax(axis=1)
        return np.stack([logits[:, a:b].argmax(axis=1) for a, b in itertools.pairwise(self._edges)], axis=1)

    def scorer(self, run: Pass, actions: np.ndarray, masks: np.ndarray) -> Scorer:
        return _CategoricalScorer(run, self._edges, actions, masks)


class _TermsScorer(Scorer):
    """A scorer that stores in `_terms` the derivatives of the log-probability and the entropy by the logits."""

    def __init__(self, run: Pass) -> None:
        super().__init__(run)
        self._terms = np.zeros((2, *run.outputs.shape), np.float32)
        self.backward = bind(_chain, self._terms, self.d_log_probs, self.d_entropy, run.output_gradient)


class _CategoricalScorer(_TermsScorer):
    def __init__(self, run: Pass, edges: np.ndarray, actions: np.ndarray, masks: np.ndarray) -> None:
        super().__init__(run)
        self.score = bind(_score, run.outputs, masks, edges, actions, self.log_probs, self._terms)


class Bernoulli(Distribution):
    """Independent binary actions, for a MultiBinary space.

    p = 1 / (1 + exp(-z)).  d log p(a) / dz = a - p.  dH / dz = -z p (1 - p).
    """

    def __init__(self, space: spaces.MultiBinary) -> None:
        self._count = space.shape[0]

    def start_rollout(self, n_steps: int, n_envs: int, sde_sample_freq: int) -> np.ndarray:
        # A logistic sample lies below z with probability p.
        self._thresholds = np.random.logistic(size=(n_steps, n_envs, self._count))
        self._actions = np.zeros(self._thresholds.shape, np.float32)
        return self._actions

    def sample(self, run: Pass, step: int, masks: Any = None) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        return np.greater(run.outputs, self._thresholds[step], out=self._actions[step])

    def mode(self, run: Pass, masks: Any = None) -> np.ndarray:
        require_finite(run.outputs.sum(), "actions")
        return (run.outputs > 0).astype(np.float32, order="C")

    def scorer(self, run: Pass, actions: np.ndarray, masks: np.ndarray) -> Scorer:
        return _BernoulliScorer(run, actions)


class _BernoulliScorer(_TermsScorer):
    def __init__(self, run: Pass, actions: np.ndarray) -> None:
        super().__init__(run)
        self._logits = run.outputs
        self._actions = actions
        self.score = self._score

    def _score(self) -> float:
        logits = self._logits
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        probabilities = np.exp(logits - softplus)
        self.log_probs[...] = (self._actions * logits - softplus).sum(axis=1)
        self._terms[0] = self._actions - probabilities
        self._terms[1] = logits * probabilities * (probabilities - 1)
        return float((softplus - probabilities * logits).sum()) / len(logits)


@kernel("void(f4[:, :], f4[:, :])")
def _mask(logits: np.ndarray, masks: np.ndarray) -> None:
    """Gives each forbidden choice a logit so low that its probability is zero."""
    for j in range(masks.shape[1]):
        for i in range(len(logits)):
            logits[i, j] = logits[i, j] if masks[i, j] else _MASKED


@inlined
def _largest(logits: np.ndarray, sample: int, start: int, end: int) -> np.float32:
    largest = logits[sample, start]
    for j in range(start, end):
        largest = logits[sample, j] if logits[sample, j] > largest else largest
    return largest


@kernel("f8(f4[:, :], i8[::1], f8[:, :, ::1], i8[:, :, ::1], i8)")
def _draw(
    logits: np.ndarray, edges: np.ndarray, uniform: np.ndarray, actions: np.ndarray, step: int
) -> float:
    """Samples each action by inverting its cumulative distribution. Returns the sum of the logits, to detect NaN."""
    checksum = 0.0
    for i in range(len(logits)):
        for choice in range(len(edges) - 1):
            start = edges[choice]
            end = edges[choice + 1]
            largest = _largest(logits, i, start, end)
            remaining = 0.0
            for j in range(start, end):
                checksum += logits[i, j]
                remaining += math.exp(logits[i, j] - largest)
            remaining *= uniform[step, i, choice]
            for j in range(start, end):
                weight = math.exp(logits[i, j] - largest)
                if weight > 0:  # Rounding must not carry the draw on to a forbidden last choice.
                    actions[step, i, choice] = j - start
                remaining -= weight
                if remaining < 0:
                    break
    return checksum


@kernel("f8(f4[:, :], f4[:, :], i8[::1], f4[:, :], f4[::1], f4[:, :, ::1])")
def _score(
    logits: np.ndarray,
    masks: np.ndarray,
    edges: np.ndarray,
    actions: np.ndarray,
    log_probs: np.ndarray,
    terms: np.ndarray,
) -> float:
    """Fills `log_probs`, and returns the mean entropy.

    `terms[0]` gets the log-probability's derivatives by the logits, and `terms[1]` the entropy's. The largest logit
    is subtracted before each exp, so that none overflows.
    """
    _mask(logits, masks)
    entropies = 0.0
    for i in range(len(logits)):
        log_probs[i] = 0
        for choice in range(len(edges) - 1):
            start = edges[choice]
            end = edges[choice + 1]
            largest = _largest(logits, i, start, end)
            total = 0.0
            weighted = 0.0
            if largest == _MASKED:  # As in sb3-contrib, a choice with nothing allowed counts for nothing.
                for j in range(start, end):
                    terms[0, i, j] = terms[1, i, j] = 0
                continue
            for j in range(start, end):
                terms[0, i, j] = math.exp(logits[i, j] - largest)
                total += terms[0, i, j]
                weighted += terms[0, i, j] * (logits[i, j] - largest)
            log_total = math.log(total)
            entropy = log_total - weighted / total
            for j in range(start, end):
                probability = terms[0, i, j] / total
                log_prob = logits[i, j] - largest - log_total
                terms[0, i, j] = -probability
                terms[1, i, j] = -probability * (log_prob + entropy)
                if j - start == actions[i, choice]:
                    terms[0, i, j] += 1
                    log_probs[i] += log_prob
            entropies += entropy
    return entropies / len(logits)


@kernel("void(f4[:, :, ::1], f4[::1], f4[::1], f4[:, :])")
def _chain(terms: np.ndarray, d_log_probs: np.ndarray, d_entropy: np.ndarray, d_logits: np.ndarray) -> None:
    """The chain rule: dL/dz = dL/d(log p) d(log p)/dz + dL/dH dH/dz, with the two derivatives by z in `terms`."""
    for j in range(d_logits.shape[1]):
        for i in range(len(d_logits)):
            d_logits[i, j] = d_log_probs[i] * terms[0, i, j] + d_entropy[0] * terms[1, i, j]
