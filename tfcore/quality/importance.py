"""Permutation importance: how far a model's AUC drops when one column is shuffled."""

from collections.abc import Callable

import numpy as np

from .ranking import class_rankings, mean_auc

_MAX_ROWS, _MAX_REPEATS = 10_000, 10
# Each shuffle scores every row again, so wide tables get fewer repeats, and then fewer rows.
_MAX_CELLS, _MIN_ROWS = 2e7, 200


def permutation_importance(
    score: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Returns the drop in AUC for each column and shuffle, `[columns, repeats]`.

    Args:
      score: Maps inputs to scores, `[rows]` or `[rows, classes]`.
      inputs: `[rows, columns]`.
      labels: `[rows]` class ids.
    """
    random, columns = np.random.default_rng(0), inputs.shape[1]
    rows = int(np.clip(_MAX_CELLS / columns**2 / 2, _MIN_ROWS, _MAX_ROWS))
    sample, population = _balanced_sample(labels, rows, random), inputs
    inputs, labels = inputs[sample], labels[sample]
    repeats = int(np.clip(min(_MAX_CELLS / columns**2, 2 * _MAX_ROWS) // len(labels), 2, _MAX_REPEATS))
    baseline, drops = mean_auc(class_rankings(labels, score(inputs))), []
    copies = np.tile(inputs, (repeats, 1))
    for column, values in enumerate(inputs.T):
        shuffles = [random.choice(population[:, column], len(values), replace=False) for _ in range(repeats)]
        copies[:, column] = np.concatenate(shuffles)
        drops.append([baseline - mean_auc(class_rankings(labels, part)) for part in np.split(score(copies), repeats)])
        copies[:, column] = np.tile(values, repeats)
    return np.array(drops)


def _balanced_sample(labels: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    """Returns about `rows` indices, equally from each class. AUC ignores class sizes, and rare classes stay in."""
    if len(labels) <= rows:
        return np.arange(len(labels))
    classes = np.unique(labels)
    per_class = rows // len(classes) + 1
    return np.concatenate([random.permutation(np.flatnonzero(labels == c))[:per_class] for c in classes])
