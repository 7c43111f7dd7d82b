"""The one training step."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from ..errors import InputError
from .objective import Objective
from .optimizers import Optimizer
from .precision import Products
from .rows import Batch
from .state import State
from .sums import add_on_device
from .variables import copies


class Outcome(NamedTuple):
    """The running sums, and the figures of the latest step."""

    sums: Any
    total_loss: tf.Tensor
    learning_rate: tf.Tensor
    gradient_norm: tf.Tensor


class Method(NamedTuple):
    """How a Trainer's steps are taken."""

    optimizer: Optimizer
    reduction: str
    precision: str
    accumulate: int


class Step:
    """`measure` and then `update`. `zeros` are the sums of no rows."""

    def __init__(self, objective: Objective, method: Method, state: State, zeros: Any) -> None:
        self._objective, self.method, self.state, self.zeros = objective, method, state, zeros
        self.variables = state.variables()
        self._trainable = {name: variable for name, variable in self.variables.items() if variable.trainable}
        if not self._trainable:
            raise InputError("The model has no trainable variables; keep each tf.Variable in an attribute of it.")
        self.weight_count = sum(variable.shape.num_elements() for variable in self._trainable.values())

    def __call__(self, batch: Batch, sums: Any, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor) -> Outcome:
        gradients, total_loss, own_sums = self.measure(batch, step, batch.size // self.state.lanes.size)
        return Outcome(add_on_device(sums, own_sums), *self.update(gradients, total_loss, step, steps, is_reported))

    def measure(self, batch: Batch, seed: tf.Tensor, rows: int, counted: tf.Tensor | None = None) -> tuple[Any, ...]:
        """The gradients, the total loss and the sums of `batch`, which is all or some of a step's `rows`."""
        products = Products(self.method.precision)
        with tf.GradientTape() as tape:
            with products.lowered():
                outputs = self._objective.outputs(batch.inputs, True, seed)
            products.restore_last(outputs)
            total_loss = self._objective.total_loss(batch, outputs, counted)
            # Dividing by the batch's own weights would cancel a rare heavy row's weight.
            loss = total_loss / rows if self.method.reduction == "mean" else total_loss
        # Marks for the fingerprint.
        tf.identity_n(tf.nest.flatten(outputs), name="outputs")
        tf.identity(total_loss, name="total_loss")
        with products.lowered():
            gradients = self._gradients(tape, loss)
        with tf.name_scope("metrics"):
            return gradients, total_loss, self._objective.sums(batch, outputs, total_loss, counted)

    def update(
        self, by_name: dict[str, Any], total_loss: tf.Tensor, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        lanes, names = self.state.lanes, [name for name in self._trainable if name in by_name]
        variables, gradients = [self._trainable[name] for name in names], [by_name[name] for name in names]
        with tf.name_scope("optimizer"):
            total_loss = lanes.admit(total_loss, step)
            slots = [self.state.slots(variable) for variable in variables]
            rate = self.method.optimizer.apply(variables, gradients, slots, step, steps, lanes)
            return total_loss, *lanes.reported(rate, variables, gradients, is_reported)

    def weights_are_finite(self) -> tf.Tensor:
        return self.state.lanes.are_finite(self.variables)

    def refuse_strays(self, used: Iterable[tf.Variable]) -> None:
        known = {id(copy) for variable in self.variables.values() for copy in (variable, *copies(variable))}
        for variable in used:
            if id(variable) not in known:
                raise InputError(
                    f"Training uses the variable {variable.name} {variable.shape}, which the model does not hold, so "
                    "it would be neither trained nor saved; keep it in an attribute, list or dict of the tf.Module."
                )

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> dict[str, tf.Tensor]:
        """A variable that no gradient reaches is frozen, so it is left out and does not decay."""
        gradients = tape.gradient(loss, self._trainable)
        reached = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items() if gradient is not None}
        if not reached:
            raise InputError("No gradient reaches the model's variables; use differentiable ops up to the loss.")
        return reached
