"""Losses. Each gives one value per example; the Trainer owns the weights, the masks and the mean."""

import dataclasses
import re
from collections.abc import Callable

import tensorflow as tf

from .errors import InputError, require_range
from .labels import as_columns, check_classes, check_probabilities, check_same_size, class_ids, is_one_hot, output_width
from .typing import Arrays, LabelCheck, PerExampleFunction, Tensors


@dataclasses.dataclass(frozen=True)
class Loss:
    """A loss function, with what the Trainer needs to know of it.

    Attributes:
      per_example: from `(labels, outputs)` to `[batch]`.
      name: identifies it and its constants. A stored run resumes only with the same name.
      check: refuses labels that it cannot take, before training.
      classifies: says whether outputs are the logits of one class per row, so that accuracy and AUC apply.
      takes_logits: a model that ends in a softmax or a sigmoid is then refused.
    """

    per_example: PerExampleFunction
    name: str = "custom"
    check: LabelCheck | None = None
    classifies: Callable[[Tensors], bool] = lambda outputs: False
    takes_logits: bool = False

    def __call__(self, labels: Tensors, outputs: Tensors) -> tf.Tensor:
        """Returns the loss per example, for a user's loss that builds on it. It marks its arguments to be checked."""
        if tf.is_symbolic_tensor(labels) and tf.is_symbolic_tensor(outputs):
            labels, outputs = tf.identity_n([labels, outputs], name=f"tfcore_{self.name.partition('(')[0]}")
        return self.per_example(labels, outputs)


def wrapped_losses(graph: tf.Graph) -> list[tuple[Loss, tf.Tensor, tf.Tensor]]:
    """Returns each built-in loss that the traced code calls, with the labels and the outputs that it passes."""
    losses = {loss.__name__: loss for loss in (softmax_cross_entropy, sigmoid_cross_entropy, squared_error)}
    marks = [(re.search(f"tfcore_({'|'.join(losses)})[_0-9]*$", op.name), op) for op in graph.get_operations()]
    return [(losses[mark[1]](), op.inputs[0], op.inputs[1]) for mark, op in marks if mark and op.type == "IdentityN"]


def softmax_cross_entropy(label_smoothing: float = 0.0) -> Loss:
    """The cross-entropy of one class per row: `-sum(targets * log(softmax(logits)))`.

    Logits are `[batch, classes]`. Labels are class ids `[batch]`, or one-hot or soft `[batch, classes]`.

    Args:
      label_smoothing: makes the targets `one_hot * (1 - label_smoothing) + label_smoothing / classes`.
    """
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

    def check(labels: Arrays, logits: tf.Tensor) -> None:
        if output_width(logits) == 1:
            raise InputError("A softmax over one output is always 1; use tfcore.sigmoid_cross_entropy().")
        check_classes(labels, logits)

    name = f"softmax_cross_entropy({float(label_smoothing)})"
    return Loss(per_example, name, check, lambda logits: True, takes_logits=True)


def sigmoid_cross_entropy() -> Loss:
    """The binary cross-entropy: `-label * log(p) - (1 - label) * log(1 - p)`, where `p = sigmoid(logit)`.

    Logits are `[batch]` or `[batch, outputs]`, and labels, from 0 to 1, have the same size. Several outputs are
    separate yes/no questions, and the loss is their mean.
    """

    def per_example(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        targets = tf.cast(as_columns(labels), logits.dtype)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, as_columns(logits)), axis=1)

    return Loss(
        per_example,
        "sigmoid_cross_entropy",
        check_probabilities,
        lambda logits: output_width(logits) == 1,
        takes_logits=True,
    )


def squared_error() -> Loss:
    """The loss of a regression: `mean((outputs - labels)**2)` over a row. `[batch]` and `[batch, 1]` count as alike."""

    def per_example(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.square(as_columns(outputs) - tf.cast(as_columns(labels), outputs.dtype)), axis=1)

    return Loss(per_example, "squared_error", check_same_size)


def cross_entropy() -> Loss:
    """The default loss: `sigmoid_cross_entropy` for a model with one output, else `softmax_cross_entropy`."""
    sigmoid, softmax = sigmoid_cross_entropy(), softmax_cross_entropy()

    def per_example(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return (sigmoid if output_width(logits) == 1 else softmax).per_example(labels, logits)

    return Loss(per_example, "cross_entropy", check_classes, lambda logits: True, takes_logits=True)
