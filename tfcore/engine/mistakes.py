"""Common slips that TensorFlow would turn into wrong figures, recognised from the ops that are being traced."""

from typing import Any

import tensorflow as tf

from ..errors import InputError

_VALUE_KEEPING = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice")


def refuse_probabilities(logits: tf.Tensor) -> None:
    if tf.is_symbolic_tensor(logits) and (kind := _source(logits).op.type) in ("Softmax", "Sigmoid"):
        raise InputError(f"The model ends in {kind}, but the cross-entropy takes logits; return the values before it.")


def refuse_broadcast(labels: Any, outputs: Any) -> None:
    """`labels - outputs` with shapes `[n]` and `[n, 1]` compares every row with every other."""
    if not tf.is_symbolic_tensor(labels) or not tf.is_symbolic_tensor(outputs) or outputs.shape[0] == 1:
        return
    for op in outputs.consumers():
        is_square = len(op.outputs) == 1 and op.outputs[0].shape == [outputs.shape[0]] * 2
        mixes_ranks = {tensor.shape.rank for tensor in op.inputs} == {1, 2} and labels.shape.rank != outputs.shape.rank
        is_column = [outputs.shape[0], 1] in (labels.shape, outputs.shape)
        if is_square and mixes_ranks and is_column and any(_source(tensor) is labels for tensor in op.inputs):
            raise InputError(
                f"{op.type} pairs labels {labels.shape} with outputs {outputs.shape}, which compares every row with "
                "every other; reshape one of them to the shape of the other."
            )


def _source(tensor: tf.Tensor) -> tf.Tensor:
    while tensor.op.type in _VALUE_KEEPING:
        tensor = tensor.op.inputs[0]
    return tensor
