"""Copying a traced graph op by op, to inline its `tf.function` calls, to run a part of it, or to replace some ops."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tensorflow as tf

# From an op and the copies of its inputs to the tensors that replace its outputs, or to None for a plain copy.
Rule = Callable[[tf.Operation, list[tf.Tensor]], Sequence[tf.Tensor] | None]
_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def inlined(traced: Any) -> Any:
    """The same concrete function, with the body of every `tf.function` that it calls in place of the call."""
    if not any(op.type in _CALLS for op in traced.graph.get_operations()):
        return traced
    specs, _ = traced.structured_input_signature
    return tf.function(lambda *arguments: replay(traced, arguments), autograph=False).get_concrete_function(*specs)


def replay(traced: Any, arguments: Any = (), rule: Rule | None = None) -> Any:
    """Like calling the concrete function, but adds its own ops to the graph that is being traced."""
    for variable in traced.variables:
        tf.compat.v1.get_default_graph().watch_variable(variable)
    outputs = _copy_body(traced.graph, [*tf.nest.flatten(arguments), *traced.captured_inputs], rule)
    return tf.nest.pack_sequence_as(traced.structured_outputs, outputs)


def copy_ops(
    graph: tf.Graph, arguments: Sequence[tf.Tensor], targets: Iterable[tf.Operation], rule: Rule | None = None
) -> dict[tf.Operation, Sequence[tf.Tensor]]:
    """Copies the `targets` and all that they need, and returns the new outputs of each op."""
    made: dict[tf.Operation, Sequence[tf.Tensor]] = {
        placeholder.op: [argument] for placeholder, argument in zip(graph.inputs, arguments, strict=True)
    }
    # Control edges set only the order of copying. From that order, tf.function makes new ones.
    for op in ancestors(targets, with_order=True):
        if op not in made and op.type != "NoOp":
            inputs = [made[tensor.op][tensor.value_index] for tensor in op.inputs]
            if op.type in _CALLS:
                made[op] = _copy_body(called_graphs(op)[0], inputs, rule)
            else:
                made[op] = (rule and rule(op, inputs)) or copy_op(op, inputs, rule)
    return made


def copy_op(op: tf.Operation, inputs: list[tf.Tensor], rule: Rule | None = None, **changes: Any) -> list[tf.Tensor]:
    """`rule` applies to its branches or its loop's body, if it has any. `changes` are new attributes."""
    attributes = {name: value for name, value in op.node_def.attr.items() if name != "_class"} | changes
    for function in functions_in(attributes.values()):
        function.name = _copy_function(_graph_of(op, function.name), rule)
    with tf.device(op.device or None):
        copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, name=op.name, attrs=attributes)
    for old, new in zip(op.outputs, copy.outputs, strict=True):
        new.set_shape(old.shape)
    return list(copy.outputs)


def ancestors(
    targets: Iterable[tf.Operation], stops: Callable[[tf.Operation], bool] = lambda op: False, with_order: bool = False
) -> list[tf.Operation]:
    """The `targets` and the ops whose values they use, in an order in which they could run.

    The walk includes an op at which it `stops`, but not that op's inputs. `with_order` follows control edges too.
    """
    needs: dict[tf.Operation, list[tf.Operation]] = {}
    waiting = list(targets)
    while waiting:
        if (op := waiting.pop()) not in needs:
            needs[op] = (
                [] if stops(op) else [*(tensor.op for tensor in op.inputs), *(op.control_inputs if with_order else ())]
            )
            waiting += needs[op]
    return list(graphlib.TopologicalSorter(needs).static_order())


def descendants(graph: tf.Graph, sources: Collection[tf.Operation]) -> set[tf.Operation]:
    """The `sources` and every op that uses their values."""
    found = set(sources)
    for op in ancestors(graph.get_operations()):
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found


def origin(tensor: tf.Tensor) -> tf.Tensor:
    """The tensor of which this is a plain copy, as each result of a function is; or itself."""
    while tensor.op.type in ("Identity", "StopGradient"):
        tensor = tensor.op.inputs[0]
    return tensor


def called_graphs(op: tf.Operation) -> list[tf.Graph]:
    """The body of a call, the branches of a `tf.cond`, or the condition and the body of a `tf.while_loop`."""
    return [_graph_of(op, function.name) for function in functions_in(op.node_def.attr.values())]


def _copy_body(graph: tf.Graph, arguments: Sequence[tf.Tensor], rule: Rule | None) -> list[tf.Tensor]:
    made = copy_ops(graph, arguments, [*(tensor.op for tensor in graph.outputs), *graph.control_outputs], rule)
    return [made[tensor.op][tensor.value_index] for tensor in graph.outputs]


def _copy_function(graph: tf.Graph, rule: Rule | None) -> str:
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in graph.inputs]
    function = tf.function(lambda *arguments: _copy_body(graph, arguments, rule), autograph=False)
    traced = function.get_concrete_function(*specs)
    traced.add_to_graph()
    return traced.name.decode()


def functions_in(attributes: Iterable[Any]) -> list[Any]:
    return [call for value in attributes for call in ([value.func] if value.HasField("func") else value.list.func)]


def _graph_of(op: tf.Operation, function: str) -> tf.Graph:
    return op.graph._get_function(function).graph
