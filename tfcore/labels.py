"""The forms that class labels take: checked on the host, because XLA checks nothing, and decoded in the graph."""

import numpy as np
import tensorflow as tf

from .errors import InputError
from .typing import Arrays


def as_columns(values: tf.Tensor) -> tf.Tensor:
    """Returns `[batch]` as `[batch, 1]`, and any other shape as it is."""
    return values[:, None] if values.shape.rank == 1 else values


def classes_first(values: tf.Tensor) -> tf.Tensor:
    """Returns `[classes, batch]`. Ops are vectorised along the last axis, which a few classes do not fill."""
    return tf.transpose(as_columns(values))


def class_column(classes: int) -> np.ndarray:
    """Returns the class ids as a column, `[classes, 1]`."""
    return np.arange(classes, dtype=np.int32)[:, None]


def is_one_hot(labels: tf.Tensor | np.ndarray) -> bool:
    return len(labels.shape) == 2 and labels.shape[1] > 1


def class_ids(labels: tf.Tensor, width: int) -> tf.Tensor:
    """Returns int32 `[batch]`, for a model with `width` outputs. A soft label counts as its likeliest class."""
    if is_one_hot(labels):
        return argmax(tf.cast(labels, tf.float32))
    labels = tf.reshape(labels, [-1])
    return tf.cast(labels > 0.5 if width == 1 and labels.dtype.is_floating else labels, tf.int32)


def argmax(values: tf.Tensor) -> tf.Tensor:
    """Returns the int32 argmax of `[batch, classes]`. Unlike `tf.argmax`, it takes the first of ties on any device."""
    values, last = classes_first(values), values.shape[1] - 1
    if last == 1:  # A reduction over two values takes many times as long as comparing them.
        return 1 - tf.cast(values[0] >= values[1], tf.int32)
    is_largest = values >= tf.reduce_max(values, axis=0)
    return tf.reduce_min(tf.where(is_largest, class_column(last + 1), last), axis=0)


def output_width(outputs: tf.Tensor) -> int:
    """Returns the number of outputs per row, and refuses any shape but `[batch]` and `[batch, classes]`."""
    if not tf.is_tensor(outputs) or outputs.shape.rank not in (1, 2):
        found = f"shape {outputs.shape}" if tf.is_tensor(outputs) else f"a {type(outputs).__name__}"
        raise InputError(f"The model returned {found}, not [batch, classes]; reshape it or pass your own loss.")
    return as_columns(outputs).shape[1]


def check_classes(labels: Arrays, outputs: tf.Tensor) -> None:
    """Accepts one class per row: an id, a one-hot row, or a probability where the model has a single output."""
    width, labels = output_width(outputs), _numbers(labels)
    if width == 1:
        check_probabilities(labels, outputs)
    elif is_one_hot(labels):
        check_probabilities(labels, outputs)
        totals = labels.sum(axis=1)
        _refuse_any(abs(totals - 1) > 1e-3, totals, "in all, but one-hot labels must sum to 1")
    elif labels.size != len(labels):
        raise InputError(f"The labels have shape {labels.shape}; pass class ids [rows] or one-hot [rows, {width}].")
    else:
        wrong = (labels < 0) | (labels >= width)
        if labels.dtype.kind == "f":
            wrong |= labels != np.floor(labels)
        _refuse_any(wrong, labels, f"but the model has {width} outputs, so class ids run from 0 to {width - 1}")


def check_probabilities(labels: Arrays, outputs: tf.Tensor) -> None:
    """Accepts a label from 0 to 1 for each output."""
    check_same_size(labels, outputs)
    labels = _numbers(labels)
    rule = "but these labels must lie from 0 to 1 (for a regression, pass loss=tfcore.squared_error())"
    _refuse_any((labels < 0) | (labels > 1), labels, rule)


def check_same_size(labels: Arrays, outputs: tf.Tensor) -> None:
    """Accepts a number for each output."""
    width, labels = output_width(outputs), _numbers(labels)
    if labels.ndim > 2 or labels.size != len(labels) * width:
        raise InputError(f"The labels have shape {labels.shape} but the model has {width} outputs; they must match.")


def _numbers(labels: Arrays) -> np.ndarray:
    if not isinstance(labels, np.ndarray) or labels.dtype.kind not in "biuf":
        raise InputError("The labels must be one array of numbers; number the classes from 0, or pass your own loss.")
    return labels


def _refuse_any(wrong: np.ndarray, values: np.ndarray, rule: str) -> None:
    if wrong.any():
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        raise InputError(f"Row {at[0]} of the labels holds {values[at]:g}, {rule}.")
