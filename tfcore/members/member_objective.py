"""The loss and the metrics of each member on its own sub-batch."""

import functools
import numbers
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ..data.rows import Batch, Rows
from ..errors import InputError
from ..metrics.metric import Examples, Metric
from ..training.objective import DRY_RUN_ROWS, Objective, ScoredRows
from ..typing import MetricState, MetricValues, Tensors
from .mapping import map_members, split_by_member


class MemberObjective(Objective):
    """An `Objective` for a `Stack`. The total loss, each metric's state and each result gain a leading member axis."""

    @property
    def sub_batches(self) -> int:
        return self.model.size

    def encoded(self, inputs: Tensors, training: bool, seed: tf.Tensor) -> Tensors:
        if "seed" in self._encode_options:
            raise InputError("Members share one encode, which has no seed of theirs; draw in the model instead.")
        return super().encoded(inputs, training, seed)

    def example_weights(self, batch: Batch) -> tf.Tensor:
        """Of weights `[rows, folds]`, member `i` has column `i % folds`."""
        if not tf.is_tensor(batch.weights) or batch.weights.shape.rank == 1:
            return batch.weights
        folds = batch.weights.shape[1]
        columns = np.repeat(np.arange(self.sub_batches) % folds, self.batch_size(batch))
        return tf.gather(tf.reshape(batch.weights, [-1]), np.arange(batch.size) * folds + columns)

    def _by_sub_batch[Structure](self, tensors: Structure) -> Structure:
        return split_by_member(tensors, self.sub_batches)

    def _metric_sums(self, metrics: Mapping[str, Metric], is_weighted: bool, rows: ScoredRows) -> MetricState:
        return map_members(functools.partial(super()._metric_sums, metrics, is_weighted), rows)

    def metric_values(self, totals: MetricState, examples: list[Examples] | None = None) -> MetricValues:
        members = []
        for at in range(self.sub_batches):
            its_totals = tf.nest.map_structure(lambda part, at=at: part[at], totals)
            members.append(super().metric_values(its_totals, examples and [examples[at]]))
        names = [name for name, value in members[0].items() if isinstance(value, numbers.Number | np.ndarray)]
        return {name: np.array([values[name] for values in members]) for name in names}

    def join_batches(self, tensor: tf.Tensor) -> tf.Tensor:
        """Keeps each member's rows together."""
        by_member = tf.reshape(tensor, [tensor.shape[0], self.sub_batches, -1])
        return tf.reshape(tf.transpose(by_member, [1, 0, 2]), [-1, *tensor.shape[2:]])

    def _dry_run_batch(self, rows: Rows) -> Batch:
        folds = 1 if rows.weights is None or rows.weights.ndim == 1 else rows.weights.shape[1]
        if self.sub_batches % folds:
            raise InputError(
                f"The weights have {folds} columns; their number must divide the {self.sub_batches} members."
            )
        return rows.take_safe(np.tile(rows.spaced_indices(DRY_RUN_ROWS), self.sub_batches))
