"""Finds rows that are copies of each other, as after oversampling or a bad join. A model can memorise those."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.cells import Cells
from ..io.database import connect

_SAMPLE_ROWS, _MAX_COLLISIONS = 5000, 0.01


def row_hashes(cells: Cells) -> np.ndarray:
    """Returns a hash of each row's cells."""
    table = cells.table.rename_columns([f"c{index}" for index in range(len(cells.names))])
    with connect() as connection:
        connection.register("cells", table)
        return connection.sql("SELECT hash(row(*COLUMNS(*))) FROM cells").to_arrow_table()[0].to_numpy()


def repeats_are_copies(cells: Cells) -> bool:
    """Returns whether equal rows are unlikely by chance. With a few coarse columns, different people share one."""
    collisions = float(len(cells))
    for column in cells.table.take(np.arange(0, len(cells), len(cells) // _SAMPLE_ROWS + 1)).columns:
        if not pa.types.is_nested(column.type) and not pa.types.is_null(column.type):
            counts = pc.value_counts(column).field("counts").to_numpy()
            collisions *= np.square(counts / counts.sum()).sum()
    return collisions < _MAX_COLLISIONS


def duplicate_groups(cells: Cells) -> np.ndarray:
    """Returns for each row the index of the first row that it is a copy of, or its own."""
    _, first, inverse, counts = np.unique(row_hashes(cells), return_index=True, return_inverse=True, return_counts=True)
    rows = np.arange(len(cells))
    if len(first) == len(cells) or not repeats_are_copies(cells):
        return rows
    # A row that is a large part of the table, such as one of all zeros, is common rather than copied.
    return np.where(counts[inverse] <= max(50, len(cells) / 100), first[inverse], rows)
