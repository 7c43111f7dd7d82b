"""The logistic regression that a net has to beat."""

import warnings

import numpy as np

from .data import Part
from .encoding import Encoding
from .split import stratified

_MOST_FEATURE_VALUES = 2**25


def logistic_scores(train: Part, test: Part, kinds: dict[str, str]) -> tuple[np.ndarray, int]:
    """scikit-learn's default fit to standardised numbers and one-hot categories, and how many rows it saw."""
    from sklearn.exceptions import ConvergenceWarning  # Slow to import.
    from sklearn.linear_model import LogisticRegression

    own = dict(zip(train.cells.find(list(kinds), "which the run uses"), kinds.values(), strict=True))
    encoding = Encoding.fit(train.cells, own, "standard")
    most_rows = _MOST_FEATURE_VALUES // encoding.width
    if len(train.labels) > most_rows:
        train = train.take(stratified(train.labels, most_rows / len(train.labels))[1])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(max_iter=1000).fit(_features(encoding, encoding.rows_of(train.cells)), train.labels)
    rows = encoding.rows_of(test.cells)
    parts = [
        model.predict_proba(_features(encoding, rows[at : at + most_rows])) for at in range(0, len(rows), most_rows)
    ]
    return np.concatenate(parts), len(train.labels)


def _features(encoding: Encoding, rows: np.ndarray) -> np.ndarray:
    return np.asarray(encoding.expand(rows), np.float64)
