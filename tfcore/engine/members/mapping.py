"""Running code that was written for one model on every member."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def by_member(tensors: Any, members: int) -> Any:
    """From `[members * rows, ...]` to `[members, rows, ...]`."""
    return tf.nest.map_structure(lambda t: tf.reshape(t, [members, t.shape[0] // members, *t.shape[1:]]), tensors)


def mapped(function: Callable[[Any], Any], tensors: Any) -> Any:
    """Over the first axis. Eagerly it is a plain loop, which can be debugged and traces nothing."""
    if not tf.executing_eagerly():
        return tf.vectorized_map(function, tensors, warn=False)
    members = range(len(tf.nest.flatten(tensors)[0]))
    results = [function(tf.nest.map_structure(lambda t, at=at: t[at], tensors)) for at in members]
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)
