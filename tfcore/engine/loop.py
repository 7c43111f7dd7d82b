"""Many training steps in one call, compiled in the way that suits them."""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line
from .graphs import reason_to_avoid_xla, trace
from .rows import Batch, Rows
from .step import Outcome, Step

# Row numbers go to the device a window of steps at a time. Its shape is fixed, so nothing is compiled twice.
_ROWS_PER_WINDOW, _MOST_STEPS_PER_WINDOW = 2**18, 4096


class Loop:
    """The loop for one shape of data and one batch size. `mode` and `reason` say how it runs and why."""

    def __init__(self, step: Step, counter: tf.Variable, rows: Rows, batch_size: int, zeros: Any, mode: str) -> None:
        self.window = min(max(1, _ROWS_PER_WINDOW // batch_size), _MOST_STEPS_PER_WINDOW)
        self._step, self._counter, self._batch_size, self._zeros = step, counter, batch_size, zeros
        whole = tf.TensorSpec([], tf.int64)
        sums = tf.nest.map_structure(tf.TensorSpec.from_tensor, zeros)
        order = tf.TensorSpec([self.window, batch_size], tf.int64)
        self._specs = (rows.tensors.specs(len(rows)), order, sums, whole, whole)
        self.traced_step: Any = None
        try:
            specs = (rows.tensors.specs(batch_size), sums, whole, whole, tf.TensorSpec([], tf.bool))
            self.traced_step = trace(step.__call__, *specs)
        except Exception as error:
            # Code that is being debugged may call .numpy() and so be impossible to trace.
            if mode != "eager" or isinstance(error, InputError):
                raise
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
        order = tf.zeros([self.window, self._batch_size], tf.int64)
        try:
            self._run = self._function()
            self(rows, order, self._zeros, stop=0, steps=1)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError, tf.errors.InternalError) as error:
            self._run = None
            if self.mode != "xla":
                raise
            reason = f"XLA cannot compile this step ({_rejected_op(error)})"
            if not self._may_leave_xla:
                raise InputError(f"{reason}; use mode auto or graph.") from error
            self.mode, self.reason = "graph", reason
            self.compile(rows)

    def __call__(self, rows: Rows, order: tf.Tensor, sums: Any, stop: int, steps: int) -> tuple[Outcome, tf.Tensor]:
        """Trains until step `stop` or a loss that is not finite. Also returns whether the weights are finite."""
        assert self._run is not None
        return self._run(rows.tensors, order, sums, tf.constant(np.int64(stop)), tf.constant(np.int64(steps)))

    def _function(self) -> Callable[..., Any]:
        if self.mode == "eager":
            return functools.partial(self._steps, self._step)
        steps = functools.partial(self._steps, self.traced_step)
        return tf.function(steps, autograph=False, jit_compile=self.mode == "xla").get_concrete_function(*self._specs)

    def _steps(
        self, step: Callable[..., Outcome], data: Batch, order: tf.Tensor, sums: Any, stop: tf.Tensor, steps: tf.Tensor
    ) -> tuple[Outcome, tf.Tensor]:
        def goes_on(done: tf.Tensor, outcome: Outcome) -> tf.Tensor:
            return (done < stop) & tf.math.is_finite(outcome.total_loss)

        def advance(done: tf.Tensor, outcome: Outcome) -> tuple[tf.Tensor, Outcome]:
            batch = data.take(tf.gather(order, done - first))
            return done + 1, step(batch, outcome.sums, done, steps, tf.equal(done + 1, stop))

        start, zero = self._counter.read_value(), tf.constant(0.0)
        first = start - start % self.window
        done, outcome = tf.while_loop(goes_on, advance, (start, Outcome(sums, zero, zero, zero)), parallel_iterations=1)
        self._counter.assign(done)
        return outcome, self._step.weights_are_finite()


def _rejected_op(error: tf.errors.OpError) -> str:
    named = re.search(r"No registered '(\w+)' OpKernel", error.message)
    return named[1] if named else first_line(error)
