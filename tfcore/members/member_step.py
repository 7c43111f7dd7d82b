"""Each member's own rate, decay, clipping, stopping point and divergence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..optimizers import Optimizer
from ..schedules import Schedule
from ..training.lanes import Lanes
from .member import Member
from .stack import Stack

NEVER = 2**62


class MemberLanes(Lanes):
    """`stops` has the step at which each member ends, and `diverged` is 1 where a loss that is not finite ended it."""

    def __init__(self, stack: Stack, members: Sequence[Member], optimizer: Optimizer) -> None:
        self.size = len(members)
        self._spans = {variable.ref(): span for block, span in stack.spans() for variable in block.stacked.values()}
        self._blocks = list(stack.spans())
        peak, decay = optimizer.schedule.peak, optimizer.weight_decay
        if not peak and any(member.learning_rate is not None for member in members):
            raise InputError("A member's learning_rate replaces the schedule's peak; use a built-in one above 0.")
        self._scales = np.array([1 if m.learning_rate is None else m.learning_rate / peak for m in members], np.float32)
        self._decays = np.array([decay if m.weight_decay is None else m.weight_decay for m in members], np.float32)
        self._totals = np.array([NEVER if member.steps is None else member.steps for member in members])
        self.stops, self.diverged = tf.Variable(self._totals, False), tf.Variable(np.zeros_like(self._totals), False)

    def variables(self) -> dict[str, tf.Variable]:
        return {"optimizer/members/stops": self.stops, "optimizer/members/diverged": self.diverged}

    def rate(self, schedule: Schedule, step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        totals, at = np.unique(self._totals, return_inverse=True)
        rates = [schedule(step, steps if total == NEVER else tf.constant(float(total))) for total in totals]
        return (tf.gather(rates, at) if len(rates) > 1 else rates[0]) * self._scales

    def norm(self, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        squares = {span.start: tf.zeros([block.size]) for block, span in self._blocks}
        for variable, gradient in zip(variables, gradients, strict=True):
            own = tf.reduce_sum(tf.square(tf.cast(gradient, tf.float32)), range(1, gradient.shape.rank))
            squares[self._spans[variable.ref()].start] += own
        return tf.sqrt(tf.concat(list(squares.values()), 0))

    def spread(self, values: tf.Tensor, variable: tf.Variable) -> tf.Tensor:
        return tf.cast(self._shaped(values, variable), variable.dtype)

    def decay(self, usual: float, variable: tf.Variable) -> Any:
        is_decayed = variable.shape.rank >= 3 and self._decays[self._spans[variable.ref()]].any()
        return self.spread(self._decays, variable) if is_decayed else None

    def admit(self, total_loss: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        fails = (step < self.stops) & ~tf.math.is_finite(total_loss)
        self.diverged.assign_add(tf.cast(fails, tf.int64), read_value=False)
        stops = tf.where(fails, step, self.stops)
        self.stops.assign(stops, read_value=False)
        self._is_admitted = step < stops
        return tf.constant(0.0)

    def if_admitted(self, change: tf.Tensor, variable: tf.Variable) -> tf.Tensor:
        return tf.where(self._shaped(self._is_admitted, variable), change, 0)

    def reported(self, *step: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Members report neither, which spares the compiler a kernel for each variable."""
        return tf.constant(0.0), tf.constant(0.0)

    def latest(self, rate: float, norm: float) -> dict[str, float]:
        return {}

    def watched(self, variables: dict[str, tf.Variable]) -> dict[str, tf.Variable]:
        return {}  # One member's fault never stops the others.

    def have_diverged(self) -> np.ndarray:
        """The last update may have left weights that no loss has shown yet."""
        result = self.diverged.numpy() > 0
        for block, span in self._blocks:
            for variable in block.trainable_variables:
                result[span] |= ~np.isfinite(variable.numpy()).reshape(block.size, -1).all(axis=1)
        return result

    def _shaped(self, values: Any, variable: tf.Variable) -> tf.Tensor:
        return tf.reshape(values[self._spans[variable.ref()]], [-1] + [1] * (variable.shape.rank - 1))
