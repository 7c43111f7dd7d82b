"""bfloat16 for a model that was written in float32."""

from collections.abc import Callable
from typing import Literal

import tensorflow as tf

from .analysis import ancestors, called_graphs
from .rewriting import copy_op, inlined, replay
from .tracing import trace

type Precision = Literal["float32", "bfloat16"]

_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")


def in_bfloat16[*Results](function: Callable[[], tuple[*Results]]) -> tuple[*Results]:
    """Returns `function()`, with its matrix products and convolutions computed in bfloat16 and cast back.

    Its last result is the model's outputs. The products that make those stay float32, as logits of 8 bits would tie.
    It works on a copy of the finished graph, so the traces that a user's `tf.function` keeps are never changed.
    """
    traced = inlined(trace(function))
    outputs = tf.nest.flatten(traced.structured_outputs[-1])
    kept = set(ancestors((tensor.op for tensor in outputs), stop_at=_holds_product))

    def lowered(op: tf.Operation, inputs: list[tf.Tensor]) -> list[tf.Tensor] | None:
        if op in kept:
            return copy_op(op, inputs)
        if not _is_product(op):
            return None
        inputs = [tf.cast(tensor, tf.bfloat16) if tensor.dtype == tf.float32 else tensor for tensor in inputs]
        [product] = copy_op(op, inputs, T=tf.compat.v1.AttrValue(type=tf.bfloat16.as_datatype_enum))
        return [tf.cast(product, tf.float32)]

    return tf.nest.pack_sequence_as(traced.structured_outputs, replay(traced, rule=lowered))


def _is_product(op: tf.Operation) -> bool:
    return op.type.startswith(_PRODUCTS) and "T" in op.node_def.attr and op.outputs[0].dtype == tf.float32


def _holds_product(op: tf.Operation) -> bool:
    return _is_product(op) or any(
        _holds_product(inner) for body in called_graphs(op) for inner in body.get_operations()
    )
