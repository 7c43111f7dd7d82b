"""Digests of what a traced step computes. They ignore names, comments and ops that do not affect the weights."""

import functools
import graphlib
import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from .variables import copies

_COUNTERS = ("token", "shared_name", "debug_name")


@functools.cache
def toolchain() -> str:
    """Identifies the code that does the tracing. Digests from different toolchains cannot be compared."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    return _digest([tf.__version__, *sources])


def step_digests(traced: Any, variables: Mapping[str, tf.Variable]) -> dict[str, str]:
    """For a step whose graph marks the model's outputs and the loss with ops named `outputs` and `total_loss`."""
    graph = traced.graph.as_graph_def()
    names = {id(copy.handle): name for name, variable in variables.items() for copy in copies(variable)}
    leaves = {node.name: node.name for node in graph.node if node.op == "Placeholder"}
    for outside, inside in traced.graph.captures:
        if outside.dtype in (tf.resource, tf.variant):
            leaves[inside.op.name] = names.get(id(outside), "resource")
        else:
            leaves[inside.op.name] = _digest([tf.io.serialize_tensor(outside).numpy()])
    functions = {function.signature.name: function for function in graph.library.function}
    digests = _node_digests(graph.node, leaves, functions)
    writes = [digests[node.name] for node in graph.node if _writes(node, functions)]
    return {"model": digests["outputs"], "loss": digests["total_loss"], "update": _digest(sorted(writes))}


def moments(variables: Iterable[tf.Variable]) -> list[float]:
    """A summary of the values that, unlike a hash, survives another machine's rounding."""
    values = [np.asarray(variable.read_value(), np.float64) for variable in variables if variable.dtype.is_floating]
    return [float(np.nan_to_num(moment)) for value in values for moment in (value.sum(), np.square(value).sum())]


def _node_digests(nodes: Iterable[Any], leaves: dict[str, str], functions: Mapping[str, Any]) -> dict[str, str]:
    by_name = {node.name: node for node in nodes}
    sources = {
        name: [source.partition(":") for source in node.input if not source.startswith("^")]
        for name, node in by_name.items()
    }
    digests = dict(leaves)
    ordering = graphlib.TopologicalSorter({name: [source[0] for source in own] for name, own in sources.items()})
    for name in ordering.static_order():
        if name not in digests:
            node = by_name[name]
            keys = [key for key in sorted(node.attr) if not key.startswith("_") and key not in _COUNTERS]
            attributes = [_attribute(node.attr[key], functions) for key in keys]
            inputs = [digests[source] + port for source, _, port in sources[name]]
            digests[name] = _digest([node.op, *attributes, *inputs])
    return digests


def _called(attribute: Any, functions: Mapping[str, Any]) -> list[Any]:
    return [functions[call.name] for call in ([attribute.func] if attribute.HasField("func") else attribute.list.func)]


def _writes(node: Any, functions: Mapping[str, Any]) -> bool:
    called = [function for attribute in node.attr.values() for function in _called(attribute, functions)]
    inner = (_writes(inner_node, functions) for function in called for inner_node in function.node_def)
    return node.op.startswith(("Assign", "ResourceScatter")) or any(inner)


def _attribute(value: Any, functions: Mapping[str, Any]) -> bytes | str:
    called = _called(value, functions)
    if not called:
        return value.SerializeToString(deterministic=True)
    parts: list[str] = []
    for function in called:
        arguments = {argument.name: str(index) for index, argument in enumerate(function.signature.input_arg)}
        digests = _node_digests(function.node_def, arguments, functions)
        results = [function.ret[result.name].partition(":") for result in function.signature.output_arg]
        parts += [*sorted(digests.values()), *(digests[source] + port for source, _, port in results)]
    return _digest(parts)


def _digest(parts: Iterable[bytes | str]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update((part.encode() if isinstance(part, str) else part) + b"\0")
    return digest.hexdigest()[:16]
