"""bfloat16 for a model that was written in float32: its products are swapped as they are traced."""

import contextlib
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

PRECISIONS = ("float32", "bfloat16")
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")


class Products:
    """Only matrix products and convolutions change. They take and give float32, so no model's code has to."""

    def __init__(self, precision: str) -> None:
        self._is_lowered, self._originals = precision == "bfloat16", dict[tf.Operation, tf.Tensor]()

    @contextlib.contextmanager
    def lowered(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._is_lowered:
                op_callbacks.add_op_callback(self._lower)
                stack.callback(op_callbacks.remove_op_callback, self._lower)
            yield

    def restore_last(self, outputs: Any) -> None:
        """Gives the products that make `outputs` their float32 back. Logits of 8 bits would tie and blur the loss."""
        waiting, seen = [tensor.op for tensor in tf.nest.flatten(outputs) if self._originals], set()
        while waiting:
            op = waiting.pop()
            if op in self._originals:
                op._update_input(0, self._originals[op])
            elif op not in seen:
                seen.add(op)
                waiting += [tensor.op for tensor in op.inputs]

    def _lower(self, kind: str, _: Any, __: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> Any:
        if graph is None or not kind.startswith(_PRODUCTS) or outputs[0].dtype != tf.float32:
            return None
        op = outputs[0].op
        # `vectorized_map` is about to make this op again, for all the members.
        is_template = "loop_body" in op.name and "/pfor" not in op.name
        if is_template or "T" not in op.node_def.attr:
            return None
        inputs = [tf.cast(tensor, tf.bfloat16) if tensor.dtype == tf.float32 else tensor for tensor in op.inputs]
        attributes = {**op.node_def.attr, "T": tf.compat.v1.AttrValue(type=tf.bfloat16.as_datatype_enum)}
        product = graph.create_op(kind, inputs, attrs=attributes).outputs[0]
        result = tf.identity(tf.cast(product, tf.float32))
        self._originals[result.op] = outputs[0]
        return [result]
