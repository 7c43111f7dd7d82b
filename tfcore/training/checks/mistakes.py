"""Common mistakes that TensorFlow would turn into wrong results, recognised in a graph whose calls are inlined."""

import functools
from collections.abc import Mapping

import tensorflow as tf

from ...errors import InputError
from ...graphs.analysis import ancestors
from ...typing import Tensors

# After these, with constants as any other operands, a probability is still no logit.
_KEEP_PROBABILITIES = {
    *("Identity", "IdentityN", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice", "Slice", "Transpose"),
    *("ConcatV2", "Pack", "Maximum", "Minimum", "ClipByValue", "Mean", "AddV2", "Sub", "EnsureShape"),
}
_DIVISIONS = ("RealDiv", "DivNoNan", "Reciprocal")
_MATRIX_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum")


def refuse_probabilities(logits: tf.Tensor, taker: str, fix: str = "remove that last step") -> None:
    """Raises an `InputError` if `logits` come from a softmax or a sigmoid. `taker` is the loss or metric they go to."""
    if tf.is_tensor(logits) and (last_op := _last_op(logits)) not in (None, "Exp", "Const"):
        raise InputError(f"The model ends in {last_op}, but {taker} takes logits; {fix}.")


def refuse_broadcast(graph: tf.Graph, sources: Mapping[str, Tensors], rows: int) -> None:
    """Raises an `InputError` where `[n]` meets `[n, 1]`, as in `labels - outputs`, which pairs all rows with all.

    A column that was made with a new axis is taken to be meant for such a comparison.

    Args:
      sources: the arguments of the loss and the metrics, by name.
    """
    origins = {tensor.ref(): {name} for name, nest in sources.items() for tensor in tf.nest.flatten(nest)}
    for op in ancestors(graph.get_operations()):
        inputs = [(tensor, origins[tensor.ref()]) for tensor in op.inputs if tensor.ref() in origins]
        vectors = [names for tensor, names in inputs if tensor.shape == [rows]]
        columns = [names for tensor, names in inputs if tensor.shape == [rows, 1]]
        for output in op.outputs:
            is_square = output.shape == [rows, rows] and not op.type.startswith(_MATRIX_PRODUCTS)
            if is_square and vectors and columns and not vectors[0] & columns[0]:
                raise InputError(
                    f"{op.type} broadcasts {min(vectors[0])} [rows] against {min(columns[0])} [rows, 1], which "
                    "compares every row with every other; reshape one of them to the shape of the other."
                )
            kept = [names for tensor, names in inputs if (tensor.shape.rank or 0) >= (output.shape.rank or 0)]
            if kept and output.shape.rank:
                origins.setdefault(output.ref(), set().union(*kept))


def _last_op(logits: tf.Tensor) -> str | None:
    """Returns the type of the op that last changed these values, if it makes probabilities or is part of that."""

    @functools.cache
    def last_op(op: tf.Operation) -> str | None:
        if op.type in ("Softmax", "Sigmoid", "Exp", "Const"):
            return op.type
        if op.type not in (*_KEEP_PROBABILITIES, *_DIVISIONS, "Sum"):
            return None
        operands = [tensor for tensor in op.inputs if tensor.dtype.is_floating]
        kinds = [kind for tensor in operands if (kind := last_op(tensor.op)) != "Const"] or ["Const"]
        if op.type in _DIVISIONS:
            is_softmax = set(kinds) == {"Exp"} and last_op(operands[-1].op) == "Exp"
            return "a softmax or sigmoid made from Exp" if is_softmax else None
        adds_up = op.type == "Sum" or (op.type in ("AddV2", "Sub") and len(kinds) > 1)
        return kinds[0] if len(set(kinds)) == 1 and (kinds[0] == "Exp" or not adds_up) else None

    return last_op(logits.op)
