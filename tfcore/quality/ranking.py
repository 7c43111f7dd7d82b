"""All that follows from the order of one column of scores. A row is flagged if its score is at least the threshold."""

import functools
from typing import Literal

import numpy as np

from ..metrics.roc import Side, exact_auc

_MAX_CURVE_POINTS = 400
_ENDS: tuple[Literal["left"], Literal["right"]] = ("left", "right")


class Ranking:
    """Sorts the positives' and the negatives' scores once. A figure that needs an absent class is NaN."""

    def __init__(self, is_positive: np.ndarray, scores: np.ndarray) -> None:
        self._is_positive, self._scores = is_positive, scores
        self.positives, self.negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
        self.has_both = bool(len(self.positives) and len(self.negatives))

    @functools.cached_property
    def auc(self) -> float:
        return exact_auc(Side(self.positives), Side(self.negatives))

    def flagged(self, thresholds: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """True positives and false positives."""
        positives, negatives = self.positives, self.negatives
        return len(positives) - positives.searchsorted(thresholds), len(negatives) - negatives.searchsorted(thresholds)

    @functools.cached_property
    def ordered(self) -> np.ndarray:
        return np.sort(self._scores)

    @functools.cached_property
    def _places(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each positive, the positives and the negatives below it; and then the same with ties counted."""
        positives, negatives = self.positives, self.negatives
        return [(positives.searchsorted(positives, end), negatives.searchsorted(positives, end)) for end in _ENDS]

    @functools.cached_property
    def average_precision(self) -> float:
        caught, false_alarms = len(self.positives) - self._places[0][0], len(self.negatives) - self._places[0][1]
        return float(np.mean(caught / (caught + false_alarms))) if self.has_both else np.nan

    def ks(self) -> float:
        """The widest gap between the two classes' distributions. It lies at a positive's score or just above one."""
        if not self.has_both:
            return np.nan
        gaps = (own / len(self.positives) - other / len(self.negatives) for own, other in self._places)
        return max(float(abs(gap).max()) for gap in gaps)

    def sorted_influences(self) -> tuple[np.ndarray, np.ndarray]:
        """How far each positive and each negative moves the AUC: DeLong's components, in the order of the scores."""
        positives, negatives = len(self.positives), len(self.negatives)
        [(_, below), (_, not_above)] = self._places
        beaten = (below + not_above) / (2 * negatives)
        passed = np.bincount(np.r_[below, not_above], minlength=negatives)[:negatives].cumsum() / (2 * positives)
        return (beaten - self.auc) / positives, (1 - self.auc - passed) / negatives

    def influences(self) -> np.ndarray:
        """The same in the order of the rows, which costs a slower sort."""
        result = np.empty(len(self._scores))
        for side, values in zip((self._is_positive, ~self._is_positive), self.sorted_influences(), strict=True):
            rows = np.flatnonzero(side)
            result[rows[self._scores[rows].argsort()]] = values
        return result

    def curve_thresholds(self) -> np.ndarray:
        """Every score, or an even sample of each class's, falling. So a plot's size does not grow with the rows."""
        samples = [
            side[np.linspace(0, len(side) - 1, min(len(side), _MAX_CURVE_POINTS)).round().astype(int)]
            for side in (self.positives, self.negatives)
        ]
        return np.unique(np.concatenate(samples))[::-1]

    def deciles(self) -> list[dict[str, float]]:
        """What approving the safest tenth, fifth and so on would do. Tied rows stay together."""
        rows, bad = len(self._scores), len(self.positives)
        cutoffs = np.unique(self.ordered[np.arange(1, 10) * rows // 10])
        table, approved_before, missed_before = [], 0, 0
        for cutoff, caught, false_alarms in [*zip(cutoffs, *self.flagged(cutoffs), strict=True), (np.nan, 0, 0)]:
            approved, missed = rows - caught - false_alarms, bad - caught
            if approved > approved_before:
                row = {"cutoff": cutoff, "approved": approved / rows, "bad_rate": missed / approved}
                band = (missed - missed_before) / (approved - approved_before)
                table.append(row | {"band_bad_rate": band, "recall": caught / bad if bad else np.nan})
            approved_before, missed_before = approved, missed
        return table


def class_rankings(labels: np.ndarray, scores: np.ndarray) -> list[Ranking]:
    """Class 1 against class 0 for scores `[rows]`; each class against the rest for `[rows, classes]`."""
    if scores.ndim == 1:
        return [Ranking(labels == 1, scores)]
    return [Ranking(labels == index, column) for index, column in enumerate(scores.T)]


def mean_auc(rankings: list[Ranking]) -> float:
    values = [ranking.auc for ranking in rankings if ranking.has_both]
    return float(np.mean(values)) if values else np.nan
