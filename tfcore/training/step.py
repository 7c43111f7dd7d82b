"""One training step: gradients, metrics and the update. Every back end, device and kind of data runs this code."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Literal, NamedTuple

import tensorflow as tf

from ..data.rows import Batch
from ..errors import InputError
from ..graphs.precision import Precision, in_bfloat16
from ..metrics.metric import add_on_device
from ..modules.variables import replica_copies
from ..optimizers import Optimizer, global_norm
from ..typing import MetricState, Tensors
from .objective import Objective
from .state import TrainState

# By the variables' names in a checkpoint.
type Gradients = dict[str, tf.Tensor]
type Reduction = Literal["mean", "sum"]


class StepConfig(NamedTuple):
    """The Trainer's arguments that say how a step is taken."""

    optimizer: Optimizer
    reduction: Reduction
    precision: Precision
    accumulate: int


class StepPosition(NamedTuple):
    """Where a step is in the run, as scalar tensors."""

    step: tf.Tensor  # The number of steps before this one.
    total_steps: tf.Tensor
    is_last_of_call: tf.Tensor


class StepStats(NamedTuple):
    """The float32 scalars of one step. The loop ends once `loss_sum`, the batch's without penalties, is not finite."""

    loss_sum: tf.Tensor
    learning_rate: tf.Tensor
    gradient_norm: tf.Tensor


class StepResult(NamedTuple):
    """What a step hands to the next."""

    metric_state: MetricState
    stats: StepStats


