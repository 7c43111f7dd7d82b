"""The area under the ROC curve and precision-recall counts, in NumPy. An undefined result is NaN."""

import dataclasses
from typing import Literal

import numpy as np

_THRESHOLDS = np.linspace(0, 1, 101)
_THRESHOLD_LOG_ODDS = np.r_[-np.inf, np.log(_THRESHOLDS[1:-1] / (1 - _THRESHOLDS[1:-1])), np.inf]


@dataclasses.dataclass(frozen=True, repr=False)
class Curves:
    """Precision-recall counts, `[classes, 101]`: the rows that score at least each probability 0, 0.01, ..., 1."""

    true_positives: np.ndarray
    false_positives: np.ndarray


@dataclasses.dataclass(frozen=True)
class SortedScores:
    """The scores of the positive or of the negative rows, sorted. `totals[i]` is the weight of the first `i`."""

    scores: np.ndarray
    totals: np.ndarray | None = None

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray | None, chosen: np.ndarray) -> "SortedScores":
        if weights is None:
            return cls(np.sort(scores[chosen]))
        order = np.flatnonzero(chosen)[scores[chosen].argsort()]
        return cls(scores[order], np.cumulative_sum(weights[order], dtype=np.float64, include_initial=True))

    @property
    def total(self) -> float:
        return len(self.scores) if self.totals is None else self.totals[-1]

    def below(self, values: np.ndarray, side: Literal["left", "right"] = "left") -> np.ndarray:
        """Returns the count or the weight of the scores below each value, or with "right" at or below it."""
        indices = self.scores.searchsorted(values, side)
        return indices if self.totals is None else self.totals[indices]


def exact_auc(positives: SortedScores, negatives: SortedScores) -> float:
    """Returns the fraction of positive-negative pairs in the right order. A tie counts half."""
    if any(not side.total or np.isnan(side.scores[-1]) for side in (positives, negatives)):
        return np.nan
    twice_right = negatives.below(positives.scores, "left") + negatives.below(positives.scores, "right")
    total = twice_right.sum() if positives.totals is None else twice_right @ np.diff(positives.totals)
    return total.item() / (2 * positives.total * negatives.total)


def binned_auc(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the AUC from counts in rising score bins, `[curves, bins]`, and a bound on its error.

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


def counts_at_thresholds(log_odds: SortedScores) -> np.ndarray:
    return log_odds.total - log_odds.below(_THRESHOLD_LOG_ODDS)
