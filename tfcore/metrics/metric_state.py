"""Making and adding metric state, which is sums of a fixed shape."""

import numpy as np
import tensorflow as tf

from ..tf_internals import fusion_barrier
from ..typing import MetricState


def count(conditions: tf.Tensor) -> tf.Tensor:
    """Returns how many are true, as int64."""
    return tf.reduce_sum(tf.cast(conditions, tf.int64))


def bincount(bins: tf.Tensor, mask: tf.Tensor, size: int, weights: tf.Tensor | None) -> tf.Tensor:
    """Returns `[size]`: how often each index is among the unmasked `bins`, in int64, or else their total `weights`.

    XLA merges this with the addition to the running total, so it costs a write per row and not one per bin.
    """
    bins = tf.where(mask, bins, -1)
    if bins.shape.rank == 2 and bins.shape[0] > 1:
        # Fused with the flattening, the arithmetic behind the bins would lose its rows, and up to 90% of its speed.
        bins = fusion_barrier(bins)
    amounts = tf.ones(bins.shape, tf.int64) if weights is None else tf.broadcast_to(weights, bins.shape)
    return tf.math.unsorted_segment_sum(tf.reshape(amounts, [-1]), tf.reshape(bins, [-1]), size)


def zeros_like(sums: MetricState) -> MetricState:
    """Returns the state before any batch, in float32 and int64."""
    return tf.nest.map_structure(lambda s: tf.zeros(s.shape, tf.float32 if s.dtype.is_floating else tf.int64), sums)


def add_on_device(totals: MetricState, sums: MetricState) -> MetricState:
    """Returns `totals + sums`. A metric that `sums` lacks keeps its total."""

    def add(total: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
        part = tf.cast(part, total.dtype)
        if total.shape.rank != 2:
            return total + part
        # A vectorised bincount is made flat and then reshaped. Only if it is added flat does XLA update it in place.
        return tf.reshape(tf.reshape(total, [-1]) + tf.reshape(part, [-1]), total.shape)

    return totals | tf.nest.map_structure(add, {name: totals[name] for name in sums}, sums)


def add_on_host(totals: MetricState, sums: MetricState) -> MetricState:
    """Returns `totals + sums` as float64 and int64 arrays. `totals` is empty at first."""

    def widen(part: tf.Tensor) -> np.ndarray:
        array = np.asarray(part)
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    sums = tf.nest.map_structure(widen, sums)
    return tf.nest.map_structure(np.add, totals, sums) if totals else sums
