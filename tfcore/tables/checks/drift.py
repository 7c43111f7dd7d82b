"""Naming the columns whose new cells are unlike the training rows'."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import quoted
from ..columns.survey import NUMBER

# What is counted in each column, and by how much of the rows it must rise. The last two show a change of units.
ODDITIES = {"missing": 0.1, "unseen": 0.1, "low": 0.5, "high": 0.5}
_WORDS = {
    "missing": "missing",
    "unseen": "outside the training range",
    "low": "in the lowest tenth of the training values",
    "high": "in the highest tenth of the training values",
}
_SURPRISE, _SURPRISE_IN_RANGE = 0.01, 1e-6


def drift_warnings(columns: Sequence[Mapping[str, Any]], counts: np.ndarray, rows: int) -> list[str]:
    """`counts` has each column's `ODDITIES` among `rows`."""
    warnings = []
    for column, found in zip(columns, counts, strict=True):
        for key, count in zip(ODDITIES, found, strict=True):
            usual = (column["counts"][key] + 1) / (column["rows"] + 2)
            surprise = _SURPRISE_IN_RANGE if key in ("low", "high") else _SURPRISE
            if rows and count / rows >= usual + ODDITIES[key] and _chance(count / rows, usual, rows) < surprise:
                what = "unseen or rare in training" if key == "unseen" and column["kind"] != NUMBER else _WORDS[key]
                warnings.append(
                    f"The column {quoted(column['name'])} is {what} in {count:,} of {rows:,} rows ({count / rows:.0%}; "
                    f"{column['counts'][key] / column['rows']:.0%} in training). Check its units and spelling."
                )
                if key != "missing":
                    break
    return warnings


def _chance(share: float, usual: float, rows: int) -> float:
    """Chernoff's bound on the chance of such a share."""
    pairs = [(share, usual), (1 - share, 1 - usual)]
    return math.exp(-rows * sum(found * math.log(found / expected) for found, expected in pairs if found))
