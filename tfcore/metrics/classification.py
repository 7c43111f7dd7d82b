"""Metrics of a classifier's predicted classes: accuracy and the confusion matrix."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ..labels import argmax, as_columns, check_classes, class_ids, classes_first
from ..tf_internals import fusion_barrier
from .metric import Metric, bincount, mean


def accuracy(from_logits: bool = True) -> Metric:
    """The weighted fraction of rows whose largest output is their label's.

    Outputs are `[batch, classes]`, and labels are class ids or one-hot. A tie goes to the first class, and a row with
    NaN among its outputs is wrong. A single output predicts class 1 above a probability of 0.5.

    Args:
      from_logits: False if the model returns probabilities.
    """

    def is_right(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.equal(*_true_and_predicted(labels, outputs, from_logits)) & _has_no_nan(outputs)

    needs_logits = _uses_threshold(from_logits)
    return dataclasses.replace(mean(is_right), check=check_classes, is_built_in=True, needs_logits=needs_logits)


def confusion(from_logits: bool = True) -> Metric:
    """The confusion matrix `[true class, predicted class]`: int64 counts of rows, or float64 totals of their weights.

    Classes are predicted as for `accuracy`. Rows with NaN outputs are left out.

    Args:
      from_logits: False if the model returns probabilities.
    """

    def sums(labels: tf.Tensor, outputs: tf.Tensor, mask: tf.Tensor, weights: tf.Tensor | None = None) -> tf.Tensor:
        classes = max(2, as_columns(outputs).shape[1])
        true, predicted = _true_and_predicted(labels, outputs, from_logits)
        cells = bincount(true * classes + predicted, mask & _has_no_nan(outputs), classes**2, weights)
        # Added to a large float32 total one row at a time, weights would lose digits.
        return cells if weights is None else fusion_barrier(cells)

    def finish(cells: np.ndarray) -> np.ndarray:
        return cells.reshape(math.isqrt(cells.size), -1).copy()

    return Metric(sums, finish, check_classes, is_built_in=True, needs_logits=_uses_threshold(from_logits))


def _uses_threshold(from_logits: bool) -> Callable[[tf.Tensor], bool]:
    """Only a single output is compared with a threshold. The largest of several is the same on either scale."""
    return lambda outputs: from_logits and outputs.shape[1:].num_elements() == 1


def _has_no_nan(outputs: tf.Tensor) -> tf.Tensor:
    return ~tf.reduce_any(tf.math.is_nan(tf.cast(classes_first(outputs), tf.float32)), axis=0)


def _true_and_predicted(labels: tf.Tensor, outputs: tf.Tensor, from_logits: bool) -> tuple[tf.Tensor, tf.Tensor]:
    outputs = as_columns(outputs)
    width = outputs.shape[1]
    predicted = argmax(outputs) if width > 1 else tf.cast(outputs[:, 0] > (0 if from_logits else 0.5), tf.int32)
    return class_ids(labels, width), predicted
