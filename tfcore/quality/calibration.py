"""Whether probabilities mean what they say."""

import math

import numpy as np

_BINS = 10
_SURPRISE = 0.001
_EDGE = 1e-6


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


def calibration_bins(happened: np.ndarray, probabilities: np.ndarray) -> list[dict[str, float]]:
    """The rows by tenths of their probability: what each tenth promised, and what happened."""
    edges = np.percentile(probabilities, np.linspace(0, 1, _BINS + 1) * 100)
    bins = edges[1:-1].searchsorted(probabilities)
    totals = zip(np.bincount(bins), np.bincount(bins, probabilities), np.bincount(bins, happened), strict=True)
    return [{"rows": rows, "predicted": sum_ / rows, "observed": hits / rows} for rows, sum_, hits in totals if rows]


def is_miscalibrated(happened: np.ndarray, probabilities: np.ndarray) -> bool:
    """A score test of whether shifting or stretching the log-odds would fit better, by more than chance allows."""
    clipped = probabilities.clip(_EDGE, 1 - _EDGE)
    log_odds, residuals, weights = np.log(clipped / (1 - clipped)), happened - clipped, clipped * (1 - clipped)
    log_odds -= np.average(log_odds, weights=weights)  # Which makes the shift and the stretch independent.
    spread = weights @ np.square(log_odds)
    statistic = residuals.sum() ** 2 / weights.sum() + ((residuals @ log_odds) ** 2 / spread if spread > _EDGE else 0)
    return math.exp(-statistic / 2) < _SURPRISE
