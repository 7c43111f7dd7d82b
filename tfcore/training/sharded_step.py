"""The training step on a batch that is split: into a shard for each replica, and each shard into microbatches."""

import enum
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..backends.backend import Backend, Compiled
from ..backends.choice import GRAPH
from ..data.rows import Batch
from ..distribute.devices import Devices
from ..distribute.sharding import Shard, split_evenly, take_from_each
from ..errors import InputError
from ..graphs.analysis import nodes
from ..graphs.tracing import specs_of, trace
from ..metrics.metric import add_on_device
from ..typing import MetricState, Tensors
from .step import Gradients, Step, StepPosition, StepResult, StepStats

# Sets the seeds of a step's microbatches far apart, in the 32 bits that XLA keeps.
_SEED_STRIDE, _SEEDS = 0x4F1BBCDD, 2**31
_OWN_ALL_REDUCE = "The model merges values across replicas, which only the Trainer may do; drop that call."


class MergeRule(enum.Enum):
    """How a variable's new value follows from what each shard assigned to it."""

    MEAN = "the shards' values, weighted by their rows"
    FIRST = "the first shard's value"
    SUM = "the old value plus every shard's change"
    MAX = "the greatest of the shards' values"
    MIN = "the least of them"
    WRITTEN = "for each element, the mean over the shards that wrote to it"


def addend(
    rule: MergeRule, old: tf.Tensor, new: tf.Tensor, shard: tf.Tensor, shards: int, fraction: tf.Tensor
) -> tf.Tensor:
    """Returns one shard's part of a sum over all shards, from which `merged` makes the new value.

    It is `[2, ...]`: values, and whether they changed. Unchanged ones are kept, or a mean's rounding would move them.
    """
    value, is_changed, counts = new, tf.not_equal(new, old), fraction > 0
    if rule is MergeRule.SUM:
        value = new - old
    elif rule is MergeRule.MEAN:
        value = new * tf.cast(fraction, new.dtype)
    elif rule is MergeRule.WRITTEN:
        counts &= is_changed
    elif rule is MergeRule.FIRST:
        counts = tf.equal(shard, 0)
    else:
        is_changed = tf.ones_like(is_changed)
    pair = tf.where(counts, tf.stack([value, tf.cast(is_changed, new.dtype)]), 0)
    if rule not in (MergeRule.MAX, MergeRule.MIN):
        return pair
    # Replicas can only add, so each shard's values get a place of their own.
    places = np.arange(shards).reshape(shards, *[1] * new.shape.rank)
    return tf.where(tf.equal(places, shard), pair[:, None], 0)


def merged(rule: MergeRule, old: tf.Tensor, total: tf.Tensor) -> tf.Tensor:
    """Returns the new value, from the `total` of the shards' addends."""
    values, changes = tf.unstack(total)
    if rule in (MergeRule.MAX, MergeRule.MIN):
        reduce = tf.reduce_max if rule is MergeRule.MAX else tf.reduce_min
        return reduce(tf.where(changes > 0, values, values[0]), axis=0)
    if rule is MergeRule.WRITTEN:
        values = (tf.divide if values.dtype.is_floating else tf.math.floordiv)(values, tf.maximum(changes, 1))
    return tf.where(changes > 0, old + values if rule is MergeRule.SUM else values, old)


class Contribution(NamedTuple):
    """What some of a batch's rows add to a step. Contributions merge by addition."""

    gradients: Gradients
    loss_sum: tf.Tensor
    # To the model's non-trainable variables, by name.
    state_changes: dict[str, tf.Tensor]
    metric_state: MetricState


