"""Cutting a batch into shares: one for each replica, and each of those into parts that take turns."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..training.objective import Objective
from .devices import Devices


class Share(NamedTuple):
    """`rows` rows from `start` on, filled up to `size` with rows that do not count."""

    start: int
    rows: int
    size: int

    def places(self, batch_rows: int) -> np.ndarray:
        return (self.start + np.arange(self.size) % max(1, self.rows)) % batch_rows


def cut(rows: int, count: int, *, alike: bool = False) -> list[Share]:
    """The longer shares come first. A model would see filling in its batch statistics, so only a share that is empty
    has any, unless they must be `alike` in size."""
    sizes = [rows // count + (index < rows % count) for index in range(count)]
    return [Share(sum(sizes[:at]), size, sizes[0] if alike else max(1, size)) for at, size in enumerate(sizes)]


def take(tensors: Any, lanes: int, places: Any) -> Any:
    """The rows at `places` of each lane, where a batch is the rows of each of the `lanes` in turn."""

    def own(tensor: tf.Tensor) -> tf.Tensor:
        starts = np.arange(lanes)[:, None] * (tensor.shape[0] // lanes)
        return tf.gather(tensor, tf.reshape(starts + places, [-1]))

    return tf.nest.map_structure(own, tensors)


def spread_outputs(objective: Objective, devices: Devices, lanes: int, inputs: Any, step: tf.Tensor) -> Any:
    """An evaluation's outputs, from this worker's replicas alone, so that no worker waits for another."""
    if devices.local_replicas == 1 and not devices.is_tpu:
        return objective.outputs(inputs, False, step)
    rows = tf.nest.flatten(inputs)[0].shape[0] // lanes
    shares = cut(rows, devices.local_replicas, alike=True)
    results = devices.run(
        lambda own: objective.outputs(own, False, step),
        lambda replica: (take(inputs, lanes, shares[replica % len(shares)].places(rows)),),
    )

    def joined(*parts: tf.Tensor) -> tf.Tensor:
        rest = parts[0].shape[1:].as_list()
        pairs = zip(parts, shares, strict=True)
        whole = tf.concat([tf.reshape(part, [lanes, share.size, *rest])[:, : share.rows] for part, share in pairs], 1)
        return tf.reshape(whole, [lanes * rows, *rest])

    return tf.nest.map_structure(joined, *results)
