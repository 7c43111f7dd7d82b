"""Many training steps in one call, compiled in the way that suits them."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line
from .graphs import reason_to_avoid_xla, trace
from .rows import Batch, Rows
from .step import Outcome, Step

# Row numbers go to the device a window of steps at a time. Its shape is fixed, so nothing is compiled twice.
_ROWS_PER_WINDOW, _MOST_STEPS_PER_WINDOW = 2**18, 4096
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
    """The loop for one shape of data and one batch size. `mode` and `reason` say how it runs and why."""

    def __init__(self, step: Step, counter: tf.Variable, rows: Rows, batch_size: int, zeros: Any, mode: str) -> None:
        self._step, self._counter, self._batch_size, self._zeros = step, counter, batch_size, zeros
        self.variables = step.variables
        self._fetch = 1
        if batch_size * step.weight_count <= _LITTLE_WORK:
            batch_bytes = batch_size * sum(array[:1].nbytes for array in tf.nest.flatten(rows.host))
            self._fetch = min(max(1, _BYTES_PER_FETCH // batch_bytes), _MOST_STEPS_PER_FETCH)
        self.window = self._fetch * max(1, min(_ROWS_PER_WINDOW // batch_size, _MOST_STEPS_PER_WINDOW) // self._fetch)
        self._batch_specs = rows.tensors.specs(batch_size)
        self.traced_step = self._trace_step(may_fail=mode == "eager")
        self.mode, self.reason = mode, ""
        self._may_leave_xla = mode == "auto"
        if mode == "auto":
            reason = reason_to_avoid_xla(self.traced_step.graph.as_graph_def(), on_cpu="CPU" in counter.device)
            self.mode, self.reason = ("graph", reason) if reason else ("xla", "")
        self._run: Callable[..., Any] | None = None

    def compile(self, rows: Rows) -> None:
        """Compiles by running no steps. Only the compiler knows every op that it rejects."""
        if self._run is not None:
            return
        if self.mode == "eager":
            self._run = functools.partial(self._steps, self._step)
            return
        steps = functools.partial(self._steps, self.traced_step)
        arguments = self._arguments(rows, tf.zeros([self.window, self._batch_size], tf.int64), self._zeros, 0, 1)
        try:
            run = tf.function(steps, autograph=False, jit_compile=self.mode == "xla").get_concrete_function(*arguments)
            run(*arguments)
            self._run = run
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError) as error:
            if self.mode != "xla":
                raise
            reason = f"XLA cannot compile this step ({_rejected_op(error)})"
            if not self._may_leave_xla:
                raise InputError(f"{reason}; use mode auto or graph.") from error
            self.mode, self.reason = "graph", reason
            self.compile(rows)

    def __call__(self, rows: Rows, order: tf.Tensor, sums: Any, stop: int, steps: int) -> tuple[Any, Ending]:
        """Trains until step `stop` of `steps`, or a loss that is not finite, adding to `sums`."""
        assert self._run is not None
        ending, *flat_sums = self._run(*self._arguments(rows, order, sums, stop, steps))
        return tf.nest.pack_sequence_as(sums, flat_sums), Ending(*ending.numpy().tolist())

    def _arguments(self, rows: Rows, order: tf.Tensor, sums: Any, stop: int, steps: int) -> list[tf.Tensor]:
        """Few and flat, because each tensor and each level of nesting adds to the cost of a call."""
        return [order, tf.convert_to_tensor(np.array([stop, steps], np.int64)), *tf.nest.flatten((rows.tensors, sums))]

    def _trace_step(self, may_fail: bool) -> Any:
        whole, sums = tf.TensorSpec([], tf.int64), tf.nest.map_structure(tf.TensorSpec.from_tensor, self._zeros)
        try:
            traced = trace(self._step.__call__, self._batch_specs, sums, whole, whole, tf.TensorSpec([], tf.bool))
        except Exception as error:
            # Code that is being debugged may call .numpy() and so be impossible to trace.
            if may_fail and not isinstance(error, InputError):
                return None
            raise
        self._step.refuse_strays(traced.variables)
        return traced

    def _steps(self, step: Callable[..., Outcome], order: tf.Tensor, limits: tf.Tensor, *flat: tf.Tensor) -> list[Any]:
        data, sums = tf.nest.pack_sequence_as((self._batch_specs, self._zeros), flat)
        stop, steps = tf.unstack(limits)

        def take_step(batch: Batch, done: tf.Tensor, outcome: Outcome) -> Any:
            return done + 1, step(batch, outcome.sums, done, steps, tf.equal(done + 1, stop))

        def advance(done: tf.Tensor, outcome: Outcome) -> Any:
            if self._fetch == 1:
                return take_step(data.take(tf.gather(order, done % self.window)), done, outcome)
            first = done - done % self._fetch
            fetched = data.take(tf.slice(order, [first % self.window, 0], np.array([self._fetch, self._batch_size])))

            def advance_in_fetch(done: tf.Tensor, outcome: Outcome) -> Any:
                return take_step(tf.nest.map_structure(lambda part: part[done - first], fetched), done, outcome)

            return _repeat(advance_in_fetch, tf.minimum(stop, first + self._fetch), done, outcome)

        zero = tf.constant(0.0)
        done, last = _repeat(advance, stop, self._counter.read_value(), Outcome(sums, zero, zero, zero))
        self._counter.assign(done)
        is_finite = tf.cast(self._step.weights_are_finite(), tf.float32)
        ending = Ending(last.total_loss, last.learning_rate, last.gradient_norm, is_finite)
        return [tf.stack(list(ending)), *tf.nest.flatten(last.sums)]


def _repeat(advance: Callable[..., Any], end: tf.Tensor, done: tf.Tensor, outcome: Outcome) -> Any:
    def goes_on(done: tf.Tensor, outcome: Outcome) -> tf.Tensor:
        return (done < end) & tf.math.is_finite(outcome.total_loss)

    return tuple(tf.while_loop(goes_on, advance, (done, outcome), parallel_iterations=1))


def _rejected_op(error: tf.errors.OpError) -> str:
    named = re.search(r"No registered '(\w+)' OpKernel", error.message)
    return named[1] if named else first_line(error)
