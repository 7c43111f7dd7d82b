"""Naming the columns whose new cells are unlike the training rows'."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import quoted
from .survey import NUMBER

_LEAST_RISE, _SURPRISE = 0.1, 0.01


def drift_warnings(columns: Sequence[Mapping[str, Any]], counts: np.ndarray, rows: int) -> list[str]:
    """`counts` has each column's missing and unseen cells among `rows`."""
    warnings = []
    for column, found in zip(columns, counts, strict=True):
        unseen = "outside the training range" if column["kind"] == NUMBER else "values unseen or rare in training"
        for key, what, count in zip(("missing", "unseen"), ("missing", unseen), found, strict=True):
            if rows and _is_far_more(count / rows, (column[key] + 1) / (column["rows"] + 2), rows):
                warnings.append(
                    f"In the column {quoted(column['name'])}, {count:,} of {rows:,} cells ({count / rows:.0%}) are "
                    f"{what}; in training it was {column[key] / column['rows']:.0%}. Check it before using the scores."
                )
    return warnings


def _is_far_more(share: float, usual: float, rows: int) -> bool:
    """By a tenth of the rows, and by more than a few rows would by chance (Chernoff's bound)."""
    pairs = [(share, usual), (1 - share, 1 - usual)]
    divergence = sum(found * math.log(found / expected) for found, expected in pairs if found)
    return share >= usual + _LEAST_RISE and math.exp(-rows * divergence) < _SURPRISE
