"""Names for the types that pass through tfcore. Importing this does not load TensorFlow."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import tensorflow as tf

# A value, or tuples, lists and dicts of values, as `tf.nest` handles them.
type Nest[T] = T | tuple[Nest[T], ...] | list[Nest[T]] | Mapping[str, Nest[T]]
type Tensors = Nest[tf.Tensor]
type Arrays = Nest[np.ndarray]
# Arrays under their names in a checkpoint, such as "model/layers/0/w".
type NamedArrays = dict[str, np.ndarray]
type ConcreteFunction = tf.types.experimental.ConcreteFunction

# From `(labels, outputs)` to one value per example. A loss may also take `training`.
type PerExampleFunction = Callable[..., tf.Tensor]
# Checks all the labels, given the model's outputs for a few rows, and raises an `InputError` if they do not fit.
type LabelCheck = Callable[[Arrays, Tensors], None]
# From `(step, steps)`, both float32 scalars, to a learning rate.
type ScheduleFunction = Callable[[tf.Tensor, tf.Tensor], tf.Tensor | float]
# Running sums by the name of their metric: tensors on the device, or arrays on the host.
type MetricState = dict[str, Tensors]
# Results by name. Most are floats; a confusion matrix, for one, is an array.
type MetricValues = dict[str, Any]

type PathLike = str | os.PathLike[str]
# The content of a JSON object, such as a run's manifest or summary.
type JsonObject = dict[str, Any]
