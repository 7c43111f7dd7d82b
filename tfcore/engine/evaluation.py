"""One pass over rows that changes nothing: the model's outputs, and the sums of its metrics."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError, require_whole
from .graphs import nodes, trace
from .objective import Objective, misfit
from .rows import Batch, Rows
from .sums import add_on_device, add_on_host
from .variables import state_kept

_MOST_ROWS_PER_BATCH, _MOST_INPUTS_PER_BATCH = 512, 2**19
# A call ends, and its float32 sums move to the host, after this many batches or output values.
_MOST_BATCHES_PER_CALL, _MOST_OUTPUTS_PER_CALL = 128, 2**24
MOST_KEPT_OUTPUTS = 2**26


class Evaluation:
    """Runs as a plain graph: large forward batches gain too little from XLA to repay the compilation."""

    def __init__(self, objective: Objective, eager: bool) -> None:
        self._objective, self._eager = objective, eager
        self._functions: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def predict(self, rows: Rows, batch_size: int | None) -> Any:
        return _joined([outputs for outputs, _ in self._calls(rows, batch_size, ())])

    def forward(self, rows: Rows) -> Callable[[Any], Any]:
        """It goes through batches of one size, as a model may rely on knowing that size."""
        run = Evaluation(self._objective, eager=False)._function(rows, _usual_batch_size(rows), ())
        graph = run.graph.as_graph_def()  # type: ignore[attr-defined]
        if any("PyFunc" in node.op for node in nodes(graph)):
            raise InputError("The model calls Python through py_function, which a graph cannot hold.")

        def outputs(inputs: Any) -> Any:
            count = tf.shape(tf.nest.flatten(inputs)[0], tf.int64)[0]
            return run(Batch(inputs, (), ()), tf.constant(0, tf.int64), count)[0]

        return outputs

    def evaluate(self, rows: Rows, batch_size: int | None) -> Callable[[], dict[str, Any]]:
        """Makes the pass, and returns the function that finishes its figures."""
        objective = self._objective
        sample = objective.sample_outputs(rows)
        objective.check_labels(rows, sample)
        fits = len(rows) * values_per_row(sample) <= MOST_KEPT_OUTPUTS
        exact = tuple(name for name, metric in objective.metrics.items() if fits and metric.exact)
        totals, parts = None, []
        for outputs, sums in self._calls(rows, batch_size, exact):
            totals = add_on_host(totals, sums)
            if exact:
                parts.append(outputs)
        kept = None
        if exact:
            counted = rows.host.weights > 0 if tf.is_tensor(rows.tensors.weights) else np.ones(len(rows), bool)
            kept = tf.nest.map_structure(lambda array: array[counted], (rows.host.labels, _joined(parts)))
        return lambda: objective.figures(totals, kept)

    def _calls(self, rows: Rows, batch_size: int | None, without: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
        if batch_size is None:
            batch_size = min(_usual_batch_size(rows), 1 << (len(rows) - 1).bit_length())
        require_whole("batch_size", batch_size)
        key = (rows.layout, batch_size, without)
        if key not in self._functions:
            self._functions[key] = self._function(rows, batch_size, without)
        run = self._functions[key]
        by_outputs = _MOST_OUTPUTS_PER_CALL // (batch_size * values_per_row(self._objective.sample_outputs(rows)))
        span = batch_size * min(max(1, by_outputs), _MOST_BATCHES_PER_CALL)
        with state_kept(self._objective.model):
            for start in range(0, len(rows), span):
                stop = min(start + span, len(rows))
                try:
                    yield run(rows.tensors, tf.constant(np.int64(start)), tf.constant(np.int64(stop)))
                except tf.errors.InvalidArgumentError as error:
                    raise misfit(error) from error

    def _function(self, rows: Rows, batch_size: int, without: tuple[str, ...]) -> Callable[..., Any]:
        """One trace serves any number of rows. It sums all the metrics but those named in `without`."""
        objective = self._objective
        has_labels = rows.has_labels  # Not `rows` itself, whose data the cached function would keep alive.
        zeros = objective.zero_sums(rows) if has_labels else {}
        zeros = {name: part for name, part in zeros.items() if name not in without}
        sample = objective.sample_outputs(rows)

        def score(batch: Batch, counted: tf.Tensor, sums: Any, index: tf.Tensor) -> tuple[Any, Any]:
            # Negative steps give an evaluation seeds that training never uses.
            outputs = objective.outputs(batch.inputs, False, -1 - index)
            if has_labels:
                total_loss = objective.total_loss(batch, outputs, counted)
                sums = add_on_device(sums, objective.sums(batch, outputs, total_loss, counted, without))
            return tf.nest.flatten(outputs), sums

        def run(data: Batch, start: tf.Tensor, stop: tf.Tensor) -> tuple[Any, Any]:
            def advance(index: tf.Tensor, stores: list[tf.TensorArray], sums: Any) -> tuple[Any, ...]:
                at = start + index * batch_size + tf.range(batch_size, dtype=tf.int64)
                # The last batch is filled up with rows from the start, which are not counted.
                outputs, sums = score_batch(data.take(at % stop), at < stop, sums, at[0] // batch_size)
                place = tf.cast(index, tf.int32)
                return index + 1, [store.write(place, part) for store, part in zip(stores, outputs, strict=True)], sums

            batches = (stop - start - 1) // batch_size + 1
            stores = [
                tf.TensorArray(part.dtype, tf.cast(batches, tf.int32), element_shape=[batch_size, *part.shape[1:]])
                for part in tf.nest.flatten(sample)
            ]
            state = (tf.constant(0, tf.int64), stores, zeros)
            _, stores, sums = tf.while_loop(lambda index, *_: index < batches, advance, state, parallel_iterations=1)
            return tf.nest.pack_sequence_as(sample, [store.concat()[: stop - start] for store in stores]), sums

        if self._eager:
            score_batch = score
            return run
        whole = tf.TensorSpec([], tf.int64)
        sums = tf.nest.map_structure(tf.TensorSpec.from_tensor, zeros)
        score_batch = trace(score, rows.tensors.specs(batch_size), tf.TensorSpec([batch_size], tf.bool), sums, whole)
        return trace(run, rows.tensors.specs(None), whole, whole)


def _usual_batch_size(rows: Rows) -> int:
    return min(_MOST_ROWS_PER_BATCH, max(1, _MOST_INPUTS_PER_BATCH // values_per_row(rows.tensors.inputs)))


def values_per_row(tensors: Any) -> int:
    return max(1, sum(math.prod(tensor.shape[1:]) for tensor in tf.nest.flatten(tensors)))


def _joined(parts: list[Any]) -> Any:
    return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *parts)
