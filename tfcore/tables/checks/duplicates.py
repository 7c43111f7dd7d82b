"""Rows that are copies of each other, as after oversampling or a bad join. A model can look those up."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..io.cells import Cells
from ..io.database import connect

_SAMPLE, _CHANCE = 5000, 0.01


def row_keys(cells: Cells) -> np.ndarray:
    """A hash of each row's cells."""
    table = cells.table.rename_columns([f"c{index}" for index in range(len(cells.names))])
    with connect() as connection:
        connection.register("cells", table)
        return connection.sql("SELECT hash(row(*COLUMNS(*))) FROM cells").to_arrow_table()[0].to_numpy()


def repeats_are_copies(cells: Cells) -> bool:
    """With only a few coarse columns, different people have equal rows, and a model may fairly learn those."""
    chance = float(len(cells))
    for column in cells.table.take(np.arange(0, len(cells), len(cells) // _SAMPLE + 1)).columns:
        if not pa.types.is_nested(column.type) and not pa.types.is_null(column.type):
            counts = pc.value_counts(column).field("counts").to_numpy()
            chance *= np.square(counts / counts.sum()).sum()
    return chance < _CHANCE


def originals(cells: Cells) -> np.ndarray:
    """For each row, the first row that it is a copy of, or itself."""
    _, first, at, counts = np.unique(row_keys(cells), return_index=True, return_inverse=True, return_counts=True)
    own = np.arange(len(cells))
    if len(first) == len(cells) or not repeats_are_copies(cells):
        return own
    # A row that is a large part of the table, such as one of all zeros, is common rather than copied.
    return np.where(counts[at] <= max(50, len(cells) / 100), first[at], own)
