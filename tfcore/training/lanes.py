"""What an update does separately for each model in the loop. One model alone needs none of it."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ..schedules import Schedule


class Lanes:
    """For one model. `MemberLanes` has a value for each member where this has a single one."""

    size = 1

    def variables(self) -> dict[str, tf.Variable]:
        return {}

    def rate(self, schedule: Schedule, step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
        return schedule(step, steps)

    def norm(self, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.sqrt(sum(tf.reduce_sum(tf.square(tf.cast(gradient, tf.float32))) for gradient in gradients))

    def spread(self, values: tf.Tensor, variable: tf.Variable) -> tf.Tensor:
        """`values` in a shape and type that multiply `variable`."""
        return tf.cast(values, variable.dtype)

    def decay(self, usual: float, variable: tf.Variable) -> Any:
        """None where there is none."""
        return usual if usual and variable.shape.rank >= 2 else None

    def admit(self, total_loss: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """Decides who takes this step. The loop ends if the loss that this returns is not finite."""
        return total_loss

    def if_admitted(self, change: tf.Tensor, variable: tf.Variable) -> tf.Tensor:
        return change

    def reported(
        self, rate: tf.Tensor, variables: Sequence[tf.Variable], gradients: Sequence[tf.Tensor], is_reported: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The rate and the gradients' norm. That is a sixth of an MLP's step, so only a reported step computes it."""
        return rate, tf.cond(is_reported, lambda: self.norm(variables, gradients), lambda: tf.constant(0.0))

    def latest(self, rate: float, norm: float) -> dict[str, float]:
        return {"learning_rate": rate, "gradient_norm": norm}

    def watched(self, variables: dict[str, tf.Variable]) -> dict[str, tf.Variable]:
        """Those in which a value that is not finite ends the run."""
        return {name: variable for name, variable in variables.items() if variable.dtype.is_floating}
