"""Deciding from the training rows what each column is: numbers, categories, or nothing to learn from."""

import collections
import re

import numpy as np

from .cells import Cells

NUMBER, CATEGORY = "number", "category"
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z]|client|customer|user|loan)(id|key)([^a-z]|$)|^(index|row|unnamed.*)$)|[a-z]I[dD]$"
)
# These also name counts, so such a column is an ID only if no value repeats.
_SERIAL_NAME = re.compile(r"(?i)([^a-z]|cust|acct|account|loan)(no|nr|num|number)\.?$")
# With this few values a column works as categories, whatever they look like.
_FEW_VALUES = 20
_WORDS_FIX = "; or name the column in --categories or --drop"


def kind_of(cells: Cells, name: str, as_category: bool, is_asked_for: bool) -> str:
    """`NUMBER`, `CATEGORY`, or the reason to leave the column out. One that `is_asked_for` is never called an ID."""
    if not as_category:
        values, wrong = cells.try_numbers(name)
        present = values[~np.isnan(values)]
        distinct = np.unique(present)
        if not wrong.any():
            if len(distinct) + (len(present) < len(values)) < 2:
                return "constant" if len(present) else "empty"
            return "an ID" if not is_asked_for and _is_id(name, present, distinct, cells.row_numbers[-1]) else NUMBER
    counts = _counts(cells, name)
    if len(counts) < 2:
        return "empty" if "" in counts else "constant"
    counts.pop("", None)
    if not as_category and not _ID_NAME.search(name):
        is_quantity = len(distinct) > _FEW_VALUES
        has_few_words = is_quantity and len(_counts(cells.take(np.flatnonzero(wrong)), name)) <= 5
        if has_few_words or wrong.sum() < (0.05 if is_quantity else 0.01) * len(present):
            cells.numbers(name, _WORDS_FIX)
    if len(counts) > max(_FEW_VALUES, counts.total() / 2) and not (as_category or is_asked_for):
        return "free text" if sum(" " in text for text in counts) > len(counts) / 2 else "an ID or free text"
    return CATEGORY


def _counts(cells: Cells, name: str) -> collections.Counter[str]:
    (distinct, at), counts = cells.texts(name), collections.Counter[str]()
    for text, count in zip(distinct, np.bincount(at).tolist(), strict=True):
        counts[text.lower()] += count
    return counts


def _is_id(name: str, values: np.ndarray, distinct: np.ndarray, last_row: int) -> bool:
    """Whole numbers that are named like an ID or count the rows. Incomes may all differ too, but lie far apart."""
    if len(distinct) <= _FEW_VALUES or not np.isfinite(distinct).all() or (distinct % 1).any():
        return False
    if _ID_NAME.search(name) and len(distinct) > len(values) / 2:
        return True
    if _SERIAL_NAME.search(name) and len(distinct) == len(values):
        return True
    # Among this many rows, a measured quantity would repeat: the birthday paradox.
    return len(distinct) == len(values) and np.ptp(distinct) < max(2 * last_row, len(values) ** 2 / 40)
