"""An ensemble as one model: a weighted sum of its members' logits."""

import numpy as np
import tensorflow as tf

from ..members.stack import Stack

# Pulls the weights towards equal shares and the offsets towards 0, as hard as this many rows would.
_PRIOR_ROWS = 3


class Blend(tf.Module):
    """Shares the stack's variables. Every member sees the same rows, which each block encodes once."""

    def __init__(self, stack: Stack, weights: np.ndarray, offsets: np.ndarray) -> None:
        super().__init__()
        self._offsets = offsets.astype(np.float32)
        used = [(block, weights[span]) for block, span in stack.spans() if weights[span].any()]
        self.blocks, self._weights = [block for block, _ in used], [own.astype(np.float32) for _, own in used]

    def __call__(self, rows: tf.Tensor) -> tf.Tensor:
        pairs = zip(self.blocks, self._weights, strict=True)
        logits = tf.add_n([tf.tensordot(own, block(rows[None], False, None), 1) for block, own in pairs])
        return self._offsets + (tf.pad(logits, [[0, 0], [1, 0]]) if logits.shape[1] == 1 else logits)


def fit_blend(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A weight, not negative, for each kind, and an offset for each class, that minimise the cross-entropy of
    `[kinds, rows, classes]` out-of-fold logits. So they also calibrate the probabilities."""
    from scipy import optimize, special  # Slow to import.

    kinds, rows, classes = logits.shape
    start = np.r_[np.full(kinds, 1 / kinds), np.zeros(classes)]
    of_truth = np.r_[
        logits[:, np.arange(rows), labels].sum(axis=1, dtype=np.float64), np.bincount(labels, minlength=classes)
    ]

    def loss_and_slope(values: np.ndarray) -> tuple[float, np.ndarray]:
        mixed, away = np.tensordot(values[:kinds], logits, 1) + values[kinds:], values - start
        totals = special.logsumexp(mixed, axis=1, keepdims=True)
        shares = np.exp(mixed - totals)
        slope = np.r_[np.tensordot(logits, shares, 2), shares.sum(axis=0)] - of_truth + 2 * _PRIOR_ROWS * away
        return (totals.sum() - values @ of_truth + _PRIOR_ROWS * away @ away) / rows, slope / rows

    found = optimize.minimize(loss_and_slope, start, jac=True, bounds=[(0, None)] * kinds + [(None, None)] * classes).x
    return found[:kinds] if found[:kinds].any() else np.full(kinds, 1e-3), found[kinds:]
