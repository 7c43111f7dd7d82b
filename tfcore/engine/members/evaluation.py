"""One pass in which each member sees its own rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from ...errors import require_whole
from ..evaluation import MOST_KEPT_OUTPUTS, Evaluation, values_per_row
from ..graphs import trace
from ..objective import misfit
from ..rows import Batch, Rows
from ..sums import add_on_host
from .mapping import by_member
from .order import own_rows

_ROWS_PER_CALL = 2**13


class MemberEvaluation(Evaluation):
    def predict(self, rows: Rows, batch_size: int | None) -> Any:
        """`[rows, members, ...]`."""
        outputs = self._joined([outputs for outputs, _ in self._calls(rows, batch_size, ())])
        return tf.nest.map_structure(lambda part: part[:, : len(rows)].swapaxes(0, 1), outputs)

    def own_outputs(self, rows: Rows) -> list[np.ndarray]:
        without = tuple(name for name, metric in self._objective.metrics.items() if metric.exact)
        outputs = self._joined([outputs for outputs, _ in self._calls(rows, None, without)])
        return [own[: len(subset)] for own, subset in zip(outputs, own_rows(rows, len(outputs)), strict=True)]

    def evaluate(self, rows: Rows, batch_size: int | None) -> Callable[[], dict[str, Any]]:
        objective, subsets = self._objective, own_rows(rows, self._objective.model.size)
        sample = objective.sample_outputs(rows)
        objective.check_labels(rows, sample)
        fits = sum(map(len, subsets)) * values_per_row(sample) <= MOST_KEPT_OUTPUTS
        exact = tuple(name for name, metric in objective.metrics.items() if fits and metric.exact)
        totals, parts = None, []
        for outputs, sums in self._calls(rows, batch_size, exact):
            totals = add_on_host(totals, sums)
            parts += [outputs] * bool(exact)
        kept: Any = None
        if exact:
            outputs, (_, labels, weights) = self._joined(parts), rows.host
            counted = np.flatnonzero(weights) if np.ndim(weights) == 1 and len(weights) else None
            kept = [
                (labels[subset], outputs[at, : len(subset)])
                if counted is None
                else (labels[counted], outputs[at, counted])
                for at, subset in enumerate(subsets)
            ]
        return lambda: objective.figures(totals, kept)

    def _calls(self, rows: Rows, batch_size: int | None, without: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
        subsets = own_rows(rows, self._objective.model.size)
        lengths = np.array([len(subset) for subset in subsets])
        if batch_size is None:
            batch_size = min(int(lengths.max()), max(64, _ROWS_PER_CALL // len(subsets)))
        require_whole("batch_size", batch_size)
        key = (rows.layout, batch_size, without)
        if key not in self._functions:
            self._functions[key] = self._function(rows, batch_size, without)
        for start in range(0, lengths.max(), batch_size):
            places = np.arange(start, start + batch_size)
            at = np.concatenate([subset[places % len(subset)] for subset in subsets])
            arguments = map(tf.constant, (at, (places < lengths[:, None]).ravel(), np.int64(-1 - start // batch_size)))
            try:
                yield self._functions[key](rows.tensors, *arguments)
            except tf.errors.InvalidArgumentError as error:
                raise misfit(error) from error

    def _function(self, rows: Rows, batch_size: int, without: tuple[str, ...]) -> Callable[..., Any]:
        objective, has_labels, members = self._objective, rows.has_labels, self._objective.model.size

        def score(data: Batch, at: tf.Tensor, counted: tf.Tensor, step: tf.Tensor) -> tuple[Any, Any]:
            batch = data.take(at)
            outputs, sums = objective.outputs(batch.inputs, False, step), {}
            if has_labels:
                sums = objective.sums(batch, outputs, objective.total_loss(batch, outputs, counted), counted, without)
            return by_member(outputs, members), sums

        specs = [tf.TensorSpec([members * batch_size], kind) for kind in (tf.int64, tf.bool)]
        return score if self._eager else trace(score, rows.tensors.specs(None), *specs, tf.TensorSpec([], tf.int64))

    @staticmethod
    def _joined(parts: list[Any]) -> Any:
        return tf.nest.map_structure(lambda *pieces: np.concatenate(pieces, axis=1), *parts)
