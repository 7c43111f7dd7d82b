"""Digests of what traced code computes. They ignore names, comments and ops whose results are not used."""

import graphlib
import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from ..modules.variables import replica_copies
from ..tf_internals import FunctionDef
from ..typing import ConcreteFunction, Tensors
from .analysis import functions_in

# Stored digests are compared only within one version. Raise it with any change to how they are made, or to the ops or
# initial values of tfcore's own layers, losses and encodings; a test says when.
VERSION = 2
_COUNTERS = ("token", "shared_name", "debug_name")


def digests(
    traced: ConcreteFunction, variables: Mapping[str, tf.Variable], parts: Mapping[str, Tensors]
) -> dict[str, str]:
    """Returns a digest for each of the `parts`, which are nests of the function's tensors and ops."""
    graph = traced.graph.as_graph_def()
    names = {id(copy.handle): name for name, variable in variables.items() for copy in replica_copies(variable)}
    leaves = {tensor.op.name: str(index) for index, tensor in enumerate(traced.inputs)}
    for outside, inside in traced.graph.captures:
        if outside.dtype in (tf.resource, tf.variant):
            leaves[inside.op.name] = names.get(id(outside), "resource")
        else:
            leaves[inside.op.name] = _digest([tf.io.serialize_tensor(outside).numpy()])
    functions = {function.signature.name: function for function in graph.library.function}
    node_digests = _node_digests(graph.node, leaves, functions, keeps_order=False)
    tensors = {name: tf.nest.flatten(part) for name, part in parts.items()}
    return {name: _digest(_of_tensor(each.name, node_digests) for each in part) for name, part in tensors.items()}


def program_digest(traced: ConcreteFunction) -> str:
    """Returns a digest of a whole function, with the functions that it calls and the order of its stateful ops."""
    library = traced.graph.as_graph_def().library.function
    return _function_digest(traced.function_def, {called.signature.name: called for called in library})


def moments(variables: Iterable[tf.Variable]) -> list[float]:
    """Returns each variable's sum and sum of squares. Unlike a hash, they survive another machine's rounding."""
    values = [np.asarray(variable.read_value(), np.float64) for variable in variables if variable.dtype.is_floating]
    return [float(np.nan_to_num(moment)) for value in values for moment in (value.sum(), np.square(value).sum())]


def _function_digest(function: FunctionDef, functions: Mapping[str, FunctionDef]) -> str:
    signature = function.signature
    arguments = {argument.name: f"{index} {argument.type}" for index, argument in enumerate(signature.input_arg)}
    node_digests = _node_digests(function.node_def, arguments, functions, keeps_order=True)
    results = [_of_tensor(function.ret[result.name], node_digests) for result in signature.output_arg]
    effects = sorted(node_digests[name] for name in function.control_ret.values())
    return _digest([*arguments.values(), *results, *effects])


def _node_digests(
    nodes: Iterable[tf.compat.v1.NodeDef],
    leaves: dict[str, str],
    functions: Mapping[str, FunctionDef],
    keeps_order: bool,
) -> dict[str, str]:
    by_name = {node.name: node for node in nodes}
    needs = {name: [source.lstrip("^").partition(":")[0] for source in node.input] for name, node in by_name.items()}
    found = dict(leaves)
    for name in graphlib.TopologicalSorter(needs).static_order():
        if name not in found:
            node = by_name[name]
            keys = [key for key in sorted(node.attr) if not key.startswith("_") and key not in _COUNTERS]
            attributes = [_attribute(node.attr[key], functions) for key in keys]
            inputs = [_of_tensor(source, found) for source in node.input if not source.startswith("^")]
            earlier = sorted(found[source[1:]] for source in node.input if keeps_order and source.startswith("^"))
            found[name] = _digest([node.op, *attributes, *inputs, "after", *earlier])
    return found


def _of_tensor(tensor_name: str, node_digests: Mapping[str, str]) -> str:
    node, _, port = tensor_name.partition(":")
    return node_digests[node] + port


def _attribute(value: tf.compat.v1.AttrValue, functions: Mapping[str, FunctionDef]) -> bytes | str:
    called = [_function_digest(functions[call.name], functions) for call in functions_in([value])]
    return _digest(called) if called else value.SerializeToString(deterministic=True)


def _digest(parts: Iterable[bytes | str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update((part.encode() if isinstance(part, str) else part) + b"\0")
    return digest.hexdigest()[:16]
