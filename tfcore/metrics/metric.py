"""The `Metric` class, the mean of a per-example function, and making and adding metric state."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError, require_callable
from ..tf_internals import fusion_barrier
from ..typing import LabelCheck, MetricState, MetricValues, PerExampleFunction, Tensors


class Examples(NamedTuple):
    """Every row of an evaluation that has a weight above 0. `weights` is empty if the data has none."""

    labels: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray


@dataclasses.dataclass(frozen=True)
class Metric:
    """A metric, as sums of a fixed shape and a function that computes the result from their totals.

    The sums are added up over batches, replicas and workers, so a metric needs no code for merging. To add a built-in
    one, write a function that returns a `Metric`, as `accuracy` does, and list it in `tfcore/__init__.pyi`.

    Attributes:
      sums: TensorFlow ops from a batch's `(labels, outputs, mask)` to a tensor, or a dict or tuple of them. It must
        leave out the rows where the bool `[batch]` mask is false. If it also names `weights`, it gets the example
        weights, float32 `[batch]`.
      finish: from the totals, as NumPy values in the same structure, to the result. For several results it returns a
        dict, whose keys are appended to the metric's name.
      check: refuses labels that the metric cannot take, before training.
      exact: replaces `finish` in an evaluation that can keep all its outputs.
      is_built_in: spares it the checks of users' code, and lets the loop score several small batches as one. So it
        must take one tensor of outputs, treat each row alone, and without example weights have only integer sums.
      needs_logits: says, from the outputs' shape, whether the result would be wrong if they were probabilities.
    """

    sums: Callable[..., Tensors]
    finish: Callable[[Any], float | np.ndarray | MetricValues]
    check: LabelCheck | None = None
    exact: Callable[[Examples], MetricValues] | None = None
    is_built_in: bool = False
    needs_logits: Callable[[tf.Tensor], bool] = lambda outputs: False

    def batch_sums(self, labels: Tensors, outputs: Tensors, mask: tf.Tensor, weights: tf.Tensor | None) -> Tensors:
        """Calls `sums`. If the data has no `weights` and `sums` has no default for them, it gets ones."""
        parameter = inspect.signature(self.sums).parameters.get("weights")
        if parameter is None or (weights is None and parameter.default is not parameter.empty):
            return self.sums(labels, outputs, mask)
        return self.sums(labels, outputs, mask, weights=tf.cast(mask, tf.float32) if weights is None else weights)


def mean(per_example: PerExampleFunction) -> Metric:
    """The weighted mean of `per_example(labels, outputs)`. Without weights, bools and integers are summed exactly."""
    require_callable("A metric", per_example, "labels", "outputs")

    def sums(labels: Tensors, outputs: Tensors, mask: tf.Tensor, weights: tf.Tensor | None = None) -> Tensors:
        values = one_per_row(per_example(labels, outputs), mask.shape[0], "A metric")
        if weights is not None:
            return tf.reduce_sum(tf.where(mask, tf.cast(values, tf.float32) * weights, 0)), tf.reduce_sum(weights)
        values = tf.cast(values, tf.float32 if values.dtype.is_floating else tf.int64)
        return tf.reduce_sum(tf.where(mask, values, 0)), count(mask)

    return Metric(sums, ratio)


def ratio(totals: Iterable[np.number]) -> float:
    """Divides the first total by the second, or returns NaN if that is 0."""
    numerator, denominator = totals
    return float(numerator / denominator) if denominator else np.nan


def one_per_row(values: tf.Tensor, rows: int, source: str) -> tf.Tensor:
    """Returns `values` as `[rows]`. Any other size is refused, because it would broadcast into a wrong result."""
    values = tf.convert_to_tensor(values)
    if not any(values.shape.is_compatible_with(shape) for shape in ([rows], [rows, 1])):
        raise InputError(
            f"{source} returned shape {values.shape} for {rows} rows; return one value per example, "
            "and check that labels and outputs have the same shape."
        )
    return tf.reshape(values, [rows])


def count(conditions: tf.Tensor) -> tf.Tensor:
    """Returns how many are true, as int64."""
    return tf.reduce_sum(tf.cast(conditions, tf.int64))


def bincount(bins: tf.Tensor, mask: tf.Tensor, size: int, weights: tf.Tensor | None) -> tf.Tensor:
    """Returns `[size]`: how often each index is among the unmasked `bins`, in int64, or else their total `weights`.

    XLA merges this with the addition to the running total, so it costs a write per row and not one per bin.
    """
    bins = tf.where(mask, bins, -1)
    if bins.shape.rank == 2 and bins.shape[0] > 1:
        # Fused with the flattening, the arithmetic behind the bins would lose its rows, and up to 90% of its speed.
        bins = fusion_barrier(bins)
    amounts = tf.ones(bins.shape, tf.int64) if weights is None else tf.broadcast_to(weights, bins.shape)
    return tf.math.unsorted_segment_sum(tf.reshape(amounts, [-1]), tf.reshape(bins, [-1]), size)


def zeros_like(sums: MetricState) -> MetricState:
    """Returns the state before any batch, in float32 and int64."""
    return tf.nest.map_structure(lambda s: tf.zeros(s.shape, tf.float32 if s.dtype.is_floating else tf.int64), sums)


def add_on_device(totals: MetricState, sums: MetricState) -> MetricState:
    """Returns `totals + sums`. A metric that `sums` lacks keeps its total."""

    def add(total: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
        part = tf.cast(part, total.dtype)
        if total.shape.rank != 2:
            return total + part
        # A vectorised bincount is made flat and then reshaped. Only if it is added flat does XLA update it in place.
        return tf.reshape(tf.reshape(total, [-1]) + tf.reshape(part, [-1]), total.shape)

    return totals | tf.nest.map_structure(add, {name: totals[name] for name in sums}, sums)


def add_on_host(totals: MetricState, sums: MetricState) -> MetricState:
    """Returns `totals + sums` as float64 and int64 arrays. `totals` is empty at first."""

    def widen(part: tf.Tensor) -> np.ndarray:
        array = np.asarray(part)
        return array.astype(np.float64) if array.dtype.kind == "f" else array

    sums = tf.nest.map_structure(widen, sums)
    return tf.nest.map_structure(np.add, totals, sums) if totals else sums
