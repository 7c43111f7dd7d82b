"""Classification metrics from labels and scores. An undefined metric is NaN."""

import numpy as np

from ..typing import MetricValues
from .calibration import are_probabilities
from .decision import Costs, predicted_classes
from .ranking import Ranking, mean_auc
from .uncertainty import auc_interval, wilson_interval


def classification_metrics(
    labels: np.ndarray, scores: np.ndarray, rankings: list[Ranking], threshold: float | None, costs: Costs | None
) -> MetricValues:
    """Returns the metrics that docs/reports.md lists.

    With two classes, the counts and rates are the positive class's. With more, each is an array, one class against the
    rest.

    Args:
      labels: `[rows]` class ids.
      scores: `[rows]` for two classes, else `[rows, classes]` probabilities.
      rankings: `class_rankings(labels, scores)`.
      threshold: The lowest score that is predicted positive, for two classes.
      costs: The costs of the two kinds of error, if they are known.
    """
    classes, rows = max(2, len(rankings)), len(labels)
    confusion = confusion_matrix(labels, predicted_classes(scores, threshold), classes)
    correct, support, auc = int(confusion.trace()), confusion.sum(axis=1), mean_auc(rankings)
    metrics: MetricValues = {
        "rows": rows,
        "accuracy": correct / rows,
        "accuracy_interval": wilson_interval(correct, rows),
        "majority_accuracy": support.max() / rows,
        "errors": rows - correct,
        "auc": auc,
        "auc_interval": auc_interval(labels, rankings),
        "confusion": confusion,
        "brier": _brier(labels, scores) if are_probabilities(scores) else np.nan,
        "gini": 2 * auc - 1,
    }
    if classes > 2:
        metrics |= _per_class(confusion)
        metrics["auc_per_class"] = [ranking.auc for ranking in rankings]
        metrics["average_precision"] = [ranking.average_precision for ranking in rankings]
        return metrics
    metrics |= {name: values[1].item() for name, values in _per_class(confusion).items()}
    metrics["threshold"] = threshold
    metrics["recall_interval"] = wilson_interval(int(confusion[1, 1]), int(support[1]))
    metrics["ks"] = rankings[0].ks()
    metrics["average_precision"] = rankings[0].average_precision
    if costs:
        metrics["cost"] = costs[0] * metrics["false_positives"] + costs[1] * metrics["false_negatives"]
        metrics["cost_of_one_answer"] = min(costs[0] * support[0], costs[1] * support[1])
    return metrics


def confusion_matrix(labels: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Returns the `[true, predicted]` confusion matrix of two `[rows]` arrays of class ids."""
    return np.bincount(labels * classes + predicted, minlength=classes**2).reshape(classes, -1)


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Returns the mean cross-entropy of `[rows]` probabilities of class 1, or of `[rows, classes]` probabilities."""
    by_class = np.c_[1 - probabilities, probabilities] if probabilities.ndim == 1 else probabilities
    return float(-np.log(by_class[np.arange(len(labels)), labels].clip(1e-15)).mean())


def _per_class(confusion: np.ndarray) -> dict[str, np.ndarray]:
    tp = confusion.diagonal()
    fp, fn = confusion.sum(axis=0) - tp, confusion.sum(axis=1) - tp
    tn = confusion.sum() - tp - fp - fn
    counts = {"true_positives": tp, "false_positives": fp, "false_negatives": fn, "true_negatives": tn}
    with np.errstate(invalid="ignore"):
        return counts | {
            "recall": tp / (tp + fn),
            "true_negative_rate": tn / (tn + fp),
            "false_positive_rate": fp / (tn + fp),
            "precision": tp / (tp + fp),
        }


def _brier(labels: np.ndarray, probabilities: np.ndarray) -> float:
    targets = labels if probabilities.ndim == 1 else labels[:, None] == np.arange(probabilities.shape[1])
    return float(np.square(probabilities - targets).sum() / len(labels))
