"""95% intervals, and DeLong's test of a difference in AUC."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from .ranking import Ranking, mean_auc

Z = statistics.NormalDist().inv_cdf(0.975)


def auc_interval(labels: np.ndarray, rankings: list[Ranking]) -> list[float]:
    """DeLong's interval. With several classes it is of their mean AUC, and allows for the rows that they share."""
    if not any(ranking.has_both for ranking in rankings):
        return [np.nan, np.nan]
    by_class = rankings[0].sorted_influences() if len(rankings) == 1 else _by_class(labels, influences(rankings))
    auc, margin = mean_auc(rankings), Z * _standard_error(by_class)
    return np.clip([auc - margin, auc + margin], 0, 1).tolist()


def influences(rankings: list[Ranking]) -> np.ndarray:
    """How far each row moves the mean AUC."""
    defined = [ranking for ranking in rankings if ranking.has_both]
    return np.asarray(sum(ranking.influences() for ranking in defined)) / len(defined)


def paired_test(labels: np.ndarray, difference: float, influence_differences: np.ndarray) -> dict[str, object]:
    error = standard_error_of(labels, influence_differences)
    p_value = math.erfc(abs(difference) / error / math.sqrt(2)) if error else float(not difference)
    interval = [difference - Z * error, difference + Z * error]
    return {"difference": difference, "interval": interval, "p_value": p_value}


def standard_error_of(labels: np.ndarray, moves: np.ndarray) -> float:
    """Of a figure that each row moves by so much, when each class's number of rows is fixed."""
    return _standard_error(_by_class(labels, moves))


def share_interval(hits: int, rows: int) -> list[float]:
    """Wilson's interval, which holds up near 0 and 1."""
    if not rows:
        return [np.nan, np.nan]
    centre, margin = hits + Z**2 / 2, Z * math.sqrt(hits * (rows - hits) / rows + Z**2 / 4)
    return np.round(np.array([centre - margin, centre + margin]) / (rows + Z**2), 14).clip(0, 1).tolist()


def _by_class(labels: np.ndarray, values: np.ndarray) -> Iterable[np.ndarray]:
    return (values[labels == index] for index in np.flatnonzero(np.bincount(labels)))


def _standard_error(influences_by_class: Iterable[np.ndarray]) -> float:
    parts = list(influences_by_class)
    variances = [len(part) * part.var(ddof=1) for part in parts if len(part) > 1]
    # A class with one row shows no spread. Among many classes that matters little, but one of two is half the error.
    return math.sqrt(sum(variances)) if len(variances) >= 2 else np.nan
