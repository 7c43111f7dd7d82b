"""The one step, on a batch that is cut up between replicas or taken in parts."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.rows import Batch
from ..distribute.devices import Devices
from ..distribute.sharding import Share, cut, take
from ..errors import InputError
from ..graphs.tracing import nodes, trace
from ..metrics.metric_state import add_on_device
from .state_merging import Merge, addend, merged
from .step import Outcome, Step

# Sets the seeds of a step's parts far apart, in the 32 bits that XLA keeps.
_SEED_STRIDE, _SEEDS = 0x4F1BBCDD, 2**31
_OWN_ALL_REDUCE = "The model merges values across replicas, which only the Trainer may do; drop that call."


class SplitStep:
    """Gradients, sums and the changes to the model's own state all merge by addition. `merges` has a rule for each
    variable that the model assigns to.

    With replicas, the work on either side of the all-reduce is compiled apart.
    """

    def __init__(self, step: Step, devices: Devices, parts: int, merges: dict[str, Merge], mode: str) -> None:
        self._step, self._devices, self._parts, self._merges = step, devices, parts, merges
        self._written = {name: step.variables[name] for name in merges}
        self._mode, self._lanes = mode, step.state.lanes.size
        self._trial: Callable[[], Any] = lambda: None

    def __call__(
        self, batch: Batch, sums: Any, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor
    ) -> tuple[Outcome, Any]:
        rows, devices = batch.size // self._lanes, self._devices
        shares = cut(rows, devices.replicas, alike=devices.is_tpu)

        def share_of(replica: int) -> tuple[Any, ...]:
            share = shares[replica]
            return take(batch, self._lanes, share.places(rows)), tf.constant(np.array([replica, share.rows]))

        def on_replica(own: Batch, about: tf.Tensor) -> Any:
            gather = self._apart(functools.partial(self._accumulate, rows), own, about, step, is_harmless=True)
            *parts, own_sums = gather(own, about, step)
            # Counts may be large histograms, and adding them in any order gives the same, so they wait for `close`.
            counts, reals = ([s for s in tf.nest.flatten(own_sums) if s.dtype.is_floating == kind] for kind in (0, 1))

            def update(totals: Any) -> Any:
                arguments = (*totals[0], step, steps, is_reported)
                return self._apart(self._update, *arguments)(*arguments), totals[1]

            return *devices.update(self._step.state.counter, update, (parts, reals)), counts

        results = devices.run(on_replica, share_of)
        figures, reals = results[0][0], iter(results[0][1])
        counts = (tf.add_n(each) for each in zip(*(result[2] for result in results), strict=True))
        added = tf.nest.map_structure(lambda total: next(reals if total.dtype.is_floating else counts), sums)
        return Outcome(add_on_device(sums, added), *figures), []

    def close(self, before: Any, after: Any) -> Any:
        """The sums at the end of a call, with the counts that the other workers added during it."""
        workers = self._devices.workers
        if workers.count == 1:
            return after
        return tf.nest.map_structure(
            lambda old, new: new if new.dtype.is_floating or 0 in new.shape else old + workers.total(new - old),
            before,
            after,
        )

    def compile(self) -> None:
        """A loop of no steps never reaches the replicas' function, and a failure in a real step would be final."""
        self._trial()

    def _apart(self, function: Callable[..., Any], *arguments: Any, is_harmless: bool = False) -> Callable[..., Any]:
        if self._mode == "eager":
            return function
        # One device compiles the whole loop, and a TPU the whole step.
        is_compiled = self._mode == "xla" and self._devices.is_replicated and not self._devices.is_tpu
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)
        try:
            traced = trace(function, *specs, compiled=is_compiled)
        except RuntimeError as error:
            if "merge_call" not in str(error):
                raise
            raise InputError(_OWN_ALL_REDUCE) from error
        if any(node.op.startswith("Collective") for node in nodes(traced.graph.as_graph_def())):
            raise InputError(_OWN_ALL_REDUCE)
        if is_harmless and is_compiled:
            device = tf.identity(0.0).device

            def trial() -> None:
                with tf.device(device):
                    traced(*tf.nest.map_structure(lambda spec: tf.zeros(spec.shape, spec.dtype), specs))

            self._trial = trial
        return traced

    def _accumulate(self, rows: int, share: Batch, about: tf.Tensor, step: tf.Tensor) -> Any:
        """It changes no variable. `about` is the replica's number and how many of its rows count."""
        replica, counted_rows = tf.unstack(about)

        def part_at(size: int, start: tf.Tensor, index: tf.Tensor) -> Any:
            places, number = start + np.arange(size), replica * self._parts + index
            part = take(share, self._lanes, places) if self._parts > 1 else share
            return self._measure(part, places < counted_rows, rows, step, number)

        total = None
        parts = [part for part in cut(share.size // self._lanes, self._parts) if part.rows]
        for size, group in itertools.groupby(enumerate(parts), lambda pair: pair[1].rows):
            total = _added_up(functools.partial(part_at, size), list(group), total)
        return total

    def _measure(self, part: Batch, counted: tf.Tensor, rows: int, step: tf.Tensor, number: tf.Tensor) -> Any:
        before = {name: variable.read_value() for name, variable in self._written.items()}
        seed = tf.bitwise.bitwise_xor(step, number * _SEED_STRIDE % _SEEDS)
        in_all_lanes = tf.tile(counted, [self._lanes])
        gradients, total_loss, outputs = self._step.measure(part, seed, rows, in_all_lanes)
        sums = self._step.sums(part, outputs, total_loss, in_all_lanes)
        share, changes = tf.reduce_sum(tf.cast(counted, tf.float32)) / rows, {}
        for name, variable in self._written.items():
            old, new = self._as_addend(before[name]), self._as_addend(variable.read_value())
            changes[name] = addend(self._merges[name], old, new, number, self._devices.replicas * self._parts, share)
            variable.assign(before[name], read_value=False)
        return gradients, total_loss, changes, add_on_device(self._step.zeros, sums)

    def _update(self, gradients: Any, total_loss: tf.Tensor, changes: dict[str, tf.Tensor], *when: tf.Tensor) -> Any:
        for name, variable in self._written.items():
            new = merged(self._merges[name], self._as_addend(variable.read_value()), changes[name])
            variable.assign(tf.cast(new, variable.dtype), read_value=False)
        return self._step.update(gradients, total_loss, *when)

    def _as_addend(self, value: tf.Tensor) -> tf.Tensor:
        # A TPU's all-reduce has no int64, and a GPU's no int32.
        return value if value.dtype.is_floating else tf.cast(value, tf.int32 if self._devices.is_tpu else tf.int64)


def _added_up(part_at: Callable[..., Any], parts: list[tuple[int, Share]], total: Any) -> Any:
    """Adds like parts to `total`, in a loop, so that only one of them is in memory at a time."""

    def add(total: Any, more: Any) -> Any:
        return more if total is None else tf.nest.map_structure(tf.add, total, more)

    if (len(parts) == 1 and total is None) or tf.executing_eagerly():
        results = (part_at(*tf.unstack(np.array([part.start, index]))) for index, part in parts)
        return functools.reduce(add, results, total)
    (first, (start, size, _)), whole = parts[0], tf.TensorSpec([], tf.int64)
    traced = trace(part_at, whole, whole)
    if total is None:
        total = tf.nest.map_structure(lambda result: tf.zeros(result.shape, result.dtype), traced.structured_outputs)
    return tf.while_loop(
        lambda at, _: at < len(parts),
        lambda at, total: (at + 1, add(total, traced(start + at * size, first + at))),
        (tf.constant(0, tf.int64), total),
        parallel_iterations=1,
    )[1]
