"""Probability calibration: the reliability curve, a test for miscalibration, and temperature scaling."""

import math

import numpy as np

from .ranking import Ranking

_BINS = 10
_SIGNIFICANCE = 0.001
_EPSILON = 1e-6
_MAX_LOG_TEMPERATURE = 3


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def calibration_bins(ranking: Ranking) -> list[dict[str, float]]:
    """Returns the size, the mean probability and the observed rate of each decile of the probabilities."""
    ordered = ranking.sorted_scores
    edges = np.unique(ordered[np.arange(1, _BINS + 1) * (len(ordered) - 1) // _BINS])
    ends = ordered.searchsorted(edges, "right")
    hits = np.diff(ranking.positives.searchsorted(edges, "right"), prepend=0)
    bins = zip(np.split(ordered, ends[:-1]), hits, strict=True)
    return [{"rows": len(rows), "predicted": rows.mean(), "observed": count / len(rows)} for rows, count in bins]


def is_miscalibrated(outcomes: np.ndarray, probabilities: np.ndarray) -> bool:
    """Returns whether a score test rejects intercept 0 and slope 1 in a logistic recalibration, at p < 0.001.

    Args:
      outcomes: `[rows]`, 1 where the event occurred and else 0.
      probabilities: `[rows]`, the predicted probability of each event.
    """
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    log_odds, residuals, weights = np.log(clipped / (1 - clipped)), outcomes - clipped, clipped * (1 - clipped)
    log_odds -= np.average(log_odds, weights=weights)  # Centring makes the two terms independent.
    spread = weights @ np.square(log_odds)
    intercept_term = residuals.sum() ** 2 / weights.sum()
    slope_term = (residuals @ log_odds) ** 2 / spread if spread > _EPSILON else 0
    return math.exp(-(intercept_term + slope_term) / 2) < _SIGNIFICANCE


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the `t` that minimises the cross-entropy of `softmax(logits / t)`.

    As in Platt scaling, the targets are smoothed by one extra error. Otherwise a perfect accuracy would drive `t` to 0.

    Args:
      logits: `[rows, classes]`.
      labels: `[rows]` class ids.
    """
    from scipy import optimize, special  # Slow to import.

    rows, classes = logits.shape
    targets = np.full((rows, classes), 1 / (rows + 2) / (classes - 1))
    targets[np.arange(rows), labels] = 1 - 1 / (rows + 2)

    def loss(log_temperature: float) -> float:
        log_probabilities = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return -(targets * log_probabilities).sum(where=np.isfinite(logits))

    return math.exp(optimize.minimize_scalar(loss, bounds=(-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE)).x)
