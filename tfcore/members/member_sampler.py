"""Which rows each member trains on and is judged on."""

from collections.abc import Sequence

import numpy as np

from ..data.rows import Rows
from ..data.sampler import Order


def own_rows(rows: Rows, members: int) -> list[np.ndarray]:
    """With a column of weights for each fold, a member has only the rows that its column weights above 0."""
    subsets = [np.arange(len(rows))]
    if rows.weights is not None and rows.weights.ndim == 2:
        subsets = [np.flatnonzero(column) for column in rows.weights.T]
    return [subsets[index % len(subsets)] for index in range(members)]


class MemberOrder:
    """Each member's batch is the one that it would get alone, on its own rows with its own seed."""

    def __init__(self, rows: Rows, batch_size: int, seeds: Sequence[int]) -> None:
        subsets = own_rows(rows, len(seeds))
        self._keys = [(seed, id(subset)) for seed, subset in zip(seeds, subsets, strict=True)]
        self._orders = {
            key: (subset, Order(len(subset), batch_size, key[0]))
            for key, subset in zip(self._keys, subsets, strict=True)
        }

    def batches(self, first_step: int, steps: int) -> np.ndarray:
        """Row numbers, `[steps, members * batch_size]`."""
        drawn = {key: subset[order.batches(first_step, steps)] for key, (subset, order) in self._orders.items()}
        return np.concatenate([drawn[key] for key in self._keys], axis=1)
