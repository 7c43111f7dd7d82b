"""The logistic regression that a net has to beat."""

import warnings

import numpy as np

from ..columns.encoding import Encoding
from ..split import Part

_MAX_FEATURE_VALUES = 2**25
_MAX_NEWTON_WEIGHTS = 800


def logistic_scores(train: Part, test: Part, kinds: dict[str, str]) -> tuple[np.ndarray, int]:
    """Fits scikit-learn's logistic regression to standardised numbers and one-hot categories.

    Returns:
      The test probabilities, `[rows, classes]`, and the number of training rows that it was fitted to.
    """
    from sklearn.linear_model import LogisticRegression  # Slow to import.

    file_kinds = dict(zip(train.cells.find(list(kinds), "which the run uses"), kinds.values(), strict=True))
    encoding = Encoding.fit(train.cells, file_kinds, "standard")
    max_rows = _MAX_FEATURE_VALUES // encoding.width
    if len(train.labels) > max_rows:
        train = train.split(max_rows / len(train.labels))[1]
    # Both reach the same fit. Newton's few steps cost the square of the width.
    solver = "newton-cholesky" if encoding.width * (train.labels.max() + 1) <= _MAX_NEWTON_WEIGHTS else "lbfgs"
    with warnings.catch_warnings(action="ignore"):  # Its advice on solvers is not for tfcore's users.
        model = LogisticRegression(solver=solver, max_iter=1000)
        model.fit(_features(encoding, encoding.rows_of(train.cells)), train.labels)
    rows = encoding.rows_of(test.cells)
    batches = (_features(encoding, rows[start : start + max_rows]) for start in range(0, len(rows), max_rows))
    return np.concatenate([model.predict_proba(batch) for batch in batches]), len(train.labels)


def _features(encoding: Encoding, rows: np.ndarray) -> np.ndarray:
    return np.asarray(encoding.expand(rows), np.float64)
