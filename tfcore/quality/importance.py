"""Which columns a model relies on: how far its AUC falls when one is shuffled."""

from collections.abc import Callable

import numpy as np

from .ranking import class_rankings, mean_auc

_MAX_ROWS, _MAX_REPEATS = 10_000, 10
# Each shuffle scores every row again, so wide tables get fewer repeats, and then fewer rows.
_CELL_BUDGET, _MIN_ROWS = 2e7, 200


def permutation_importance(
    score: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """`[columns, repeats]` falls in AUC, for `inputs` of `[rows, columns]`."""
    random, columns = np.random.default_rng(0), inputs.shape[1]
    rows = int(np.clip(_CELL_BUDGET / columns**2 / 2, _MIN_ROWS, _MAX_ROWS))
    sample, population = _sample(labels, rows, random), inputs
    inputs, labels = inputs[sample], labels[sample]
    repeats = int(np.clip(min(_CELL_BUDGET / columns**2, 2 * _MAX_ROWS) // len(labels), 2, _MAX_REPEATS))
    whole, falls = mean_auc(class_rankings(labels, score(inputs))), []
    copies = np.tile(inputs, (repeats, 1))
    for column, values in enumerate(inputs.T):
        copies[:, column] = np.concatenate(
            [random.choice(population[:, column], len(values), False) for _ in range(repeats)]
        )
        falls.append([whole - mean_auc(class_rankings(labels, part)) for part in np.split(score(copies), repeats)])
        copies[:, column] = np.tile(values, repeats)
    return np.array(falls)


def _sample(labels: np.ndarray, rows: int, random: np.random.Generator) -> np.ndarray:
    """About equally from each class. AUC ignores their shares, and a rare class would otherwise vanish."""
    if len(labels) <= rows:
        return np.arange(len(labels))
    classes = np.unique(labels)
    return np.concatenate(
        [random.permutation(np.flatnonzero(labels == c))[: rows // len(classes) + 1] for c in classes]
    )
