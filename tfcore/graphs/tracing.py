"""Tracing a function to a graph."""

from collections.abc import Callable

import tensorflow as tf

from ..errors import InputError
from ..typing import ConcreteFunction, Nest, Tensors
from .analysis import nodes

_STATELESS_EQUIVALENTS = {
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


def trace(function: Callable[..., object], *specs: Nest[tf.TensorSpec], jit_compile: bool = False) -> ConcreteFunction:
    """Returns the graph of `function` for such arguments, and refuses stateful random ops in it.

    AutoGraph slows tracing severalfold, so only code that branches on a tensor gets it.
    """
    try:
        traced = tf.function(function, autograph=False, jit_compile=jit_compile or None).get_concrete_function(*specs)
    except tf.errors.OperatorNotAllowedInGraphError:
        traced = tf.function(function, jit_compile=jit_compile or None).get_concrete_function(*specs)
    _refuse_stateful_randomness(traced.graph.as_graph_def())
    return traced


def specs_of(tensors: Tensors) -> Nest[tf.TensorSpec]:
    """Returns the shapes and types of the tensors, in the same structure."""
    return tf.nest.map_structure(lambda tensor: tf.TensorSpec(tensor.shape, tensor.dtype), tensors)


def _refuse_stateful_randomness(graph: tf.compat.v1.GraphDef) -> None:
    for node in nodes(graph):
        equivalent = "tf.random.stateless_categorical" if node.op.endswith("CandidateSampler") else None
        if equivalent := _STATELESS_EQUIVALENTS.get(node.op, equivalent):
            if node.op == "RandomUniform" and "dropout" in node.name.lower():
                equivalent = "tf.nn.experimental.stateless_dropout"
            raise InputError(
                f"The stateful random op {node.op} ({node.name}) would make the run impossible to repeat or resume; "
                f"give the model's __call__ a `seed` argument and pass it to {equivalent}."
            )
