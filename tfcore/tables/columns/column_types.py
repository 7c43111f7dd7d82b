"""Infers from the training rows what each column holds: numbers, categories, or nothing to learn from."""

import collections
import re

import numpy as np

from ...errors import InputError
from ..io.cells import Cells
from ..io.dates import may_hold_dates
from ..io.numbers import FLAGS
from ..io.training_statistics import Reading

NUMBER, CATEGORY = "number", "category"
_ID_NAME = re.compile(
    r"(?i:(^|[^a-z]|client|customer|user|loan)(id|key)([^a-z]|$)|^(index|row|unnamed.*)$)|[a-z]I[dD]$"
)
# These also name counts, so such a column is an ID only if no value repeats.
_SERIAL_NAME = re.compile(r"(?i)([^a-z]|cust|acct|account|loan)(no|nr|num|number)\.?$")
# With this few values a column works as categories, whatever they look like.
_FEW_VALUES = 20
_SPREADSHEET_ERROR = re.compile(r"#[\w/]+[!?]")
_FLAG: Reading = {"form": "flag"}
_WORDS_FIX = "; or name the column in --categories or --drop"


def infer_reading(cells: Cells, name: str) -> Reading | None:
    """Returns how the column becomes numbers: as they are, as yes and no, or as dates. None if it does not."""
    values, is_invalid = cells.parse_numbers(name)
    if not is_invalid.any():
        is_flag = bool(np.isin(values[~np.isnan(values)], (0, 1)).all())
        return _FLAG if is_flag else {"form": "number", "sizes": cells.mean_magnitudes(name, values)}
    if cells.table[name][int(is_invalid.argmax())].cast("string").as_py().strip().lower() in FLAGS:
        words = _value_counts(cells, name).keys() - {""}
        # Two letters with one meaning stand for something else.
        is_flag = words <= FLAGS.keys() and not (words >= {"n", "f"} or words >= {"y", "t"})
        return _FLAG if is_flag and len({FLAGS[word] for word in words}) == 2 else None
    return _infer_date_reading(cells, name, is_invalid.sum()) if may_hold_dates(cells.strings(name)) else None


def _infer_date_reading(cells: Cells, name: str, non_numbers: int) -> Reading | None:
    """Returns a date reading if it leaves under half as many cells invalid as there are `non_numbers`."""
    fields, asked = cells.date_fields(name), cells.options.date_order
    if fields.may_be_year_first() and not asked:
        cell = cells.describe(name, fields.is_short[fields.indices].argmax())
        raise InputError(f"{cell}, where the year could be first or last; pass --date_order=ymd, dmy or mdy.")
    order = cells.date_order(name, fields) if fields.is_ambiguous.any() else "ymd" if asked == "ymd" else None
    reading: Reading = {"form": "date", "order": order, "year": fields.middle_year()}
    trial_order = cells.with_readings({name: {**reading, "order": "dmy"}}).date_order(name, fields) or "dmy"
    return reading if fields.to_days(trial_order, reading["year"]).is_invalid.sum() < non_numbers / 2 else None


def infer_kind(cells: Cells, name: str, is_requested: bool) -> str:
    """Returns `NUMBER`, `CATEGORY`, or the reason to leave the column out. One that `is_requested` is no ID."""
    values, is_invalid = cells.parse_numbers(name)
    present = values[~np.isnan(values)]
    distinct = np.unique(present)
    if not is_invalid.any():
        if len(distinct) + (len(present) < len(values)) < 2:
            return "constant" if len(present) else "empty"
        may_be_id = not is_requested and not cells.holds_dates(name)
        return "an ID" if may_be_id and _is_id(name, present, distinct, cells.row_numbers[-1]) else NUMBER
    if not _ID_NAME.search(name):
        is_quantity = len(distinct) > _FEW_VALUES
        words = _value_counts(cells.take(np.flatnonzero(is_invalid)), name) if len(present) else {}
        has_few_words = len(words) <= 5 and (is_quantity or any(map(_SPREADSHEET_ERROR.fullmatch, words)))
        if has_few_words or is_invalid.sum() < (0.05 if is_quantity else 0.01) * len(present):
            cells.numbers(name, _WORDS_FIX)
    return kind_as_text(cells, name, is_requested)


def kind_as_text(cells: Cells, name: str, is_requested: bool) -> str:
    """Returns `CATEGORY`, or the reason to leave the column out, with its cells taken as text."""
    counts = _value_counts(cells, name)
    if len(counts) < 2:
        return "empty" if "" in counts else "constant"
    counts.pop("", None)
    if len(counts) > max(_FEW_VALUES, counts.total() / 2) and not is_requested:
        return "free text" if sum(" " in text for text in counts) > len(counts) / 2 else "an ID or free text"
    return CATEGORY


def _value_counts(cells: Cells, name: str) -> collections.Counter[str]:
    (distinct, indices), counts = cells.texts(name), collections.Counter[str]()
    for text, count in zip(distinct, np.bincount(indices).tolist(), strict=True):
        counts[text.lower()] += count
    return counts


def _is_id(name: str, values: np.ndarray, distinct: np.ndarray, last_row: int) -> bool:
    """Returns whether whole numbers are named like an ID or count the rows. Incomes differ too, but far more."""
    if len(distinct) <= _FEW_VALUES or not np.isfinite(distinct).all() or (distinct % 1).any():
        return False
    if _ID_NAME.search(name) and len(distinct) > len(values) / 2:
        return True
    if _SERIAL_NAME.search(name) and len(distinct) == len(values):
        return True
    # Among this many rows, a measured quantity would repeat: the birthday paradox.
    return len(distinct) == len(values) and np.ptp(distinct) < max(2 * last_row, len(values) ** 2 / 40)
