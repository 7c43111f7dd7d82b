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

from ...errors import InputError, count_of
from .training_statistics import Familiar

# Of separators that fit equally well, the earlier wins: commas and spaces also occur inside cells.
_SEPARATORS = "\t;|, "
_ROWS_SEEN, MAX_TITLE_ROWS = 200, 30
_MAX_COLUMNS, _ALIGNED_HEAD = 10_000, 2**18
LONG_ROW = "is over 2 MB long, or has a cell of over 1 MB; shorten it, or close its quote"
_GAPS = re.compile(r'("[^"\n]*")|^[ \t]+|[ \t]+(?=\r?$)|([ \t]+)', re.MULTILINE)
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[\d.,]*\s*")
_MADE_UP_NAME = re.compile(r"column\d+")
# Spreadsheets would run text that starts like this, so `predict` writes it after an apostrophe.
FORMULA_START = r"[=+\-@\t\r]"


@dataclasses.dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    rows_before_data: int
    # Whether runs of spaces line the columns up.
    is_aligned: bool
    bytes_per_row: float
    notes: list[str]


def find_layout(head: str, wanted: Sequence[str], source: str, familiar: Familiar) -> Layout:
    """From the file's first lines. The header is the row with the most `wanted` names, so titles may precede it."""
    wanted_keys = {name_key(name) for name in wanted}
    splits = {(separator, False): _rows(head, separator) for separator in _SEPARATORS}
    splits[" ", True] = _rows(single_spaces(head[:_ALIGNED_HEAD]), " ")
    choice = max(splits, key=lambda choice: _fit(splits[choice], wanted_keys))
    separator, is_aligned = choice = choice if _fit(splits[choice], wanted_keys)[1] else (",", False)
    rows = splits[choice]
    if not rows:
        raise InputError(
            f"{source}, line 1 {LONG_ROW}." if head.strip() else f"{source} is empty; name a table with rows."
        )
    require_few_columns(source, max(map(len, rows)))
    at = _header_row(rows, wanted_keys)
    notes = [f"Skipped {count_of(at, 'row')} above the header of {source}."] if at else []
    if at is None or (_are_made_up(wanted_keys) and not _matches(rows[at], wanted_keys)):
        names, note = _names_by_position(_common_width(rows), source, familiar)
        notes.append(f"{source} has {'no header' if at is None else 'other names'}, so its columns are {note}.")
    else:
        names = distinct_names(_fitted_header(rows[at], rows[at + 1 :]))
    bytes_per_row = len(head.encode()) / max(1, head.count("\n"), head.count("\r"))
    return Layout(separator, names, 0 if at is None else at + 1, is_aligned, bytes_per_row, notes)


def require_few_columns(source: str, count: int) -> None:
    if count > _MAX_COLUMNS:
        raise InputError(f"{source} has over {_MAX_COLUMNS:,} columns; keep fewer.")


def single_spaces(text: str) -> str:
    """With one space between cells, and none at the ends of a line."""
    return _GAPS.sub(lambda found: found[1] or " " * bool(found[2]), text)


def is_filled(row: list[str]) -> bool:
    return len(row) > 1 or bool(row and row[0].strip())


def unguarded(text: str) -> str:
    """Without `predict`'s apostrophe, and with accents in the form that most systems write."""
    text = unicodedata.normalize("NFC", text)
    return text[1:] if text.startswith("'") and re.match(FORMULA_START, text[1:]) else text


def name_key(name: str) -> str:
    return unguarded(" ".join(name.split())).casefold()


def distinct_names(names: Sequence[str]) -> list[str]:
    """Names a blank column by its position, and numbers a repeated name."""
    result: dict[str, None] = {}
    copies: dict[str, int] = {}
    for position, given in enumerate(names, 1):
        base = name = unguarded(given.strip()) or f"column{position}"
        while name in result:
            copies[base] = copies.get(base, 1) + 1
            name = f"{base}_{copies[base]}"
        result[name] = None
    return list(result)


def _rows(head: str, separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " "):
            if is_filled(row):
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
    return max(_matches(row, wanted_keys) for row in rows[:MAX_TITLE_ROWS]), share


def _matches(row: list[str], wanted_keys: set[str]) -> int:
    return len(wanted_keys.intersection(map(name_key, row)))


def _header_row(rows: list[list[str]], wanted_keys: set[str]) -> int | None:
    # A number is taken for a name only in the first row, where pandas puts its default ones.
    words = {key for key in wanted_keys if not _NUMBER.fullmatch(key)}
    ranks = [
        (_matches(row, words if at else wanted_keys), len(row) > 1) for at, row in enumerate(rows[:MAX_TITLE_ROWS])
    ]
    if max(ranks)[0]:
        return ranks.index(max(ranks))
    at = [len(row) for row in rows].index(_common_width(rows))
    has_numbers = any(_NUMBER.fullmatch(cell) for row in rows[at:] for cell in row)
    is_data = any(map(_NUMBER.fullmatch, rows[at])) or (_are_made_up(wanted_keys) and not has_numbers)
    if is_data and at and not any(map(_NUMBER.fullmatch, rows[at - 1])):
        return at - 1
    return None if is_data else at


def _are_made_up(wanted_keys: set[str]) -> bool:
    return bool(wanted_keys) and all(map(_MADE_UP_NAME.fullmatch, wanted_keys))


def _names_by_position(width: int, source: str, familiar: Familiar) -> tuple[list[str], str]:
    if not familiar.header:
        return distinct_names([""] * width), f"column1 to column{width}"
    if width == len(familiar.header):
        return list(familiar.header), "taken to be the training file's, in that order"
    if width == len(familiar.header) - 1:
        names = [name for name in familiar.header if name != familiar.label]
        return names, "taken to be the training file's, in that order but without the label"
    raise InputError(
        f"{source} does not name the training file's columns, and has {width} where that had {len(familiar.header)}; "
        "give it a header."
    )


def _fitted_header(header: list[str], rows: list[list[str]]) -> list[str]:
    widths = {len(row) for row in rows}
    if widths == {len(header) - 1} and not header[-1].strip():
        return header[:-1]
    if widths == {len(header) + 1} and not any(row[-1].strip() for row in rows):
        return [*header, ""]
    if widths == {len(header) + 1} and [row[0] for row in rows[:3]] == ["1", "2", "3"]:
        return ["", *header]  # R's write.table gives the row numbers no name.
    return header
