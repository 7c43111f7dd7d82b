"""Checks that run the user's graph on real rows: for indices out of range, and for rows that affect each other."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ...data.rows import Batch, Rows
from ...graphs.analysis import called_graphs, descendants, largest_tensor
from ...graphs.rewriting import copy_ops
from ...losses import wrapped_losses
from ...modules.variables import restoring_state
from ...typing import ConcreteFunction
from ..objective import reporting_bad_rows
from .user_graph import PROBE_ROWS, UserGraph, UserResults

# Ops whose kernels refuse an index that is out of range. It is their second input, or the first of ScatterNd.
_INDEXING = ("Gather", "ResourceGather", "SparseSoftmaxCrossEntropy", "UnsortedSegment", "TensorScatter", "ScatterNd")
_MAX_ROWS, _MAX_VALUES = 8192, 2**23
_TOLERANCE = 1e-4


class RowChecks:
    """Checks every row before a compiled loop sees it, since XLA clamps an index that is out of range.

    It runs just the ops that index by a row's values, and checks the labels that a wrapped built-in loss is given.

    Args:
      small: the user's code, traced for a few rows.
      retrace: traces it for another number of rows in each sub-batch.
      with_indices: False to check only the labels.
    """

    def __init__(
        self, small: UserGraph, retrace: Callable[[int], UserGraph], sub_batches: int, with_indices: bool
    ) -> None:
        self._sub_batches, self._with_indices = sub_batches, with_indices
        self._function: ConcreteFunction | None = None
        if self._indexing_ops(small) or wrapped_losses(small.graph):
            values_per_row = math.ceil(largest_tensor(small.graph, small.batch.size) / PROBE_ROWS)
            self._size = min(_MAX_ROWS, max(1, _MAX_VALUES // values_per_row))
            large = retrace(self._size)
            self._losses = [(loss, logits.shape[1:]) for loss, _, logits in wrapped_losses(large.graph)]
            self._function = self._pruned(large)

    def check(self, rows: Rows, model: tf.Module) -> None:
        if self._function is None:
            return
        labels_by_batch = []
        for start in range(0, len(rows), self._size):
            indices = np.tile(np.arange(start, start + self._size) % len(rows), self._sub_batches)
            with reporting_bad_rows(), restoring_state(model):
                labels_by_batch.append(self._function(rows.take_safe(indices))[0])
        for (loss, shape), parts in zip(self._losses, zip(*labels_by_batch, strict=True), strict=True):
            if loss.check and rows.mask.any():
                labels = np.concatenate([part[: len(part) // self._sub_batches] for part in map(np.asarray, parts)])
                loss.check(labels, tf.zeros([0, *shape]))

    def _pruned(self, user_graph: UserGraph) -> ConcreteFunction:
        graph, traced, indexing = user_graph.graph, user_graph.function, self._indexing_ops(user_graph)
        labels = [tensor for _, tensor, _ in wrapped_losses(graph)]

        def run(batch: Batch) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
            mask, seed = tf.ones([batch.size], tf.bool), tf.zeros([2], tf.int64)
            arguments = [*tf.nest.flatten(batch), mask, seed, *traced.captured_inputs]
            made = copy_ops(graph, arguments, [*indexing, *(tensor.op for tensor in labels)])
            # A result of each op is returned, so that it is not pruned.
            return [made[tensor.op][tensor.value_index] for tensor in labels], [made[op][0] for op in indexing]

        return tf.function(run, autograph=False).get_concrete_function(user_graph.batch.specs(user_graph.batch.size))

    def _indexing_ops(self, user_graph: UserGraph) -> list[tf.Operation]:
        if not self._with_indices:
            return []
        data = tf.nest.flatten((user_graph.batch.inputs, user_graph.batch.labels))
        from_rows = descendants(user_graph.graph, [tensor.op for tensor in data])

        def indexes_by_rows(op: tf.Operation) -> bool:
            if op.type.startswith((*_INDEXING, "StridedSlice")):
                return op.inputs[op.type != "ScatterNd"].op in from_rows
            return _indexes_inside(op)

        return [op for op in user_graph.graph.get_operations() if op in from_rows and indexes_by_rows(op)]


def _indexes_inside(op: tf.Operation) -> bool:
    inner_ops = (inner for body in called_graphs(op) for inner in body.get_operations())
    return any(inner.type.startswith(_INDEXING) or _indexes_inside(inner) for inner in inner_ops)


def mixes_rows(run: Callable[..., UserResults], model: tf.Module, rows: Rows, sub_batches: int) -> bool:
    """Whether half of a small batch gets other results beside its other half than beside copies of itself."""
    indices, seed = rows.spaced_indices(PROBE_ROWS), tf.zeros([2], tf.int64)

    def results(chosen: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        mask = np.tile(kept, sub_batches)
        with reporting_bad_rows(), restoring_state(model):
            outputs, losses, sums, _ = run(rows.take_safe(np.tile(chosen, sub_batches)), tf.constant(mask), seed)
        per_row = [np.asarray(part)[mask] for part in tf.nest.flatten((outputs, losses))]
        return [*per_row, *map(np.asarray, tf.nest.flatten(sums))]

    for kept in (np.arange(PROBE_ROWS) % 2 == 0, np.arange(PROBE_ROWS) % 2 == 1):
        copies = np.where(kept, indices, np.resize(indices[kept], PROBE_ROWS))
        if not all(map(_are_close, results(indices, kept), results(copies, kept))):
            return True
    return False


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.tobytes() == second.tobytes() or first.dtype.kind != "f":
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    scale = abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
