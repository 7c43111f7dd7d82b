"""Reads tables: CSV and its relatives, gzipped or not, workbooks, Parquet, and tables in memory."""

import contextlib
import dataclasses
import errno
import itertools
import os
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, as_input_error
from ...typing import PathLike
from ...utils.files import local_path
from ...utils.limits import require_memory
from . import dates, delimited
from .cells import Cells, FormatHints, ParseOptions
from .database import connect, query_batches
from .layout import Layout, find_layout, name_key, require_few_columns, unique_names
from .numbers import infer_decimal_mark
from .text import as_utf8, unzip
from .training_statistics import TrainingStatistics
from .workbooks import write_sheet

_ROWS_FOR_DECIMAL, _MAX_CELL_BYTES = 2000, 10**6
# A table's cells are held whole, then as training and test rows, and then as folds or validation rows. Training
# needs some bytes more for each row's folds, order and scores.
_COPIES, _TRAINING_BYTES = 3, 150
_PARQUET = "FROM read_parquet($path, hive_partitioning=false)"


class ArrowTable(Protocol):
    """A data frame of pandas, Polars, PyArrow or any library with Arrow's stream interface."""

    def __arrow_c_stream__(self) -> object: ...


# A file, a data frame, or a dict of columns.
type TableSource = PathLike | ArrowTable | Mapping[str, object]


class Reader:
    """Reads a table. Iterating yields at least one batch of `Cells`.

    Args:
      data: The file or the columns.
      wanted: Column names to expect, which show where the header is.
      options: The user's choices on parsing.
      training: The format of the training file, if this is a later one.
    """

    def __init__(
        self,
        data: TableSource,
        wanted: Sequence[str],
        options: ParseOptions,
        training: TrainingStatistics | None = None,
    ) -> None:
        self._data, self._wanted, self._options = data, wanted, options
        self._training = training or TrainingStatistics()
        self.source = os.fspath(data) if isinstance(data, str | os.PathLike) else "the table"
        self.notes: list[str] = []
        self._layout: Layout | None = None
        self._is_held_whole, self._expected_rows = False, 0.0

    def read_all(self, only: Sequence[str] | None = None, purpose: str = "") -> Cells:
        """Returns every row, of all columns or `only` some. `purpose` goes into the error for an absent one."""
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
                is_file = isinstance(self._data, str | os.PathLike)
                tables = self._file_tables(cleanup) if is_file else self._memory_tables()
                first, done = next(tables), 0
                texts = [c[:_ROWS_FOR_DECIMAL].combine_chunks() for c in first.columns if _is_text(c.type)]
                has_semicolons = self._layout is not None and self._layout.separator == ";"
                decimal = infer_decimal_mark(texts)
                hints = FormatHints(decimal, self._training.decimal, has_semicolons, _date_orders(first))
                readings = {name_key(name): reading for name, reading in self._training.readings.items()}
                readings = {name: readings[key] for name in first.column_names if (key := name_key(name)) in readings}
                for table in itertools.chain([first], tables):
                    rows = np.arange(len(table)) + done + 1
                    cells = Cells(self.source, table, rows, self._options, hints, self._where, readings)
                    _refuse_long_cells(cells)
                    yield cells
                    done += len(table)
        except (duckdb.Error, OSError, EOFError, zlib.error, UnicodeError) as error:
            if getattr(error, "errno", None) == errno.ENOSPC:
                raise InputError(f"There is no room to unpack {self.source}; free some, or set TMPDIR.") from error
            raise InputError(f"Cannot read {self.source}{delimited.cause_and_fix(error)}.") from error

    def _memory_tables(self) -> Iterator[pa.Table]:
        fix = "pass a path, a data frame or a dict of lists of one length"
        with as_input_error("The data is no table", fix, TypeError, ValueError):
            table = pa.table(self._data)
        require_few_columns(self.source, table.num_columns)
        yield table.rename_columns(unique_names(table.column_names))

    def _file_tables(self, cleanup: contextlib.ExitStack) -> Iterator[pa.Table]:
        path = local_path(self.source)
        if not path.is_file():
            raise InputError(f"There is no file at {self.source!r}; name a CSV, TSV, .xlsx or Parquet file.")
        connection = cleanup.enter_context(connect())
        if _magic(path) == b"PAR1":
            names = next(query_batches(connection, f"SELECT * {_PARQUET} LIMIT 0", path, 1)).column_names
            require_few_columns(self.source, len(names))
            self._expected_rows = next(query_batches(connection, f"SELECT count(*) {_PARQUET}", path, 1))[0][0].as_py()
            for table in query_batches(connection, f"SELECT * {_PARQUET}", path, len(names)):
                yield table.rename_columns(unique_names(names))
        else:
            path, layout = self._as_text(cleanup)
            self._expected_rows = path.stat().st_size / layout.bytes_per_row
            yield from delimited.read_tables(connection, path, layout, lambda row: f"{self.source}, {self._where(row)}")

    def _as_text(self, cleanup: contextlib.ExitStack) -> tuple[Path, Layout]:
        """Returns the file or a temporary copy, as text that DuckDB can read, and its layout."""
        path, notes, encoding = local_path(self.source), [], self._options.encoding
        folder, magic = Path(cleanup.enter_context(tempfile.TemporaryDirectory())), _magic(path)
        if magic == b"\xd0\xcf\x11\xe0":
            raise InputError(f"{self.source} is an old or encrypted workbook; save the table as .xlsx or CSV.")
        if magic == b"PK\3\4":
            notes = write_sheet(path, folder / "sheet", self.source, self._wanted, self._options.decimal or ".")
            path, encoding = folder / "sheet", "utf-8"
        elif magic.startswith(b"\x1f\x8b"):
            check_size = self._require_room if self._is_held_whole else lambda size: None
            path = unzip(path, folder / "plain", self.source, check_size)
        path, head = as_utf8(path, folder / "utf8", self.source, encoding)
        self._layout = layout = find_layout(head, self._wanted, self.source, self._training)
        self.notes[:] = dict.fromkeys([*notes, *layout.notes, *self.notes])
        return delimited.write_collapsed(path, folder / "spaced") if layout.is_aligned else path, layout

    def _where(self, row: int) -> str:
        """Returns a row's place for an error message. Only then is the file read again to count its lines."""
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
    """Returns "dmy" or "mdy" for each column that shows whether the day or the month comes first."""
    columns = zip(table.column_names, table.columns, strict=True)
    dated = {name: column for name, column in columns if _is_text(column.type) and dates.may_hold_dates(column)}
    orders = {name: dates.parse_dates(column.unique(), ()).infer_order() for name, column in dated.items()}
    return {name: order for name, order in orders.items() if order}


def _refuse_long_cells(cells: Cells) -> None:
    for name, column in zip(cells.names, cells.table.columns, strict=True):
        if _is_text(column.type) and column.nbytes > _MAX_CELL_BYTES:
            lengths = pc.binary_length(column).fill_null(0).to_numpy()
            if lengths.max() > _MAX_CELL_BYTES:
                raise InputError(f"{cells.describe(name, lengths.argmax())}, a cell of over 1 MB; shorten it.")
