"""Writes a table as CSV, TSV or Parquet, a batch at a time."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError, first_line
from .database import connect
from .layout import FORMULA_START

_FORMATS = {
    ".csv": "FORMAT csv",
    ".csv.gz": "FORMAT csv, COMPRESSION gzip",
    ".tsv": "FORMAT csv, DELIMITER '\t'",
    ".tsv.gz": "FORMAT csv, DELIMITER '\t', COMPRESSION gzip",
    ".parquet": "FORMAT parquet",
}
# A sign alone, or before nothing but a number, is no formula.
_HARMLESS = r"^[-+]*$|^[-+]\p{Sc}?[\d.,' ]*\d[\d.,' ]*([eE][-+]?\d+)?[%\p{Sc}]?$|^-(?i:inf|infinity)$"


def output_format(path: Path) -> str:
    """Returns DuckDB's COPY options for the file name's ending."""
    for ending, options in _FORMATS.items():
        if path.name.lower().endswith(ending):
            return options
    raise InputError(f"The output's name, {path}, must end in one of {', '.join(_FORMATS)}.")


def write_table(partial: Path, path: Path, tables: Iterator[pa.Table]) -> None:
    """Writes `tables` to the temporary file `partial`, in the format of its final name, `path`."""
    options = output_format(path)
    tables = tables if "parquet" in options else map(_escape_table, tables)
    first, failures = next(tables), list[BaseException]()

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for table in itertools.chain([first], tables):
                yield from table.to_batches()
        except BaseException as error:  # DuckDB would keep only its text.
            failures.append(error)

    with connect() as connection:
        connection.execute("SET threads = 1")  # So that rows are pulled on this thread, and never pile up.
        # As a bare stream: given the reader itself, DuckDB lets Arrow read ahead without limit.
        connection.register("scored", pa.RecordBatchReader.from_batches(first.schema, batches()).__arrow_c_stream__())
        query = f"COPY scored TO $path ({options}, USE_TMP_FILE false)"
        try:
            connection.execute(query, {"path": str(partial.absolute())})
        except duckdb.Error as error:
            number = re.search(r'"errno":"(\d+)"', str(error))
            cause = os.strerror(int(number[1])) if number else first_line(error)
            raise InputError(f"Cannot write {path} ({cause}); make room, or name another place.") from error
        if failures:
            raise failures[0]


def _escape_table(table: pa.Table) -> pa.Table:
    columns = [c.cast(c.type.value_type) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    columns = [_escape_formulas(c) if c.type in (pa.string(), pa.large_string()) else c for c in columns]
    return pa.table(columns, _escape_formulas(pa.array(table.column_names)).to_pylist())


def _escape_formulas(cells: pa.Array) -> pa.Array:
    """Puts an apostrophe before what a spreadsheet would run as a formula. An empty cell is written without quotes."""
    is_risky = pc.match_substring_regex(cells, f"^{FORMULA_START}")
    if pc.any(is_risky).as_py():
        is_risky = pc.and_not(is_risky, pc.match_substring_regex(cells, _HARMLESS))
        cells = pc.if_else(is_risky, pc.binary_replace_slice(cells, 0, 0, "'"), cells)
    is_empty = pc.equal(cells, "")
    return pc.if_else(is_empty, None, cells) if pc.any(is_empty).as_py() else cells
