"""The forward pass: a model's outputs, its loss and its metrics on one batch, for training and evaluation alike."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import tensorflow as tf

from ..data.rows import Batch, Rows
from ..errors import InputError, as_input_error
from ..losses import Loss
from ..metrics.auc import auc
from ..metrics.classification import accuracy
from ..metrics.metric import Examples, Metric, mean, one_per_row, ratio, zeros_like
from ..modules.arguments import model_options, option_values, options_taken
from ..modules.variables import Trainable, refuse_keras_losses, restoring_state, trainable_variables
from ..typing import MetricState, MetricValues, PerExampleFunction, Tensors

_RESERVED_NAMES = ("loss", "rows", "step", "learning_rate", "gradient_norm", "steps_per_second")
DRY_RUN_ROWS = 3

# From a batch of stored inputs to the model's inputs. It may also take `training` and `seed`.
type EncodeFunction = Callable[..., Tensors]
# Labels, outputs and `masked_weights`.
type ScoredRows = tuple[Tensors, Tensors, tf.Tensor]


class DryRun(NamedTuple):
    """What one eager call on a few rows showed."""

    outputs: Tensors
    initial_metrics: MetricState


class Objective:
    """A model with its `encode` function, its loss and its metrics.

    Wherever a method takes a `mask`, it is bool `[rows]` and false for padding, or None if there is no padding.

    Attributes:
      dry_runs: by `Rows.layout`.
    """

    def __init__(
        self,
        model: tf.Module,
        encode: EncodeFunction | None,
        loss: Loss,
        metrics: Mapping[str, Metric | PerExampleFunction] | None,
        seed: int,
    ) -> None:
        if not isinstance(metrics, Mapping | None) or any(name in _RESERVED_NAMES for name in metrics or {}):
            reserved = ", ".join(_RESERVED_NAMES)
            raise InputError(f"metrics must be a dict from names to metrics, with no name in {reserved}.")
        self.model, self.loss, self._encode, self.seed = model, loss, encode, seed
        self._has_default_metrics = metrics is None
        self.metrics = {name: m if isinstance(m, Metric) else mean(m) for name, m in (metrics or {}).items()}
        self._model_options = model_options(model)
        self._encode_options = options_taken("encode", encode, "inputs") if encode else []
        self._loss_options = options_taken("The loss", loss.per_example, "labels", "outputs", seed=False)
        self.dry_runs: dict[str, DryRun] = {}
        # One valid label of each type and shape.
        self._valid_labels: dict[str, Tensors] = {}

    @property
    def sub_batches(self) -> int:
        """A batch is this many equal runs of rows, each with a loss and metrics of its own. One model has one."""
        return 1

    def outputs(self, inputs: Tensors, training: bool, step: tf.Tensor | int) -> Tensors:
        """Returns the model's outputs, with the seed of that step."""
        with tf.name_scope("model"):
            return self.call_model(inputs, training, self.seed_of(step))

    def seed_of(self, step: tf.Tensor | int) -> tf.Tensor:
        """Returns the seed for stateless random ops: `[the Trainer's seed, step]`."""
        return tf.stack([tf.constant(self.seed, tf.int64), tf.cast(step, tf.int64)])

    def call_model(self, inputs: Tensors, training: bool, seed: tf.Tensor) -> Tensors:
        return self.model(self.encoded(inputs, training, seed), **option_values(self._model_options, training, seed))

    def encoded(self, inputs: Tensors, training: bool, seed: tf.Tensor) -> Tensors:
        if "seed" in self._encode_options:
            # No Trainer's own seed is negative, so `encode` and the model never draw the same numbers.
            seed = tf.stack([-1 - seed[0], seed[1]])
        return self._encode(inputs, **option_values(self._encode_options, training, seed)) if self._encode else inputs

    def loss_sum(self, batch: Batch, outputs: Tensors, mask: tf.Tensor | None, training: bool) -> tf.Tensor:
        """Returns `sum(weights * losses)`."""
        return tf.reduce_sum(self._by_sub_batch(self.weighted_losses(batch, outputs, mask, training)), axis=-1)

    def weighted_losses(self, batch: Batch, outputs: Tensors, mask: tf.Tensor | None, training: bool) -> tf.Tensor:
        """Returns `weights * losses`, float32 `[rows]`."""
        with tf.name_scope("loss"):
            losses = tf.cast(self.call_loss(self.safe_labels(batch), outputs, training), tf.float32)
            if tf.is_tensor(weights := self.example_weights(batch)):
                losses = tf.math.multiply_no_nan(losses, tf.cast(weights, tf.float32))
            return losses if mask is None else tf.where(mask, losses, 0.0)

    def call_loss(self, labels: Tensors, outputs: Tensors, training: bool) -> tf.Tensor:
        losses = self.loss.per_example(labels, outputs, **option_values(self._loss_options, training))
        return one_per_row(losses, tf.nest.flatten(labels)[0].shape[0], "The loss")

    def safe_labels(self, batch: Batch) -> Tensors:
        """Returns the labels, with a valid one on each row of weight 0 in place of a marker such as -100 or NaN."""
        # Weights of two axes select the rows beforehand, so no row of weight 0 gets here.
        if not tf.is_tensor(batch.weights) or batch.weights.shape.rank > 1:
            return batch.labels
        has_weight = tf.cast(batch.weights, tf.bool)
        return tf.nest.map_structure(
            lambda given, valid: tf.where(tf.reshape(has_weight, [-1] + [1] * (given.shape.rank - 1)), given, valid),
            batch.labels,
            self._valid_labels[_label_layout(batch)],
        )

    def example_weights(self, batch: Batch) -> tf.Tensor:
        """Returns the weights `[rows]`, or `()` if the data has none."""
        return batch.weights

    def masked_weights(self, batch: Batch, mask: tf.Tensor | None) -> tf.Tensor:
        """Returns float32 `[rows]`: 0 for padding, and otherwise the example's weight or 1."""
        mask, weights = tf.ones([batch.size], tf.bool) if mask is None else mask, self.example_weights(batch)
        return tf.cast(mask, tf.float32) * (tf.cast(weights, tf.float32) if tf.is_tensor(weights) else 1.0)

    def metric_state(
        self,
        batch: Batch,
        outputs: Tensors,
        loss_sum: tf.Tensor,
        mask: tf.Tensor | None = None,
        skipped: Collection[str] = (),
    ) -> MetricState:
        """Returns this batch's sums for the loss, the row count, and each metric that is not `skipped`."""
        with tf.name_scope("metrics"):
            rows = self._by_sub_batch((self.safe_labels(batch), outputs, self.masked_weights(batch, mask)))
            state = {"loss": (loss_sum, tf.reduce_sum(rows[2], -1)), "rows": tf.math.count_nonzero(rows[2], -1)}
            metrics = {name: metric for name, metric in self.metrics.items() if name not in skipped}
            return state | (self._metric_sums(metrics, batch.is_weighted, rows) if metrics else {})

    def _by_sub_batch[Structure](self, tensors: Structure) -> Structure:
        """Gives the tensors an axis for the sub-batches. One needs none."""
        return tensors

    def _metric_sums(self, metrics: Mapping[str, Metric], is_weighted: bool, rows: ScoredRows) -> MetricState:
        labels, outputs, weights = rows
        arguments = labels, outputs, weights > 0, weights if is_weighted else None
        return {name: metric.batch_sums(*arguments) for name, metric in metrics.items()}

    def metric_values(self, totals: MetricState, examples: list[Examples] | None = None) -> MetricValues:
        """Computes the metrics from their totals; or exactly, if they can use the `examples` of each sub-batch."""
        values = {"rows": totals["rows"], "loss": ratio(tf.nest.flatten(totals["loss"]))}
        for name, metric in self.metrics.items():
            value = metric.exact(examples[0]) if examples and metric.exact else metric.finish(totals[name])
            parts = value if isinstance(value, dict) else {"": value}
            values |= {name + suffix: part for suffix, part in parts.items()}
        return values

    def batch_size(self, batch: Batch) -> int:
        """Returns the number of rows that the loss is a mean of."""
        return batch.size // self.sub_batches

    def join_batches(self, tensor: tf.Tensor) -> tf.Tensor:
        """Reshapes the `[steps, rows, ...]` of several batches into one batch."""
        return tf.reshape(tensor, [-1, *tensor.shape[2:]])

    def trainable_variables(self) -> dict[str, Trainable]:
        return trainable_variables(self.model)

    def user_code(self) -> list[object]:
        """Returns the objects whose Python runs when a step is traced."""
        return [self.model, self._encode, self.loss.per_example, *(metric.sums for metric in self.metrics.values())]

    def dry_run(self, rows: Rows) -> None:
        """Runs everything once, eagerly, on a few of the rows, and adds the result to `dry_runs`.

        That creates any variables that the model makes on its first call, and shows the shapes of its outputs.
        """
        batch, initial_metrics = self._dry_run_batch(rows), {}
        with reporting_bad_rows():
            with restoring_state(self.model):
                outputs = self.outputs(batch.inputs, training=False, step=-1)
            _check_outputs(outputs, batch.size)
            refuse_keras_losses(self.model)
            if rows.has_labels:
                if self._has_default_metrics and self.loss.classifies(outputs):
                    self.metrics = {"accuracy": accuracy(), "auc": auc()}
                self.check_labels(rows, outputs)
                self._valid_labels[_label_layout(batch)] = batch.take([0]).labels
                loss_sum = self.loss_sum(batch, outputs, None, training=False)
                initial_metrics = zeros_like(self.metric_state(batch, outputs, loss_sum))
        self.dry_runs[rows.layout] = DryRun(outputs, initial_metrics)

    def _dry_run_batch(self, rows: Rows) -> Batch:
        if rows.weights is not None and rows.weights.ndim > 1:
            raise InputError("The weights must be one number per row; only a MemberTrainer takes columns of them.")
        return rows.take_safe(rows.spaced_indices(DRY_RUN_ROWS))

    def check_labels(self, rows: Rows, outputs: Tensors) -> None:
        """Raises an `InputError` if the loss or a metric cannot take these labels with outputs of that shape."""
        for check in dict.fromkeys([self.loss.check, *(metric.check for metric in self.metrics.values())]):
            if check and rows.mask.any():
                check(rows.safe_labels, outputs)


def reporting_bad_rows() -> contextlib.AbstractContextManager[None]:
    """Turns an op's refusal of its inputs, such as an index out of range, into an `InputError`."""
    problem = "The model or its loss cannot take these rows"
    return as_input_error(problem, "check their shapes and ids", tf.errors.InvalidArgumentError)


def _check_outputs(outputs: Tensors, rows: int) -> None:
    for part in tf.nest.flatten(outputs):
        if not tf.is_tensor(part) or part.shape[:1] != [rows]:
            found = f"shape {part.shape}" if tf.is_tensor(part) else f"a {type(part).__name__}"
            raise InputError(f"The model returned {found} for {rows} rows; return tensors with one row per example.")


def _label_layout(batch: Batch) -> str:
    return repr(tf.nest.map_structure(lambda part: (part.dtype, part.shape[1:]), batch.labels))
