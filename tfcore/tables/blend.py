"""Blends an ensemble into one model, whose logits are a weighted sum of its members'."""

import numpy as np
import tensorflow as tf

from ..members.stack import Stack

# Pulls the weights towards equal values and the offsets towards 0, as hard as this many rows would.
L2_PENALTY = 3


class Blend(tf.Module):
    """Computes `offsets + sum(weights[i] * member_i(rows))`, sharing the stack's variables.

    Args:
      stack: The trained members.
      weights: `[members]`. A block of members whose weights are all 0 is left out.
      offsets: `[classes]`.
    """

    def __init__(self, stack: Stack, weights: np.ndarray, offsets: np.ndarray) -> None:
        super().__init__()
        self._offsets = offsets.astype(np.float32)
        used = [(block, weights[span]) for block, span in stack.spans() if weights[span].any()]
        self.blocks, self._weights = [block for block, _ in used], [weight.astype(np.float32) for _, weight in used]

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        pairs = zip(self.blocks, self._weights, strict=True)
        logits = tf.add_n([tf.tensordot(weight, block(rows[None], False, None), 1) for block, weight in pairs])
        return self._offsets + (tf.pad(logits, [[0, 0], [1, 0]]) if logits.shape[1] == 1 else logits)


def fit_blend(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits the weights and offsets that minimise the cross-entropy of `offsets + sum(weights[i] * logits[i])`.

    The fit also calibrates the blend's probabilities.

    Args:
      logits: `[models, rows, classes]`, each row's from members that did not train on it.
      labels: `[rows]` class ids.

    Returns:
      Weights `[models]`, none of them negative, and offsets `[classes]`.
    """
    from scipy import optimize, special  # Slow to import.

    models, rows, classes = logits.shape
    prior = np.r_[np.full(models, 1 / models), np.zeros(classes)]
    true_logits = logits[:, np.arange(rows), labels].sum(axis=1, dtype=np.float64)
    observed = np.r_[true_logits, np.bincount(labels, minlength=classes)]

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        blended, shift = np.tensordot(values[:models], logits, 1) + values[models:], values - prior
        log_sums = special.logsumexp(blended, axis=1, keepdims=True)
        probabilities = np.exp(blended - log_sums)
        expected = np.r_[np.tensordot(logits, probabilities, 2), probabilities.sum(axis=0)]
        loss = log_sums.sum() - values @ observed + L2_PENALTY * shift @ shift
        return loss / rows, (expected - observed + 2 * L2_PENALTY * shift) / rows

    bounds = [(0, None)] * models + [(None, None)] * classes
    best = optimize.minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x
    return best[:models] if best[:models].any() else np.full(models, 1e-3), best[models:]
