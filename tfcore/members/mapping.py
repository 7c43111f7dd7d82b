"""Running code that was written for one model on every member."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ..graphs.tracing import nodes


def by_member(tensors: Any, members: int) -> Any:
    """From `[members * rows, ...]` to `[members, rows, ...]`."""
    return tf.nest.map_structure(lambda t: tf.reshape(t, [members, t.shape[0] // members, *t.shape[1:]]), tensors)


def mapped(function: Callable[[Any], Any], tensors: Any) -> Any:
    """Over the first axis. Eagerly it is a plain loop, which can be debugged and traces nothing."""
    return in_turn(function, tensors) if tf.executing_eagerly() else tf.vectorized_map(function, tensors, warn=False)


def mapped_with_gradients(function: Callable[[Any], Any], tensors: Any) -> Any:
    """`vectorized_map` would put the ordinary gradient in the place of a `tf.custom_gradient`."""
    results = mapped(function, tensors)
    traced = () if tf.executing_eagerly() else nodes(tf.compat.v1.get_default_graph().as_graph_def())
    is_custom = any(node.op == "IdentityN" and "_gradient_op_type" in node.attr for node in traced)
    return in_turn(function, tensors) if is_custom else results


def in_turn(function: Callable[[Any], Any], tensors: Any) -> Any:
    members = range(tf.nest.flatten(tensors)[0].shape[0])
    results = [function(tf.nest.map_structure(lambda t, at=at: t[at], tensors)) for at in members]
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)
