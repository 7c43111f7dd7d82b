"""One pass over rows that changes nothing: the model's outputs, and the sums of its metrics."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.rows import Batch, Rows
from ..distribute.devices import Devices
from ..distribute.sharding import spread_outputs
from ..errors import InputError, require_whole
from ..graphs.tracing import has_effects, largest_tensor, nodes, trace
from ..metrics.metric_state import add_on_device, add_on_host
from ..modules.variables import named_variables, state_kept
from .objective import Objective, misfit

_USUAL_ROWS, _MAX_INPUTS_PER_BATCH = 512, 2**19
# A narrow model gets more rows, up to this many values in a layer, because each op takes a while to start.
_MAX_ROWS, _VALUES_PER_LAYER = 4096, 2**18
# A call ends, and its float32 sums move to the host, after this many batches or output values.
_MAX_BATCHES_PER_CALL, _MAX_OUTPUTS_PER_CALL = 128, 2**24
_MAX_KEPT_OUTPUTS = 2**26
# The largest tensor of a model that must see all the rows at once.
_MAX_VALUES_AT_ONCE = 2**28
MIXES_ROWS = "Outside training, a row's output, loss or metric depends on the other rows of its batch"
_BATCH_FIX = "use stored statistics when `training` is False, or pass batch_size"


class Batching(NamedTuple):
    """How rows are cut into batches. Unpadded ones are not spread over replicas, and a single one has all the rows."""

    batch_size: int
    is_unpadded: bool = False
    is_single: bool = False


class Evaluation:
    """Runs as a plain graph: large forward batches gain too little from XLA to repay the compilation.

    It takes rows in `pieces`: a list of one, or all that a dataset gives. Where `mixes_rows` says that a row's
    result depends on its batch, as with batch statistics, no batch is padded, and by default there is only one.
    """

    def __init__(
        self, objective: Objective, devices: Devices, lanes: int, eager: bool, mixes_rows: Callable[[Rows], bool]
    ) -> None:
        self._mixes_rows = mixes_rows
        self._objective, self._devices, self._lanes, self._eager = objective, devices, lanes, eager
        self._functions: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def predict(self, pieces: Iterable[Rows], batch_size: int | None) -> Any:
        batchings = self._with_batching(pieces, batch_size)
        return joined(
            [self._in_row_order(rows, self._pass(rows, batching, (), True)[0]) for rows, batching in batchings]
        )

    def forward(self, rows: Rows) -> Callable[[Any], Any]:
        """It goes through batches of one size, as a model may rely on knowing that size."""
        if self._mixes_rows(rows):
            raise InputError(f"{MIXES_ROWS}; use stored statistics when `training` is False.")
        run = self._function(rows, _fitting(_USUAL_ROWS, rows), (), is_spread=False, is_traced=True)
        graph = run.graph.as_graph_def()  # type: ignore[attr-defined]
        if any("PyFunc" in node.op for node in nodes(graph)):
            raise InputError("The model calls Python through py_function, which a graph cannot hold.")

        def outputs(inputs: Any) -> Any:
            count = tf.shape(tf.nest.flatten(inputs)[0], tf.int64)[0]
            return run(Batch(inputs, (), ()), tf.constant(0, tf.int64), count)[0]

        return outputs

    def evaluate(self, pieces: Iterable[Rows], batch_size: int | None) -> Callable[[], dict[str, Any]]:
        """Makes the pass, and returns the function that finishes its figures."""
        objective, totals, kept, room = self._objective, None, list[Any](), _MAX_KEPT_OUTPUTS
        for rows, batching in self._with_batching(pieces, batch_size):
            sample = objective.sample_outputs(rows)
            room -= self._scored_rows(rows) * values_per_row(sample)
            exact = tuple(name for name, metric in objective.metrics.items() if room >= 0 and metric.exact)
            # A dataset may yet outgrow the room, and would then need the sums of its earlier pieces.
            outputs, sums = self._pass(rows, batching, exact if isinstance(pieces, list) else (), bool(exact))
            totals, kept = add_on_host(totals, sums), [*kept, self._counted(rows, outputs)] if exact else []
        return lambda: objective.figures(totals, joined(kept) if kept else None)

    def _with_batching(self, pieces: Iterable[Rows], batch_size: int | None) -> Iterator[tuple[Rows, Batching]]:
        if batch_size is not None:
            require_whole("batch_size", batch_size)
        checked: dict[str, bool] = {}
        for rows in pieces:
            if rows.layout not in checked:
                checked[rows.layout] = self._mixes_rows(rows)
            if not checked[rows.layout]:
                yield rows, Batching(batch_size or self._batch_size(rows))
            elif batch_size or isinstance(pieces, list):
                yield rows, Batching(batch_size or len(rows), is_unpadded=True, is_single=not batch_size)
            else:
                raise InputError(f"{MIXES_ROWS}, so a dataset's order would decide its scores; {_BATCH_FIX}.")

    def _pass(self, rows: Rows, batching: Batching, without: tuple[str, ...], keeps: bool) -> tuple[Any, Any]:
        """The outputs of each call, if it `keeps` them, and the sums of all the metrics but those in `without`."""
        parts, totals = [], None
        with state_kept(self._objective.model):
            for size, arguments in self._calls(rows, batching):
                key = (rows.layout, size, without, batching.is_unpadded, batching.is_single)
                if key not in self._functions:
                    self._functions[key] = self._function(
                        rows, size, without, not batching.is_unpadded, not self._eager, batching.is_single
                    )
                try:
                    outputs, sums = self._functions[key](*arguments)
                except tf.errors.InvalidArgumentError as error:
                    raise misfit(error) from error
                totals = add_on_host(totals, sums)
                parts += [tf.nest.map_structure(np.asarray, outputs)] * keeps
        return parts, totals

    def _scored_rows(self, rows: Rows) -> int:
        return len(rows)

    def _in_row_order(self, rows: Rows, outputs: list[Any]) -> Any:
        return joined(outputs)

    def _counted(self, rows: Rows, outputs: list[Any]) -> Any:
        return counted_rows(rows, np.arange(len(rows)), rows.weights, joined(outputs))

    def _batch_size(self, rows: Rows) -> int:
        variables = named_variables(self._objective.model).values()
        widest = max((size for variable in variables for size in variable.shape), default=1)
        wanted = min(max(_VALUES_PER_LAYER >> (widest - 1).bit_length(), _USUAL_ROWS), _MAX_ROWS)
        return min(_fitting(wanted, rows), 1 << (len(rows) - 1).bit_length())

    def _calls(self, rows: Rows, batching: Batching) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """The batch size and the arguments of each call."""
        size = batching.batch_size
        by_outputs = _MAX_OUTPUTS_PER_CALL // (size * values_per_row(self._objective.sample_outputs(rows)))
        span = size if batching.is_unpadded else size * min(max(1, by_outputs), _MAX_BATCHES_PER_CALL)
        for start in range(0, len(rows), span):
            stop = min(start + span, len(rows))
            data, skipped = (rows.take(slice(start, stop)), start) if rows.is_large else (rows.on(self._devices), 0)
            bounds = map(tf.constant, np.array([start, stop]) - skipped)
            yield stop - start if batching.is_unpadded else size, (data, *bounds)

    def _outputs(self, inputs: Any, step: tf.Tensor, is_spread: bool) -> Any:
        if is_spread:
            return spread_outputs(self._objective, self._devices, self._lanes, inputs, step)
        return self._objective.outputs(inputs, False, step)

    def _function(
        self,
        rows: Rows,
        batch_size: int,
        without: tuple[str, ...],
        is_spread: bool,
        is_traced: bool,
        is_single: bool = False,
    ) -> Callable[..., Any]:
        """One trace serves any number of rows. It sums all the metrics but those named in `without`."""
        objective = self._objective
        has_labels = rows.has_labels  # Not `rows` itself, whose data the cached function would keep alive.
        zeros = objective.zero_sums(rows) if has_labels else {}
        zeros = {name: part for name, part in zeros.items() if name not in without}
        sample = objective.sample_outputs(rows)

        def score(batch: Batch, counted: tf.Tensor, sums: Any, index: tf.Tensor) -> tuple[Any, Any]:
            # Negative steps give an evaluation seeds that training never uses.
            outputs = self._outputs(batch.inputs, -1 - index, is_spread)
            if has_labels:
                total_loss = objective.total_loss(batch, outputs, counted, False)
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
            _, stores, sums = tf.while_loop(
                lambda index, *_: index < batches, advance, state, parallel_iterations=at_once
            )
            return tf.nest.pack_sequence_as(sample, [store.concat()[: stop - start] for store in stores]), sums

        if not is_traced:
            score_batch, at_once = score, 1
            return run
        whole = tf.TensorSpec([], tf.int64)
        sums = tf.nest.map_structure(tf.TensorSpec.from_tensor, zeros)
        score_batch = trace(score, rows.host.specs(batch_size), tf.TensorSpec([batch_size], tf.bool), sums, whole)
        if is_single and largest_tensor(score_batch.graph, batch_size) > _MAX_VALUES_AT_ONCE:
            raise InputError(f"{MIXES_ROWS}, and {batch_size:,} rows are too many for one batch; {_BATCH_FIX}.")
        at_once = 1 if has_effects(score_batch.graph.as_graph_def()) else 2
        return trace(run, rows.host.specs(None), whole, whole)


def counted_rows(rows: Rows, places: np.ndarray, weights: np.ndarray | None, outputs: Any) -> tuple[Any, Any, Any]:
    """The labels, outputs and weights of those rows at `places` that count. The last is () for unweighted rows."""
    counted = slice(len(places)) if weights is None else np.flatnonzero(weights[places])
    labels = tf.nest.map_structure(lambda array: array[places[counted]], rows.host.labels)
    own = weights[places[counted]] if weights is not None and rows.host.is_weighted else ()
    return labels, tf.nest.map_structure(lambda array: array[counted], outputs), own


def _fitting(batch_size: int, rows: Rows) -> int:
    return min(batch_size, max(1, _MAX_INPUTS_PER_BATCH // values_per_row(rows.host.inputs)))


def values_per_row(tensors: Any) -> int:
    return max(1, sum(math.prod(tensor.shape[1:]) for tensor in tf.nest.flatten(tensors)))


def joined(parts: list[Any], axis: int = 0) -> Any:
    return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces, axis), *parts)
