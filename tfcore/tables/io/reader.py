"""The one reader of tables: CSV and its relatives, gzipped or not, workbooks, Parquet, and tables in memory."""

import contextlib
import dataclasses
import errno
import itertools
import os
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, first_line
from ...utils.files import local_path
from ...utils.limits import require_memory
from . import dates, delimited
from .cells import Cells, Hints, Spelling
from .database import batches_of, connect
from .layout import Layout, distinct_names, find_layout, name_key, require_few_columns
from .numbers import evident_mark
from .text import as_utf8, foreign_words, unzipped
from .training_statistics import Familiar
from .workbooks import write_sheet

_ROWS_FOR_DECIMAL, _MAX_CELL_BYTES = 2000, 10**6
# A table's cells are held whole, then as training and test rows, and then as folds or validation rows. Training
# needs some bytes more for each row's folds, order and scores.
_COPIES, _TRAINING_BYTES = 3, 150
_PARQUET = "FROM read_parquet($path, hive_partitioning=false)"


class Reader:
    """Iterating gives `Cells`, a batch at a time and at least once.

    `data` is a path, or what `pyarrow.table` takes. `wanted` are column names, which show where the header is.
    """

    def __init__(self, data: Any, wanted: Sequence[str], spelling: Spelling, familiar: Familiar | None = None) -> None:
        self._data, self._wanted, self._spelling, self._familiar = data, wanted, spelling, familiar or Familiar()
        self._is_file = isinstance(data, str | os.PathLike)
        self.source = os.fspath(data) if self._is_file else "the table"
        self.notes: list[str] = []
        self._layout: Layout | None = None
        self._is_held_whole, self._expected_rows = False, 0.0

    def whole(self, only: Sequence[str] | None = None, purpose: str = "") -> Cells:
        self._is_held_whole, tables = not only, []
        for cells in self:
            tables.append(cells.table.select(list(dict.fromkeys(cells.find(only, purpose)))) if only else cells.table)
            row_bytes = tables[0].nbytes / max(1, len(tables[0])) + _TRAINING_BYTES / _COPIES * self._is_held_whole
            self._require_room(row_bytes * self._expected_rows)
        table = pa.concat_tables(tables)
        if not len(table):
            raise InputError(f"{self.source} has no rows below its header.")
        hints = cells.hints._replace(date_orders=_date_orders(table)) if len(tables) > 1 else cells.hints
        return dataclasses.replace(cells, table=table, row_numbers=np.arange(1, len(table) + 1), hints=hints)

    def __iter__(self) -> Iterator[Cells]:
        try:
            with contextlib.ExitStack() as cleanup:
                tables = self._file_tables(cleanup) if self._is_file else self._memory_tables()
                first, done = next(tables), 0
                texts = [c[:_ROWS_FOR_DECIMAL].combine_chunks() for c in first.columns if _is_text(c.type)]
                has_semicolons = self._layout is not None and self._layout.separator == ";"
                hints = Hints(evident_mark(texts), self._familiar.decimal, has_semicolons, _date_orders(first))
                readings = {name_key(name): reading for name, reading in self._familiar.readings.items()}
                readings = {name: readings[key] for name in first.column_names if (key := name_key(name)) in readings}
                for table in itertools.chain([first], tables):
                    rows = np.arange(len(table)) + done + 1
                    cells = Cells(self.source, table, rows, self._spelling, hints, self._where, readings)
                    _refuse_long_cells(cells)
                    yield cells
                    done += len(table)
        except (duckdb.Error, OSError, EOFError, zlib.error, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(f"There is no room to unpack {self.source}; free some, or set TMPDIR.") from error
            raise InputError(f"Cannot read {self.source}{delimited.cause_and_fix(error)}.") from error

    def _memory_tables(self) -> Iterator[pa.Table]:
        try:
            table = pa.table(self._data)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The data must be a path, a data frame or a dict of lists of one length ({first_line(error)})."
            ) from None
        require_few_columns(self.source, table.num_columns)
        yield table.rename_columns(distinct_names(table.column_names))

    def _file_tables(self, cleanup: contextlib.ExitStack) -> Iterator[pa.Table]:
        path = local_path(self._data)
        if not path.is_file():
            raise InputError(f"There is no file at {self.source!r}; name a CSV, TSV, .xlsx or Parquet file.")
        connection = cleanup.enter_context(connect())
        if _magic(path) == b"PAR1":
            names = next(batches_of(connection, f"SELECT * {_PARQUET} LIMIT 0", path, 1)).column_names
            require_few_columns(self.source, len(names))
            self._expected_rows = next(batches_of(connection, f"SELECT count(*) {_PARQUET}", path, 1))[0][0].as_py()
            for table in batches_of(connection, f"SELECT * {_PARQUET}", path, len(names)):
                yield table.rename_columns(distinct_names(names))
        else:
            path, layout = self._as_text(cleanup)
            self._expected_rows = path.stat().st_size / layout.bytes_per_row
            yield from delimited.tables(connection, path, layout, lambda row: f"{self.source}, {self._where(row)}")

    def _as_text(self, cleanup: contextlib.ExitStack) -> tuple[Path, Layout]:
        """The file, or a temporary copy that DuckDB can read."""
        path, notes = local_path(self._data), []
        folder, magic = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), _magic(path)
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{self.source} is an old or encrypted workbook; save the table as .xlsx or CSV.")
        if magic == b"PK\3\4":
            notes = write_sheet(path, folder / "sheet", self.source, self._wanted, self._spelling.decimal or ".")
            path = folder / "sheet"
        elif magic.startswith(b"\x1f\x8b"):
            check_size = self._require_room if self._is_held_whole else lambda size: None
            path = unzipped(path, folder / "plain", self.source, check_size)
        path, head = as_utf8(path, folder / "utf8", self.source, [*foreign_words(self._wanted), *self._familiar.words])
        self._layout = layout = find_layout(head, self._wanted, self.source, self._familiar)
        self.notes[:] = dict.fromkeys([*notes, *layout.notes, *self.notes])
        return delimited.single_spaced(path, folder / "spaced") if layout.is_aligned else path, layout

    def _where(self, row: int) -> str:
        """Only a message needs a row's line, so the file is read again to find it."""
        if self._layout is None:
            return f"row {row:,}"
        with contextlib.ExitStack() as cleanup:
            return delimited.line_of(*self._as_text(cleanup), row)

    def _require_room(self, size: float) -> None:
        require_memory(self.source, _COPIES * size, "keep fewer rows or columns")


def _magic(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _date_orders(table: pa.Table) -> dict[str, str]:
    """Of the columns that show whether the day or the month comes first."""
    columns = zip(table.column_names, table.columns, strict=True)
    dated = {name: column for name, column in columns if _is_text(column.type) and dates.may_hold_dates(column)}
    orders = {name: dates.fields_of(column.unique(), ()).order_shown() for name, column in dated.items()}
    return {name: order for name, order in orders.items() if order}


def _refuse_long_cells(cells: Cells) -> None:
    for name, column in zip(cells.names, cells.table.columns, strict=True):
        if _is_text(column.type) and column.nbytes > _MAX_CELL_BYTES:
            lengths = pc.binary_length(column).fill_null(0).to_numpy()
            if lengths.max() > _MAX_CELL_BYTES:
                raise InputError(f"{cells.place(name, lengths.argmax())}, a cell of over 1 MB; shorten it.")
