"""Splits UTF-8 text into cells with DuckDB, and names the line of any malformed row."""

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, first_line
from .database import query_batches
from .layout import LONG_ROW, Layout, collapse_spaces, is_filled
from .text import ENCODING_FIX, HEAD_BYTES

_QUOTING = "correct that row. A cell that holds a separator or a quote goes in quotes, with its own quotes doubled"
# Short rows are padded with NULL, and an empty cell is never NULL.
_QUERY = """SELECT * FROM read_csv($path, delim=$separator, columns=$columns, auto_detect=false, header=false,
    quote='"', escape='"', strict_mode=true, null_padding=true, nullstr=chr(1), parallel=false,
    compression='none', hive_partitioning=false)"""


def read_tables(
    connection: duckdb.DuckDBPyConnection, path: Path, layout: Layout, where: Callable[[int], str]
) -> Iterator[pa.Table]:
    """Yields the file's rows in batches of text columns. `where` names a row's file and line, for errors."""
    width = len(layout.names)
    # DuckDB keeps the text that it has read until it reaches this limit.
    connection.execute(f"SET memory_limit = '{200 + width // 5}MB'")
    # One column more than the header has, in which a row with too many cells shows.
    columns = {f"c{index}": "VARCHAR" for index in range(width + 1)}
    row, last = 1 - layout.rows_before_data, ""
    for table in query_batches(connection, _QUERY, path, width + 1, separator=layout.separator, columns=columns):
        if table[1].null_count and width > 1:
            table = table.filter(pc.or_(table[1].is_valid(), pc.not_equal(pc.utf8_trim_whitespace(table[0]), "")))
        rows = table.slice(min(len(table), max(0, 1 - row)))
        for is_faulty, fault in [
            (rows[width - 1].is_null(), f"has fewer than the {width} cells of the others"),
            (rows[width].is_valid(), f"has more than the {width} cells of the header"),
            (_has_stray_quote(rows, layout), "has a stray quote, which would make one cell of the rows up to the next"),
        ]:
            if (at := pc.index(is_faulty, True).as_py()) >= 0:
                start = _line(rows, at, layout)[:40]
                raise InputError(f"{where(max(1, row) + at)} ({start!r}...) {fault}; {_QUOTING}.")
        row, last = row + len(table), _line(table, -1, layout) if len(table) else last
        yield rows.remove_column(width).rename_columns(layout.names)
    if not _ends_with(path, last):  # DuckDB silently drops all that follows such a quote.
        raise InputError(f"{where(max(row, 1))} has a quote that is never closed; {_QUOTING}.")


def write_collapsed(path: Path, copy: Path) -> Path:
    """Copies a file whose columns are lined up with spaces, leaving one space between cells."""
    with path.open(encoding="utf-8-sig") as lines, copy.open("w", encoding="utf-8") as text:
        while chunk := lines.readlines(HEAD_BYTES):
            text.write(collapse_spaces("".join(chunk)))
    return copy


def line_of(path: Path, layout: Layout, row: int) -> str:
    """Returns "line N" for the line on which a row begins. Rows count from 1, below the header."""

    def first_lines(file: Iterable[str]) -> Iterator[int]:
        records = csv.reader(file, delimiter=layout.separator, skipinitialspace=layout.separator != " ")
        while True:
            line = records.line_num + 1
            try:
                is_row = is_filled(next(records))
            except csv.Error:  # A very long cell. The reader goes on at the next line.
                is_row = True
            except StopIteration:
                yield line
                return
            yield from [line] * is_row

    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        return f"line {max(itertools.islice(first_lines(file), layout.rows_before_data + row)):,}"


def cause_and_fix(error: Exception) -> str:
    """Returns the end of a "Cannot read FILE" message, for an error of DuckDB or the file system."""
    text = repr(error)
    line = f", line {int(found[1]):,}" if (found := re.search(r"Error on Line: (\d+)", text)) else ""
    if "Maximum line size" in text or "Out of Memory" in text:
        return f"{line}: a row {LONG_ROW}"
    if "unicode" in text.lower():
        return f"{line}: it is not all in one encoding; {ENCODING_FIX}"
    if "unterminated quote" in text:
        return f"{line}: a quote there does not enclose a whole cell; {_QUOTING}"
    if "Expected Number of Columns" in text:
        return f"{line}: it has more cells than the header; {_QUOTING}"
    if "invalid state" in text:
        return ": it mixes line endings; save it again as CSV"
    return f" ({first_line(error)}); save it again as UTF-8 CSV or Parquet"


def _has_stray_quote(rows: pa.Table, layout: Layout) -> pa.Array:
    """Marks rows with a cell of several lines, in a column where all such lines look like whole rows."""
    found, gaps = np.zeros(len(rows), bool), len(layout.names) - 1
    for column in rows.columns:
        texts = (np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in column.chunks)
        if gaps and any((text == ord("\n")).any() for text in texts):
            ends, separators = (
                pc.count_substring(column, mark).fill_null(0).to_numpy() for mark in ("\n", layout.separator)
            )
            found |= (ends > 0) & (separators == ends * gaps)[ends > 0].all()
    return pa.array(found)


def _line(table: pa.Table, row: int, layout: Layout) -> str:
    return layout.separator.join(cell for column in table.columns if (cell := column[row].as_py()) is not None)


def _ends_with(path: Path, line: str) -> bool:
    """Returns whether the file ends with `line`, apart from quotes and white space."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - HEAD_BYTES))
        tail, expected = (text.translate(None, b'" \t\r\n') for text in (file.read(), line.encode()))
    return tail.endswith(expected[-1000:])
