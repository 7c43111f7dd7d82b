"""Splitting a batch into shards, for replicas or for gradient accumulation.

A batch may consist of several equal sub-batches, one after another. Each of them is then split in the same way.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..typing import Tensors
from .devices import Devices


class Shard(NamedTuple):
    """The `rows` rows of a batch from `start` on, padded to `size` by repeating them."""

    start: int
    rows: int
    size: int

    def indices(self, batch_size: int) -> np.ndarray:
        return (self.start + np.arange(self.size) % max(1, self.rows)) % batch_size


def split_evenly(rows: int, count: int, *, same_size: bool = False) -> list[Shard]:
    """Returns `count` shards whose rows differ by one at most, the longer ones first.

    A model would see padding in its batch statistics, so only an empty shard has any, unless all need the `same_size`.
    """
    sizes = [rows // count + (index < rows % count) for index in range(count)]
    return [Shard(sum(sizes[:at]), size, sizes[0] if same_size else max(1, size)) for at, size in enumerate(sizes)]


def take_from_each[Structure](tensors: Structure, sub_batches: int, indices: tf.Tensor) -> Structure:
    """Returns the rows at `indices` of each sub-batch."""

    def take(tensor: tf.Tensor) -> tf.Tensor:
        starts = np.arange(sub_batches)[:, None] * (tensor.shape[0] // sub_batches)
        return tf.gather(tensor, tf.reshape(starts + indices, [-1]))

    return tf.nest.map_structure(take, tensors)


def map_over_replicas(
    function: Callable[[Tensors], Tensors], inputs: Tensors, sub_batches: int, devices: Devices
) -> Tensors:
    """Returns `function(inputs)`, computed in shards on this worker's replicas, so that it waits for no other."""
    if devices.local_replicas == 1 and not devices.is_tpu:
        return function(inputs)
    rows = tf.nest.flatten(inputs)[0].shape[0] // sub_batches
    shards = split_evenly(rows, devices.local_replicas, same_size=True)
    results = devices.run(
        function, lambda replica: (take_from_each(inputs, sub_batches, shards[replica % len(shards)].indices(rows)),)
    )

    def join(*parts: tf.Tensor) -> tf.Tensor:
        row_shape, pairs = parts[0].shape[1:].as_list(), zip(parts, shards, strict=True)
        unpadded = [tf.reshape(part, [sub_batches, shard.size, *row_shape])[:, : shard.rows] for part, shard in pairs]
        return tf.reshape(tf.concat(unpadded, 1), [sub_batches * rows, *row_shape])

    return tf.nest.map_structure(join, *results)
