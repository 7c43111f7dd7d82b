"""An ensemble as one model: a weighted sum of its members' logits."""

import numpy as np
import tensorflow as tf

from ..engine.members.stack import Stack

# Pulls the weights towards equal shares, as hard as this many rows would. It matters only on small tables.
_PRIOR_ROWS = 3


class Blend(tf.Module):
    """Shares the stack's variables. Every member sees the same rows, which each block encodes once."""

    def __init__(self, stack: Stack, weights: np.ndarray) -> None:
        super().__init__()
        used = [(block, weights[span]) for block, span in stack.spans() if weights[span].any()]
        self.blocks, self._weights = [block for block, _ in used], [own.astype(np.float32) for _, own in used]

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        pairs = zip(self.blocks, self._weights, strict=True)
        logits = tf.add_n([tf.tensordot(own, block(rows[None], False, None), 1) for block, own in pairs])
        return tf.pad(logits, [[0, 0], [1, 0]]) if logits.shape[1] == 1 else logits


def blend_weights(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The weights, none negative, that minimise the cross-entropy of `[kinds, rows, classes]` out-of-fold logits.

    They need not sum to 1, so they also calibrate the probabilities.
    """
    from scipy import optimize, special  # Slow to import.

    kinds, rows, _ = logits.shape
    of_truth = logits[:, np.arange(rows), labels].sum(axis=1, dtype=np.float64)

    def loss_and_slope(weights: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, away = np.tensordot(weights, logits, 1), weights - 1 / kinds
        totals = special.logsumexp(mixed, axis=1, keepdims=True)
        slope = np.tensordot(logits, np.exp(mixed - totals), 2) - of_truth + 2 * _PRIOR_ROWS * away
        return (totals.sum() - weights @ of_truth + _PRIOR_ROWS * away @ away) / rows, slope / rows

    weights = optimize.minimize(loss_and_slope, np.full(kinds, 1 / kinds), jac=True, bounds=[(0, None)] * kinds).x
    return weights if weights.any() else np.full(kinds, 1e-3)
