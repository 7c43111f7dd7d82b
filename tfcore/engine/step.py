"""The one training step, and the variables that it advances."""

from typing import Any, NamedTuple

import tensorflow as tf

from ..errors import InputError
from .objective import Objective
from .optimizers import Optimizer, global_norm
from .rows import Batch
from .sums import add_on_device
from .variables import named_variables


class Outcome(NamedTuple):
    """The running sums, and the figures of the latest step."""

    sums: Any
    total_loss: tf.Tensor
    learning_rate: tf.Tensor
    gradient_norm: tf.Tensor


class Step:
    def __init__(self, objective: Objective, optimizer: Optimizer, reduction: str) -> None:
        self._objective, self._optimizer, self._reduction = objective, optimizer, reduction
        own = named_variables(objective.model)
        trainable = {name: variable for name, variable in own.items() if variable.trainable}
        if not trainable:
            raise InputError("The model has no trainable variables; keep each tf.Variable in an attribute of it.")
        slots = {
            name: {f"optimizer/{name}/{slot}": tf.Variable(tf.zeros_like(v), False) for slot in optimizer.slots}
            for name, v in trainable.items()
        }
        self._trainable = list(trainable.values())
        self.weight_count = sum(variable.shape.num_elements() for variable in self._trainable)
        self._slots = [list(own_slots.values()) for own_slots in slots.values()]
        self.variables = {f"model/{name}": variable for name, variable in own.items()}
        for own_slots in slots.values():
            self.variables |= own_slots

    def __call__(self, batch: Batch, sums: Any, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor) -> Outcome:
        with tf.GradientTape() as tape:
            outputs = self._objective.outputs(batch.inputs, True, step)
            total_loss = self._objective.total_loss(batch, outputs)
            # Dividing by the batch's own weights would cancel a rare heavy row's weight.
            loss = total_loss / batch.size if self._reduction == "mean" else total_loss
        # Marks for the fingerprint.
        tf.identity_n(tf.nest.flatten(outputs), name="outputs")
        tf.identity(total_loss, name="total_loss")
        gradients = self._gradients(tape, loss)
        sums = add_on_device(sums, self._objective.sums(batch, outputs, total_loss))
        with tf.name_scope("optimizer"):
            # The norm reads every gradient again, a sixth of an MLP's step, so only a reported step computes it.
            norm = tf.cond(is_reported, lambda: global_norm(gradients), lambda: tf.constant(0.0))
            rate = self._optimizer.apply(self._trainable, gradients, self._slots, step, steps)
        return Outcome(sums, total_loss, rate, norm)

    def weights_are_finite(self) -> tf.Tensor:
        moved = tf.nest.flatten([self._trainable, self._slots])
        return tf.reduce_all([tf.reduce_all(tf.math.is_finite(variable)) for variable in moved])

    def _refuse_strays(self, used: Any) -> None:
        """A variable that the module does not hold would be neither trained nor saved."""
        known = {id(variable) for variable in self.variables.values()}
        for variable in used:
            if variable.trainable and id(variable) not in known:
                raise InputError(
                    f"The step uses {variable.name} {variable.shape}, which the model does not hold; "
                    "keep it in an attribute, list or dict of the tf.Module."
                )

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        self._refuse_strays(tape.watched_variables())
        gradients = tape.gradient(loss, self._trainable)
        if all(gradient is None for gradient in gradients):
            raise InputError("No gradient reaches the model's variables; use differentiable ops up to the loss.")
        return [
            tf.zeros_like(variable) if gradient is None else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(self._trainable, gradients, strict=True)
        ]
