"""Fixed-shape sums, the state of every metric. They merge by addition, on the device and on the host."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Tally:
    """Stands for an int64 array of `shape` with 1 added at each flat index in `cells` where `counted` is true.

    Adding one costs a write per row, where building the array would cost a write per cell.
    """

    cells: tf.Tensor
    counted: tf.Tensor
    shape: tuple[int, ...]


def count(conditions: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(conditions, tf.int64))


def zeros_like(sums: Any) -> Any:
    def zeros(part: Any) -> tf.Tensor:
        is_count = isinstance(part, Tally) or not part.dtype.is_floating
        return tf.zeros(part.shape, tf.int64 if is_count else tf.float32)

    return tf.nest.map_structure(zeros, sums)


def add_on_device(totals: Any, sums: Any) -> Any:
    def add(total: tf.Tensor, part: Any) -> tf.Tensor:
        if not isinstance(part, Tally):
            return total + tf.cast(part, total.dtype)
        ones = tf.broadcast_to(tf.cast(part.counted, tf.int64), part.cells.shape)
        cells = tf.reshape(part.cells, [-1, 1])
        return tf.reshape(tf.tensor_scatter_nd_add(tf.reshape(total, [-1]), cells, tf.reshape(ones, [-1])), part.shape)

    return tf.nest.map_structure(add, totals, sums)


def add_on_host(totals: Any, sums: Any) -> Any:
    """Adds in float64 and int64. `totals` is None at first."""

    def widened(part: Any) -> np.ndarray:
        array = np.asarray(part)
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    sums = tf.nest.map_structure(widened, sums)
    return sums if totals is None else tf.nest.map_structure(np.add, totals, sums)
