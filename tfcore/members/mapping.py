"""Running code that was written for one model on every member."""

from collections.abc import Callable

import tensorflow as tf

from ..graphs.analysis import nodes
from ..tf_internals import has_custom_gradient


def split_by_member[Structure](tensors: Structure, members: int) -> Structure:
    """Reshapes `[members * rows, ...]` to `[members, rows, ...]`."""
    return tf.nest.map_structure(lambda t: tf.reshape(t, [members, t.shape[0] // members, *t.shape[1:]]), tensors)


def map_members[Slice, Result](function: Callable[[Slice], Result], tensors: Slice) -> Result:
    """Maps `function` over the first axis: with `tf.vectorized_map`, or eagerly in a loop that can be debugged."""
    return _loop(function, tensors) if tf.executing_eagerly() else tf.vectorized_map(function, tensors, warn=False)


def map_members_differentiably[Slice, Result](function: Callable[[Slice], Result], tensors: Slice) -> Result:
    """Does the same, but in a loop if there is a `tf.custom_gradient`, which `tf.vectorized_map` would lose."""
    results = map_members(function, tensors)
    traced = () if tf.executing_eagerly() else nodes(tf.compat.v1.get_default_graph().as_graph_def())
    return _loop(function, tensors) if any(map(has_custom_gradient, traced)) else results


def _loop[Slice, Result](function: Callable[[Slice], Result], tensors: Slice) -> Result:
    members = range(tf.nest.flatten(tensors)[0].shape[0])
    results = [function(tf.nest.map_structure(lambda t, at=at: t[at], tensors)) for at in members]
    return tf.nest.map_structure(lambda *parts: tf.stack(parts), *results)
