"""The loss and the metrics of each member apart."""

import numbers
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.rows import Batch, Rows
from ..errors import InputError
from ..training.objective import TRIAL_ROWS, Objective
from .mapping import by_member, mapped


class MemberObjective(Objective):
    """Each sum and each figure gains a leading member axis."""

    def encoded(self, inputs: Any, training: bool, seed: tf.Tensor) -> Any:
        if "seed" in self._encode_options:
            raise InputError("Members share one encode, which has no seed of theirs; draw in the model instead.")
        return super().encoded(inputs, training, seed)

    def total_loss(self, batch: Batch, outputs: Any, counted: tf.Tensor | None, training: bool) -> tf.Tensor:
        return tf.reduce_sum(by_member(self.losses(batch, outputs, counted, training), self.model.size), axis=1)

    def sums(
        self, batch: Batch, outputs: Any, total_loss: tf.Tensor, counted: Any = None, without: Collection[str] = ()
    ) -> Any:
        members = self.model.size
        weights = by_member(self.weights(batch, counted), members)
        result = {"loss": (total_loss, tf.reduce_sum(weights, 1)), "rows": tf.math.count_nonzero(weights, 1)}
        if self.metrics.keys() - without:
            own = (*by_member((self.labels(batch), outputs), members), weights)
            result |= mapped(lambda one: self.metric_sums(one[0], one[1], one[2], batch.is_weighted, without), own)
        return result

    def figures(self, totals: Any, kept: Any = None) -> dict[str, Any]:
        """`kept` has an entry for each member."""
        each = [
            Objective.figures(self, tf.nest.map_structure(lambda part, at=at: part[at], totals), kept and kept[at])
            for at in range(self.model.size)
        ]
        names = [name for name, value in each[0].items() if isinstance(value, numbers.Number | np.ndarray)]
        return {name: np.array([figures[name] for figures in each]) for name in names}

    def trial_batch(self, rows: Rows) -> Batch:
        columns = () if rows.weights is None else rows.weights.shape[1:]
        if columns and self.model.size % columns[0]:
            raise InputError(
                f"The weights have {columns[0]} columns; their number must divide the {self.model.size} members."
            )
        return rows.take_checked(np.tile(rows.spread(TRIAL_ROWS), self.model.size))

    def own_weights(self, batch: Batch) -> Any:
        if not tf.is_tensor(batch.weights) or batch.weights.shape.rank == 1:
            return batch.weights
        columns = batch.weights.shape[1]
        own = np.repeat(np.arange(self.model.size) % columns, batch.size // self.model.size)
        return tf.gather(tf.reshape(batch.weights, [-1]), np.arange(batch.size) * columns + own)
