"""Losses. Each gives one value per example; the Trainer owns the weights, the masks and the mean."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .errors import InputError, require_range
from .labels import (
    LabelCheck,
    as_columns,
    check_classes,
    check_same_size,
    check_shares,
    class_ids,
    is_one_hot,
    output_width,
)


@dataclasses.dataclass(frozen=True)
class Loss:
    per_example: Callable[[Any, Any], tf.Tensor]
    name: str = "custom"
    check: LabelCheck | None = None
    # Given the outputs: are they the logits of one class per row, so that accuracy and AUC mean something?
    classifies: Callable[[Any], bool] = lambda outputs: False
    takes_logits: bool = False

    def __call__(self, labels: Any, outputs: Any) -> tf.Tensor:
        """For a user's loss that builds on this one. It marks its arguments in the graph, so that they get checked."""
        if tf.is_symbolic_tensor(labels) and tf.is_symbolic_tensor(outputs):
            labels, outputs = tf.identity_n([labels, outputs], name=f"tfcore_{self.name.partition('(')[0]}")
        return self.per_example(labels, outputs)


def wrapped_losses(graph: tf.Graph) -> list[tuple[Loss, tf.Tensor, tf.Tensor]]:
    """Each built-in loss that the traced code calls, with the labels and the outputs that it passes."""
    losses = {loss.__name__: loss for loss in (softmax_cross_entropy, sigmoid_cross_entropy, squared_error)}
    marks = [(re.search(f"tfcore_({'|'.join(losses)})[_0-9]*$", op.name), op) for op in graph.get_operations()]
    return [(losses[mark[1]](), op.inputs[0], op.inputs[1]) for mark, op in marks if mark and op.type == "IdentityN"]


def softmax_cross_entropy(label_smoothing: float = 0.0) -> Loss:
    """For logits `[batch, classes]`, with class ids `[batch]` or one-hot labels `[batch, classes]`."""
    require_range("label_smoothing", label_smoothing, below=1)

    def per_example(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        classes = logits.shape[1]
        targets = labels if is_one_hot(labels) else tf.one_hot(class_ids(labels, classes), classes)
        targets = tf.cast(targets, logits.dtype)
        if label_smoothing:
            targets = targets * (1 - label_smoothing) + label_smoothing / classes
        # Written out because XLA fuses it better than TensorFlow's own op.
        shifted = logits - tf.stop_gradient(tf.reduce_max(logits, axis=1, keepdims=True))
        log_total = tf.math.log(tf.reduce_sum(tf.exp(shifted), axis=1))
        return log_total - tf.reduce_sum(tf.math.multiply_no_nan(shifted, targets), axis=1)

    def check(labels: Any, logits: Any) -> None:
        if output_width(logits) == 1:
            raise InputError("A softmax over one output is always 1; use tfcore.sigmoid_cross_entropy().")
        check_classes(labels, logits)

    name = f"softmax_cross_entropy({float(label_smoothing)})"
    return Loss(per_example, name, check, lambda logits: True, takes_logits=True)


def sigmoid_cross_entropy() -> Loss:
    """For one logit per row and labels from 0 to 1. Several logits are separate yes/no questions, averaged."""

    def per_example(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        targets = tf.cast(as_columns(labels), logits.dtype)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, as_columns(logits)), axis=1)

    return Loss(
        per_example, "sigmoid_cross_entropy", check_shares, lambda logits: output_width(logits) == 1, takes_logits=True
    )


def squared_error() -> Loss:
    """For a regression: the mean over a row's outputs. `[batch]` and `[batch, 1]` are taken as the same shape."""

    def per_example(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(as_columns(outputs) - tf.cast(as_columns(labels), outputs.dtype)), axis=1)

    return Loss(per_example, "squared_error", check_same_size)


def cross_entropy() -> Loss:
    """The default: sigmoid for a model with one output, softmax for any other."""
    sigmoid, softmax = sigmoid_cross_entropy(), softmax_cross_entropy()

    def per_example(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return (sigmoid if output_width(logits) == 1 else softmax).per_example(labels, logits)

    return Loss(per_example, "cross_entropy", check_classes, lambda logits: True, takes_logits=True)
