"""Detects data drift: columns whose new cells are unlike the training rows'."""

import math
from collections.abc import Sequence

import numpy as np

from ...errors import quoted
from ...typing import JsonObject
from ..columns.column_types import NUMBER
from ..columns.encoding import DRIFT_COUNTS

# By what share of the rows each count must rise. The last two show a change of units.
_MIN_RISE = {"missing": 0.1, "unseen": 0.1, "low": 0.5, "high": 0.5}
_DESCRIPTIONS = {
    "missing": "missing",
    "unseen": "outside the training range",
    "low": "in the lowest tenth of the training values",
    "high": "in the highest tenth of the training values",
}
_MAX_P_VALUE, _MAX_P_VALUE_IN_RANGE = 0.01, 1e-6


def drift_warnings(columns: Sequence[JsonObject], counts: np.ndarray, rows: int) -> list[str]:
    """Returns a warning for each count that is far higher than in training.

    Args:
      columns: Each column's training statistics.
      counts: `[columns, 4]`, the `DRIFT_COUNTS` of the new rows.
      rows: The number of new rows.
    """
    warnings = []
    for column, found in zip(columns, counts, strict=True):
        for key, count in zip(DRIFT_COUNTS, found, strict=True):
            usual = (column["counts"][key] + 1) / (column["rows"] + 2)
            max_p = _MAX_P_VALUE_IN_RANGE if key in ("low", "high") else _MAX_P_VALUE
            if rows and count / rows >= usual + _MIN_RISE[key] and _p_value(count / rows, usual, rows) < max_p:
                is_category = key == "unseen" and column["kind"] != NUMBER
                what = "unseen or rare in training" if is_category else _DESCRIPTIONS[key]
                warnings.append(
                    f"The column {quoted(column['name'])} is {what} in {count:,} of {rows:,} rows ({count / rows:.0%}; "
                    f"{column['counts'][key] / column['rows']:.0%} in training). Check its units and spelling."
                )
                if key != "missing":
                    break
    return warnings


def _p_value(share: float, usual: float, rows: int) -> float:
    """Returns the Chernoff bound on the chance of such a share: `exp(-rows * KL(share || usual))`."""
    pairs = [(share, usual), (1 - share, 1 - usual)]
    return math.exp(-rows * sum(found * math.log(found / expected) for found, expected in pairs if found))
