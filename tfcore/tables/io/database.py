"""Connects to DuckDB, and reads queries in batches. No text of the user's is ever part of a query."""

import glob
from collections.abc import Iterator
from pathlib import Path

import duckdb
import pyarrow as pa

_CELLS_PER_BATCH, _MIN_ROWS_PER_BATCH = 2**20, 2000


def connect() -> duckdb.DuckDBPyConnection:
    """Returns a connection that downloads no extension and keeps nothing on disk."""
    off = ["autoinstall_known_extensions", "autoload_known_extensions", "enable_external_file_cache"]
    connection = duckdb.connect(config={**dict.fromkeys(off, False), "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    return connection


def query_batches(
    connection: duckdb.DuckDBPyConnection, query: str, path: Path, width: int, **parameters: object
) -> Iterator[pa.Table]:
    """Yields the result of a query on `$path`, of `width` columns, as at least one table, which may be empty."""
    result = connection.sql(query, params={"path": glob.escape(str(path.absolute())), **parameters})
    batches = result.to_arrow_reader(max(_MIN_ROWS_PER_BATCH, _CELLS_PER_BATCH // width))
    first = next(iter(batches), None)
    yield batches.schema.empty_table() if first is None else pa.table(first)
    if first is not None:
        yield from map(pa.table, batches)
