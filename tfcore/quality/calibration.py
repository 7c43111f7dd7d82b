"""Whether probabilities mean what they say."""

import math

import numpy as np

from .ranking import Ranking

_BINS = 10
_SURPRISE = 0.001
_EDGE = 1e-6
_MAX_LOG_TEMPERATURE = 3


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def calibration_bins(ranking: Ranking) -> list[dict[str, float]]:
    """The rows by tenths of their probability: what each tenth promised, and what happened."""
    ordered = ranking.ordered
    tops = np.unique(ordered[np.arange(1, _BINS + 1) * (len(ordered) - 1) // _BINS])
    ends = ordered.searchsorted(tops, "right")
    hits = np.diff(ranking.positives.searchsorted(tops, "right"), prepend=0)
    bins = zip(np.split(ordered, ends[:-1]), hits, strict=True)
    return [{"rows": len(rows), "predicted": rows.mean(), "observed": count / len(rows)} for rows, count in bins]


def is_miscalibrated(happened: np.ndarray, probabilities: np.ndarray) -> bool:
    """A score test of whether shifting or stretching the log-odds would fit better, by more than chance allows."""
    clipped = probabilities.clip(_EDGE, 1 - _EDGE)
    log_odds, residuals, weights = np.log(clipped / (1 - clipped)), happened - clipped, clipped * (1 - clipped)
    log_odds -= np.average(log_odds, weights=weights)  # Which makes the shift and the stretch independent.
    spread = weights @ np.square(log_odds)
    statistic = residuals.sum() ** 2 / weights.sum() + ((residuals @ log_odds) ** 2 / spread if spread > _EDGE else 0)
    return math.exp(-statistic / 2) < _SURPRISE


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The `t` for which `softmax(logits / t)` has the least cross-entropy on these rows.

    As in Platt scaling, the targets allow for one more error than was seen. Without that, rows that are all answered
    rightly would drive `t` to 0.
    """
    from scipy import optimize, special  # Slow to import.

    rows, classes = logits.shape
    targets = np.full((rows, classes), 1 / (rows + 2) / (classes - 1))
    targets[np.arange(rows), labels] = 1 - 1 / (rows + 2)

    def loss(log_temperature: float) -> float:
        log_shares = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return -(targets * log_shares).sum(where=np.isfinite(logits))

    return math.exp(optimize.minimize_scalar(loss, bounds=(-_MAX_LOG_TEMPERATURE, _MAX_LOG_TEMPERATURE)).x)
