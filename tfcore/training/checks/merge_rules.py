"""Working out, from the ops that assign to a variable, how its changes in the shards of a batch must be merged."""

import contextlib
import functools
from collections.abc import Collection

import numpy as np
import tensorflow as tf

from ...errors import InputError
from ...graphs.analysis import ancestors, assignments, called_graphs, descendants, skip_identities
from ...modules.variables import replica_copies
from ..sharded_step import MergeRule
from .user_graph import UserGraph

_BY_OP = {"Maximum": MergeRule.MAX, "LogicalOr": MergeRule.MAX, "Minimum": MergeRule.MIN, "LogicalAnd": MergeRule.MIN}
_BY_SCATTER = {"Max": MergeRule.MAX, "Min": MergeRule.MIN, "Update": MergeRule.WRITTEN}
_BY_SCATTER |= {"Add": MergeRule.SUM, "Sub": MergeRule.SUM}
# Ops that remove the axis of rows: those whose result grows with their number, and those whose result does not.
_BINNING = ("UnsortedSegmentSum", "Bincount", "DenseBincount", "HistogramFixedWidth", "ScatterNd")
_TOTALS = ("Sum", "MatMul", "L2Loss", *_BINNING)
_COUNTS = ("Shape", "Size")
_STATISTICS = ("Mean", "Max", "Min", "All", "Any", "FusedBatchNormV3", "StridedSlice")


class _Unknown(Exception):
    """No rule is known to be right for an update."""


def merge_rule(
    name: str,
    variable: tf.Variable,
    aggregation: tf.VariableAggregation,
    small: UserGraph | None,
    large: UserGraph | None,
) -> MergeRule:
    """Returns the rule for the variable's own `aggregation`, or else the rule that its update calls for.

    `small` and `large` are the same model traced for two batch sizes, which shows what grows with the rows.
    """
    usual = MergeRule.MEAN if variable.dtype.is_floating else MergeRule.FIRST
    if aggregation != tf.VariableAggregation.NONE:
        return {"SUM": MergeRule.SUM, "ONLY_FIRST_REPLICA": MergeRule.FIRST}.get(aggregation.name, usual)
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


def _writes_to(variable: tf.Variable, user_graph: UserGraph) -> list[tf.Operation]:
    handles = {id(copy.handle) for copy in replica_copies(variable)}
    own = {inside.op for outside, inside in user_graph.graph.captures if id(outside) in handles}
    return [op for op in assignments(user_graph.graph) if any(tensor.op in own for tensor in op.inputs)]


def _rule_of(write: tf.Operation, larger: tf.Operation, from_rows: Collection[tf.Operation]) -> MergeRule | None:
    """Returns the rule for one assignment, or None for the usual. `larger` is that op for a larger batch."""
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
    last = skip_identities(value).op
    # As in `v.assign(last(old, other))`, where `old` is made from `v` alone.
    old = [tensor for tensor in last.inputs if reads_old(tensor)] if write.type == "AssignVariableOp" else []
    combines = len(last.inputs) == 2 and len(old) == 1 and old[0].op not in from_rows
    if combines and last.type in _BY_OP and last in from_rows:
        return _BY_OP[last.type]
    if not _grows(value, larger.inputs[-1], from_rows):
        return None
    if combines and last.type in ("AddV2", "Sub") and skip_identities(old[0]).op.type == "ReadVariableOp":
        return MergeRule.SUM
    if write.type in ("AssignAddVariableOp", "AssignSubVariableOp") and not reads_old(value):
        return MergeRule.SUM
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
