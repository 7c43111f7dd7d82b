"""Optimizers. Each says which way to move one variable; the rate, weight decay and clipping are common to all."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from .errors import require_callable, require_range
from .schedules import Schedule, constant
from .training.lanes import Lanes

Rate = float | Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
Direction = Callable[[tf.Tensor, Sequence[tf.Tensor], tf.Tensor], tuple[tf.Tensor, Sequence[tf.Tensor]]]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """`variable -= rate * (direction + weight_decay * variable)`.

    Each trainable variable has a zeroed slot of its own shape for each name in `slots`.
    `direction(gradient, slot_values, step)` returns the direction and the slots' new values; `step` counts from 1.
    Weight decay applies to variables with two or more axes, so not to biases. With `clip_norm`, all the gradients are
    first scaled down together until their joint norm is at most that.
    """

    name: str
    slots: tuple[str, ...]
    direction: Direction
    learning_rate: Rate
    weight_decay: float = 0.0
    clip_norm: float | None = None

    def __post_init__(self) -> None:
        if callable(self.learning_rate):
            require_callable("A schedule", self.learning_rate, "step", "steps")
        else:
            require_range("learning_rate", self.learning_rate)
        require_range("weight_decay", self.weight_decay)
        if self.clip_norm is not None:
            require_range("clip_norm", self.clip_norm, zero=False)

    @functools.cached_property
    def schedule(self) -> Schedule:
        rate = self.learning_rate
        return rate if isinstance(rate, Schedule) else Schedule(rate) if callable(rate) else constant(rate)

    def started_at(self, first_step: int) -> "Optimizer":
        """The same, for slots that were new after `first_step` steps, as Adam's bias correction must know."""
        direction = self.direction
        return dataclasses.replace(
            self, direction=lambda gradient, slots, step: direction(gradient, slots, step - first_step)
        )

    def apply(
        self,
        variables: Sequence[tf.Variable],
        gradients: Sequence[tf.Tensor],
        slots: Sequence[Sequence[tf.Variable]],
        step: tf.Tensor,
        steps: tf.Tensor,
        lanes: Lanes,
    ) -> tf.Tensor:
        """Makes the update that follows `step` finished ones, and returns its rate."""
        step, steps = tf.cast(step, tf.float32), tf.cast(steps, tf.float32)
        rate = lanes.rate(self.schedule, step, steps)
        if self.clip_norm is not None:
            scale = self.clip_norm / tf.maximum(lanes.norm(variables, gradients), self.clip_norm)
            gradients = [g * lanes.spread(scale, variable) for variable, g in zip(variables, gradients, strict=True)]
        for variable, gradient, own_slots in zip(variables, gradients, slots, strict=True):
            slot_values: Sequence[tf.Tensor] = [slot.read_value() for slot in own_slots]
            direction, slot_values = self.direction(gradient, slot_values, tf.cast(step + 1, gradient.dtype))
            for slot, value in zip(own_slots, slot_values, strict=True):
                slot.assign(value, read_value=False)
            decay = lanes.decay(self.weight_decay, variable)  # AutoGraph gives up on a function with `:=` in it.
            if decay is not None:
                direction += decay * variable
            variable.assign_sub(lanes.if_admitted(lanes.spread(rate, variable) * direction, variable), read_value=False)
        return rate


def sgd(learning_rate: Rate, *, weight_decay: float = 0.0, clip_norm: float | None = None) -> Optimizer:
    """Plain gradient descent."""
    return Optimizer("sgd", (), lambda gradient, slots, step: (gradient, ()), learning_rate, weight_decay, clip_norm)


def momentum(
    learning_rate: Rate, momentum: float = 0.9, *, weight_decay: float = 0.0, clip_norm: float | None = None
) -> Optimizer:
    """Moves along `velocity = momentum * velocity + gradient`."""
    require_range("momentum", momentum, below=1)

    def direction(gradient: tf.Tensor, slots: Sequence[tf.Tensor], step: tf.Tensor) -> tuple[tf.Tensor, list]:
        velocity = momentum * slots[0] + gradient
        return velocity, [velocity]

    return Optimizer(f"momentum({float(momentum)})", ("velocity",), direction, learning_rate, weight_decay, clip_norm)


def adam(
    learning_rate: Rate = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    weight_decay: float = 0.0,
    clip_norm: float | None = None,
) -> Optimizer:
    """Adam as Kingma and Ba give it; with `weight_decay`, AdamW."""
    require_range("beta1", beta1, below=1)
    require_range("beta2", beta2, below=1)
    require_range("epsilon", epsilon, zero=False)

    def unbias(beta: float, step: tf.Tensor) -> tf.Tensor | float:
        # 1 - beta**step would lose three digits in float32 during the first steps.
        return -1 / tf.math.expm1(step * math.log(beta)) if beta else 1.0

    def direction(gradient: tf.Tensor, slots: Sequence[tf.Tensor], step: tf.Tensor) -> tuple[tf.Tensor, list]:
        mean = beta1 * slots[0] + (1 - beta1) * gradient
        square = beta2 * slots[1] + (1 - beta2) * tf.square(gradient)
        return mean * unbias(beta1, step) / (tf.sqrt(square * unbias(beta2, step)) + epsilon), [mean, square]

    name = f"adam({float(beta1)}, {float(beta2)}, {float(epsilon)})"
    return Optimizer(name, ("mean", "square"), direction, learning_rate, weight_decay, clip_norm)