@dataclasses.dataclass(eq=False)
class Step:
    """Trains on one batch.

    Attributes:
      initial_metrics: the metric state before any batch.
      variables: all that the step may change, by their names in a checkpoint.
    """

    objective: Objective
    config: StepConfig
    state: TrainState
    initial_metrics: MetricState

    def __post_init__(self) -> None:
        objective, self.variables = self.objective, self.state.variables()
        self._trainable = {f"model/{name}": each for name, each in objective.trainable_variables().items()}
        if not self._trainable:
            raise InputError("The model has no trainable variables; keep each tf.Variable in an attribute of it.")
        self._built_in_metrics = [name for name, metric in objective.metrics.items() if metric.is_built_in]

    def __call__(
        self, batch: Batch, metric_state: MetricState, position: StepPosition
    ) -> tuple[StepResult, list[tf.Tensor]]:
        """Takes the step. Returns its result, and its outputs if `add_deferred_metrics` is yet to see them.

        Built-in metrics cost less on several small batches at once, so a traced step defers them. It does not with
        example weights, whose float sums would round differently wherever a call happened to end.
        """
        deferred = [] if tf.executing_eagerly() or batch.is_weighted else self._built_in_metrics
        gradients, loss_sum, outputs = self.gradients(batch, position.step, self.objective.batch_size(batch))
        batch_metrics = self.objective.metric_state(batch, outputs, loss_sum, skipped=deferred)
        metric_state = add_on_device(metric_state, batch_metrics)
        stats = self.update(gradients, loss_sum, position)
        # After an op such as boolean_mask, the graph no longer knows how many rows there are.
        unscored = [tf.ensure_shape(t, [batch.size, *t.shape[1:]]) for t in tf.nest.flatten(outputs) if deferred]
        return StepResult(metric_state, stats), unscored

    def gradients(
        self, batch: Batch, seed_index: tf.Tensor, batch_size: int, mask: tf.Tensor | None = None
    ) -> tuple[Gradients, tf.Tensor, Tensors]:
        """Returns the gradients, the summed loss and the model's outputs.

        Args:
          batch: a step's whole batch, or a shard of it.
          seed_index: the second half of the model's seed. For a whole batch it is the step's number.
          batch_size: of the whole batch, so that the gradients of its shards add up to its own.
          mask: bool `[rows]`, false for a shard's padding.
        """
        compute = functools.partial(self._gradients, batch, seed_index, batch_size, mask)
        return in_bfloat16(compute) if self.config.precision == "bfloat16" else compute()

    def _gradients(
        self, batch: Batch, seed_index: tf.Tensor, batch_size: int, mask: tf.Tensor | None
    ) -> tuple[Gradients, tf.Tensor, Tensors]:
        with tf.GradientTape() as tape:
            outputs = self.objective.outputs(batch.inputs, training=True, step=seed_index)
            loss_sum = self.objective.loss_sum(batch, outputs, mask, training=True)
            # Not by the sum of the batch's weights, which would cancel the weight of a rare heavy row.
            loss = loss_sum / batch_size if self.config.reduction == "mean" else loss_sum
            penalties = [each.regularizer(each.variable) for each in self._trainable.values() if each.regularizer]
            if penalties:
                fraction = 1.0 if mask is None else tf.reduce_sum(tf.cast(mask, tf.float32)) / batch_size
                loss += fraction * sum(tf.cast(penalty, tf.float32) for penalty in penalties)
        found = tape.gradient(loss, {name: each.variable for name, each in self._trainable.items()})
        # A variable that no gradient reaches is frozen, so it is left out and does not decay.
        gradients = {name: tf.convert_to_tensor(gradient) for name, gradient in found.items() if gradient is not None}
        if not gradients:
            raise InputError("No gradient reaches the model's variables; use differentiable ops up to the loss.")
        return gradients, loss_sum, outputs

    def update(self, gradients: Gradients, loss_sum: tf.Tensor, position: StepPosition) -> StepStats:
        """Applies the optimizer, and then each variable's constraint."""
        trained = {name: each for name, each in self._trainable.items() if name in gradients}
        with tf.name_scope("optimizer"):
            variables = [each.variable for each in trained.values()]
            stats = self._apply_optimizer([gradients[name] for name in trained], variables, loss_sum, position)
            for variable, constraint, _ in trained.values():
                if constraint:
                    variable.assign(constraint(variable.read_value()), read_value=False)
        return stats

    def _apply_optimizer(
        self, gradients: list[tf.Tensor], variables: list[tf.Variable], loss_sum: tf.Tensor, position: StepPosition
    ) -> StepStats:
        step, steps = tf.cast(position.step, tf.float32), tf.cast(position.total_steps, tf.float32)
        slots = [self.state.slots(variable) for variable in variables]
        rate = self.config.optimizer.apply(gradients, variables, slots, step, steps)
        # The norm takes a sixth of an MLP's step, so only a step that may be reported computes it.
        norm = tf.cond(position.is_last_of_call, lambda: global_norm(gradients), lambda: tf.constant(0.0))
        return StepStats(loss_sum, rate, norm)

    def add_deferred_metrics(
        self, batches: Batch, outputs: tf.Tensor, is_taken: tf.Tensor, metric_state: MetricState
    ) -> MetricState:
        """Adds the built-in metrics of several steps.

        `batches` and `outputs` are `[steps, rows, ...]`, and the bool `is_taken` says which of those steps ran.
        """
        mask = tf.broadcast_to(is_taken[:, None], outputs.shape[:2])
        batch, outputs, mask = tf.nest.map_structure(self.objective.join_batches, (batches, outputs, mask))
        others = [name for name in metric_state if name not in self._built_in_metrics]
        loss_sum, _ = tf.nest.flatten(metric_state["loss"])  # Only for its shape.
        added = self.objective.metric_state(batch, outputs, loss_sum, mask, skipped=others)
        return add_on_device(metric_state, {name: added[name] for name in self._built_in_metrics})

    def checked_variables(self) -> dict[str, tf.Variable]:
        """Returns the variables in which a value that is not finite ends the run."""
        return {name: variable for name, variable in self.variables.items() if variable.dtype.is_floating}

    def refuse_unknown_variables(self, used: Iterable[tf.Variable]) -> None:
        """Raises an `InputError` if the traced step uses a variable that no checkpoint would hold."""
        known = {id(copy) for variable in self.variables.values() for copy in (variable, *replica_copies(variable))}
        for variable in used:
            if id(variable) not in known:
                raise InputError(
                    f"Training uses the variable {variable.name} {variable.shape}, which the model does not hold, so "
                    "it would be neither trained nor saved; keep it in an attribute, list or dict of the tf.Module."
                )
