"""A model with its loss and metrics: what training and evaluation both compute on a batch."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf

from ..data.rows import Batch, Rows
from ..errors import InputError, first_line
from ..losses import Loss
from ..metrics import metric_state as sums
from ..metrics.auc import auc
from ..metrics.metric import Metric, accuracy, mean, one_per_row, ratio
from ..modules.arguments import model_options, option_values, options_taken
from ..modules.trainable import Trained, refuse_keras_losses, trained_variables
from ..modules.variables import state_kept

_RESERVED = ("loss", "rows", "step", "learning_rate", "gradient_norm", "steps_per_second")
TRIAL_ROWS = 3


class Objective:
    def __init__(
        self,
        model: tf.Module,
        encode: Callable[[Any], Any] | None,
        loss: Loss,
        metrics: Mapping[str, Metric | Callable[[Any, Any], tf.Tensor]] | None,
        seed: int,
    ) -> None:
        if not isinstance(metrics, Mapping | None) or any(name in _RESERVED for name in metrics or {}):
            raise InputError(f"metrics must be a dict from names to metrics, with no name in {', '.join(_RESERVED)}.")
        self.model, self.loss, self._encode, self.seed = model, loss, encode, seed
        self._has_default_metrics = metrics is None
        self.metrics = {name: m if isinstance(m, Metric) else mean(m) for name, m in (metrics or {}).items()}
        self._model_options = model_options(model)
        self._encode_options = options_taken("encode", encode, "inputs") if encode else []
        self._loss_options = options_taken("The loss", loss.per_example, "labels", "outputs", seed=False)
        self.forget_trials()

    def forget_trials(self) -> None:
        self._sample_outputs: dict[str, Any] = {}
        self._zero_sums: dict[str, Any] = {}
        # A valid label of each type and shape, which takes the place of any on a row of weight 0.
        self._spare_labels: dict[str, Any] = {}

    def user_code(self) -> list[Any]:
        return [self.model, self._encode, self.loss.per_example, *(metric.sums for metric in self.metrics.values())]

    def trained_variables(self) -> dict[str, Trained]:
        return trained_variables(self.model)

    def seed_of(self, step: Any) -> tf.Tensor:
        return tf.stack([tf.constant(self.seed, tf.int64), tf.cast(step, tf.int64)])

    def outputs(self, inputs: Any, training: bool, step: Any) -> Any:
        """The model's outputs. Its seed is `[the run's seed, step]`."""
        with tf.name_scope("model"):
            return self.call_model(inputs, training, self.seed_of(step))

    def call_model(self, inputs: Any, training: bool, seed: tf.Tensor) -> Any:
        return self.model(self.encoded(inputs, training, seed), **option_values(self._model_options, training, seed))

    def encoded(self, inputs: Any, training: bool, seed: tf.Tensor) -> Any:
        if "seed" in self._encode_options:
            # No run's own seed is negative, so the model never draws the same numbers.
            seed = tf.stack([-1 - seed[0], seed[1]])
        return self._encode(inputs, **option_values(self._encode_options, training, seed)) if self._encode else inputs

    def call_loss(self, labels: Any, outputs: Any, training: bool) -> tf.Tensor:
        losses = self.loss.per_example(labels, outputs, **option_values(self._loss_options, training))
        return one_per_row(losses, tf.nest.flatten(labels)[0].shape[0], "The loss")

    def total_loss(self, batch: Batch, outputs: Any, counted: tf.Tensor | None, training: bool) -> tf.Tensor:
        """The sum of the weighted per-example losses, over the `counted` rows if those are given."""
        return tf.reduce_sum(self.losses(batch, outputs, counted, training))

    def losses(self, batch: Batch, outputs: Any, counted: tf.Tensor | None, training: bool) -> tf.Tensor:
        with tf.name_scope("loss"):
            losses = tf.cast(self.call_loss(self.labels(batch), outputs, training), tf.float32)
            if tf.is_tensor(weights := self.own_weights(batch)):
                losses = tf.math.multiply_no_nan(losses, tf.cast(weights, tf.float32))
            return losses if counted is None else tf.where(counted, losses, 0.0)

    def labels(self, batch: Batch) -> Any:
        """With a valid one on each row of weight 0, so that no loss or metric meets a marker such as -100 or NaN."""
        # With a column of weights for each fold, no member gets a row that it weights 0.
        if not tf.is_tensor(batch.weights) or batch.weights.shape.rank > 1:
            return batch.labels
        counted, spare = tf.cast(batch.weights, tf.bool), self._spare_labels[_label_layout(batch)]
        return tf.nest.map_structure(
            lambda own, valid: tf.where(tf.reshape(counted, [-1] + [1] * (own.shape.rank - 1)), own, valid),
            batch.labels,
            spare,
        )

    def own_weights(self, batch: Batch) -> Any:
        return batch.weights

    def weights(self, batch: Batch, counted: tf.Tensor | None) -> tf.Tensor:
        """float32 `[batch]`, with 0 for the rows that are not `counted`."""
        counted, own = tf.ones([batch.size], tf.bool) if counted is None else counted, self.own_weights(batch)
        return tf.cast(counted, tf.float32) * (tf.cast(own, tf.float32) if tf.is_tensor(own) else 1.0)

    def sums(
        self, batch: Batch, outputs: Any, total_loss: tf.Tensor, counted: Any = None, without: Collection[str] = ()
    ) -> Any:
        weights = self.weights(batch, counted)
        own = self.metric_sums(self.labels(batch), outputs, weights, batch.is_weighted, without)
        return {"loss": (total_loss, tf.reduce_sum(weights)), "rows": sums.count(weights > 0), **own}

    def metric_sums(
        self, labels: Any, outputs: Any, weights: tf.Tensor, is_weighted: bool, without: Collection[str]
    ) -> dict[str, Any]:
        arguments = labels, outputs, weights > 0, weights if is_weighted else None
        return {name: metric.batch_sums(*arguments) for name, metric in self.metrics.items() if name not in without}

    def figures(self, totals: Any, kept: tuple[Any, Any, Any] | None = None) -> dict[str, Any]:
        """Finishes the metrics. `kept` is the labels, outputs and weights of every counted row, if they are at hand."""
        figures = {"rows": totals["rows"], "loss": ratio(totals["loss"])}
        for name, metric in self.metrics.items():
            value = metric.exact(*kept) if kept and metric.exact else metric.finish(totals[name])
            parts = value if isinstance(value, dict) else {"": value}
            figures |= {name + suffix: part for suffix, part in parts.items()}
        return figures

    def zero_sums(self, rows: Rows) -> Any:
        return self._zero_sums[rows.layout]

    def sample_outputs(self, rows: Rows) -> Any:
        return self._sample_outputs[rows.layout]

    def has_tried(self, rows: Rows) -> bool:
        return rows.layout in self._sample_outputs

    def try_out(self, rows: Rows) -> None:
        """Runs everything once, eagerly, on a few rows.

        That makes any variables that the model creates on its first call, and shows the shapes of its outputs and sums.
        """
        batch = self.trial_batch(rows)
        try:
            with state_kept(self.model):
                outputs = self.outputs(batch.inputs, False, -1)
            _check_outputs(outputs, batch.size)
            refuse_keras_losses(self.model)
            if rows.has_labels:
                if self._has_default_metrics and self.loss.classifies(outputs):
                    self.metrics = {"accuracy": accuracy(), "auc": auc()}
                self.check_labels(rows, outputs)
                self._spare_labels[_label_layout(batch)] = batch.take([0]).labels
                sample = self.sums(batch, outputs, self.total_loss(batch, outputs, None, False))
                self._zero_sums[rows.layout] = sums.zeros_like(sample)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        self._sample_outputs[rows.layout] = outputs

    def trial_batch(self, rows: Rows) -> Batch:
        if rows.weights is not None and rows.weights.ndim > 1:
            raise InputError("The weights must be one number per row; only a MemberTrainer takes columns of them.")
        return rows.take_checked(rows.spread(TRIAL_ROWS))

    def check_labels(self, rows: Rows, outputs: Any) -> None:
        for check in dict.fromkeys([self.loss.check, *(metric.check for metric in self.metrics.values())]):
            if check and rows.counted.any():
                check(rows.checked_labels, outputs)


def misfit(error: tf.errors.OpError) -> InputError:
    return InputError(f"The model or its loss cannot take these rows: {first_line(error)}.")


def _check_outputs(outputs: Any, rows: int) -> None:
    for part in tf.nest.flatten(outputs):
        if not tf.is_tensor(part) or part.shape[:1] != [rows]:
            found = f"shape {part.shape}" if tf.is_tensor(part) else f"a {type(part).__name__}"
            raise InputError(f"The model returned {found} for {rows} rows; return tensors with one row per example.")


def _label_layout(batch: Batch) -> str:
    return repr(tf.nest.map_structure(lambda own: (own.dtype, own.shape[1:]), batch.labels))
