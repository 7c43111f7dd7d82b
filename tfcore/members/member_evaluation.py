"""Evaluation in which each member sees its own rows."""

import itertools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ..backends.backend import Backend
from ..data.rows import Batch, Rows
from ..errors import InputError
from ..metrics.metric import Examples
from ..training.evaluation import (
    MIXES_ROWS,
    Batching,
    Evaluator,
    Predictions,
    ScoreFunction,
    concatenate,
    weighted_examples,
)
from ..typing import Arrays, MetricState, Tensors
from .mapping import split_by_member
from .member_sampler import rows_by_member

_ROWS_PER_CALL = 2**13


class MemberEvaluator(Evaluator):
    """An `Evaluator` that scores one batch in each call, with outputs `[members, rows, ...]`."""

    def own_outputs(self, rows: Rows) -> list[np.ndarray]:
        """Returns each member's outputs on its own rows."""
        skipped = tuple(name for name, metric in self._objective.metrics.items() if metric.exact)
        [(_, batching)] = self._with_batching([rows], None)
        outputs = concatenate(self._score(rows, batching, skipped, True)[0], axis=1)
        return [padded[: len(indices)] for padded, indices in zip(outputs, self._indices(rows), strict=True)]

    def _indices(self, rows: Rows) -> list[np.ndarray]:
        return rows_by_member(rows, self._objective.sub_batches)

    def _calls(self, rows: Rows, batching: Batching) -> Iterator[tuple[Batching, tuple[Tensors, ...]]]:
        if not batching.is_padded:
            raise InputError(f"{MIXES_ROWS}, which members cannot take; train such a model alone.")
        subsets = self._indices(rows)
        lengths = np.array([len(subset) for subset in subsets])
        for start in range(0, lengths.max(), batching.size):
            positions = np.arange(start, start + batching.size)
            batch = rows.take(np.concatenate([subset[positions % len(subset)] for subset in subsets]))
            mask, step = (positions < lengths[:, None]).ravel(), np.int64(-1 - start // batching.size)
            yield batching, (batch, tf.constant(mask), tf.constant(step))

    def _compile(self, backend: Backend, rows: Rows, batching: Batching, skipped: tuple[str, ...]) -> ScoreFunction:
        members = self._objective.sub_batches
        size = members * batching.size

        def score(batch: Batch, mask: tf.Tensor, step: tf.Tensor) -> tuple[Tensors, MetricState]:
            outputs, sums = self._score_batch(batch, mask, step, batching, skipped)
            return split_by_member(outputs, members), sums

        specs = rows.arrays.specs(size), tf.TensorSpec([size], tf.bool), tf.TensorSpec([], tf.int64)
        return backend.compile(score, *specs)

    def _default_batch_size(self, rows: Rows) -> int:
        return min(max(map(len, self._indices(rows))), max(64, _ROWS_PER_CALL // self._objective.sub_batches))

    def _count_outputs(self, rows: Rows) -> int:
        return sum(map(len, self._indices(rows)))

    def _in_row_order(self, rows: Rows, outputs: list[Arrays]) -> Predictions:
        """Returns `[rows, members, ...]`."""
        return tf.nest.map_structure(lambda part: part[:, : len(rows)].swapaxes(0, 1), concatenate(outputs, axis=1))

    def _examples(self, rows: Rows, outputs: list[Arrays]) -> list[Examples]:
        columns = [None] if rows.weights is None else list(rows.weights.reshape(len(rows), -1).T)
        members = zip(self._indices(rows), itertools.cycle(columns), concatenate(outputs, axis=1))
        return [weighted_examples(rows, *member) for member in members]
