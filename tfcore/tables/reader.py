"""The one reader of tables: CSV and its relatives, gzipped or not, Parquet, and tables in memory."""

import contextlib
import dataclasses
import glob
import gzip
import io
import itertools
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError, first_line
from .cells import Cells, DecimalHints, Spelling
from .layout import Layout, distinct_names, find_layout
from .numbers import evident_mark

_HEAD_BYTES, _CELLS_PER_BATCH, _ROWS_FOR_DECIMAL = 2**20, 2**20, 2000
_MOST_COLUMNS = 10_000
_QUOTING = "correct that row. A cell that holds a separator or a quote goes in quotes, with its own quotes doubled"
# No user's text is ever part of a query. Short rows are padded with NULL, and an empty cell is never NULL.
_READ_TEXT = """SELECT * FROM read_csv($path, delim=$separator, columns=$columns, auto_detect=false, header=false,
    quote='"', escape='"', strict_mode=true, null_padding=true, nullstr=chr(1), parallel=false,
    compression='none', hive_partitioning=false)"""
_READ_PARQUET = "SELECT * FROM read_parquet($path, hive_partitioning=false)"


def connect() -> duckdb.DuckDBPyConnection:
    """A database that cannot fetch extensions, and keeps no file's content in a cache."""
    off = ["autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache"]
    connection = duckdb.connect(config={**dict.fromkeys(off, False), "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    return connection


class Reader:
    """Iterating gives `Cells`, a batch at a time and at least once.

    `data` is a path, or what `pyarrow.table` takes. `wanted` are column names, which show where the header is.
    `usual_decimal` settles a number that neither `spelling` nor the file does.
    """

    def __init__(self, data: Any, wanted: Sequence[str], spelling: Spelling, usual_decimal: str | None = None) -> None:
        self._data, self._wanted, self._spelling, self._usual_decimal = data, wanted, spelling, usual_decimal
        self._is_file = isinstance(data, str | os.PathLike)
        self.source = os.fspath(data) if self._is_file else "the table"
        self.notes: list[str] = []
        self._separator = ","

    def whole(self, only: Sequence[str] | None = None, purpose: str = "") -> Cells:
        tables = []
        for cells in self:
            tables.append(cells.table.select(list(dict.fromkeys(cells.find(only, purpose)))) if only else cells.table)
        table = pa.concat_tables(tables)
        if not len(table):
            raise InputError(f"{self.source} has no rows below its header.")
        return dataclasses.replace(cells, table=table, row_numbers=np.arange(1, len(table) + 1))

    def __iter__(self) -> Iterator[Cells]:
        try:
            with contextlib.ExitStack() as self._cleanup:
                tables = self._file_tables() if self._is_file else self._memory_tables()
                first, done = next(tables), 0
                texts = [c[:_ROWS_FOR_DECIMAL].combine_chunks() for c in first.columns if _is_text(c.type)]
                hints = DecimalHints(evident_mark(texts), self._usual_decimal, self._separator == ";")
                for table in itertools.chain([first], tables):
                    yield Cells(self.source, table, np.arange(len(table)) + done + 1, self._spelling, hints)
                    done += len(table)
        except (duckdb.Error, OSError, EOFError, zlib.error, UnicodeError) as error:
            raise InputError(f"Cannot read {self.source}{_cause_and_fix(error)}.") from error

    def _memory_tables(self) -> Iterator[pa.Table]:
        try:
            table = pa.table(self._data)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The data must be a path, a data frame or a dict of lists of one length ({first_line(error)})."
            ) from None
        yield table.rename_columns(distinct_names(table.column_names))

    def _file_tables(self) -> Iterator[pa.Table]:
        path = Path(self._data).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file at {self.source!r}; name a CSV, TSV or Parquet file.")
        with path.open("rb") as file:
            magic = file.read(4)
        if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.source} is a workbook or an archive; save the table as CSV.")
        if magic == b"PAR1":
            names = self._query(_READ_PARQUET + " LIMIT 0", path, 1).schema.names
            batches = self._query(_READ_PARQUET, path, len(names))
            for table in _at_least_one(batches):
                yield table.rename_columns(distinct_names(names))
        else:
            yield from self._text_tables(*self._as_utf8(path, is_zipped=magic.startswith(b"\x1f\x8b")))

    def _as_utf8(self, path: Path, is_zipped: bool) -> tuple[Path, str]:
        """The file or a temporary copy, and its first lines. Python unzips, because it notices a truncated file."""
        with gzip.open(path) if is_zipped else path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            head = head[: head.rfind(b"\n")] if file.read(1) else head
            found = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
            match = min(
                found, key=lambda match: (not match.bom, "utf_8" not in match.could_be_from_charset), default=None
            )
            if match is None or "\0" in str(match):
                raise InputError(f"{self.source} is not text or Parquet; save the table as UTF-8 CSV.")
            encoding = "utf_8" if "utf_8" in match.could_be_from_charset else match.encoding
            has_mixed_line_ends = len(set(re.findall("\r\n|\n", str(match)))) > 1
            if is_zipped or encoding != "utf_8" or has_mixed_line_ends:
                path = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "table")
                file.seek(0)
                with path.open("w", encoding="utf-8", newline="") as copy:
                    shutil.copyfileobj(io.TextIOWrapper(file, encoding), copy)
        return path, str(match).removeprefix("\ufeff")

    def _text_tables(self, path: Path, head: str) -> Iterator[pa.Table]:
        layout = find_layout(head, self._wanted, self.source)
        self._separator, self.notes = layout.separator, [layout.note] if layout.note else []
        # One column more than the header has, in which a row with too many cells shows.
        columns = {f"c{index}": "VARCHAR" for index in range(len(layout.names) + 1)}
        batches = self._query(_READ_TEXT, path, len(columns), separator=layout.separator, columns=columns)
        row, last = 1 - layout.rows_before_data, ""
        for table in _at_least_one(batches):
            if table[1].null_count and len(layout.names) > 1:
                table = table.filter(pc.or_(table[1].is_valid(), pc.not_equal(pc.utf8_trim_whitespace(table[0]), "")))
            rows = table.slice(min(len(table), max(0, 1 - row)))
            self._refuse_ragged(rows, layout, max(1, row))
            row, last = row + len(table), _line(table, -1, layout) if len(table) else last
            yield rows.remove_column(len(layout.names)).rename_columns(layout.names)
        if not _ends_with(path, last):  # DuckDB silently drops all that follows such a quote.
            raise InputError(f"{self.source}, row {max(row, 1):,} has a quote that is never closed; {_QUOTING}.")

    def _query(self, query: str, path: Path, width: int, **parameters: Any) -> pa.RecordBatchReader:
        if width > _MOST_COLUMNS + 1:
            raise InputError(f"{self.source} has over {_MOST_COLUMNS:,} columns; keep fewer.")
        connection = self._cleanup.enter_context(connect())
        if query is _READ_TEXT:
            # DuckDB keeps the text that it has read until it reaches this limit.
            connection.execute(f"SET memory_limit = '{200 + width // 5}MB'")
        result = connection.sql(query, params={"path": glob.escape(str(path.absolute())), **parameters})
        return result.to_arrow_reader(max(_ROWS_FOR_DECIMAL, _CELLS_PER_BATCH // width))

    def _refuse_ragged(self, table: pa.Table, layout: Layout, first_row: int) -> None:
        width = len(layout.names)
        for is_faulty, fault in [
            (table[width - 1].is_null(), f"has fewer than the {width} cells of the others"),
            (table[width].is_valid(), f"has more than the {width} cells of the header"),
        ]:
            if (at := pc.index(is_faulty, True).as_py()) >= 0:
                start = _line(table, at, layout)[:40]
                raise InputError(f"{self.source}, row {first_row + at:,} ({start!r}...) {fault}; {_QUOTING}.")


def _line(table: pa.Table, row: int, layout: Layout) -> str:
    return layout.separator.join(cell for column in table.columns if (cell := column[row].as_py()) is not None)


def _ends_with(path: Path, line: str) -> bool:
    """Apart from quotes and white space."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _HEAD_BYTES))
        tail, expected = (text.translate(None, b'" \t\r\n') for text in (file.read(), line.encode()))
    return tail.endswith(expected[-1000:])


def _cause_and_fix(error: Exception) -> str:
    text = repr(error)
    line = f", line {found[1]}" if (found := re.search(r"Error on Line: (\d+)", text)) else ""
    if "unicode" in text.lower():
        return f"{line}: it is not all in one encoding; save it again as UTF-8"
    if "unterminated quote" in text:
        return f"{line}: a quote there does not enclose a whole cell; {_QUOTING}"
    if "Expected Number of Columns" in text:
        return f"{line}: it has more cells than the header; {_QUOTING}"
    if "invalid state" in text:
        return ": it mixes line endings; save it again as CSV"
    return f" ({first_line(error)}); save it again as UTF-8 CSV or Parquet"


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _at_least_one(batches: pa.RecordBatchReader) -> Iterator[pa.Table]:
    first = next(iter(batches), None)
    yield batches.schema.empty_table() if first is None else pa.table(first)
    if first is not None:
        yield from map(pa.table, batches)
