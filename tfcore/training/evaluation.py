"""Evaluation and prediction: one pass over rows that changes no variable."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..backends.backend import Backend, Compiled
from ..backends.choice import GRAPH
from ..data.rows import Batch, Rows
from ..distribute.devices import Devices
from ..distribute.sharding import map_over_replicas
from ..errors import InputError, require_whole
from ..graphs.analysis import has_side_effects, largest_tensor, nodes
from ..graphs.tracing import specs_of
from ..metrics.metric import Examples, add_on_device, add_on_host
from ..modules.variables import named_variables, restoring_state
from ..typing import Arrays, MetricState, MetricValues, Tensors
from .objective import Objective, reporting_bad_rows

_DEFAULT_BATCH_SIZE, _MAX_INPUTS_PER_BATCH = 512, 2**19
# A narrow model gets more rows, up to this many values in a layer, because each op takes a while to start.
_MAX_BATCH_SIZE, _VALUES_PER_LAYER = 4096, 2**18
# A call ends, and its float32 sums move to the host, after this many batches or output values.
_MAX_BATCHES_PER_CALL, _MAX_OUTPUTS_PER_CALL = 128, 2**24
# Exact metrics need every output in memory.
_MAX_KEPT_OUTPUTS = 2**26
# The largest tensor of a model that must see all the rows at once.
_MAX_VALUES_AT_ONCE = 2**28
MIXES_ROWS = "Outside training, a row's output, loss or metric depends on the other rows of its batch"
_BATCH_FIX = "use stored statistics when `training` is False, or pass batch_size"

# A model's outputs as NumPy arrays, in the structure that it returns, which only its author knows.
type Predictions = Any
type ScoreFunction = Compiled[tuple[Tensors, MetricState]]


class Batching(NamedTuple):
    """How an evaluation cuts rows into batches."""

    size: int
    # Padded batches have one shape, and may be spread over replicas.
    is_padded: bool = True
    is_all_rows: bool = False


class Evaluator:
    """Computes a model's outputs and metrics.

    Its methods take rows in `parts`: a list of one for arrays, or an iterator for a dataset.

    Args:
      mixes_rows: says whether a row's result depends on its batch, as with batch statistics. Then no batch is padded,
        and by default all the rows form one.
    """

    def __init__(
        self, objective: Objective, devices: Devices, backend: Backend, mixes_rows: Callable[[Rows], bool]
    ) -> None:
        self._objective, self._devices, self._backend, self._mixes_rows = objective, devices, backend, mixes_rows
        self._functions: dict[tuple[str, Batching, tuple[str, ...]], ScoreFunction] = {}

    def evaluate(self, parts: Iterable[Rows], batch_size: int | None) -> Callable[[], MetricValues]:
        """Scores the rows, and returns a function that computes the metrics, so that unread ones cost nothing."""
        objective, room = self._objective, _MAX_KEPT_OUTPUTS
        totals: MetricState = {}
        kept: list[list[Examples]] = []
        for rows, batching in self._with_batching(parts, batch_size):
            room -= self._count_outputs(rows) * _values_per_row(objective.dry_runs[rows.layout].outputs)
            exact = tuple(name for name, metric in objective.metrics.items() if room >= 0 and metric.exact)
            # A dataset may yet outgrow the room, and would then need the sums of its earlier parts.
            outputs, sums = self._score(rows, batching, exact if isinstance(parts, list) else (), bool(exact))
            totals, kept = add_on_host(totals, sums), [*kept, self._examples(rows, outputs)] if exact else []
        return lambda: objective.metric_values(totals, concatenate(kept) if kept else None)

    def predict(self, parts: Iterable[Rows], batch_size: int | None) -> Predictions:
        batched = self._with_batching(parts, batch_size)
        return concatenate([self._in_row_order(rows, self._score(rows, how, (), True)[0]) for rows, how in batched])

    def predict_function(self, rows: Rows) -> Callable[[Tensors], Tensors]:
        """Returns `predict` as graph ops. It goes through batches of one size, as a model may rely on knowing that."""
        if self._mixes_rows(rows):
            raise InputError(f"{MIXES_ROWS}; use stored statistics when `training` is False.")
        score = self._compile(GRAPH, rows, Batching(_limited(_DEFAULT_BATCH_SIZE, rows), is_padded=False), ())
        if score.traced and any("PyFunc" in node.op for node in nodes(score.traced.graph.as_graph_def())):
            raise InputError("The model calls Python through py_function, which a graph cannot hold.")

        def predict(inputs: Tensors) -> Tensors:
            count = tf.shape(tf.nest.flatten(inputs)[0], tf.int64)[0]
            return score(Batch(inputs, (), ()), tf.constant(0, tf.int64), count)[0]

        return predict

    def _with_batching(self, parts: Iterable[Rows], batch_size: int | None) -> Iterator[tuple[Rows, Batching]]:
        if batch_size is not None:
            require_whole("batch_size", batch_size)
        mixes: dict[str, bool] = {}
        for rows in parts:
            if rows.layout not in mixes:
                mixes[rows.layout] = self._mixes_rows(rows)
            if not mixes[rows.layout]:
                yield rows, Batching(batch_size or self._default_batch_size(rows))
            elif batch_size or isinstance(parts, list):
                yield rows, Batching(batch_size or len(rows), is_padded=False, is_all_rows=not batch_size)
            else:
                raise InputError(f"{MIXES_ROWS}, so a dataset's order would decide its scores; {_BATCH_FIX}.")

    def _score(
        self, rows: Rows, batching: Batching, skipped: tuple[str, ...], keep_outputs: bool
    ) -> tuple[list[Arrays], MetricState]:
        """Returns the outputs of each call, if asked, and the totals of the metrics that are not `skipped`."""
        outputs: list[Arrays] = []
        totals: MetricState = {}
        with restoring_state(self._objective.model):
            for call_batching, arguments in self._calls(rows, batching):
                key = rows.layout, call_batching, skipped
                if key not in self._functions:
                    self._functions[key] = self._compile(self._backend, rows, call_batching, skipped)
                with reporting_bad_rows():
                    call_outputs, sums = self._functions[key](*arguments)
                totals = add_on_host(totals, sums)
                if keep_outputs:
                    outputs.append(tf.nest.map_structure(np.asarray, call_outputs))
        return outputs, totals

    def _calls(self, rows: Rows, batching: Batching) -> Iterator[tuple[Batching, tuple[Tensors, ...]]]:
        """Yields the batching and the arguments of each call of the compiled function."""
        batch_outputs = batching.size * _values_per_row(self._objective.dry_runs[rows.layout].outputs)
        batches = min(max(1, _MAX_OUTPUTS_PER_CALL // batch_outputs), _MAX_BATCHES_PER_CALL)
        span = batching.size * (batches if batching.is_padded else 1)
        for start in range(0, len(rows), span):
            stop = min(start + span, len(rows))
            data, offset = (rows.take(slice(start, stop)), start) if rows.is_large else (rows.on(self._devices), 0)
            bounds = map(tf.constant, np.array([start, stop]) - offset)
            yield batching if batching.is_padded else batching._replace(size=stop - start), (data, *bounds)

    def _score_batch(
        self, batch: Batch, mask: tf.Tensor, step: tf.Tensor, batching: Batching, skipped: tuple[str, ...]
    ) -> tuple[Tensors, MetricState]:
        objective = self._objective

        def forward(inputs: Tensors) -> Tensors:
            return objective.outputs(inputs, training=False, step=step)

        if batching.is_padded:
            outputs = map_over_replicas(forward, batch.inputs, objective.sub_batches, self._devices)
        else:
            outputs = forward(batch.inputs)
        if not tf.nest.flatten(batch.labels):
            return outputs, {}
        loss_sum = objective.loss_sum(batch, outputs, mask, training=False)
        return outputs, objective.metric_state(batch, outputs, loss_sum, mask, skipped)

    def _compile(self, backend: Backend, rows: Rows, batching: Batching, skipped: tuple[str, ...]) -> ScoreFunction:
        """Returns a function of `(data, start, stop)` that scores those rows, however many, batch by batch."""
        size, index = batching.size, tf.TensorSpec([], tf.int64)
        sample_outputs, zeros = self._objective.dry_runs[rows.layout]
        zeros = {name: sums for name, sums in zeros.items() if name not in skipped}

        def score(batch: Batch, mask: tf.Tensor, totals: MetricState, number: tf.Tensor) -> tuple[Tensors, MetricState]:
            # Negative steps give an evaluation seeds that training never uses.
            outputs, sums = self._score_batch(batch, mask, -1 - number, batching, skipped)
            return tf.nest.flatten(outputs), add_on_device(totals, sums)

        mask_spec = tf.TensorSpec([size], tf.bool)
        score_batch = backend.compile(score, rows.arrays.specs(size), mask_spec, specs_of(zeros), index)
        graph = score_batch.traced.graph if score_batch.traced else None
        if graph and batching.is_all_rows and largest_tensor(graph, size) > _MAX_VALUES_AT_ONCE:
            raise InputError(f"{MIXES_ROWS}, and {size:,} rows are too many for one batch; {_BATCH_FIX}.")
        at_once = 2 if graph and not has_side_effects(graph) else 1

        def score_rows(data: Batch, start: tf.Tensor, stop: tf.Tensor) -> tuple[Tensors, MetricState]:
            def body(done: tf.Tensor, stores: list[tf.TensorArray], totals: MetricState) -> tuple[Tensors, ...]:
                at = start + done * size + tf.range(size, dtype=tf.int64)
                # The last batch is padded with rows from the start, which are masked.
                outputs, totals = score_batch(data.take(at % stop), at < stop, totals, at[0] // size)
                slot = tf.cast(done, tf.int32)
                return done + 1, [store.write(slot, part) for store, part in zip(stores, outputs, strict=True)], totals

            batches = (stop - start - 1) // size + 1
            stores = [
                tf.TensorArray(part.dtype, tf.cast(batches, tf.int32), element_shape=[size, *part.shape[1:]])
                for part in tf.nest.flatten(sample_outputs)
            ]
            first = tf.constant(0, tf.int64), stores, zeros
            _, stores, totals = tf.while_loop(lambda done, *_: done < batches, body, first, parallel_iterations=at_once)
            outputs = [store.concat()[: stop - start] for store in stores]
            return tf.nest.pack_sequence_as(sample_outputs, outputs), totals

        return backend.compile(score_rows, rows.arrays.specs(None), index, index)

    def _default_batch_size(self, rows: Rows) -> int:
        variables = named_variables(self._objective.model).values()
        widest = max((size for variable in variables for size in variable.shape), default=1)
        wanted = min(max(_VALUES_PER_LAYER >> (widest - 1).bit_length(), _DEFAULT_BATCH_SIZE), _MAX_BATCH_SIZE)
        return min(_limited(wanted, rows), 1 << (len(rows) - 1).bit_length())

    def _count_outputs(self, rows: Rows) -> int:
        return len(rows)

    def _in_row_order(self, rows: Rows, outputs: list[Arrays]) -> Predictions:
        return concatenate(outputs)

    def _examples(self, rows: Rows, outputs: list[Arrays]) -> list[Examples]:
        """Returns what exact metrics need, for each sub-batch."""
        return [weighted_examples(rows, np.arange(len(rows)), rows.weights, concatenate(outputs))]


def weighted_examples(rows: Rows, indices: np.ndarray, weights: np.ndarray | None, outputs: Arrays) -> Examples:
    """Returns those of the rows at `indices` whose weight is above 0. `outputs` has a row for each index."""
    kept = slice(len(indices)) if weights is None else np.flatnonzero(weights[indices])
    return Examples(
        tf.nest.map_structure(lambda array: array[indices[kept]], rows.arrays.labels),
        tf.nest.map_structure(lambda array: array[kept], outputs),
        weights[indices[kept]] if weights is not None and rows.arrays.is_weighted else np.empty(0),
    )


def concatenate(parts: Sequence[object], axis: int = 0) -> Predictions:
    """Concatenates the corresponding arrays of nests that have one structure."""
    return tf.nest.map_structure(lambda *arrays: np.concatenate(arrays, axis), *parts)


def _limited(batch_size: int, rows: Rows) -> int:
    return min(batch_size, max(1, _MAX_INPUTS_PER_BATCH // _values_per_row(rows.arrays.inputs)))


def _values_per_row(tensors: Tensors) -> int:
    return max(1, sum(math.prod(tensor.shape[1:]) for tensor in tf.nest.flatten(tensors)))
