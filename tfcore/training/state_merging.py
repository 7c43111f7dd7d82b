"""Merging the changes that the shards of a batch make to a model's state, to give what the whole batch would."""

import contextlib
import enum
import functools
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..graphs.rewriting import ancestors, called_graphs, descendants, origin
from ..graphs.tracing import writes_in
from ..modules.variables import copies
from .checks.user_graph import Inspection


class Merge(enum.Enum):
    MEAN = "the shards' values, weighted by their rows"
    FIRST = "the first shard's value"
    SUM = "the old value plus every shard's change"
    MAX = "the greatest of the shards' values"
    MIN = "the least of them"
    WRITTEN = "for each element, the mean over the shards that wrote to it"


_BY_OP = {"Maximum": Merge.MAX, "LogicalOr": Merge.MAX, "Minimum": Merge.MIN, "LogicalAnd": Merge.MIN}
_BY_SCATTER = {"Max": Merge.MAX, "Min": Merge.MIN, "Update": Merge.WRITTEN, "Add": Merge.SUM, "Sub": Merge.SUM}
# Ops that remove the axis of rows: those whose result grows with their number, and those whose result does not.
_TOTALS = (
    "Sum",
    "UnsortedSegmentSum",
    "Bincount",
    "DenseBincount",
    "HistogramFixedWidth",
    "ScatterNd",
    "MatMul",
    "L2Loss",
)
_COUNTS = ("Shape", "Size")
_STATISTICS = ("Mean", "Max", "Min", "All", "Any", "FusedBatchNormV3", "StridedSlice")


class _Unknown(Exception):
    """No rule is known to be right for an update."""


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
    from_rows = descendants(small.graph, [tensor.op for tensor in tf.nest.flatten(small.batch)])
    writes = zip(_writes_to(variable, small), _writes_to(variable, large), strict=False)
    with contextlib.suppress(_Unknown):
        if len(rules := {_rule_of(*pair, from_rows) or usual for pair in writes} or {usual}) == 1:
            return rules.pop()
    raise InputError(
        f"The model's update of {name} depends on how many rows it sees, so it cannot be merged over parts of a "
        "batch; use one device and accumulate=1, or give the variable an `aggregation`."
    )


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
    else:
        is_changed = tf.ones_like(is_changed)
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
        return (tf.reduce_max if rule is Merge.MAX else tf.reduce_min)(tf.where(changes > 0, values, values[0]), axis=0)
    if rule is Merge.WRITTEN:
        values = (tf.divide if values.dtype.is_floating else tf.math.floordiv)(values, tf.maximum(changes, 1))
    return tf.where(changes > 0, old + values if rule is Merge.SUM else values, old)


def _writes_to(variable: tf.Variable, inspection: Inspection) -> list[tf.Operation]:
    handles = {id(copy.handle) for copy in copies(variable)}
    own = {inside.op for outside, inside in inspection.graph.captures if id(outside) in handles}
    return [op for op in writes_in(inspection.graph) if any(tensor.op in own for tensor in op.inputs)]


def _rule_of(write: tf.Operation, larger: tf.Operation, from_rows: Collection[tf.Operation]) -> Merge | None:
    """None for the usual rule. `larger` is the same op in the trace of a larger batch."""
    if called_graphs(write):
        if write in from_rows:
            raise _Unknown
        return None
    if "Scatter" in write.type:
        if write.inputs[1].op not in from_rows and not _grows(write.inputs[2], larger.inputs[2], from_rows):
            return None
        for ending in filter(write.type.endswith, _BY_SCATTER):
            return _BY_SCATTER[ending]
        raise _Unknown

    def reads_old(tensor: tf.Tensor) -> bool:
        return any(op.inputs and op.inputs[0] is write.inputs[0] for op in ancestors([tensor.op]))

    value = write.inputs[-1]
    last = origin(value).op
    # As in `v.assign(last(old, other))`, where `old` is made from `v` alone.
    old = [tensor for tensor in last.inputs if reads_old(tensor)] if write.type == "AssignVariableOp" else []
    combines = len(last.inputs) == 2 and len(old) == 1 and old[0].op not in from_rows
    if combines and last.type in _BY_OP and last in from_rows:
        return _BY_OP[last.type]
    if not _grows(value, larger.inputs[-1], from_rows):
        return None
    if combines and last.type in ("AddV2", "Sub") and origin(old[0]).op.type == "ReadVariableOp":
        return Merge.SUM
    if write.type in ("AssignAddVariableOp", "AssignSubVariableOp") and not reads_old(value):
        return Merge.SUM
    raise _Unknown


def _grows(small: tf.Tensor, large: tf.Tensor, from_rows: Collection[tf.Operation]) -> bool:
    """Whether a value is a total over the rows, such as their number, and not a mean or a constant."""

    def has_rows(own: tf.Tensor, other: tf.Tensor) -> bool:
        return own.shape != other.shape or (own.op in from_rows and not own.shape.is_fully_defined())

    @functools.cache
    def grows(op: tf.Operation, larger: tf.Operation, index: int) -> bool:
        if op.type != larger.type:
            raise _Unknown
        constants = [tf.get_static_value(each.outputs[index]) for each in (op, larger)]
        if constants[0] is not None:
            return constants[0].dtype.kind in "iuf" and bool(np.any(abs(constants[1]) > 1.5 * abs(constants[0])))
        pairs = list(zip(op.inputs, larger.inputs, strict=True))
        if any(has_rows(*pair) for pair in pairs):
            if op.type not in (*_TOTALS, *_COUNTS, *_STATISTICS):
                raise _Unknown
            return op.type not in _STATISTICS
        operands = [grows(own.op, other.op, own.value_index) for own, other in pairs]
        if op.type in ("RealDiv", "DivNoNan", "FloorDiv"):
            return operands[0] and not operands[1]
        return op.outputs[index].dtype != tf.bool and any(operands[:1] if op.type == "Reshape" else operands)

    return grows(small.op, large.op, small.value_index)
