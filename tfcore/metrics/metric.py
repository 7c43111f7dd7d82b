"""What a metric is, and those that count answers."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError, require_callable
from ..graphs.tracing import computed_apart
from ..labels import LabelCheck, as_columns, by_class, check_classes, class_ids, first_largest
from .metric_state import count, tally


@dataclasses.dataclass(frozen=True)
class Metric:
    """Sums of a fixed shape, and a function that finishes them.

    `sums(labels, outputs, counted)` runs in the graph on each batch and returns a tensor, or a dict or tuple of them.
    It must leave out the rows where the bool vector `counted` is false. If it also names `weights`, it gets the
    example weights, float32 `[batch]`. `finish(totals)` gets the totals as NumPy values and returns the figure, or a
    dict of figures whose keys are appended to the metric's name.
    """

    sums: Callable[..., Any]
    finish: Callable[[Any], Any]
    check: LabelCheck | None = None
    # Stands in for `finish` in an evaluation that can keep the labels, outputs and weights of all the counted rows.
    exact: Callable[[Any, Any, Any], Any] | None = None
    # A built-in metric needs no inspection. Each row adds its own to its sums, so several steps may be counted at once.
    is_built_in: bool = False
    # Given the outputs: would its figure be wrong if they were probabilities?
    needs_logits: Callable[[Any], bool] = lambda outputs: False

    def batch_sums(self, labels: Any, outputs: Any, counted: tf.Tensor, weights: tf.Tensor | None) -> Any:
        """`weights` is None if the data has none. A `sums` that has no default for them then gets ones."""
        parameter = inspect.signature(self.sums).parameters.get("weights")
        if parameter is None or (weights is None and parameter.default is not parameter.empty):
            return self.sums(labels, outputs, counted)
        return self.sums(labels, outputs, counted, weights=tf.cast(counted, tf.float32) if weights is None else weights)


def one_per_row(values: Any, rows: int, source: str) -> tf.Tensor:
    """`values` as `[rows]`. Any other shape is refused, because it would broadcast into a wrong figure."""
    values = tf.convert_to_tensor(values)
    if not any(values.shape.is_compatible_with(shape) for shape in ([rows], [rows, 1])):
        raise InputError(
            f"{source} returned shape {values.shape} for {rows} rows; return one value per example, "
            "and check that labels and outputs have the same shape."
        )
    return tf.reshape(values, [rows])


def ratio(totals: tuple[Any, Any]) -> float:
    numerator, denominator = totals
    return float(numerator / denominator) if denominator else np.nan


def mean(per_example: Callable[[Any, Any], tf.Tensor]) -> Metric:
    """The weighted mean of `per_example(labels, outputs)`. Without weights, bools and integers are summed exactly."""
    require_callable("A metric", per_example, "labels", "outputs")

    def sums(labels: Any, outputs: Any, counted: tf.Tensor, weights: tf.Tensor | None = None) -> tuple[tf.Tensor, ...]:
        values = one_per_row(per_example(labels, outputs), counted.shape[0], "A metric")
        if weights is not None:
            return tf.reduce_sum(tf.where(counted, tf.cast(values, tf.float32) * weights, 0)), tf.reduce_sum(weights)
        values = tf.cast(values, tf.float32 if values.dtype.is_floating else tf.int64)
        return tf.reduce_sum(tf.where(counted, values, 0)), count(counted)

    return Metric(sums, ratio)


def accuracy(from_logits: bool = True) -> Metric:
    """The weighted share of rows whose largest output is the label's. A single output says yes above probability 0.5.

    A row with NaN among its outputs is wrong.
    """

    def is_right(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.equal(*_truths_and_answers(labels, outputs, from_logits)) & _has_answer(outputs)

    return dataclasses.replace(
        mean(is_right), check=check_classes, is_built_in=True, needs_logits=_has_threshold(from_logits)
    )


def confusion(from_logits: bool = True) -> Metric:
    """Counts of rows, or their total weights, `[true class, answered class]`. Rows with NaN outputs are left out."""

    def sums(labels: tf.Tensor, outputs: tf.Tensor, counted: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
        classes = max(2, as_columns(outputs).shape[1])
        truths, answers = _truths_and_answers(labels, outputs, from_logits)
        cells = tally(truths * classes + answers, counted & _has_answer(outputs), classes**2, weights)
        # Added to a large float32 total one row at a time, weights would lose digits.
        return cells if weights is None else computed_apart(cells)

    def finish(cells: np.ndarray) -> np.ndarray:
        return cells.reshape(math.isqrt(cells.size), -1).copy()

    return Metric(sums, finish, check_classes, is_built_in=True, needs_logits=_has_threshold(from_logits))


def _has_threshold(from_logits: bool) -> Callable[[Any], bool]:
    return lambda outputs: from_logits and outputs.shape[1:].num_elements() == 1


def _has_answer(outputs: tf.Tensor) -> tf.Tensor:
    return ~tf.reduce_any(tf.math.is_nan(tf.cast(by_class(outputs), tf.float32)), axis=0)


def _truths_and_answers(labels: tf.Tensor, outputs: tf.Tensor, from_logits: bool) -> tuple[tf.Tensor, tf.Tensor]:
    outputs = as_columns(outputs)
    width = outputs.shape[1]
    answers = first_largest(outputs) if width > 1 else tf.cast(outputs[:, 0] > (0 if from_logits else 0.5), tf.int32)
    return class_ids(labels, width), answers
