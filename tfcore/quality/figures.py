"""The figures of one classifier on its test rows. An undefined figure is NaN."""

from typing import Any

import numpy as np

from .calibration import are_probabilities
from .decision import answers
from .ranking import Ranking, mean_auc
from .uncertainty import auc_interval, share_interval


def figures_of(
    labels: np.ndarray, scores: np.ndarray, rankings: list[Ranking], threshold: float | None
) -> dict[str, Any]:
    """Two classes have the positive one's counts and rates. More have a list of each, one class against the rest."""
    classes, rows = max(2, len(rankings)), len(labels)
    confusion = confusion_of(labels, answers(scores, threshold), classes)
    right = int(confusion.trace())
    figures = {
        "rows": rows,
        "accuracy": right / rows,
        "accuracy_interval": share_interval(right, rows),
        "majority_accuracy": confusion.sum(axis=1).max() / rows,
        "errors": rows - right,
        "auc": mean_auc(rankings),
        "auc_interval": auc_interval(labels, rankings),
        "confusion": confusion,
        "brier": _brier(labels, scores) if are_probabilities(scores) else np.nan,
    }
    figures["gini"] = 2 * figures["auc"] - 1
    each = _per_class(confusion)
    if classes > 2:
        precisions = [ranking.average_precision for ranking in rankings]
        return (
            figures | each | {"auc_per_class": [ranking.auc for ranking in rankings], "average_precision": precisions}
        )
    return {
        **figures,
        **{name: values[1].item() for name, values in each.items()},
        "threshold": threshold,
        "recall_interval": share_interval(int(confusion[1, 1]), int(confusion[1].sum())),
        "ks": rankings[0].ks(),
        "average_precision": rankings[0].average_precision,
    }


def confusion_of(labels: np.ndarray, claims: np.ndarray, classes: int) -> np.ndarray:
    return np.bincount(labels * classes + claims, minlength=classes**2).reshape(classes, -1)


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    shares = np.c_[1 - probabilities, probabilities] if probabilities.ndim == 1 else probabilities
    return float(-np.log(shares[np.arange(len(labels)), labels].clip(1e-15)).mean())


def _per_class(confusion: np.ndarray) -> dict[str, np.ndarray]:
    hits, truths, claims = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    others, false_alarms = confusion.sum() - truths, claims - hits
    with np.errstate(invalid="ignore"):
        return {
            "true_positives": hits,
            "false_positives": false_alarms,
            "false_negatives": truths - hits,
            "true_negatives": others - false_alarms,
            "recall": hits / truths,
            "true_negative_rate": (others - false_alarms) / others,
            "false_positive_rate": false_alarms / others,
            "precision": hits / claims,
        }


def _brier(labels: np.ndarray, probabilities: np.ndarray) -> float:
    truths = labels if probabilities.ndim == 1 else labels[:, None] == np.arange(probabilities.shape[1])
    return float(np.square(probabilities - truths).sum() / len(labels))
