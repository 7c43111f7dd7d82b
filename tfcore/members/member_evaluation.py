"""One pass in which each member sees its own rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.rows import Batch, Rows
from ..errors import InputError
from ..graphs.tracing import trace
from ..training.evaluation import MIXES_ROWS, Batching, Evaluation, counted_rows, joined
from .mapping import by_member
from .member_sampler import own_rows

_ROWS_PER_CALL = 2**13


class MemberEvaluation(Evaluation):
    """Each call's outputs are `[members, rows, ...]`."""

    def own_outputs(self, rows: Rows) -> list[np.ndarray]:
        without = tuple(name for name, metric in self._objective.metrics.items() if metric.exact)
        [(_, batching)] = self._with_batching([rows], None)
        outputs = joined(self._pass(rows, batching, without, True)[0], axis=1)
        return [own[: len(subset)] for own, subset in zip(outputs, own_rows(rows, self._lanes), strict=True)]

    def _scored_rows(self, rows: Rows) -> int:
        return sum(map(len, own_rows(rows, self._lanes)))

    def _in_row_order(self, rows: Rows, outputs: list[Any]) -> Any:
        """`[rows, members, ...]`."""
        return tf.nest.map_structure(lambda part: part[:, : len(rows)].swapaxes(0, 1), joined(outputs, axis=1))

    def _counted(self, rows: Rows, outputs: list[Any]) -> Any:
        """For each member."""
        kept = []
        for index, (own, subset) in enumerate(zip(joined(outputs, axis=1), own_rows(rows, self._lanes), strict=True)):
            columns = None if rows.weights is None else rows.weights.reshape(len(rows), -1).T
            kept.append(counted_rows(rows, subset, None if columns is None else columns[index % len(columns)], own))
        return kept

    def _batch_size(self, rows: Rows) -> int:
        return min(max(map(len, own_rows(rows, self._lanes))), max(64, _ROWS_PER_CALL // self._lanes))

    def _calls(self, rows: Rows, batching: Batching) -> Iterator[tuple[int, tuple[Any, ...]]]:
        if batching.is_unpadded:
            raise InputError(f"{MIXES_ROWS}, which members cannot take; train such a model alone.")
        subsets, batch_size = own_rows(rows, self._lanes), batching.batch_size
        lengths = np.array([len(subset) for subset in subsets])
        for start in range(0, lengths.max(), batch_size):
            places = np.arange(start, start + batch_size)
            batch = rows.take(np.concatenate([subset[places % len(subset)] for subset in subsets]))
            counted, step = (places < lengths[:, None]).ravel(), np.int64(-1 - start // batch_size)
            yield batch_size, (batch, tf.constant(counted), tf.constant(step))

    def _function(
        self,
        rows: Rows,
        batch_size: int,
        without: tuple[str, ...],
        is_spread: bool,
        is_traced: bool,
        is_single: bool = False,
    ) -> Callable[..., Any]:
        objective, has_labels, size = self._objective, rows.has_labels, self._lanes * batch_size

        def score(batch: Batch, counted: tf.Tensor, step: tf.Tensor) -> tuple[Any, Any]:
            outputs, sums = self._outputs(batch.inputs, step, is_spread), {}
            if has_labels:
                total_loss = objective.total_loss(batch, outputs, counted, False)
                sums = objective.sums(batch, outputs, total_loss, counted, without)
            return by_member(outputs, self._lanes), sums

        specs = rows.host.specs(size), tf.TensorSpec([size], tf.bool), tf.TensorSpec([], tf.int64)
        return trace(score, *specs) if is_traced else score
