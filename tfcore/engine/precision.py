"""bfloat16 for a model that was written in float32."""

from typing import Any

import tensorflow as tf

PRECISIONS = ("float32", "bfloat16")


class Lowering:
    """Only matrix products and convolutions change. They take and give float32, so no model's code has to."""

    def __init__(self) -> None:
        self._originals: dict[tf.Operation, tf.Tensor] = {}

    def lowered(self, op: tf.Operation) -> tf.Tensor | None:
        if "T" not in op.node_def.attr:
            return None
        inputs = [tf.cast(tensor, tf.bfloat16) if tensor.dtype == tf.float32 else tensor for tensor in op.inputs]
        attributes = {**op.node_def.attr, "T": tf.compat.v1.AttrValue(type=tf.bfloat16.as_datatype_enum)}
        product = op.graph.create_op(op.type, inputs, attrs=attributes).outputs[0]
        result = tf.identity(tf.cast(product, tf.float32))
        self._originals[result.op] = op.outputs[0]
        return result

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
