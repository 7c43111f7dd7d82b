"""The one training step."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from ..errors import InputError
from .objective import Objective
from .optimizers import Optimizer
from .rows import Batch
from .state import State
from .sums import add_on_device


class Outcome(NamedTuple):
    """The running sums, and the figures of the latest step."""

    sums: Any
    total_loss: tf.Tensor
    learning_rate: tf.Tensor
    gradient_norm: tf.Tensor


class Step:
    def __init__(self, objective: Objective, optimizer: Optimizer, reduction: str, state: State) -> None:
        self._objective, self._optimizer, self._reduction, self._state = objective, optimizer, reduction, state
        self.variables = state.variables()
        self._trainable = [variable for variable in self.variables.values() if variable.trainable]
        if not self._trainable:
            raise InputError("The model has no trainable variables; keep each tf.Variable in an attribute of it.")
        self.weight_count = sum(variable.shape.num_elements() for variable in self._trainable)

    def __call__(self, batch: Batch, sums: Any, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor) -> Outcome:
        lanes = self._state.lanes
        with tf.GradientTape() as tape:
            outputs = self._objective.outputs(batch.inputs, True, step)
            total_loss = self._objective.total_loss(batch, outputs)
            # Dividing by the batch's own weights would cancel a rare heavy row's weight.
            loss = total_loss / lanes.rows_each(batch.size) if self._reduction == "mean" else total_loss
        # Marks for the fingerprint.
        tf.identity_n(tf.nest.flatten(outputs), name="outputs")
        tf.identity(total_loss, name="total_loss")
        variables, gradients = self._gradients(tape, loss)
        with tf.name_scope("metrics"):
            sums = add_on_device(sums, self._objective.sums(batch, outputs, total_loss))
        with tf.name_scope("optimizer"):
            total_loss = lanes.admit(total_loss, step)
            slots = [self._state.slots(variable) for variable in variables]
            rate = self._optimizer.apply(variables, gradients, slots, step, steps, lanes)
            rate, norm = lanes.reported(rate, variables, gradients, is_reported)
        return Outcome(sums, total_loss, rate, norm)

    def weights_are_finite(self) -> tf.Tensor:
        return self._state.lanes.are_finite(self.variables)

    def refuse_strays(self, used: Iterable[tf.Variable]) -> None:
        known = {variable.ref() for variable in self.variables.values()}
        for variable in used:
            if variable.ref() not in known:
                raise InputError(
                    f"Training uses the variable {variable.name} {variable.shape}, which the model does not hold, so "
                    "it would be neither trained nor saved; keep it in an attribute, list or dict of the tf.Module."
                )

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> tuple[list[tf.Variable], list[tf.Tensor]]:
        """A variable that no gradient reaches is frozen, so it is left out and does not decay."""
        pairs = zip(self._trainable, tape.gradient(loss, self._trainable), strict=True)
        reached = [(variable, gradient) for variable, gradient in pairs if gradient is not None]
        if not reached:
            raise InputError("No gradient reaches the model's variables; use differentiable ops up to the loss.")
        return [variable for variable, _ in reached], [tf.convert_to_tensor(gradient) for _, gradient in reached]
