"""Many training steps in one call, compiled in the way that suits them."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..backends.xla import shared
from ..data.array_source import Block
from ..data.rows import Batch
from ..distribute.devices import Devices
from ..errors import InputError, first_line
from ..graphs.tracing import reason_to_avoid_xla, trace
from .bursts import Bursts, repeat
from .sharded_step import SplitStep
from .state_merging import Merge
from .step import Outcome, Step


class Ending(NamedTuple):
    """The figures of a call's last step."""

    total_loss: float
    learning_rate: float
    gradient_norm: float
    weights_are_finite: bool


class Loop:
    """The loop for blocks of one shape. `mode` and `reason` say how it runs and why.

    `traced_step` is the step on a whole batch and one device, whatever the loop makes of it. `merges` is None unless
    the batch is split, and then says how the model's state is merged.
    """

    def __init__(self, step: Step, devices: Devices, block: Block, mode: str, merges: dict[str, Merge] | None) -> None:
        self._step, self._devices, self._counter, self.zeros = step, devices, step.state.counter, step.zeros
        self.variables, self._merges = step.variables, merges
        self._batch_size = block.order.shape[1]
        self._batch_specs = block.tensors.specs(self._batch_size)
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
        loss, rate, norm, weights = ending.numpy().tolist()
        are_finite = math.isfinite(weights) or self._step.weights_are_finite()
        return tf.nest.pack_sequence_as(sums, flat_sums), Ending(loss, rate, norm, are_finite)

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
                self._run = self.traced = self.function.get_concrete_function(*arguments)
            if is_xla and not self._devices.is_replicated:
                self._run = shared(self.traced, self._devices.holder)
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
        if self._merges is None:
            return None
        return SplitStep(self._step, self._devices, self._step.method.accumulate, self._merges, self.mode)

    def _trace_step(self, may_fail: bool) -> Any:
        whole, sums = tf.TensorSpec([], tf.int64), tf.nest.map_structure(tf.TensorSpec.from_tensor, self.zeros)
        try:
            traced = trace(self._step.__call__, self._batch_specs, sums, whole, whole, tf.TensorSpec([], tf.bool))
        except Exception as error:
            # Code that is being debugged may call .numpy() and so be impossible to trace.
            if may_fail and not isinstance(error, InputError):
                return None
            raise
        self._step.refuse_strays(traced.variables)
        return traced

    def _steps(
        self, step: Callable[..., Any], split: SplitStep | None, order: tf.Tensor, limits: tf.Tensor, *flat: Any
    ) -> list[Any]:
        data, sums = tf.nest.pack_sequence_as((self._batch_specs, self.zeros), flat)
        stop, steps = tf.unstack(limits)

        def advance(batch: Batch, sums: Any, done: tf.Tensor) -> tuple[Outcome, Any]:
            return step(batch, sums, done, steps, tf.equal(done + 1, stop))

        waiting = [] if split or self.mode == "eager" else self.traced_step.structured_outputs[1]
        bursts = Bursts(self._step, self._batch_specs, waiting, self.mode == "xla")
        zero = tf.constant(0.0)
        start = self._counter.read_value(), Outcome(sums, zero, zero, zero)
        done, last = repeat(functools.partial(bursts.take, advance, data, order, stop), stop, start)
        self._counter.assign(done)
        ending = tf.stack([last.total_loss, last.learning_rate, last.gradient_norm, self._step.weights_total()])
        return [ending, *tf.nest.flatten(split.close(sums, last.sums) if split else last.sums)]


def _rejected_op(error: tf.errors.OpError) -> str:
    named = re.search(r"No registered '(\w+)' OpKernel", error.message)
    return named[1] if named else first_line(error)
