"""Whether probabilities mean what they say."""

import math

import numpy as np

from .ranking import Ranking

_BINS = 10
_SURPRISE = 0.001
_EDGE = 1e-6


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
