"""Fixed-shape sums, the state of every metric. They merge by addition, on the device and on the host."""

from typing import Any

import numpy as np
import tensorflow as tf

from ..graphs.tracing import computed_apart


def count(conditions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(conditions, tf.int64))


def tally(cells: tf.Tensor, counted: tf.Tensor, size: int, weights: tf.Tensor | None) -> tf.Tensor:
    """`[size]`: how often each index is among the `cells` where `counted` is true, in int64; or their total `weights`.

    XLA merges this with the addition to the running total, so it costs a write per row and not one per cell.
    """
    cells = tf.where(counted, cells, -1)
    if cells.shape.rank == 2 and cells.shape[0] > 1:
        # Fused with the flattening, the arithmetic behind the cells would lose its rows, and up to 90% of its speed.
        cells = computed_apart(cells)
    amounts = tf.ones(cells.shape, tf.int64) if weights is None else tf.broadcast_to(weights, cells.shape)
    return tf.math.unsorted_segment_sum(tf.reshape(amounts, [-1]), tf.reshape(cells, [-1]), size)


def zeros_like(sums: Any) -> Any:
    return tf.nest.map_structure(lambda s: tf.zeros(s.shape, tf.float32 if s.dtype.is_floating else tf.int64), sums)


def add_on_device(totals: Any, sums: Any) -> Any:
    def add(total: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
        part = tf.cast(part, total.dtype)
        if total.shape.rank != 2:
            return total + part
        # Members' tallies are made flat and then reshaped. Only if they are added flat does XLA update them in place.
        return tf.reshape(tf.reshape(total, [-1]) + tf.reshape(part, [-1]), total.shape)

    return tf.nest.map_structure(add, totals, sums)


def add_on_host(totals: Any, sums: Any) -> Any:
    """Adds in float64 and int64. `totals` is None at first."""

    def widened(part: Any) -> np.ndarray:
        array = np.asarray(part)
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    sums = tf.nest.map_structure(widened, sums)
    return sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
