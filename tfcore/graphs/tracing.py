"""Tracing users' code, and reading from the traced graph whether and how it can be compiled."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from ..errors import InputError
from ..modules.variables import copies
from .rewriting import called_graphs

_STATELESS_TWINS = {
    "RandomUniform": "tf.random.stateless_uniform",
    "RandomUniformInt": "tf.random.stateless_uniform",
    "RandomStandardNormal": "tf.random.stateless_normal",
    "TruncatedNormal": "tf.random.stateless_truncated_normal",
    "ParameterizedTruncatedNormal": "tf.random.stateless_parameterized_truncated_normal",
    "RandomGamma": "tf.random.stateless_gamma",
    "RandomPoissonV2": "tf.random.stateless_poisson",
    "Multinomial": "tf.random.stateless_categorical",
    "RandomShuffle": "tf.random.experimental.stateless_shuffle",
    "SampleDistortedBoundingBoxV2": "tf.image.stateless_sample_distorted_bounding_box",
    "RngReadAndSkip": "the tf.random.stateless_* functions",
}
_READS = {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape"}
_HARMLESS = {*_READS, "StatefulPartitionedCall", "If", "While", "LookupTableFindV2"}
_DROPPED_BY_XLA = {"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2"}
_SHAPED_BY_DATA = {"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"}
# Inside a loop, XLA's CPU backend runs these over ten times slower than TensorFlow's own kernels do.
_SLOW_IN_XLA_ON_CPU = {"Conv", "Conv2D", "Conv3D", "Conv2DBackpropInput", "DepthwiseConv2dNative"}


def trace(function: Callable[..., Any], *specs: Any, compiled: bool = False) -> Any:
    """A concrete function. AutoGraph slows tracing severalfold, so only code that branches on a tensor gets it."""
    try:
        traced = tf.function(function, autograph=False, jit_compile=compiled or None).get_concrete_function(*specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        traced = tf.function(function, jit_compile=compiled or None).get_concrete_function(*specs)
    _refuse_stateful_randomness(traced.graph.as_graph_def())
    return traced


def reason_to_avoid_xla(graph: tf.compat.v1.GraphDef, on_cpu: bool) -> str | None:
    """Read from the graph and the device, never from a stopwatch, so that two runs of one program agree."""
    ops = {node.op for node in nodes(graph)}
    for found, reason in [
        (ops & _DROPPED_BY_XLA, "XLA would drop {}"),
        (ops & _SHAPED_BY_DATA, "the shape of {} depends on the data"),
        (ops & _SLOW_IN_XLA_ON_CPU if on_cpu else set(), "XLA is slow at {} on a CPU"),
    ]:
        if found:
            return reason.format(min(found))
    return None


def has_effects(graph: tf.compat.v1.GraphDef) -> bool:
    """Whether two calls at once could disturb each other."""
    registry = tf.compat.v1.get_default_graph().op_def_for_type
    functions = {function.signature.name for function in graph.library.function}
    return any(registry(op).is_stateful for op in {node.op for node in nodes(graph)} - functions - _HARMLESS)


def written_variables(traced: Any, variables: Mapping[str, tf.Variable]) -> dict[str, tf.Variable]:
    """Those that the function may assign to, which includes any that it hands to a loop or a branch."""
    users = {id(outside): inside.consumers() for outside, inside in traced.graph.captures}
    return {
        name: variable
        for name, variable in variables.items()
        if any(op.type not in _READS for copy in copies(variable) for op in users.get(id(copy.handle), ()))
    }


def writes_in(graph: tf.Graph) -> list[tf.Operation]:
    """The ops that assign to a variable, or whose branches or loop bodies do."""
    is_write = ("Assign", "ResourceScatter", "ResourceStridedSliceAssign")
    return [
        op for op in graph.get_operations() if op.type.startswith(is_write) or any(map(writes_in, called_graphs(op)))
    ]


def largest_tensor(graph: tf.Graph, rows: int) -> int:
    """How many values the largest tensor with an axis of `rows`, or of a multiple of that, holds."""
    shapes = [tensor.shape for op in graph.get_operations() for tensor in op.outputs if tensor.shape.is_fully_defined()]
    return max((shape.num_elements() for shape in shapes if any(size % rows == 0 for size in shape)), default=1)


def computed_apart(tensor: tf.Tensor) -> tf.Tensor:
    """The same values. XLA cannot fuse the ops that made them with those that use them."""
    is_compiled = tf.__internal__.get_enclosing_xla_context() is not None
    return xla.optimization_barrier(tensor)[0] if is_compiled and not is_template(tensor.op) else tensor


def is_template(op: tf.Operation) -> bool:
    """Whether `vectorized_map` is about to make this op again, for all the members."""
    return "loop_body" in op.name and "/pfor" not in op.name


def nodes(graph: tf.compat.v1.GraphDef) -> Iterator[Any]:
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


def _refuse_stateful_randomness(graph: tf.compat.v1.GraphDef) -> None:
    for node in nodes(graph):
        twin = "tf.random.stateless_categorical" if node.op.endswith("CandidateSampler") else None
        if twin := _STATELESS_TWINS.get(node.op, twin):
            if node.op == "RandomUniform" and "dropout" in node.name.lower():
                twin = "tf.nn.experimental.stateless_dropout"
            raise InputError(
                f"The stateful random op {node.op} ({node.name}) would make the run impossible to repeat or resume; "
                f"give the model's __call__ a `seed` argument and pass it to {twin}."
            )
