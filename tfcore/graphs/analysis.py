"""Reading a traced graph: its ops, what depends on what, and which variables it assigns to."""

import graphlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import tensorflow as tf

from ..modules.variables import replica_copies
from ..tf_internals import function_graph
from ..typing import ConcreteFunction

_READ_OPS = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}
_ASSIGN_OPS = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")
# TensorFlow calls these stateful, but they change nothing themselves.
_HARMLESS_OPS = {*_READ_OPS, "StatefulPartitionedCall", "If", "While", "LookupTableFindV2"}


def nodes(graph: tf.compat.v1.GraphDef) -> Iterator[tf.compat.v1.NodeDef]:
    """Yields the graph's nodes, and those of every function that it calls."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def ancestors(
    targets: Iterable[tf.Operation],
    stop_at: Callable[[tf.Operation], bool] = lambda op: False,
    with_control_edges: bool = False,
) -> list[tf.Operation]:
    """Returns the `targets` and the ops whose values they use, in an order in which they could run.

    An op for which `stop_at` is true is included, but not its inputs.
    """
    needs: dict[tf.Operation, list[tf.Operation]] = {}
    waiting = list(targets)
    while waiting:
        if (op := waiting.pop()) not in needs:
            controls = op.control_inputs if with_control_edges else ()
            needs[op] = [] if stop_at(op) else [*(tensor.op for tensor in op.inputs), *controls]
            waiting += needs[op]
    return list(graphlib.TopologicalSorter(needs).static_order())


def descendants(graph: tf.Graph, sources: Collection[tf.Operation]) -> set[tf.Operation]:
    """Returns the `sources` and every op that uses their values."""
    found = set(sources)
    for op in ancestors(graph.get_operations()):
        if any(tensor.op in found for tensor in op.inputs):
            found.add(op)
    return found


def skip_identities(tensor: tf.Tensor) -> tf.Tensor:
    """Returns the tensor of which this is a plain copy, as each result of a function is; or itself."""
    while tensor.op.type in ("Identity", "StopGradient"):
        tensor = tensor.op.inputs[0]
    return tensor


def functions_in(attributes: Iterable[tf.compat.v1.AttrValue]) -> list[tf.compat.v1.NameAttrList]:
    """Returns the functions that these attributes of an op name."""
    return [call for value in attributes for call in ([value.func] if value.HasField("func") else value.list.func)]


def called_graphs(op: tf.Operation) -> list[tf.Graph]:
    """Returns the body of a call, the branches of a `tf.cond`, or the condition and the body of a `tf.while_loop`."""
    return [function_graph(op, function.name) for function in functions_in(op.node_def.attr.values())]


def has_side_effects(graph: tf.Graph) -> bool:
    """Whether two calls of the graph at once could disturb each other."""
    definition = graph.as_graph_def()
    functions = {function.signature.name for function in definition.library.function}
    ops = {node.op for node in nodes(definition)} - functions - _HARMLESS_OPS
    return any(graph.op_def_for_type(op).is_stateful for op in ops)


def assigned_variables(traced: ConcreteFunction, variables: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    """Returns those that the function may assign to, which includes any that it hands to a loop or a branch."""
    users = {id(outside): inside.consumers() for outside, inside in traced.graph.captures}
    return {
        name: variable
        for name, variable in variables.items()
        if any(op.type not in _READ_OPS for copy in replica_copies(variable) for op in users.get(id(copy.handle), ()))
    }


def assignments(graph: tf.Graph) -> list[tf.Operation]:
    """Returns the ops that assign to a variable, or whose branches or loop bodies do."""
    ops = graph.get_operations()
    return [op for op in ops if op.type.startswith(_ASSIGN_OPS) or any(map(assignments, called_graphs(op)))]


def largest_tensor(graph: tf.Graph, rows: int) -> int:
    """Returns the size of the largest tensor that has an axis of `rows`, or of a multiple of that."""
    shapes = [tensor.shape for op in graph.get_operations() for tensor in op.outputs if tensor.shape.is_fully_defined()]
    return max((shape.num_elements() for shape in shapes if any(size % rows == 0 for size in shape)), default=1)
