"""Detects target leakage: columns that predict the training labels too well."""

import numpy as np

from ...errors import quoted
from ...quality.ranking import class_rankings, mean_auc
from ...quality.verdict import rounded
from ..columns.column_types import NUMBER
from ..split import Part

_MIN_LEAK_AUC, _MIN_FORECAST_AUC = 0.99, 0.75
_BINS, _MAX_ROWS_PER_CLASS, _MIN_ROWS = 32, 20_000, 20


def leak_warnings(train: Part, kinds: dict[str, str], classes: int) -> list[str]:
    """Returns a warning for each column in `kinds` that alone gives the label away."""
    if len(train.labels) < _MIN_ROWS:
        return []
    share, max_rows = train.labels.mean(), 2 * _MAX_ROWS_PER_CLASS // classes
    by_class = [np.flatnonzero(train.labels == index) for index in range(classes)]
    # An even sample of each class, in an order that makes alternate rows two like halves.
    sample = train.take(np.concatenate([rows[:: len(rows) // max_rows + 1] for rows in by_class]))
    warnings = []
    for name, column in zip(kinds, train.cells.find(list(kinds), "which the run uses"), strict=True):
        values = sample.cells.numbers(column) if kinds[name] == NUMBER else None
        groups = sample.cells.texts(column).indices if values is None else _bins(values)
        auc = _auc_of_groups(groups, sample.labels, classes)
        if values is not None and classes == 2 and not np.isnan(values).any():
            auc = max(auc, 0.5 + abs(class_rankings(sample.labels, values)[0].auc - 0.5))
        fix = "If it is not known when a row is scored, every figure is too good: train a new run with --drop."
        if auc >= _MIN_LEAK_AUC:
            warnings.append(f"The column {quoted(name)} alone gives the label away (AUC {rounded(auc)}). {fix}")
        elif classes == 2 and (covered := _one_sided(groups, sample.labels, int(share < 0.5))):
            side = f"for {covered:.0%} of one class: the other nearly always has the same value"
            warnings.append(f"The column {quoted(name)} alone gives the label away {side}. {fix}")
        elif auc >= _MIN_FORECAST_AUC and classes == 2 and values is not None and _is_forecast(train, column, share):
            warnings.append(f"The column {quoted(name)} looks like an earlier model's prediction of the label. {fix}")
    return warnings


def _bins(values: np.ndarray) -> np.ndarray:
    """Returns each value's quantile bin. A common value, such as 0, has one to itself, and so do the missing."""
    ordered = np.sort(values[~np.isnan(values)])
    has_few_values = len(np.unique(ordered)) <= 4 * _BINS < len(ordered) // 4
    edges = np.unique(ordered if has_few_values else ordered[:: len(ordered) // _BINS + 1])
    is_common = ordered.searchsorted(edges, "right") - ordered.searchsorted(edges) > 1
    edges = np.sort(np.r_[edges[1:], np.nextafter(edges[is_common], np.inf)])
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values, "right"))


def _auc_of_groups(groups: np.ndarray, labels: np.ndarray, classes: int) -> float:
    """Returns the two-fold cross-validated AUC of each group's class shares, so small groups earn nothing."""
    groups, halves = np.unique(groups, return_inverse=True)[1], np.arange(len(labels)) % 2
    counts = np.zeros((2, groups.max() + 1, classes))
    np.add.at(counts, (halves, groups, labels), 1)
    seen = counts[1 - halves, groups] + np.bincount(labels, minlength=classes) / len(labels)
    shares = seen / seen.sum(axis=1, keepdims=True)
    return mean_auc(class_rankings(labels, shares[:, 1] if classes == 2 else shares))


def _one_sided(groups: np.ndarray, labels: np.ndarray, rare: int) -> float:
    """Returns the share of the rare class with an unusual value, if only that class has one, or else 0."""
    is_unusual = groups != np.bincount(groups[labels != rare]).argmax()
    marked, others = is_unusual[labels == rare], is_unusual[labels != rare]
    return marked.mean() if marked.sum() >= _MIN_ROWS and marked.mean() >= 0.25 and others.mean() < 0.001 else 0.0


def _is_forecast(train: Part, name: str, positive_share: float) -> bool:
    """Returns whether a column holds probabilities that average to the share of positives."""
    values = train.cells.numbers(name)
    values = values[~np.isnan(values)]
    is_near = abs(values.mean() - positive_share) < 0.1 * min(positive_share, 1 - positive_share)
    return bool(is_near and values.min() >= 0 and values.max() <= 1 and len(np.unique(values)) > _BINS)
