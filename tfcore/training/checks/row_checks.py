"""Checks of every row before a compiled loop sees it, since XLA clamps an index that is out of range."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.rows import Rows
from ...graphs.rewriting import called_graphs, copy_ops, descendants
from ...graphs.tracing import largest_tensor
from ...losses import wrapped_losses
from ...modules.variables import state_kept
from ..objective import misfit
from .user_graph import ROWS, Inspection

# Ops whose kernels refuse an index that is out of range. It is their second input, or the first of ScatterNd.
_INDEXING = ("Gather", "ResourceGather", "SparseSoftmaxCrossEntropy", "UnsortedSegment", "TensorScatter", "ScatterNd")
_MAX_ROWS, _MAX_VALUES = 8192, 2**23


class RowChecks:
    """Runs just the ops that index by a row's values, and checks the labels that a wrapped built-in loss is given.

    `retrace` makes an inspection like `small` for another number of rows per member.
    """

    def __init__(
        self, small: Inspection, retrace: Callable[[int], Inspection], members: int, with_indices: bool
    ) -> None:
        self._members, self._with_indices, self._function = members, with_indices, None
        if self._indexing_ops(small) or wrapped_losses(small.graph):
            values_per_row = math.ceil(largest_tensor(small.graph, small.batch.size) / ROWS)
            self._size = min(_MAX_ROWS, max(1, _MAX_VALUES // values_per_row))
            large = retrace(self._size)
            self._losses = [(loss, logits.shape[1:]) for loss, _, logits in wrapped_losses(large.graph)]
            self._function = self._pruned(large)

    def check(self, rows: Rows, model: tf.Module) -> None:
        if self._function is None:
            return
        chunks = []
        for start in range(0, len(rows), self._size):
            places = np.tile(np.arange(start, start + self._size) % len(rows), self._members)
            try:
                with state_kept(model):
                    chunks.append(self._function(rows.take_checked(places))[0])
            except tf.errors.InvalidArgumentError as error:
                raise misfit(error) from error
        for (loss, shape), parts in zip(self._losses, zip(*chunks, strict=True), strict=True):
            if loss.check and rows.counted.any():
                labels = np.concatenate([part[: len(part) // self._members] for part in map(np.asarray, parts)])
                loss.check(labels, tf.zeros([0, *shape]))

    def _pruned(self, inspection: Inspection) -> Any:
        graph, traced, indexing = inspection.graph, inspection.function, self._indexing_ops(inspection)
        labels = [tensor for _, tensor, _ in wrapped_losses(graph)]

        def run(batch: Any) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
            counted, seed = tf.ones([batch.size], tf.bool), tf.zeros([2], tf.int64)
            arguments = [*tf.nest.flatten(batch), counted, seed, *traced.captured_inputs]
            made = copy_ops(graph, arguments, [*indexing, *(tensor.op for tensor in labels)])
            # A result of each op is returned, so that it is not pruned.
            return [made[tensor.op][tensor.value_index] for tensor in labels], [made[op][0] for op in indexing]

        return tf.function(run, autograph=False).get_concrete_function(inspection.batch.specs(inspection.batch.size))

    def _indexing_ops(self, inspection: Inspection) -> list[tf.Operation]:
        if not self._with_indices:
            return []
        data = tf.nest.flatten((inspection.batch.inputs, inspection.batch.labels))
        from_rows = descendants(inspection.graph, [tensor.op for tensor in data])

        def indexes_by_rows(op: tf.Operation) -> bool:
            if op.type.startswith((*_INDEXING, "StridedSlice")):
                return op.inputs[op.type != "ScatterNd"].op in from_rows
            return _indexes_inside(op)

        return [op for op in inspection.graph.get_operations() if op in from_rows and indexes_by_rows(op)]


def _indexes_inside(op: tf.Operation) -> bool:
    inner_ops = (inner for body in called_graphs(op) for inner in body.get_operations())
    return any(inner.type.startswith(_INDEXING) or _indexes_inside(inner) for inner in inner_ops)
