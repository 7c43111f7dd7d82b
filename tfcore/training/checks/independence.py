"""Finding out whether a row's results depend on the other rows of its batch, as they do with batch statistics."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.rows import Rows
from ...modules.variables import state_kept
from ..objective import misfit
from .user_graph import ROWS, Results

_TOLERANCE = 1e-4


def mixes_rows(run: Callable[..., Results], model: tf.Module, rows: Rows, members: int) -> bool:
    """Each half of a small batch is scored beside the other half, and then beside copies of itself."""
    places, seed = rows.spread(ROWS), tf.zeros([2], tf.int64)

    def results(chosen: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        counted = np.tile(kept, members)
        try:
            with state_kept(model):
                outputs, losses, sums, _ = run(rows.take_checked(np.tile(chosen, members)), tf.constant(counted), seed)
        except tf.errors.InvalidArgumentError as error:
            raise misfit(error) from error
        per_row = [np.asarray(part)[counted] for part in tf.nest.flatten((outputs, losses))]
        return [*per_row, *map(np.asarray, tf.nest.flatten(sums))]

    for kept in (np.arange(ROWS) % 2 == 0, np.arange(ROWS) % 2 == 1):
        copies = np.where(kept, places, np.resize(places[kept], ROWS))
        if not all(map(_are_close, results(places, kept), results(copies, kept))):
            return True
    return False


def _are_close(first: Any, second: Any) -> bool:
    if first.tobytes() == second.tobytes() or first.dtype.kind != "f":
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    scale = abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
