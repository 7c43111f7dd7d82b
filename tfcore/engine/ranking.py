"""How well scores rank positives above negatives, in NumPy. An undefined figure is NaN."""

import dataclasses

import numpy as np

_THRESHOLDS = np.linspace(0, 1, 101)
_THRESHOLD_LOG_ODDS = np.r_[-np.inf, np.log(_THRESHOLDS[1:-1] / (1 - _THRESHOLDS[1:-1])), np.inf]


@dataclasses.dataclass(frozen=True, repr=False)
class Curves:
    """For each class, the rows that score at least each probability 0, 0.01, ..., 1: `[classes, 101]`."""

    true_positives: np.ndarray
    false_positives: np.ndarray


def exact_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The share of positive-negative pairs in the right order, a tie counting half. Both arrays are sorted."""
    if not len(positives) or not len(negatives) or np.isnan(positives[-1]) or np.isnan(negatives[-1]):
        return np.nan
    twice_right = sum(int(negatives.searchsorted(positives, side).sum()) for side in ("left", "right"))
    return twice_right / (2 * len(positives) * len(negatives))


def binned_auc(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUC from counts in rising score bins, `[curves, bins]`, and a bound on its error.

    Only pairs that share a bin have an unknown order. Each counts half, so each is wrong by at most half.
    """
    used = np.flatnonzero(np.logical_or(positives, negatives).any(axis=0))
    # Floats, because products of int64 counts could overflow.
    positives, negatives = (counts.take(used, axis=1).astype(np.float64) for counts in (positives, negatives))
    at_or_below = negatives.cumsum(axis=-1)
    pairs = positives.sum(axis=-1) * negatives.sum(axis=-1)
    pairs = np.where(pairs > 0, pairs, np.nan)
    bound = np.einsum("...b,...b->...", positives, negatives) / (2 * pairs)
    return np.einsum("...b,...b->...", positives, at_or_below) / pairs - bound, bound


def counts_at_thresholds(sorted_log_odds: np.ndarray) -> np.ndarray:
    return len(sorted_log_odds) - np.asarray(sorted_log_odds.searchsorted(_THRESHOLD_LOG_ODDS))
