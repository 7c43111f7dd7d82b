"""Optimizers: SGD, momentum and Adam.

Each is a rule from a gradient to a direction. The learning rate, weight decay and clipping are common to all, so a new
optimizer is one function here that returns an `Optimizer`, as `momentum` does. `docs/architecture.md` says how to
export it, and how to offer it as `--optimizer`.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from .errors import require_callable, require_range
from .schedules import Schedule, constant
from .typing import ScheduleFunction

type LearningRate = float | ScheduleFunction
# The values of an optimizer's state for one variable, such as Adam's two moments.
type Slots = Sequence[tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """Updates each variable by `variable -= rate * (direction + weight_decay * variable)`.

    Attributes:
      name: identifies the rule and its constants. A stored run resumes only with the same name.
      slots: the names of the state that the rule keeps. Each variable gets zeros of its own shape for each. When
        `trainer.optimizer` is replaced by one with the same names, it takes over their values.
      direction: from `(gradient, slots, step)` to the direction and the slots' new values. `step` counts from 1.
      learning_rate: a number, or a function of `(step, steps)`.
      weight_decay: decoupled, as in AdamW. It applies to variables with two or more axes, so not to biases.
      clip_norm: first scales all gradients by `min(1, clip_norm / norm)`, where `norm` is their joint L2 norm.
      first_step: the step at which the slots were last zeroed, from which `direction`'s `step` counts.
    """

    name: str
    slots: tuple[str, ...]
    direction: Callable[[tf.Tensor, Slots, tf.Tensor], tuple[tf.Tensor, Slots]]
    learning_rate: LearningRate
    weight_decay: float = 0.0
    clip_norm: float | None = None
    first_step: int = 0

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
        """The learning rate as a schedule, even if it was given as a number."""
        rate = self.learning_rate
        return rate if isinstance(rate, Schedule) else Schedule(rate) if callable(rate) else constant(rate)

    def apply(
        self,
        gradients: Sequence[tf.Tensor],
        variables: Sequence[tf.Variable],
        slots: Sequence[Sequence[tf.Variable]],
        step: tf.Tensor,
        steps: tf.Tensor,
    ) -> tf.Tensor:
        """Updates the variables and their slots, and returns the learning rate that it used.

        `step` is the number of updates so far and `steps` the number planned, both as float32.
        """
        rate = self.schedule(step, steps)
        if self.clip_norm is not None:
            scale = self.clip_scale(global_norm(gradients))
            gradients = [gradient * tf.cast(scale, gradient.dtype) for gradient in gradients]
        for gradient, variable, its_slots in zip(gradients, variables, slots, strict=True):
            direction = self.advance(gradient, its_slots, step)
            if self.weight_decay and variable.shape.rank >= 2:
                direction += self.weight_decay * variable
            variable.assign_sub(tf.cast(rate, variable.dtype) * direction, read_value=False)
        return rate

    def advance(self, gradient: tf.Tensor, slots: Sequence[tf.Variable], step: tf.Tensor) -> tf.Tensor:
        """Updates one variable's slots with its gradient, and returns its direction."""
        before = [slot.read_value() for slot in slots]
        direction, after = self.direction(gradient, before, tf.cast(step + (1 - self.first_step), gradient.dtype))
        for slot, value in zip(slots, after, strict=True):
            slot.assign(value, read_value=False)
        return direction

    def clip_scale(self, norm: tf.Tensor) -> tf.Tensor:
        """Returns `min(1, clip_norm / norm)`."""
        return self.clip_norm / tf.maximum(norm, self.clip_norm)


def global_norm(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    """Returns the joint L2 norm of the tensors, in float32."""
    return tf.sqrt(sum(tf.reduce_sum(tf.square(tf.cast(tensor, tf.float32))) for tensor in tensors))


def sgd(learning_rate: LearningRate, *, weight_decay: float = 0.0, clip_norm: float | None = None) -> Optimizer:
    """Stochastic gradient descent: `variable -= learning_rate * gradient`.

    Args:
      learning_rate: a number, a schedule such as `one_cycle(0.1)`, or your own function of `(step, steps)`.
      weight_decay: also subtracts `learning_rate * weight_decay * variable` from variables with two or more axes.
      clip_norm: the largest joint L2 norm of the gradients that passes unscaled.
    """
    return Optimizer("sgd", (), lambda gradient, slots, step: (gradient, ()), learning_rate, weight_decay, clip_norm)


def momentum(
    learning_rate: LearningRate, momentum: float = 0.9, *, weight_decay: float = 0.0, clip_norm: float | None = None
) -> Optimizer:
    """SGD with momentum: `velocity = momentum * velocity + gradient`, then `variable -= learning_rate * velocity`.

    Args:
      learning_rate, weight_decay, clip_norm: as for `sgd`.
      momentum: the fraction of the velocity that each step keeps, from 0 to below 1.
    """
    require_range("momentum", momentum, below=1)

    def direction(gradient: tf.Tensor, slots: Slots, step: tf.Tensor) -> tuple[tf.Tensor, Slots]:
        velocity = momentum * slots[0] + gradient
        return velocity, [velocity]

    return Optimizer(f"momentum({float(momentum)})", ("velocity",), direction, learning_rate, weight_decay, clip_norm)


def adam(
    learning_rate: LearningRate = 1e-3,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    *,
    weight_decay: float = 0.0,
    clip_norm: float | None = None,
) -> Optimizer:
    """Adam (Kingma and Ba, 2015), or AdamW if there is a `weight_decay`. At step `t`, counted from 1:

        m = beta1 * m + (1 - beta1) * gradient
        v = beta2 * v + (1 - beta2) * gradient**2
        variable -= learning_rate * m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + epsilon)

    Args:
      learning_rate, weight_decay, clip_norm: as for `sgd`.
      beta1, beta2: the decay rates of the two moving averages.
      epsilon: keeps the divisor above 0.
    """
    require_range("beta1", beta1, below=1)
    require_range("beta2", beta2, below=1)
    require_range("epsilon", epsilon, zero=False)

    def unbias(beta: float, step: tf.Tensor) -> tf.Tensor | float:
        # 1 - beta**step would lose three digits in float32 during the first steps.
        return -1 / tf.math.expm1(step * math.log(beta)) if beta else 1.0

    def direction(gradient: tf.Tensor, slots: Slots, step: tf.Tensor) -> tuple[tf.Tensor, Slots]:
        mean = beta1 * slots[0] + (1 - beta1) * gradient
        square = beta2 * slots[1] + (1 - beta2) * tf.square(gradient)
        return mean * unbias(beta1, step) / (tf.sqrt(square * unbias(beta2, step)) + epsilon), [mean, square]

    name = f"adam({float(beta1)}, {float(beta2)}, {float(epsilon)})"
    return Optimizer(name, ("mean", "square"), direction, learning_rate, weight_decay, clip_norm)
