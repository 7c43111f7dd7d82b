"""One pass in which each member sees its own rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..evaluation import Evaluation, joined
from ..graphs import trace
from ..rows import Batch, Rows
from .mapping import by_member
from .order import own_rows

_ROWS_PER_CALL = 2**13


class MemberEvaluation(Evaluation):
    """Each call's outputs are `[members, rows, ...]`."""

    def own_outputs(self, rows: Rows) -> list[np.ndarray]:
        without = tuple(name for name, metric in self._objective.metrics.items() if metric.exact)
        outputs = joined(self._pass(rows, None, without, True)[0], axis=1)
        return [own[: len(subset)] for own, subset in zip(outputs, own_rows(rows, self._lanes), strict=True)]

    def _scored_rows(self, rows: Rows) -> int:
        return sum(map(len, own_rows(rows, self._lanes)))

    def _in_row_order(self, rows: Rows, outputs: list[Any]) -> Any:
        """`[rows, members, ...]`."""
        return tf.nest.map_structure(lambda part: part[:, : len(rows)].swapaxes(0, 1), joined(outputs, axis=1))

    def _counted(self, rows: Rows, outputs: list[Any]) -> Any:
        """For each member."""
        kept = []
        for own, subset in zip(joined(outputs, axis=1), own_rows(rows, self._lanes), strict=True):
            counted = rows.weights > 0 if rows.weights is not None and rows.weights.ndim == 1 else slice(len(subset))
            kept.append((rows.host.labels[subset][counted], own[: len(subset)][counted]))
        return kept

    def _batch_size(self, rows: Rows) -> int:
        return min(max(map(len, own_rows(rows, self._lanes))), max(64, _ROWS_PER_CALL // self._lanes))

    def _calls(self, rows: Rows, batch_size: int) -> Iterator[tuple[Any, ...]]:
        subsets = own_rows(rows, self._lanes)
        lengths = np.array([len(subset) for subset in subsets])
        for start in range(0, lengths.max(), batch_size):
            places = np.arange(start, start + batch_size)
            batch = rows.take(np.concatenate([subset[places % len(subset)] for subset in subsets]))
            yield batch, *map(tf.constant, ((places < lengths[:, None]).ravel(), np.int64(-1 - start // batch_size)))

    def _function(self, rows: Rows, batch_size: int, without: tuple[str, ...]) -> Callable[..., Any]:
        objective, has_labels, size = self._objective, rows.has_labels, self._lanes * batch_size

        def score(batch: Batch, counted: tf.Tensor, step: tf.Tensor) -> tuple[Any, Any]:
            outputs, sums = self._outputs(batch.inputs, step), {}
            if has_labels:
                sums = objective.sums(batch, outputs, objective.total_loss(batch, outputs, counted), counted, without)
            return by_member(outputs, self._lanes), sums

        specs = rows.host.specs(size), tf.TensorSpec([size], tf.bool), tf.TensorSpec([], tf.int64)
        return score if self._eager else trace(score, *specs)