class ShardedStep:
    """Has the interface of `Step`. It calls `Step.gradients` on each microbatch, all-reduces, and calls `Step.update`.

    Args:
      merge_rules: one for each variable that the model assigns to.
      backend: compiles the work on either side of the all-reduce.
    """

    def __init__(self, step: Step, devices: Devices, merge_rules: dict[str, MergeRule], backend: Backend) -> None:
        self._step, self._devices, self._merge_rules, self._backend = step, devices, merge_rules, backend
        self._assigned = {name: step.variables[name] for name in merge_rules}
        self._microbatches, self._sub_batches = step.config.accumulate, step.objective.sub_batches
        self._last_traced: tuple[Compiled[Contribution], Tensors, str] | None = None

    def __call__(
        self, batch: Batch, metric_state: MetricState, position: StepPosition
    ) -> tuple[StepResult, list[tf.Tensor]]:
        batch_size, devices = self._step.objective.batch_size(batch), self._devices
        shards = split_evenly(batch_size, devices.replicas, same_size=devices.is_tpu)

        def inputs_of(replica: int) -> tuple[Tensors, ...]:
            rows = take_from_each(batch, self._sub_batches, shards[replica].indices(batch_size))
            return rows, tf.constant(np.array([replica, shards[replica].rows]))

        def on_replica(rows: Batch, replica_and_count: tf.Tensor) -> tuple[StepStats, list[tf.Tensor], list[tf.Tensor]]:
            arguments = rows, replica_and_count, position.step
            accumulate = self._compile(functools.partial(self._accumulate, batch_size), *arguments)
            if accumulate.traced and self._backend is not GRAPH:
                self._last_traced = accumulate, specs_of(arguments), tf.identity(0.0).device
            *for_update, sums = accumulate(*arguments)
            # Counts may be large histograms, and add up the same in any order, so they skip each step's all-reduce.
            counts = [part for part in tf.nest.flatten(sums) if not part.dtype.is_floating]
            floats = [part for part in tf.nest.flatten(sums) if part.dtype.is_floating]

            def update(totals: tuple[list[Tensors], list[tf.Tensor]]) -> tuple[StepStats, list[tf.Tensor]]:
                return self._compile(self._update, *totals[0], position)(*totals[0], position), totals[1]

            return *devices.all_reduce_and_update(self._step.state.counter, update, (for_update, floats)), counts

        results = devices.run(on_replica, inputs_of)
        stats, floats = results[0][0], iter(results[0][1])
        counts = (tf.add_n(each) for each in zip(*(result[2] for result in results), strict=True))
        sums = tf.nest.map_structure(lambda total: next(floats if total.dtype.is_floating else counts), metric_state)
        return StepResult(add_on_device(metric_state, sums), stats), []

    def with_other_workers_counts(self, before: MetricState, after: MetricState) -> MetricState:
        """Returns the metric state at the end of a call, with the counts that the other workers added during it."""
        workers = self._devices.workers
        if workers.count == 1:
            return after
        return tf.nest.map_structure(
            lambda old, new: new if new.dtype.is_floating or 0 in new.shape else old + workers.all_sum(new - old),
            before,
            after,
        )

    def warm_up(self) -> None:
        """Runs one shard on zeros, which changes nothing, since a loop of no steps would not compile it."""
        if self._last_traced:
            accumulate, specs, device = self._last_traced
            with tf.device(device):
                accumulate(*tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs))

    def _compile[Result](self, function: Callable[..., Result], *arguments: Tensors) -> Compiled[Result]:
        try:
            compiled = self._backend.compile(function, *specs_of(arguments))
        except RuntimeError as error:
            if "merge_call" not in str(error):
                raise
            raise InputError(_OWN_ALL_REDUCE) from error
        ops = nodes(compiled.traced.graph.as_graph_def()) if compiled.traced else ()
        if any(node.op.startswith("Collective") for node in ops):
            raise InputError(_OWN_ALL_REDUCE)
        return compiled

    def _accumulate(self, batch_size: int, shard: Batch, replica_and_count: tf.Tensor, step: tf.Tensor) -> Contribution:
        """Adds up a shard's microbatches. Its rows past the count are padding."""
        replica, real_rows = tf.unstack(replica_and_count)

        def microbatch(size: int, start: tf.Tensor, index: tf.Tensor) -> Contribution:
            indices, number = start + np.arange(size), replica * self._microbatches + index
            rows = take_from_each(shard, self._sub_batches, indices) if self._microbatches > 1 else shard
            return self._contribution(rows, indices < real_rows, batch_size, step, number)

        total = None
        splits = [each for each in split_evenly(shard.size // self._sub_batches, self._microbatches) if each.rows]
        for size, same_size in itertools.groupby(enumerate(splits), lambda pair: pair[1].rows):
            total = _add_up(functools.partial(microbatch, size), list(same_size), total)
        assert total is not None
        return total

    def _contribution(
        self, rows: Batch, mask: tf.Tensor, batch_size: int, step: tf.Tensor, number: tf.Tensor
    ) -> Contribution:
        """Runs microbatch `number` of the step, and undoes what the model assigned."""
        before = {name: variable.read_value() for name, variable in self._assigned.items()}
        seed = tf.bitwise.bitwise_xor(step, number * _SEED_STRIDE % _SEEDS)
        full_mask = tf.tile(mask, [self._sub_batches])
        gradients, loss_sum, outputs = self._step.gradients(rows, seed, batch_size, full_mask)
        sums = self._step.objective.metric_state(rows, outputs, loss_sum, full_mask)
        fraction = tf.reduce_sum(tf.cast(mask, tf.float32)) / batch_size
        count = self._devices.replicas * self._microbatches
        changes = {}
        for name, variable in self._assigned.items():
            old, new = self._summable(before[name]), self._summable(variable.read_value())
            changes[name] = addend(self._merge_rules[name], old, new, number, count, fraction)
            variable.assign(before[name], read_value=False)
        return Contribution(gradients, loss_sum, changes, add_on_device(self._step.initial_metrics, sums))

    def _update(
        self, gradients: Gradients, loss_sum: tf.Tensor, state_changes: dict[str, tf.Tensor], position: StepPosition
    ) -> StepStats:
        for name, variable in self._assigned.items():
            new = merged(self._merge_rules[name], self._summable(variable.read_value()), state_changes[name])
            variable.assign(tf.cast(new, variable.dtype), read_value=False)
        return self._step.update(gradients, loss_sum, position)

    def _summable(self, value: tf.Tensor) -> tf.Tensor:
        # A TPU's all-reduce has no int64, and a GPU's no int32.
        return value if value.dtype.is_floating else tf.cast(value, tf.int32 if self._devices.is_tpu else tf.int64)


def _add_up(
    microbatch: Callable[[tf.Tensor, tf.Tensor], Contribution],
    numbered: list[tuple[int, Shard]],
    total: Contribution | None,
) -> Contribution | None:
    """Adds microbatches of one size to `total`, in a loop, so that only one of them is in memory at a time."""

    def add(total: Contribution | None, more: Contribution) -> Contribution:
        return more if total is None else tf.nest.map_structure(tf.add, total, more)

    if (len(numbered) == 1 and total is None) or tf.executing_eagerly():
        results = (microbatch(*tf.unstack(np.array([each.start, index]))) for index, each in numbered)
        return functools.reduce(add, results, total)
    (first, (start, size, _)), index = numbered[0], tf.TensorSpec([], tf.int64)
    traced = trace(microbatch, index, index)
    if total is None:
        total = tf.nest.map_structure(lambda result: tf.zeros(result.shape, result.dtype), traced.structured_outputs)
    return tf.while_loop(
        lambda at, _: at < len(numbered),
        lambda at, total: (at + 1, add(total, traced(start + at * size, first + at))),
        (tf.constant(0, tf.int64), total),
        parallel_iterations=1,
    )[1]
