"""Which rows each member trains on and is judged on."""

from collections.abc import Sequence

import numpy as np

from ..data.rows import Rows
from ..data.sampler import Sampler


def rows_by_member(rows: Rows, members: int) -> list[np.ndarray]:
    """Returns each member's row indices: all, or with weights `[rows, folds]` those above 0 in its column."""
    subsets = [np.arange(len(rows))]
    if rows.weights is not None and rows.weights.ndim == 2:
        subsets = [np.flatnonzero(column) for column in rows.weights.T]
    return [subsets[index % len(subsets)] for index in range(members)]


class MemberSampler:
    """Gives each member the batch that it would get alone, from its own rows and with its own seed."""

    def __init__(self, rows: Rows, batch_size: int, seeds: Sequence[int]) -> None:
        subsets = rows_by_member(rows, len(seeds))
        self._keys = [(seed, id(subset)) for seed, subset in zip(seeds, subsets, strict=True)]
        pairs = zip(self._keys, subsets, strict=True)
        self._samplers = {key: (subset, Sampler(len(subset), batch_size, key[0])) for key, subset in pairs}

    def batches(self, first_step: int, steps: int) -> np.ndarray:
        """Returns row indices, `[steps, members * batch_size]`."""
        drawn = {key: subset[sampler.batches(first_step, steps)] for key, (subset, sampler) in self._samplers.items()}
        return np.concatenate([drawn[key] for key in self._keys], axis=1)
