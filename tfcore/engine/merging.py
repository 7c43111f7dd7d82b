"""Merging the changes that the shards of a batch make to a model's state, to give what the whole batch would."""

import enum
import functools

import numpy as np
import tensorflow as tf

from ..errors import InputError
from .graphs import writes_in
from .inspection import Inspection
from .rewriting import ancestors
from .variables import copies


class Merge(enum.Enum):
    MEAN = "the shards' values, weighted by their rows"
    FIRST = "the first shard's value"
    SUM = "the old value plus every shard's change"
    MAX = "the greatest of the shards' values"
    MIN = "the least of them"
    WRITTEN = "for each element, the mean over the shards that wrote to it"


_BY_OP = {"Maximum": Merge.MAX, "LogicalOr": Merge.MAX, "Minimum": Merge.MIN, "LogicalAnd": Merge.MIN}
_BY_SCATTER = {"Max": Merge.MAX, "Min": Merge.MIN, "Update": Merge.WRITTEN, "Add": Merge.SUM, "Sub": Merge.SUM}
_TOTALS = ("Sum", "UnsortedSegmentSum", "Bincount", "DenseBincount", "ScatterNd", "MatMul", "Einsum", "L2Loss", "Size")
_DIVISIONS = ("RealDiv", "DivNoNan", "FloorDiv")


def merge_rule(
    name: str,
    variable: tf.Variable,
    aggregation: tf.VariableAggregation,
    small: Inspection | None,
    large: Inspection | None,
) -> Merge:
    """The variable's own `aggregation`, or else the rule that its update calls for.

    `small` and `large` are the same model traced for two batch sizes, which shows what grows with the rows.
    """
    usual = Merge.MEAN if variable.dtype.is_floating else Merge.FIRST
    if aggregation != tf.VariableAggregation.NONE:
        return {"SUM": Merge.SUM, "ONLY_FIRST_REPLICA": Merge.FIRST}.get(aggregation.name, usual)
    if not small or not large:
        return usual
    writes = zip(_writes_to(variable, small), _writes_to(variable, large), strict=False)
    rules = {_rule_of(*pair, usual) for pair in writes} or {usual}
    if len(rules) > 1 or (rule := rules.pop()) is None:
        raise InputError(
            f"The model's update of {name} depends on how many rows it sees, so it cannot be merged over parts of a "
            "batch; use one device and accumulate=1, or give the variable an `aggregation`."
        )
    return rule


def addend(rule: Merge, old: tf.Tensor, new: tf.Tensor, shard: tf.Tensor, shards: int, share: tf.Tensor) -> tf.Tensor:
    """One shard's part of a sum over all shards, from which `merged` makes the new value.

    It is `[2, ...]`: values, and whether they changed. Unchanged ones are kept, or a mean's rounding would move them.
    """
    value, is_changed, counts = new, tf.not_equal(new, old), share > 0
    if rule is Merge.SUM:
        value = new - old
    elif rule is Merge.MEAN:
        value = new * tf.cast(share, new.dtype)
    elif rule is Merge.WRITTEN:
        counts &= is_changed
    elif rule is Merge.FIRST:
        counts = tf.equal(shard, 0)
    pair = tf.where(counts, tf.stack([value, tf.cast(is_changed, new.dtype)]), 0)
    if rule not in (Merge.MAX, Merge.MIN):
        return pair
    # Replicas can only add, so each shard's values get a place of their own.
    places = np.arange(shards).reshape(shards, *[1] * new.shape.rank)
    return tf.where(tf.equal(places, shard), pair[:, None], 0)


def merged(rule: Merge, old: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
    """The new value, from the `total` of the shards' addends."""
    values, changes = tf.unstack(total)
    if rule in (Merge.MAX, Merge.MIN):
        return (tf.reduce_max if rule is Merge.MAX else tf.reduce_min)(tf.where(changes > 0, values, old), axis=0)
    if rule is Merge.WRITTEN:
        values = (tf.divide if values.dtype.is_floating else tf.math.floordiv)(values, tf.maximum(changes, 1))
    return tf.where(changes > 0, old + values if rule is Merge.SUM else values, old)


def _writes_to(variable: tf.Variable, inspection: Inspection) -> list[tf.Operation]:
    handles = {id(copy.handle) for copy in copies(variable)}
    own = {inside.op for outside, inside in inspection.graph.captures if id(outside) in handles}
    return [op for op in writes_in(inspection.graph) if op.inputs[0].op in own]


def _rule_of(write: tf.Operation, larger: tf.Operation, usual: Merge) -> Merge | None:
    """`larger` is the same op in the trace of a larger batch."""
    if "Scatter" in write.type:
        by_rows = write.inputs[1].shape != larger.inputs[1].shape
        rule = next((rule for ending, rule in _BY_SCATTER.items() if write.type.endswith(ending)), None)
        return rule if by_rows or _grows(write.inputs[2], larger.inputs[2]) else usual
    if not write.type.startswith("Assign"):
        return usual

    def reads_old(tensor: tf.Tensor) -> bool:
        return any(op.inputs and op.inputs[0] is write.inputs[0] for op in ancestors([tensor.op]))

    def is_old(tensor: tf.Tensor) -> bool:
        source = _source(tensor)
        return source.type == "ReadVariableOp" and source.inputs[0] is write.inputs[0]

    value, source = write.inputs[1], _source(write.inputs[1])
    others = [tensor for tensor in source.inputs if not is_old(tensor)]
    combines_with_old = write.type == "AssignVariableOp" and len(source.inputs) == 2 and len(others) == 1
    if combines_with_old and source.type in _BY_OP:
        return _BY_OP[source.type]
    if not _grows(value, larger.inputs[1]):
        return usual
    is_addition = combines_with_old and source.type in ("AddV2", "Sub") and not reads_old(others[0])
    return Merge.SUM if is_addition or (write.type != "AssignVariableOp" and not reads_old(value)) else None


def _source(tensor: tf.Tensor) -> tf.Operation:
    while tensor.op.type in ("Identity", "StopGradient"):
        tensor = tensor.op.inputs[0]
    return tensor.op


def _grows(small: tf.Tensor, large: tf.Tensor) -> bool:
    """Whether a value is a total over the rows, such as their number, and not a mean or a constant."""

    @functools.cache
    def grows(op: tf.Operation, larger: tf.Operation, index: int) -> bool:
        if op.type != larger.type or op.outputs[index].shape != larger.outputs[index].shape:
            return False
        constants = [tf.get_static_value(each.outputs[index]) for each in (op, larger)]
        if constants[0] is not None:
            return constants[0].dtype.kind in "iuf" and bool(np.any(abs(constants[1]) > 1.5 * abs(constants[0])))
        pairs = list(zip(op.inputs, larger.inputs, strict=False))
        if any(own.shape != other.shape for own, other in pairs):
            return op.type in _TOTALS
        operands = [grows(own.op, other.op, own.value_index) for own, other in pairs]
        if op.type in _DIVISIONS:
            return operands[0] and not operands[1]
        return op.outputs[index].dtype != tf.bool and any(operands[:1] if op.type == "Reshape" else operands)

    return grows(small.op, large.op, small.value_index)
