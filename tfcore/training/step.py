"""The one training step."""

import functools
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from ..data.rows import Batch
from ..errors import InputError
from ..graphs.precision import in_bfloat16
from ..metrics.metric_state import add_on_device
from ..modules.variables import copies
from ..optimizers import Optimizer
from .objective import Objective
from .state import State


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
        self._trained = {f"model/{name}": own for name, own in objective.trained_variables().items()}
        self._trainable = {name: own.variable for name, own in self._trained.items()}
        if not self._trainable:
            raise InputError("The model has no trainable variables; keep each tf.Variable in an attribute of it.")
        self._waiting = [name for name, metric in objective.metrics.items() if metric.is_built_in]

    def __call__(
        self, batch: Batch, sums: Any, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor
    ) -> tuple[Outcome, Any]:
        """Where traced, it leaves the metrics that can wait to `count`, and if there are any returns the outputs."""
        # Weights are floats, whose rounding must not depend on where a call cuts a burst.
        waiting = [] if tf.executing_eagerly() or batch.is_weighted else self._waiting
        gradients, total_loss, outputs = self.measure(batch, step, batch.size // self.state.lanes.size)
        sums = _with_added(sums, self.sums(batch, outputs, total_loss, without=waiting))
        figures = self.update(gradients, total_loss, step, steps, is_reported)
        # After an op such as boolean_mask, the graph no longer knows how many rows there are.
        left = [tf.ensure_shape(outputs, [batch.size, *outputs.shape[1:]])] if waiting else []
        return Outcome(sums, *figures), left

    def count(self, batches: Batch, outputs: tf.Tensor, is_taken: tf.Tensor, sums: Any) -> Any:
        """Adds what the steps that were taken have left. The other arguments have an axis of steps in front."""

        def as_one_batch(tensor: tf.Tensor) -> tf.Tensor:
            by_lane = tf.reshape(tensor, [tensor.shape[0], self.state.lanes.size, -1])
            return tf.reshape(tf.transpose(by_lane, [1, 0, 2]), [-1, *tensor.shape[2:]])

        counted = tf.broadcast_to(is_taken[:, None], outputs.shape[:2])
        batch, outputs, counted = tf.nest.map_structure(as_one_batch, (batches, outputs, counted))
        others = [name for name in sums if name not in self._waiting]
        own = self.sums(batch, outputs, sums["loss"][0], counted, others)
        return _with_added(sums, {name: own[name] for name in self._waiting})

    def sums(
        self, batch: Batch, outputs: Any, total_loss: tf.Tensor, counted: Any = None, without: Collection[str] = ()
    ) -> Any:
        with tf.name_scope("metrics"):
            return self._objective.sums(batch, outputs, total_loss, counted, without)

    def measure(self, batch: Batch, seed: tf.Tensor, rows: int, counted: tf.Tensor | None = None) -> tuple[Any, ...]:
        """The gradients, the total loss and the outputs of `batch`, which is all or some of a step's `rows`."""
        measure = functools.partial(self._measure, batch, seed, rows, counted)
        return in_bfloat16(measure) if self.method.precision == "bfloat16" else measure()

    def _measure(self, batch: Batch, seed: tf.Tensor, rows: int, counted: tf.Tensor | None) -> tuple[Any, ...]:
        with tf.GradientTape() as tape:
            outputs = self._objective.outputs(batch.inputs, True, seed)
            total_loss = self._objective.total_loss(batch, outputs, counted, True)
            # Dividing by the batch's own weights would cancel a rare heavy row's weight.
            loss = total_loss / rows if self.method.reduction == "mean" else total_loss
            penalties = [own.regularizer(own.variable) for own in self._trained.values() if own.regularizer]
            if penalties:
                share = 1.0 if counted is None else tf.reduce_sum(tf.cast(counted, tf.float32)) / rows
                loss += share * sum(tf.cast(penalty, tf.float32) for penalty in penalties)
        return self._gradients(tape, loss), total_loss, outputs

    def update(
        self, by_name: dict[str, Any], total_loss: tf.Tensor, step: tf.Tensor, steps: tf.Tensor, is_reported: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        lanes, names = self.state.lanes, [name for name in self._trainable if name in by_name]
        variables, gradients = [self._trainable[name] for name in names], [by_name[name] for name in names]
        with tf.name_scope("optimizer"):
            total_loss = lanes.admit(total_loss, step)
            slots = [self.state.slots(variable) for variable in variables]
            rate = self.method.optimizer.apply(variables, gradients, slots, step, steps, lanes)
            for variable, constraint, _ in map(self._trained.__getitem__, names):
                if constraint:
                    variable.assign(constraint(variable.read_value()), read_value=False)
            return total_loss, *lanes.reported(rate, variables, gradients, is_reported)

    def weights_total(self) -> tf.Tensor:
        """If this is finite, all the weights are. Asking that of each one would add a quarter to the compilation."""
        watched = self.state.lanes.watched(self.variables).values()
        return sum((tf.reduce_sum(tf.cast(variable, tf.float32)) for variable in watched), tf.constant(0.0))

    def weights_are_finite(self) -> bool:
        """The model's untrained state may be infinite, as a running minimum is at first, but not NaN."""
        return all(
            tf.reduce_all(tf.math.is_finite(v) if v.trainable or name.startswith("optimizer/") else ~tf.math.is_nan(v))
            for name, v in self.state.lanes.watched(self.variables).items()
        )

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


def _with_added(sums: dict[str, Any], some: dict[str, Any]) -> dict[str, Any]:
    return sums | add_on_device({name: sums[name] for name in some}, some)
