"""Many training steps in one call, compiled in the way that suits them."""

import functools
import math
import re
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line
from .devices import Devices
from .feeds import Block
from .graphs import reason_to_avoid_xla, trace, written_variables
from .rows import Batch
from .split import SplitStep
from .step import Outcome, Step

# XLA hands any gather from a large table to another thread, which costs a fifth of a small model's step.
# So steps with little arithmetic (rows times weights) fetch their batches together.
_LITTLE_WORK, _BYTES_PER_FETCH, _MOST_STEPS_PER_FETCH = 2**21, 2**20, 64


class Ending(NamedTuple):
    """The figures of a call's last step."""

    total_loss: float
    learning_rate: float
    gradient_norm: float
    weights_are_finite: float


class Loop:
    """The loop for blocks of one shape. `mode` and `reason` say how it runs and why.

    `traced_step` is the step on a whole batch and one device, whatever the loop makes of it.
    """

    def __init__(self, step: Step, devices: Devices, block: Block, mode: str) -> None:
        self._step, self._devices, self._counter, self.zeros = step, devices, step.state.counter, step.zeros
        self.variables = step.variables
        self._window, self._batch_size = block.order.shape
        self._batch_specs = block.tensors.specs(self._batch_size)
        self._fetch = self._steps_per_fetch()
        self.traced_step = devices.on_first(self._counter, lambda: self._trace_step(may_fail=mode == "eager"))
        self.mode, self.reason = mode, ""
        self._may_leave_xla = mode == "auto" and not devices.is_tpu
        if mode == "auto":
            reason = reason_to_avoid_xla(self.traced_step.graph.as_graph_def(), on_cpu=devices.kind == "CPU")
            if reason and devices.is_tpu:
                raise InputError(f"A TPU runs only what XLA compiles, but {reason}; change the model, or use mode xla.")
            self.mode, self.reason = ("graph", reason) if reason else ("xla", "")
        self._compile(block)

    def __call__(self, block: Block, sums: Any, stop: int, steps: int) -> tuple[Any, Ending]:
        """Trains until step `stop` of `steps`, or a loss that is not finite, adding to `sums`."""
        ending, *flat_sums = self._call(self.arguments(block, sums, stop, steps))
        return tf.nest.pack_sequence_as(sums, flat_sums), Ending(*ending.numpy().tolist())

    def arguments(self, block: Block, sums: Any, stop: int, steps: int) -> list[tf.Tensor]:
        """Of `function`. Few and flat, because each tensor and each level of nesting adds to the cost of a call."""
        limits = tf.convert_to_tensor(np.array([stop, steps], np.int64))
        return [block.order, limits, *tf.nest.flatten((block.tensors, sums))]

    def _call(self, arguments: list[tf.Tensor]) -> list[tf.Tensor]:
        with self._devices.workers.watched(), self._devices.holding():
            return self._run(*arguments)

    def _compile(self, block: Block) -> None:
        """Compiles by running no steps. Only the compiler knows every op that it rejects."""
        split, is_xla = self._split_step(), self.mode == "xla"
        if self.mode == "eager":
            self._run: Callable[..., Any] = functools.partial(self._steps, split or self._step, split)
            return
        arguments = self.arguments(block, self.zeros, 0, 1)
        steps = functools.partial(self._steps, split or self.traced_step, split)
        self.function = tf.function(steps, autograph=False, jit_compile=is_xla and not self._devices.is_replicated)
        try:
            with self._devices.holding():
                self._run = self.function.get_concrete_function(*arguments)
            if split:
                split.compile()
            self._call(arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError) as error:
            if not is_xla:
                raise
            reason = f"XLA cannot compile this step ({_rejected_op(error)})"
            if not self._may_leave_xla:
                fix = "change the model for a TPU" if self._devices.is_tpu else "use mode auto or graph"
                raise InputError(f"{reason}; {fix}.") from error
            self.mode, self.reason = "graph", reason
            self._compile(block)

    def _split_step(self) -> SplitStep | None:
        parts = self._step.method.accumulate
        if parts == 1 and not self._devices.is_replicated:
            return None
        state = {n: v for n, v in self.variables.items() if n.startswith("model/") and not v.trainable}
        written = written_variables(self.traced_step, state) if self.traced_step else state
        self._devices.refuse_unmergeable(written)
        return SplitStep(self._step, self._devices, parts, written, self.mode)

    def _steps_per_fetch(self) -> int:
        if self._batch_size * self._step.weight_count > _LITTLE_WORK:
            return 1
        sizes = [(math.prod(spec.shape), spec.dtype.size) for spec in tf.nest.flatten(self._batch_specs)]
        most = min(_BYTES_PER_FETCH // sum(values * size for values, size in sizes), _MOST_STEPS_PER_FETCH)
        return max((steps for steps in range(1, most + 1) if self._window % steps == 0), default=1)

    def _trace_step(self, may_fail: bool) -> Any:
        whole, sums = tf.TensorSpec([], tf.int64), tf.nest.map_structure(tf.TensorSpec.from_tensor, self.zeros)
        try:
            traced = trace(self._step.__call__, self._batch_specs, sums, whole, whole, tf.TensorSpec([], tf.bool))
        except Exception as error:
            # Code that is being debugged may call .numpy() and so be impossible to trace.
            if isinstance(error, NotImplementedError) and self._devices.is_replicated:
                fault = traceback.extract_tb(error.__traceback__)[-1].name
                raise InputError(f"Mirrored variables lack {fault}; use assign or scatter_add in the model.") from error
            if may_fail and not isinstance(error, InputError):
                return None
            raise
        self._step.refuse_strays(traced.variables)
        return traced

    def _steps(
        self, step: Callable[..., Outcome], split: SplitStep | None, order: tf.Tensor, limits: tf.Tensor, *flat: Any
    ) -> list[Any]:
        data, sums = tf.nest.pack_sequence_as((self._batch_specs, self.zeros), flat)
        stop, steps = tf.unstack(limits)

        def take_step(batch: Batch, done: tf.Tensor, outcome: Outcome) -> Any:
            return done + 1, step(batch, outcome.sums, done, steps, tf.equal(done + 1, stop))

        def advance(done: tf.Tensor, outcome: Outcome) -> Any:
            if self._fetch == 1:
                return take_step(data.take(tf.gather(order, done % self._window)), done, outcome)
            first = done - done % self._fetch
            fetched = data.take(tf.slice(order, [first % self._window, 0], np.array([self._fetch, self._batch_size])))

            def advance_in_fetch(done: tf.Tensor, outcome: Outcome) -> Any:
                return take_step(tf.nest.map_structure(lambda part: part[done - first], fetched), done, outcome)

            return _repeat(advance_in_fetch, tf.minimum(stop, first + self._fetch), done, outcome)

        zero = tf.constant(0.0)
        done, last = _repeat(advance, stop, self._counter.read_value(), Outcome(sums, zero, zero, zero))
        self._counter.assign(done)
        is_finite = tf.cast(self._step.weights_are_finite(), tf.float32)
        ending = Ending(last.total_loss, last.learning_rate, last.gradient_norm, is_finite)
        return [tf.stack(list(ending)), *tf.nest.flatten(split.close(sums, last.sums) if split else last.sums)]


def _repeat(advance: Callable[..., Any], end: tf.Tensor, done: tf.Tensor, outcome: Outcome) -> Any:
    def goes_on(done: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        return (done < end) & tf.math.is_finite(outcome.total_loss)

    return tuple(tf.while_loop(goes_on, advance, (done, outcome), parallel_iterations=1))


def _rejected_op(error: tf.errors.OpError) -> str:
    named = re.search(r"No registered '(\w+)' OpKernel", error.message)
    return named[1] if named else first_line(error)
