"""Detects a text table's separator, header and column names.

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
from .training_statistics import TrainingStatistics

# Of separators that fit equally well, the earlier wins: commas and spaces also occur inside cells.
_SEPARATORS = "\t;|, "
_SAMPLE_ROWS, MAX_TITLE_ROWS = 200, 30
_MAX_COLUMNS, _ALIGNED_HEAD = 10_000, 2**18
LONG_ROW = "is over 2 MB long, or has a cell of over 1 MB; shorten it, or close its quote"
_GAPS = re.compile(r'("[^"\n]*")|^[ \t]+|[ \t]+(?=\r?$)|([ \t]+)', re.MULTILINE)
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d[\d.,]*\s*")
_POSITIONAL_NAME = re.compile(r"column\d+")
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


def find_layout(head: str, wanted: Sequence[str], source: str, training: TrainingStatistics) -> Layout:
    """Returns the layout of a file's first lines. The header is the row with the most `wanted` names."""
    wanted_keys = {name_key(name) for name in wanted}
    splits = {(separator, False): _split_rows(head, separator) for separator in _SEPARATORS}
    splits[" ", True] = _split_rows(collapse_spaces(head[:_ALIGNED_HEAD]), " ")
    choice = max(splits, key=lambda choice: _score_split(splits[choice], wanted_keys))
    separator, is_aligned = choice = choice if _score_split(splits[choice], wanted_keys)[1] else (",", False)
    rows = splits[choice]
    if not rows:
        cause = f", line 1 {LONG_ROW}" if head.strip() else " is empty; name a table with rows"
        raise InputError(f"{source}{cause}.")
    require_few_columns(source, max(map(len, rows)))
    at = _header_row(rows, wanted_keys)
    notes = [f"Skipped {count_of(at, 'row')} above the header of {source}."] if at else []
    if at is None or (_are_positional(wanted_keys) and not _count_matches(rows[at], wanted_keys)):
        names, note = _names_by_position(_common_width(rows), source, training)
        notes.append(f"{source} has {'no header' if at is None else 'other names'}, so its columns are {note}.")
    else:
        names = unique_names(_align_header(rows[at], rows[at + 1 :]))
    bytes_per_row = len(head.encode()) / max(1, head.count("\n"), head.count("\r"))
    return Layout(separator, names, 0 if at is None else at + 1, is_aligned, bytes_per_row, notes)


def require_few_columns(source: str, count: int) -> None:
    if count > _MAX_COLUMNS:
        raise InputError(f"{source} has over {_MAX_COLUMNS:,} columns; keep fewer.")


def collapse_spaces(text: str) -> str:
    """Returns the text with one space between cells, and none at the ends of a line."""
    return _GAPS.sub(lambda found: found[1] or " " * bool(found[2]), text)


def is_filled(row: list[str]) -> bool:
    return len(row) > 1 or bool(row and row[0].strip())


def unescape(text: str) -> str:
    """Removes the apostrophe that `predict` puts before a formula, and normalises accents to NFC."""
    text = unicodedata.normalize("NFC", text)
    return text[1:] if text.startswith("'") and re.match(FORMULA_START, text[1:]) else text


def name_key(name: str) -> str:
    """Returns the form in which column names are compared: without case or extra white space."""
    return unescape(" ".join(name.split())).casefold()


def unique_names(names: Sequence[str]) -> list[str]:
    """Returns the names with blank ones named by position, and repeated ones numbered."""
    result: dict[str, None] = {}
    copies: dict[str, int] = {}
    for position, given in enumerate(names, 1):
        base = name = unescape(given.strip()) or f"column{position}"
        while name in result:
            copies[base] = copies.get(base, 1) + 1
            name = f"{base}_{copies[base]}"
        result[name] = None
    return list(result)


def _split_rows(head: str, separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=separator != " "):
            if is_filled(row):
                rows.append(row)
            if len(rows) == _SAMPLE_ROWS:
                break
    except csv.Error:
        pass  # A cell too long for this module, most often from the wrong separator. The rows before it must do.
    return rows


def _common_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _score_split(rows: list[list[str]], wanted_keys: set[str]) -> tuple[int, float]:
    """Returns the most wanted names in one row, and the share of rows that have the commonest width."""
    if not rows:
        return 0, 0
    width = _common_width(rows)
    share = sum(len(row) == width for row in rows) / len(rows) if width > 1 else 0
    return max(_count_matches(row, wanted_keys) for row in rows[:MAX_TITLE_ROWS]), share


def _count_matches(row: list[str], wanted_keys: set[str]) -> int:
    return len(wanted_keys.intersection(map(name_key, row)))


def _header_row(rows: list[list[str]], wanted_keys: set[str]) -> int | None:
    """Returns the index of the header, or None if the file has none."""
    # A number is taken for a name only in the first row, where pandas puts its default ones.
    words = {key for key in wanted_keys if not _NUMBER.fullmatch(key)}
    top = rows[:MAX_TITLE_ROWS]
    ranks = [(_count_matches(row, words if at else wanted_keys), len(row) > 1) for at, row in enumerate(top)]
    if max(ranks)[0]:
        return ranks.index(max(ranks))
    at = [len(row) for row in rows].index(_common_width(rows))
    has_numbers = any(_NUMBER.fullmatch(cell) for row in rows[at:] for cell in row)
    is_data = any(map(_NUMBER.fullmatch, rows[at])) or (_are_positional(wanted_keys) and not has_numbers)
    if is_data and at and not any(map(_NUMBER.fullmatch, rows[at - 1])):
        return at - 1
    return None if is_data else at


def _are_positional(wanted_keys: set[str]) -> bool:
    return bool(wanted_keys) and all(map(_POSITIONAL_NAME.fullmatch, wanted_keys))


def _names_by_position(width: int, source: str, training: TrainingStatistics) -> tuple[list[str], str]:
    if not training.header:
        return unique_names([""] * width), f"column1 to column{width}"
    if width == len(training.header):
        return list(training.header), "taken to be the training file's, in that order"
    if width == len(training.header) - 1:
        names = [name for name in training.header if name != training.label]
        return names, "taken to be the training file's, in that order but without the label"
    raise InputError(
        f"{source} does not name the training file's columns, and has {width} where that had {len(training.header)}; "
        "give it a header."
    )


def _align_header(header: list[str], rows: list[list[str]]) -> list[str]:
    """Adds or drops a blank name where the rows have one cell more or less than the header."""
    widths = {len(row) for row in rows}
    if widths == {len(header) - 1} and not header[-1].strip():
        return header[:-1]
    if widths == {len(header) + 1} and not any(row[-1].strip() for row in rows):
        return [*header, ""]
    if widths == {len(header) + 1} and [row[0] for row in rows[:3]] == ["1", "2", "3"]:
        return ["", *header]  # R's write.table gives the row numbers no name.
    return header
