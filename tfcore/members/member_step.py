"""The update of many models at once, each with its own learning rate, weight decay, clipping and last step."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ..errors import InputError
from ..optimizers import Optimizer
from ..training.step import Step, StepPosition, StepStats
from .member import Member

_NEVER = 2**62


class MemberHyperparameters:
    """Each member's hyperparameters, as arrays `[members]`.

    Attributes:
      rate_scales: multiply the schedule's rate.
      total_steps: the length of each member's schedule, or a huge number where it is the loop's.
      stop_steps: a variable, with the step at which each member's training ends.
      diverged: a variable, above 0 where a loss that is not finite ended it.
    """

    def __init__(self, members: Sequence[Member], optimizer: Optimizer) -> None:
        peak, decay = optimizer.schedule.peak, optimizer.weight_decay
        if not peak and any(member.learning_rate is not None for member in members):
            raise InputError("A member's learning_rate replaces the schedule's peak; use a built-in one above 0.")
        self.rate_scales = np.array([1 if m.learning_rate is None else m.learning_rate / peak for m in members], "f4")
        self.weight_decays = np.array([decay if m.weight_decay is None else m.weight_decay for m in members], "f4")
        self.total_steps = np.array([_NEVER if member.steps is None else member.steps for member in members])
        self.stop_steps = tf.Variable(self.total_steps, trainable=False)
        self.diverged = tf.Variable(np.zeros_like(self.total_steps), trainable=False)


@dataclasses.dataclass(eq=False)
class MemberStep(Step):
    """A `Step` whose loss is `[members]`. Their sum gives each member its own gradient, so only the update differs."""

    members: MemberHyperparameters

    def __post_init__(self) -> None:
        super().__post_init__()
        self._stack = self.objective.model
        self._spans = {each.ref(): span for block, span in self._stack.spans() for each in block.stacked.values()}

    def checked_variables(self) -> dict[str, tf.Variable]:
        return {}  # One member's divergence never stops the others.

    def _apply_optimizer(
        self, gradients: list[tf.Tensor], variables: list[tf.Variable], loss_sum: tf.Tensor, position: StepPosition
    ) -> StepStats:
        optimizer, decays = self.config.optimizer, self.members.weight_decays
        is_active = self._stop_diverged(loss_sum, position.step)
        step, steps = tf.cast(position.step, tf.float32), tf.cast(position.total_steps, tf.float32)
        rates, scales = self._rates(step, steps), None
        if optimizer.clip_norm is not None:
            scales = optimizer.clip_scale(self._norms(gradients, variables))
        for gradient, variable in zip(gradients, variables, strict=True):
            if scales is not None:
                gradient *= self._for_variable(scales, variable)
            direction = optimizer.advance(gradient, self.state.slots(variable), step)
            if variable.shape.rank >= 3 and decays[self._spans[variable.ref()]].any():
                direction += self._for_variable(decays, variable) * variable
            change = self._for_variable(rates, variable) * direction
            variable.assign_sub(tf.where(self._for_variable(is_active, variable, tf.bool), change, 0), read_value=False)
        # A finite loss keeps the loop going. Reporting no rate or norm spares the compiler a kernel for each variable.
        return StepStats(*[tf.constant(0.0)] * 3)

    def _stop_diverged(self, loss_sums: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """Ends the training of members whose loss is not finite, and returns which members take this step."""
        members = self.members
        diverges = (step < members.stop_steps) & ~tf.math.is_finite(loss_sums)
        members.diverged.assign_add(tf.cast(diverges, tf.int64), read_value=False)
        stop_steps = tf.where(diverges, step, members.stop_steps)
        members.stop_steps.assign(stop_steps, read_value=False)
        return step < stop_steps

    def _rates(self, step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        schedule = self.config.optimizer.schedule
        totals, which = np.unique(self.members.total_steps, return_inverse=True)
        rates = [schedule(step, steps if total == _NEVER else tf.constant(float(total))) for total in totals]
        return (tf.gather(rates, which) if len(rates) > 1 else rates[0]) * self.members.rate_scales

    def _norms(self, gradients: list[tf.Tensor], variables: list[tf.Variable]) -> tf.Tensor:
        """Returns the joint L2 norm of each member's gradients."""
        squares = {span.start: tf.zeros([block.size]) for block, span in self._stack.spans()}
        for gradient, variable in zip(gradients, variables, strict=True):
            each = tf.reduce_sum(tf.square(tf.cast(gradient, tf.float32)), range(1, gradient.shape.rank))
            squares[self._spans[variable.ref()].start] += each
        return tf.sqrt(tf.concat(list(squares.values()), 0))

    def _for_variable(self, values: tf.Tensor, variable: tf.Variable, dtype: tf.DType | None = None) -> tf.Tensor:
        """Returns those of the `[members]` values whose members share this variable, shaped to broadcast against it."""
        shaped = tf.reshape(values[self._spans[variable.ref()]], [-1] + [1] * (variable.shape.rank - 1))
        return tf.cast(shaped, dtype or variable.dtype)
