"""One XLA executable for all the Trainers of a process whose loops are the same program.

TensorFlow finds an executable by its function's name and never frees one, which is about 10 MB even for a small
model. Variables are arguments, so a later loop can call the first one's function with its own.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from ..graphs.fingerprint import program_digest

_FUNCTION_NAMES: dict[tuple[str, str], bytes] = {}


def shared(traced: Any, device: str) -> Callable[..., list[tf.Tensor]]:
    """Calls the concrete function `traced`, or an earlier one that computes the same, on flat tensors."""
    runtime, library = context.context(), traced.graph.as_graph_def().library.function
    key = program_digest(traced.function_def, library), device
    if key not in _FUNCTION_NAMES:
        # A second registration outlives `traced`, and holds none of its variables.
        for function in (traced.function_def, *library):
            runtime.add_function_def(runtime.get_function_def(function.signature.name))
        _FUNCTION_NAMES[key] = traced.name
    name, captures, outputs = _FUNCTION_NAMES[key], traced.captured_inputs, len(traced.outputs)
    return lambda *arguments: runtime.call_function(name, [*arguments, *captures], outputs)
