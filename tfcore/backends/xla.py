"""The XLA back end."""

import re
from collections.abc import Callable

import tensorflow as tf

from ..errors import first_line
from ..graphs.analysis import nodes
from ..graphs.fingerprint import program_digest
from ..graphs.tracing import trace
from ..tf_internals import function_by_name, keep_registered
from ..typing import ConcreteFunction, Nest, Tensors
from .backend import Backend, Compiled, Unsupported

_DROPPED_OPS = {"Assert", "CheckNumerics", "CheckNumericsV2", "Print", "PrintV2"}
_DYNAMIC_SHAPE_OPS = {"Where", "Unique", "UniqueV2", "UniqueWithCounts", "DynamicPartition"}
# Inside a loop, XLA runs these over ten times slower on a CPU than TensorFlow's own kernels do.
_SLOW_CPU_OPS = {"Conv", "Conv2D", "Conv3D", "Conv2DBackpropInput", "DepthwiseConv2dNative"}
# The name of the first function that had each digest.
_FUNCTION_NAMES: dict[str, bytes] = {}


class Xla(Backend):
    """Compiles the whole function, as `tf.function(jit_compile=True)` does."""

    name, description = "xla", "compiled by XLA"
    # Compiled steps gain less from a burst than a graph's do, so copying their rows costs too much sooner.
    max_burst_bytes = 2**20

    def objection(self, traced: ConcreteFunction, device_type: str) -> str | None:
        ops = {node.op for node in nodes(traced.graph.as_graph_def())}
        for found, reason in [
            (ops & _DROPPED_OPS, "XLA would drop {}"),
            (ops & _DYNAMIC_SHAPE_OPS, "the shape of {} depends on the data"),
            (ops & _SLOW_CPU_OPS if device_type == "CPU" else set(), "XLA is slow at {} on a CPU"),
        ]:
            if found:
                return reason.format(min(found))
        return None

    def compile[Result](self, function: Callable[..., Result], *specs: Nest[tf.TensorSpec]) -> Compiled[Result]:
        traced = trace(function, *specs, jit_compile=True)
        run = _shared(traced) if tf.executing_eagerly() else traced
        is_compiled = False

        def call(*arguments: Tensors) -> Result:
            # XLA compiles at the first call, and only then shows which ops it rejects.
            nonlocal is_compiled
            try:
                result = run(*arguments)
            except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError) as error:
                if is_compiled:
                    raise
                op = re.search(r"No registered '(\w+)' OpKernel", error.message)
                raise Unsupported(f"XLA cannot compile this step ({op[1] if op else first_line(error)})") from error
            is_compiled = tf.executing_eagerly()
            return result

        return Compiled(call, traced)


def _shared(traced: ConcreteFunction) -> Callable[..., tf.Tensor]:
    """Returns a function like `traced` that reuses the executable of any earlier function with the same ops.

    TensorFlow finds an executable by its function's name and never frees one, which is about 10 MB even for a small
    model. Variables are arguments to it, so a later Trainer can call the first one's function with its own.
    """
    devices = " ".join(tensor.device for tensor in traced.captured_inputs)
    key = program_digest(traced) + devices
    if key not in _FUNCTION_NAMES:
        keep_registered(traced)
        _FUNCTION_NAMES[key] = traced.name
    run, captured = function_by_name(_FUNCTION_NAMES[key], len(traced.outputs)), traced.captured_inputs
    structure = traced.structured_outputs
    return lambda *arguments: tf.nest.pack_sequence_as(structure, run([*tf.nest.flatten(arguments), *captured]))
