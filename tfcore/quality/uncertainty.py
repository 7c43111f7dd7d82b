"""95% confidence intervals, and DeLong's test of a difference in AUC."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from .ranking import Ranking, mean_auc

Z = statistics.NormalDist().inv_cdf(0.975)


def auc_interval(labels: np.ndarray, rankings: list[Ranking]) -> list[float]:
    """Returns DeLong's interval of the AUC or, with more than two classes, of the mean one-vs-rest AUC."""
    if not any(ranking.has_both for ranking in rankings):
        return [np.nan, np.nan]
    if len(rankings) == 1:  # Two classes need no influences in row order, which saves a sort.
        error = _stratified_error(rankings[0].sorted_influences())
    else:
        error = standard_error(labels, influences(rankings))
    return np.clip(mean_auc(rankings) + Z * np.array([-error, error]), 0, 1).tolist()


def influences(rankings: list[Ranking]) -> np.ndarray:
    """Returns each row's influence on the mean AUC, `[rows]`: its term in the estimate's linear expansion."""
    defined = [ranking for ranking in rankings if ranking.has_both]
    return np.asarray(sum(ranking.influences() for ranking in defined)) / len(defined)


def delong_test(labels: np.ndarray, difference: float, influence_differences: np.ndarray) -> dict[str, object]:
    """Returns the difference between two models' AUCs on the same rows, its interval and its two-sided p-value.

    Args:
      labels: `[rows]` class ids.
      difference: The first model's AUC minus the second's.
      influence_differences: `[rows]`, the first model's `influences` minus the second's.
    """
    error = standard_error(labels, influence_differences)
    p_value = math.erfc(abs(difference) / error / math.sqrt(2)) if error else float(not difference)
    return {"difference": difference, "interval": [difference - Z * error, difference + Z * error], "p_value": p_value}


def standard_error(labels: np.ndarray, influence: np.ndarray) -> float:
    """Returns a statistic's standard error, `sqrt(sum_c n_c * var(influence[labels == c]))`, for fixed class sizes.

    Args:
      labels: `[rows]` class ids.
      influence: `[rows]`, each row's influence on the statistic.
    """
    return _stratified_error([influence[labels == index] for index in np.flatnonzero(np.bincount(labels))])


def wilson_interval(hits: int, rows: int) -> list[float]:
    """Returns Wilson's interval of the proportion `hits / rows`, which stays accurate near 0 and 1."""
    if not rows:
        return [np.nan, np.nan]
    centre, margin = hits + Z**2 / 2, Z * math.sqrt(hits * (rows - hits) / rows + Z**2 / 4)
    return np.round(np.array([centre - margin, centre + margin]) / (rows + Z**2), 14).clip(0, 1).tolist()


def _stratified_error(influences_by_class: Sequence[np.ndarray]) -> float:
    variances = [len(part) * part.var(ddof=1) for part in influences_by_class if len(part) > 1]
    # A class with one row shows no spread. Among many classes that matters little, but one of two is half the error.
    return math.sqrt(sum(variances)) if len(variances) >= 2 else np.nan
