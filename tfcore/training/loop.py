"""The inner loop: many training steps in one compiled call, with no Python between them."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..backends.backend import Backend, Compiled
from ..backends.choice import BackendChoice
from ..data.chunks import Chunk
from ..data.rows import Batch
from ..distribute.devices import Devices
from ..graphs.tracing import specs_of, trace
from ..typing import ConcreteFunction, MetricState, Tensors
from .sharded_step import MergeRule, ShardedStep
from .step import Step, StepPosition, StepResult, StepStats

# Reports come at round steps, where a burst of another length would be cut short. Steps so large that fewer than ten
# fit in a burst lose more by copying their rows again than they gain.
_BURST_LENGTHS = (50, 25, 20, 10)

# The step itself, its traced graph, or its form for split batches.
type StepFunction = Step | ConcreteFunction | ShardedStep
# What a burst carries from step to step: the offset in it, the result so far, and the outputs yet to be scored.
type Carried = tuple[tf.Tensor, StepResult, list[tf.Tensor]]


class LastStep(NamedTuple):
    """How a call of the loop ended."""

    loss_sum: float
    learning_rate: float
    gradient_norm: float
    weights_are_finite: bool


class Loop:
    """Runs a `Step` on the batches of a chunk. It is compiled once, for chunks of one shape.

    Args:
      merge_rules: None, unless each batch is split over replicas or microbatches. Then it says how to merge what
        they assign to the model's non-trainable variables.
      is_rare: few chunks will have this shape.

    Attributes:
      traced_step: the step's graph for a whole batch on one device, or None if it cannot be traced.
      backend, backend_reason: what runs the loop, and why a faster back end does not.
      compiled: `run_steps`, as that back end runs it.
    """

    def __init__(
        self,
        step: Step,
        chunk: Chunk,
        devices: Devices,
        backends: BackendChoice,
        merge_rules: dict[str, MergeRule] | None,
        is_rare: bool,
    ) -> None:
        self.step, self._devices, self._backends, self._merge_rules = step, devices, backends, merge_rules
        self._batch_specs = chunk.rows.specs(chunk.order.shape[1])
        self.traced_step = backends.try_tracing(lambda: devices.on_first_replica(step.state.counter, self._trace_step))
        build = functools.partial(self._compile, chunk)
        self.backend, self.compiled, self.backend_reason = backends.for_training(self.traced_step, build, is_rare)

    def __call__(self, chunk: Chunk, metric_state: MetricState, stop: int, steps: int) -> tuple[MetricState, LastStep]:
        """Trains until step `stop` of a run of `steps`, or through a step whose loss is not finite."""
        with self._devices.workers.reporting_lost_workers(), tf.device(self._devices.loop_device):
            stats, *flat_state = self.compiled(*self.arguments(chunk, metric_state, stop, steps))
        loss, rate, norm, weights_total = stats.numpy().tolist()
        last_step = LastStep(loss, rate, norm, math.isfinite(weights_total) or self._weights_are_finite())
        return tf.nest.pack_sequence_as(metric_state, flat_state), last_step

    def arguments(self, chunk: Chunk, metric_state: MetricState, stop: int, steps: int) -> list[tf.Tensor]:
        """Returns the compiled function's arguments: few and flat, as each tensor and each nest slows a call."""
        limits = tf.convert_to_tensor(np.array([stop, steps], np.int64))
        return [chunk.order, limits, *tf.nest.flatten((chunk.rows, metric_state))]

    def run_steps(self, order: tf.Tensor, limits: tf.Tensor, *flat: tf.Tensor) -> list[tf.Tensor]:
        """The function that is compiled. It takes `arguments(...)`, and returns the last stats and the metric state."""
        rows, metrics_before = tf.nest.pack_sequence_as((self._batch_specs, self.step.initial_metrics), flat)
        stop, total_steps = tf.unstack(limits)
        run_burst = functools.partial(self._run_burst, rows, order, stop, total_steps)
        counter, start = self.step.state.counter, StepResult(metrics_before, StepStats(*[tf.constant(0.0)] * 3))
        steps_done, (metric_state, stats) = _repeat(run_burst, counter.read_value(), stop, start)
        counter.assign(steps_done)
        if isinstance(self._step_function, ShardedStep):
            metric_state = self._step_function.with_other_workers_counts(metrics_before, metric_state)
        # If their sum is finite, all the weights are. Testing each of them would add a quarter to the compilation.
        totals = [tf.reduce_sum(tf.cast(variable, tf.float32)) for variable in self.step.checked_variables().values()]
        return [tf.stack([*stats, sum(totals, tf.constant(0.0))]), *tf.nest.flatten(metric_state)]

    def _run_burst(
        self, rows: Batch, order: tf.Tensor, stop: tf.Tensor, steps: tf.Tensor, done: tf.Tensor, result: StepResult
    ) -> tuple[tf.Tensor, StepResult]:
        """Takes the steps after the first `done`, to the end of their burst or to `stop`. Returns the new `done`.

        A burst is a few small steps with one gather of their rows before, and one update of the built-in metrics after.
        XLA hands such work to another thread, and waking that can take longer than a small model's step.
        """
        length, offsets = self._burst_length, np.arange(self._burst_length)
        # Bursts start at multiples of their length, so even rounding does not depend on where calls begin.
        first_offset = done % length
        burst_start = done - first_offset
        batches = rows.take(tf.gather(order, (burst_start + offsets) % order.shape[0]))

        def run_step(offset: tf.Tensor, result: StepResult, unscored: list[tf.Tensor]) -> Carried:
            batch = tf.nest.map_structure(lambda part: part[offset], batches)
            position = StepPosition(burst_start + offset, steps, tf.equal(burst_start + offset + 1, stop))
            result, outputs = self._step_function(batch, result.metric_state, position)
            pairs = zip(unscored, outputs, strict=True)
            return offset + 1, result, [tf.tensor_scatter_nd_update(old, [[offset]], [new]) for old, new in pairs]

        unscored = [tf.zeros([length, *like.shape], like.dtype) for like in self._unscored_outputs()]
        if length == 1:
            end_offset, result, unscored = run_step(tf.constant(0, tf.int64), result, unscored)
        else:
            limit = tf.minimum(stop - burst_start, length)
            end_offset, result, unscored = _repeat(run_step, first_offset, limit, result, unscored)
        if unscored:
            is_taken = (first_offset <= offsets) & (offsets < end_offset)
            metric_state = self.step.add_deferred_metrics(batches, unscored[0], is_taken, result.metric_state)
            result = result._replace(metric_state=metric_state)
        return burst_start + end_offset, result

    def _trace_step(self) -> ConcreteFunction:
        position = StepPosition(tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.bool))
        traced = trace(self.step.__call__, self._batch_specs, specs_of(self.step.initial_metrics), position)
        self.step.refuse_unknown_variables(traced.variables)
        return traced

    def _compile(self, chunk: Chunk, backend: Backend) -> Compiled[list[tf.Tensor]]:
        # The graph of the step is reused, so that the user's Python does not run again.
        self._step_function: StepFunction = self.traced_step if self.traced_step and backend.traces else self.step
        loop_backend = backend
        if self._merge_rules is not None:
            loop_backend, shard_backend = self._backends.for_loop_and_shards(backend)
            self._step_function = ShardedStep(self.step, self._devices, self._merge_rules, shard_backend)
        tensors = tf.nest.flatten((self._batch_specs, self._unscored_outputs()))
        step_bytes = sum(math.prod(tensor.shape) * tensor.dtype.size for tensor in tensors)
        self._burst_length = next((n for n in _BURST_LENGTHS if n * step_bytes <= backend.max_burst_bytes), 1)
        with self._devices.workers.reporting_lost_workers(), tf.device(self._devices.loop_device):
            no_steps = self.arguments(chunk, self.step.initial_metrics, 0, 1)
            compiled = loop_backend.compile(self.run_steps, *specs_of(no_steps))
            self._warm_up(compiled, no_steps)
        return compiled

    def _warm_up(self, compiled: Compiled[list[tf.Tensor]], no_steps: list[tf.Tensor]) -> None:
        """Runs the loop for no steps, since a compiler shows what it rejects only when it is called."""
        if isinstance(self._step_function, ShardedStep):
            self._step_function.warm_up()
        compiled(*no_steps)

    def _unscored_outputs(self) -> list[tf.Tensor]:
        """Returns a tensor shaped like the model's outputs if the step leaves those for `add_deferred_metrics`."""
        function = self._step_function
        return [] if isinstance(function, Step | ShardedStep) else function.structured_outputs[1]

    def _weights_are_finite(self) -> bool:
        """The model's non-trainable state may be infinite, as a running minimum is at first, but not NaN."""
        return all(
            tf.reduce_all(tf.math.is_finite(v) if v.trainable or name.startswith("optimizer/") else ~tf.math.is_nan(v))
            for name, v in self.step.checked_variables().items()
        )


def _repeat[State](body: Callable[..., State], start: tf.Tensor, end: tf.Tensor, *carried: Tensors) -> State:
    """A `tf.while_loop` over `body(counter, result, ...)`, which also stops once the result's loss is not finite."""

    def goes_on(counter: tf.Tensor, result: StepResult, *_: Tensors) -> tf.Tensor:
        return (counter < end) & tf.math.is_finite(result.stats.loss_sum)

    return tf.while_loop(goes_on, body, (start, *carried), parallel_iterations=1)
