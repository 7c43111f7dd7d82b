"""Finding out whether a row's results depend on the other rows of its batch, as they do with batch statistics."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ...data.rows import Rows
from ...modules.variables import restoring_state
from ..objective import reporting_bad_rows
from .user_graph import PROBE_ROWS, UserResults

_TOLERANCE = 1e-4


def mixes_rows(run: Callable[..., UserResults], model: tf.Module, rows: Rows, sub_batches: int) -> bool:
    """Whether half of a small batch gets other results beside its other half than beside copies of itself."""
    indices, seed = rows.spaced_indices(PROBE_ROWS), tf.zeros([2], tf.int64)

    def results(chosen: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
        mask = np.tile(kept, sub_batches)
        with reporting_bad_rows(), restoring_state(model):
            outputs, losses, sums, _ = run(rows.take_safe(np.tile(chosen, sub_batches)), tf.constant(mask), seed)
        per_row = [np.asarray(part)[mask] for part in tf.nest.flatten((outputs, losses))]
        return [*per_row, *map(np.asarray, tf.nest.flatten(sums))]

    for kept in (np.arange(PROBE_ROWS) % 2 == 0, np.arange(PROBE_ROWS) % 2 == 1):
        copies = np.where(kept, indices, np.resize(indices[kept], PROBE_ROWS))
        if not all(map(_are_close, results(indices, kept), results(copies, kept))):
            return True
    return False


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.tobytes() == second.tobytes() or first.dtype.kind != "f":
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")
    scale = abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=_TOLERANCE * scale, equal_nan=True)
