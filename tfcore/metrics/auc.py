"""Area under the ROC curve: streamed through histograms with a bound on the error, and exact in evaluations."""

import functools

import numpy as np
import tensorflow as tf

from ..labels import argmax, as_columns, check_classes, class_column, class_ids, classes_first
from ..typing import MetricValues
from .metric import Examples, Metric, bincount
from .roc import Curves, SortedScores, binned_auc, counts_at_thresholds, exact_auc

_MANTISSA_BITS = 23
# Log-odds of these sizes are where real classifiers put most rows, so they get 32 times as many bins.
_FINE_FROM, _FINE_TO = np.array([0.25, 64], np.float32).view(np.int32).tolist()
_EXTRA_FINE_BITS = 5
_INFINITY = 0x7F800000


def auc(from_logits: bool = True) -> Metric:
    """The area under the ROC curve: the chance that a positive row scores above a negative one. A tie counts half.

    With one or two outputs it is that of class 1. With more it is the mean over classes of one against the rest,
    without classes that lack positive or negative rows; if none is left it is NaN. Each pair of rows counts with the
    product of their example weights. The results are `NAME`, `NAME_bound` (the most that binning can have moved it,
    which is 0 where it is exact), `NAME_per_class`, and in an exact evaluation `NAME_curves`.

    Args:
      from_logits: False if the model returns probabilities.
    """

    def sums(
        labels: tf.Tensor, outputs: tf.Tensor, mask: tf.Tensor, weights: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        scores = _log_odds(tf.cast(outputs, tf.float32), from_logits)
        curves = scores.shape[0]
        bins, size = _bins(scores)
        histograms = 2 * class_column(curves) + tf.cast(_is_positive(labels, outputs), tf.int32)
        # The histograms are summed flat, which keeps XLA's update in place. An empty tensor carries their shape.
        return bincount(histograms * size + bins, mask, curves * 2 * size, weights), tf.zeros([0, curves, 2, size])

    def finish(totals: tuple[np.ndarray, np.ndarray]) -> MetricValues:
        histograms = totals[0].reshape(totals[1].shape[1:])
        values, bounds = binned_auc(histograms[:, 1], histograms[:, 0])
        return _results(values, bounds, has_nan=histograms[..., -1].any())

    def exact(examples: Examples) -> MetricValues:
        labels, outputs, weights = examples
        sort = functools.partial(SortedScores.of, weights=weights if len(weights) else None)
        with tf.device("CPU"):
            scores = np.asarray(_log_odds(tf.constant(outputs.astype(np.float64)), from_logits))
            is_positive = np.asarray(_is_positive(tf.constant(labels), tf.constant(outputs[:1])))
        if len(scores) > 1:
            # TensorFlow's exp and log differ in the last bit by position in the array, which would break ties.
            scores = scores.round(12)
        sides = [(sort(s, chosen=p), sort(s, chosen=~p)) for s, p in zip(scores, is_positive, strict=True)]
        values = np.array([exact_auc(*pair) for pair in sides])
        counts = np.array([[counts_at_thresholds(side) for side in pair] for pair in sides])
        results = _results(values, np.zeros_like(values), has_nan=np.isnan(scores).any())
        return results | {"_curves": Curves(counts[:, 0], counts[:, 1])}

    return Metric(sums, finish, check_classes, exact, is_built_in=True, needs_logits=lambda outputs: from_logits)


def _results(values: np.ndarray, bounds: np.ndarray, has_nan: np.bool) -> MetricValues:
    defined = ~np.isnan(values) & ~has_nan
    results: MetricValues = {"": np.nan, "_bound": np.nan}
    if defined.any():
        results = {"": float(values[defined].mean()), "_bound": float(bounds[defined].mean())}
    return results | ({"_per_class": np.where(defined, values, np.nan)} if len(values) > 1 else {})


def _is_positive(labels: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
    width = as_columns(outputs).shape[1]
    return tf.equal(class_ids(labels, width), class_column(width) if width > 2 else [[1]])


def _log_odds(outputs: tf.Tensor, from_logits: bool) -> tf.Tensor:
    """Returns `[curves, batch]`. Probabilities round to 0 and 1 and lose their order, which log-odds keep."""
    values = classes_first(outputs)
    width = values.shape[0]
    if not from_logits:
        probabilities = values[1:] if width == 2 else values
        return tf.math.log(probabilities) - tf.math.log1p(-probabilities)
    if width <= 2:
        return values if width == 1 else values[1:] - values[:1]
    # Each logit less the log-sum-exp of the others. The top one is set apart, or the others could vanish beside it.
    is_top = tf.equal(argmax(outputs), class_column(width))
    others = tf.where(is_top, tf.constant(-np.inf, values.dtype), values)
    top, second = (tf.reduce_max(each, axis=0) for each in (values, others))
    # Where all the other classes are ruled out with -inf, the difference would be NaN.
    second = tf.where(tf.equal(second, -np.inf), tf.constant(values.dtype.min, values.dtype), second)
    odds = tf.exp(others - second)
    total = tf.reduce_sum(odds, axis=0)
    rest = tf.where(is_top, total, 1 + (total - odds) * tf.exp(second - top))
    return values - tf.where(is_top, second, top) - tf.math.log(rest)


def _bins(scores: tf.Tensor) -> tuple[tf.Tensor, int]:
    """Returns bins that rise with the score, and how many there are. The last holds NaN alone.

    The bits of a positive float rise with its value, so their leading ones bin any range with no thresholds to pick.
    """
    # More classes get fewer bins each, to keep the histograms small.
    bits_per_octave = max(0, 5 - (scores.shape[0] - 1).bit_length() // 2 - (scores.shape[0] > 1))
    coarse = _MANTISSA_BITS - bits_per_octave
    fine = coarse - _EXTRA_FINE_BITS
    size = tf.bitcast(tf.abs(scores), tf.int32)
    fine_size = tf.clip_by_value(size, _FINE_FROM, _FINE_TO) - _FINE_FROM
    distance = tf.bitwise.right_shift(size, coarse) + tf.bitwise.right_shift(fine_size, fine)
    middle = (_INFINITY >> coarse) + ((_FINE_TO - _FINE_FROM) >> fine)
    bins = middle + tf.where(scores < 0, -distance, distance)
    return tf.where(tf.math.is_nan(scores), 2 * middle + 1, bins), 2 * middle + 2
