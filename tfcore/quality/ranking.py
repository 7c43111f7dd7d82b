"""Metrics that depend only on the order of the scores: AUC, average precision, KS and cut-off tables."""

import functools

import numpy as np

from ..metrics.roc import SortedScores, exact_auc

_MAX_CURVE_POINTS = 400


class Ranking:
    """One class's scores against the rest, sorted once. A metric that needs an absent class is NaN.

    Args:
      is_positive: `[rows]` booleans.
      scores: `[rows]`. A row is predicted positive if its score is at least the threshold.
    """

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray) -> None:
        self._is_positive, self._scores = is_positive, scores
        self.positives, self.negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
        self.has_both = bool(len(self.positives) and len(self.negatives))

    @functools.cached_property
    def auc(self) -> float:
        return exact_auc(SortedScores(self.positives), SortedScores(self.negatives))

    def positive_counts(self, thresholds: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of true positives and of false positives at each threshold."""
        positives, negatives = self.positives, self.negatives
        return len(positives) - positives.searchsorted(thresholds), len(negatives) - negatives.searchsorted(thresholds)

    @functools.cached_property
    def sorted_scores(self) -> np.ndarray:
        return np.sort(self._scores)

    @functools.cached_property
    def _ranks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each positive: the numbers of positives and negatives below it, first without ties and then with."""
        positives, negatives = self.positives, self.negatives
        below = positives.searchsorted(positives), negatives.searchsorted(positives)
        return [below, (positives.searchsorted(positives, "right"), negatives.searchsorted(positives, "right"))]

    @functools.cached_property
    def average_precision(self) -> float:
        tp, fp = len(self.positives) - self._ranks[0][0], len(self.negatives) - self._ranks[0][1]
        return float(np.mean(tp / (tp + fp))) if self.has_both else np.nan

    def ks(self) -> float:
        """Returns the Kolmogorov-Smirnov statistic, `max |TPR - FPR|`, found at or just above a positive's score."""
        if not self.has_both:
            return np.nan
        gaps = (own / len(self.positives) - other / len(self.negatives) for own, other in self._ranks)
        return max(float(abs(gap).max()) for gap in gaps)

    def sorted_influences(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the positives' and the negatives' influences on the AUC (DeLong's components), in score order."""
        positives, negatives = len(self.positives), len(self.negatives)
        [(_, below), (_, not_above)] = self._ranks
        wins = (below + not_above) / (2 * negatives)
        losses = np.bincount(np.r_[below, not_above], minlength=negatives)[:negatives].cumsum() / (2 * positives)
        return (wins - self.auc) / positives, (1 - self.auc - losses) / negatives

    def influences(self) -> np.ndarray:
        """Returns each row's influence on the AUC, in row order, which costs a slower sort."""
        result = np.empty(len(self._scores))
        for side, values in zip((self._is_positive, ~self._is_positive), self.sorted_influences(), strict=True):
            rows = np.flatnonzero(side)
            result[rows[self._scores[rows].argsort()]] = values
        return result

    def curve_thresholds(self) -> np.ndarray:
        """Returns descending thresholds for a curve: an even sample of each class's scores, to bound its size."""
        samples = [
            side[np.linspace(0, len(side) - 1, min(len(side), _MAX_CURVE_POINTS)).round().astype(int)]
            for side in (self.positives, self.negatives)
        ]
        return np.unique(np.concatenate(samples))[::-1]

    def deciles(self) -> list[dict[str, float]]:
        """Returns the cut-off table: the effect of approving the lowest 10%, 20%, ... of scores. Ties stay together."""
        rows, bad = len(self._scores), len(self.positives)
        cutoffs = np.unique(self.sorted_scores[np.arange(1, 10) * rows // 10])
        table, approved_before, missed_before = [], 0, 0
        for cutoff, tp, fp in [*zip(cutoffs, *self.positive_counts(cutoffs), strict=True), (np.nan, 0, 0)]:
            approved, missed = rows - tp - fp, bad - tp
            if approved > approved_before:
                row = {"cutoff": cutoff, "approved": approved / rows, "bad_rate": missed / approved}
                band = (missed - missed_before) / (approved - approved_before)
                table.append(row | {"band_bad_rate": band, "recall": tp / bad if bad else np.nan})
            approved_before, missed_before = approved, missed
        return table


def class_rankings(labels: np.ndarray, scores: np.ndarray) -> list[Ranking]:
    """Returns one Ranking of class 1 for `[rows]` scores, or one per class for `[rows, classes]`."""
    if scores.ndim == 1:
        return [Ranking(labels == 1, scores)]
    return [Ranking(labels == index, column) for index, column in enumerate(scores.T)]


def mean_auc(rankings: list[Ranking]) -> float:
    """Returns the macro-averaged AUC, leaving out classes for which it is undefined."""
    values = [ranking.auc for ranking in rankings if ranking.has_both]
    return float(np.mean(values)) if values else np.nan
