"""A model with its loss and metrics: what training and evaluation both compute on a batch."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf

from ..errors import InputError, first_line
from . import sums
from .auc import auc
from .losses import Loss
from .metrics import Metric, accuracy, mean, one_per_row, ratio
from .mistakes import refuse_broadcast
from .rows import Batch, Rows
from .variables import state_kept

_RESERVED = ("loss", "rows", "step", "learning_rate", "gradient_norm", "steps_per_second")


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
        self._options = options_taken(model)
        self.forget_trials()

    def forget_trials(self) -> None:
        self._sample_outputs: dict[str, Any] = {}
        self._zero_sums: dict[str, Any] = {}

    def outputs(self, inputs: Any, training: bool, step: Any) -> Any:
        """The model's outputs. Its seed is `[the run's seed, step]`."""
        with tf.name_scope("model"):
            seed = tf.stack([tf.constant(self.seed, tf.int64), tf.cast(step, tf.int64)])
            options = {"training": training, "is_training": training, "seed": seed}
            inputs = self._encode(inputs) if self._encode else inputs
            return self.model(inputs, **{name: options[name] for name in self._options})

    def total_loss(self, batch: Batch, outputs: Any, counted: tf.Tensor | None = None) -> tf.Tensor:
        """The sum of the weighted per-example losses, over the `counted` rows if those are given."""
        return tf.reduce_sum(self.losses(batch, outputs, counted))

    def losses(self, batch: Batch, outputs: Any, counted: tf.Tensor | None) -> tf.Tensor:
        with tf.name_scope("loss"):
            losses = one_per_row(self.loss(batch.labels, outputs), batch.size, "The loss")
            losses = tf.cast(losses, tf.float32)
            if tf.is_tensor(batch.weights):
                losses = tf.math.multiply_no_nan(losses, batch.weights)
            return losses if counted is None else tf.where(counted, losses, 0.0)

    def weights(self, batch: Batch, counted: tf.Tensor | None) -> tf.Tensor:
        counted = tf.ones([batch.size], tf.bool) if counted is None else counted
        return tf.cast(counted, tf.float32) * (batch.weights if tf.is_tensor(batch.weights) else 1.0)

    def sums(
        self, batch: Batch, outputs: Any, total_loss: tf.Tensor, counted: Any = None, without: Collection[str] = ()
    ) -> Any:
        weights = self.weights(batch, counted)
        counted = weights > 0
        own = {name: m.sums(batch.labels, outputs, counted) for name, m in self.metrics.items() if name not in without}
        refuse_broadcast(batch.labels, outputs)
        return {"loss": (total_loss, tf.reduce_sum(weights)), "rows": sums.count(counted), **own}

    def figures(self, totals: Any, kept: tuple[Any, Any] | None = None) -> dict[str, Any]:
        """Finishes the metrics. `kept` is the labels and outputs of every counted row, if they are at hand."""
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

        That makes any variables that the model creates on its first call, shows the shapes of its outputs and sums,
        and catches an embedding index out of range, which XLA would silently clamp.
        """
        batch = self.trial_batch(rows)
        try:
            with state_kept(self.model):
                outputs = self.outputs(batch.inputs, False, -1)
            _check_outputs(outputs, batch.size)
            if rows.has_labels:
                if self._has_default_metrics and self.loss.classifies(outputs):
                    self.metrics = {"accuracy": accuracy(), "auc": auc()}
                self.check_labels(rows, outputs)
                sample = self.sums(batch, outputs, self.total_loss(batch, outputs))
                self._zero_sums[rows.layout] = sums.zeros_like(sample)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        self._sample_outputs[rows.layout] = outputs

    def trial_batch(self, rows: Rows) -> Batch:
        if rows.weights is not None and rows.weights.ndim > 1:
            raise InputError("The weights must be one number per row; only a MemberTrainer takes columns of them.")
        return rows.take(rows.extreme_rows())

    def check_labels(self, rows: Rows, outputs: Any) -> None:
        for check in dict.fromkeys([self.loss.check, *(metric.check for metric in self.metrics.values())]):
            if check:
                check(rows.host.labels, outputs)


def misfit(error: tf.errors.OpError) -> InputError:
    return InputError(f"The model or its loss cannot take these rows: {first_line(error)}.")


def _check_outputs(outputs: Any, rows: int) -> None:
    for part in tf.nest.flatten(outputs):
        if not tf.is_tensor(part) or part.shape[:1] != [rows]:
            found = f"shape {part.shape}" if tf.is_tensor(part) else f"a {type(part).__name__}"
            raise InputError(f"The model returned {found} for {rows} rows; return tensors with one row per example.")


def options_taken(model: tf.Module) -> list[str]:
    signature = inspect.signature(model.__call__)
    options = [name for name in ("training", "is_training", "seed") if name in signature.parameters]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        options = list({*options, "training", "seed"})
    try:
        signature.bind("inputs", **dict.fromkeys(options))
    except TypeError as error:
        raise InputError(f"The model's __call__ may take only the inputs, `training` and `seed` ({error}).") from None
    return options
