"""Where the cells of a text table are: its separator, its header and its column names.

DuckDB's own detection takes a title line for the header, misses spaces, and splits at decimal commas.
"""

import collections
import csv
import dataclasses
import io
import re
import unicodedata
from collections.abc import Sequence

from ..errors import InputError, counted

# Of separators that fit equally well, the earlier wins: commas and spaces also occur inside cells.
_SEPARATORS = "\t;|, "
_ROWS_SEEN, _MOST_TITLE_ROWS = 200, 30
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[\d.,]*\s*")
_MADE_UP_NAME = re.compile(r"column\d+")
# Spreadsheets would run text that starts like this, so `predict` writes it after an apostrophe.
FORMULA_START = r"[=+\-@\t\r]"


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    rows_before_data: int
    note: str = ""


def find_layout(head: str, wanted: Sequence[str], source: str) -> Layout:
    """From the file's first lines. The header is the row with the most `wanted` names, so titles may precede it."""
    wanted_keys = {name_key(name) for name in wanted}
    splits = {separator: _rows(head, separator) for separator in _SEPARATORS}
    separator = max(_SEPARATORS, key=lambda separator: _fit(splits[separator], wanted_keys))
    if not _fit(splits[separator], wanted_keys)[1]:
        separator = ","
    rows = splits[separator]
    if not rows:
        raise InputError(f"{source} is empty; name a table with a header and rows.")
    at = _header_row(rows, wanted_keys)
    if at is None:
        width = _common_width(rows)
        note = f"{source} has no header, so its columns are column1 to column{width}."
        return Layout(separator, distinct_names([""] * width), 0, note)
    note = f"Skipped {counted(at, 'row')} above the header of {source}." if at else ""
    return Layout(separator, distinct_names(_fitted_header(rows[at], rows[at + 1 :])), at + 1, note)


def unguarded(text: str) -> str:
    """Without `predict`'s apostrophe, and with accents in the form that most systems write."""
    text = unicodedata.normalize("NFC", text)
    return text[1:] if text.startswith("'") and re.match(FORMULA_START, text[1:]) else text


def name_key(name: str) -> str:
    return unguarded(" ".join(name.split())).casefold()


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names a blank column by its position, and numbers a repeated name."""
    result: dict[str, None] = {}
    for position, given in enumerate(names, 1):
        base = name = unguarded(given.strip()) or f"column{position}"
        copies = 1
        while name in result:
            copies += 1
            name = f"{base}_{copies}"
        result[name] = None
    return list(result)


def _rows(head: str, separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " "):
            if len(row) > 1 or (row and row[0].strip()):
                rows.append(row)
            if len(rows) == _ROWS_SEEN:
                break
    except csv.Error:
        pass  # A cell too long for this module, most often from the wrong separator. The rows before it must do.
    return rows


def _common_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _fit(rows: list[list[str]], wanted_keys: set[str]) -> tuple[int, float]:
    """How many wanted names one row shows, and then the share of rows that have the same number of several cells."""
    if not rows:
        return 0, 0
    width = _common_width(rows)
    share = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
    return max(_matches(row, wanted_keys) for row in rows[:_MOST_TITLE_ROWS]), share


def _matches(row: list[str], wanted_keys: set[str]) -> int:
    return len(wanted_keys.intersection(map(name_key, row)))


def _header_row(rows: list[list[str]], wanted_keys: set[str]) -> int | None:
    # A number is taken for a name only in the first row, where pandas puts its default ones.
    words = {key for key in wanted_keys if not _NUMBER.fullmatch(key)}
    ranks = [
        (_matches(row, words if at else wanted_keys), len(row) > 1) for at, row in enumerate(rows[:_MOST_TITLE_ROWS])
    ]
    if max(ranks)[0]:
        return ranks.index(max(ranks))
    at = [len(row) for row in rows].index(_common_width(rows))
    is_data = any(map(_NUMBER.fullmatch, rows[at])) or any(map(_MADE_UP_NAME.fullmatch, wanted_keys))
    if is_data and at and not any(map(_NUMBER.fullmatch, rows[at - 1])):
        return at - 1
    return None if is_data else at


def _fitted_header(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = {len(row) for row in rows}
    if widths == {len(header) - 1} and not header[-1].strip():
        return header[:-1]
    if widths == {len(header) + 1} and not any(row[-1].strip() for row in rows):
        return [*header, ""]
    if widths == {len(header) + 1} and [row[0] for row in rows[:3]] == ["1", "2", "3"]:
        return ["", *header]  # R's write.table gives the row numbers no name.
    return header
