"""Copying a traced graph op by op, to inline its `tf.function` calls, to run a part of it, or to replace some ops."""

from collections.abc import Callable, Iterable, Sequence

import tensorflow as tf

from ..tf_internals import function_graph
from ..typing import ConcreteFunction, Tensors
from .analysis import ancestors, called_graphs, functions_in

# From an op and the copies of its inputs to the tensors that replace its outputs, or to None for a plain copy.
type RewriteRule = Callable[[tf.Operation, list[tf.Tensor]], Sequence[tf.Tensor] | None]
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inlined(traced: ConcreteFunction) -> ConcreteFunction:
    """Returns the same function, with the body of every `tf.function` that it calls in place of the call."""
    if not any(op.type in _CALLS for op in traced.graph.get_operations()):
        return traced
    specs, _ = traced.structured_input_signature

    def copy(*arguments: Tensors) -> Tensors:
        return tf.nest.pack_sequence_as(traced.structured_outputs, replay(traced, arguments))

    return tf.function(copy, autograph=False).get_concrete_function(*specs)


def replay(traced: ConcreteFunction, arguments: Tensors = (), rule: RewriteRule | None = None) -> list[tf.Tensor]:
    """Copies the ops of `traced` into the graph that is being traced, and returns its flat results."""
    for variable in traced.variables:
        tf.compat.v1.get_default_graph().watch_variable(variable)
    return _copy_body(traced.graph, [*tf.nest.flatten(arguments), *traced.captured_inputs], rule)


def copy_ops(
    graph: tf.Graph, arguments: Sequence[tf.Tensor], targets: Iterable[tf.Operation], rule: RewriteRule | None = None
) -> dict[tf.Operation, Sequence[tf.Tensor]]:
    """Copies the `targets` and all that they need, and returns the new outputs of each op."""
    made: dict[tf.Operation, Sequence[tf.Tensor]] = {
        placeholder.op: [argument] for placeholder, argument in zip(graph.inputs, arguments, strict=True)
    }
    # Control edges set only the order of copying. From that order, tf.function makes new ones.
    for op in ancestors(targets, with_control_edges=True):
        if op not in made and op.type != "NoOp":
            inputs = [made[tensor.op][tensor.value_index] for tensor in op.inputs]
            if op.type in _CALLS:
                made[op] = _copy_body(called_graphs(op)[0], inputs, rule)
            else:
                made[op] = (rule and rule(op, inputs)) or copy_op(op, inputs, rule)
    return made


def copy_op(
    op: tf.Operation, inputs: list[tf.Tensor], rule: RewriteRule | None = None, **changes: tf.compat.v1.AttrValue
) -> list[tf.Tensor]:
    """Copies one op, with `changes` to its attributes. `rule` applies inside its branches or its loop's body."""
    attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"} | changes
    for function in functions_in(attributes.values()):
        function.name = _copy_function(function_graph(op, function.name), rule)
    with tf.device(op.device or None):
        copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, name=op.name, attrs=attributes)
    for old, new in zip(op.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
    return list(copy.outputs)


def _copy_body(graph: tf.Graph, arguments: Sequence[tf.Tensor], rule: RewriteRule | None) -> list[tf.Tensor]:
    made = copy_ops(graph, arguments, [*(tensor.op for tensor in graph.outputs), *graph.control_outputs], rule)
    return [made[tensor.op][tensor.value_index] for tensor in graph.outputs]


def _copy_function(graph: tf.Graph, rule: RewriteRule | None) -> str:
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    function = tf.function(lambda *arguments: _copy_body(graph, arguments, rule), autograph=False)
    traced = function.get_concrete_function(*specs)
    traced.add_to_graph()
    return traced.name.decode()
