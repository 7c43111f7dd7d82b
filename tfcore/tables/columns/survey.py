"""Deciding from the training rows what each column is: numbers, categories, or nothing to learn from."""

import collections
import re
from typing import Any

import numpy as np

from ..io.cells import Cells
from ..io.numbers import FLAGS
from .date_columns import date_reading

NUMBER, CATEGORY = "number", "category"
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z]|client|customer|user|loan)(id|key)([^a-z]|$)|^(index|row|unnamed.*)$)|[a-z]I[dD]$"
)
# These also name counts, so such a column is an ID only if no value repeats.
_SERIAL_NAME = re.compile(r"(?i)([^a-z]|cust|acct|account|loan)(no|nr|num|number)\.?$")
# With this few values a column works as categories, whatever they look like.
_FEW_VALUES = 20
_SPREADSHEET_ERROR = re.compile(r"#[\w/]+[!?]")
_FLAG = {"form": "flag"}
_WORDS_FIX = "; or name the column in --categories or --drop"


def reading_of(cells: Cells, name: str) -> dict[str, Any] | None:
    """How the column turns into numbers, if it does."""
    values, wrong = cells.try_numbers(name)
    if not wrong.any():
        is_flag = bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
        return _FLAG if is_flag else {"form": "number", "sizes": cells.sizes(name, values)}
    if cells.table[name][int(wrong.argmax())].cast("string").as_py().strip().lower() in FLAGS:
        words = _counts(cells, name).keys() - {""}
        # Two letters with one meaning stand for something else.
        is_flag = words <= FLAGS.keys() and not (words >= {"n", "f"} or words >= {"y", "t"})
        return _FLAG if is_flag and len({FLAGS[word] for word in words}) == 2 else None
    reading = date_reading(cells, name)
    not_dates = reading and cells.read_as({name: reading | {"order": "dmy"}}).try_numbers(name).wrong.sum()
    return reading if reading and not_dates < wrong.sum() / 2 else None


def kind_of(cells: Cells, name: str, is_asked_for: bool) -> str:
    """`NUMBER`, `CATEGORY`, or the reason to leave the column out. One that `is_asked_for` is never called an ID."""
    values, wrong = cells.try_numbers(name)
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if not wrong.any():
        if len(distinct) + (len(present) < len(values)) < 2:
            return "constant" if len(present) else "empty"
        may_be_id = not is_asked_for and not cells.holds_dates(name)
        return "an ID" if may_be_id and _is_id(name, present, distinct, cells.row_numbers[-1]) else NUMBER
    if not _ID_NAME.search(name):
        is_quantity = len(distinct) > _FEW_VALUES
        words = _counts(cells.take(np.flatnonzero(wrong)), name) if len(present) else {}
        has_few_words = len(words) <= 5 and (is_quantity or any(map(_SPREADSHEET_ERROR.fullmatch, words)))
        if has_few_words or wrong.sum() < (0.05 if is_quantity else 0.01) * len(present):
            cells.numbers(name, _WORDS_FIX)
    return kind_as_text(cells, name, is_asked_for)


def kind_as_text(cells: Cells, name: str, is_asked_for: bool) -> str:
    counts = _counts(cells, name)
    if len(counts) < 2:
        return "empty" if "" in counts else "constant"
    counts.pop("", None)
    if len(counts) > max(_FEW_VALUES, counts.total() / 2) and not is_asked_for:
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
