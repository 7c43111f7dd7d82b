"""Stratified splits and folds. Stored runs rely on every release choosing the same rows."""

from typing import NamedTuple

import numpy as np

from .io.cells import Cells


class Part(NamedTuple):
    """Labelled rows of a table: their cells, and their class ids `[rows]`."""

    cells: Cells
    labels: np.ndarray
    # Rows that are copies of each other have the same number here, and are never split.
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Part":
        return Part(self.cells.take(rows), self.labels[rows], self.groups[rows])

    def split(self, share: float, seed: int = 0) -> tuple["Part", "Part"]:
        """Returns the remaining rows, and a stratified `share` that is held out."""
        remaining, held_out = stratified(self.labels, share, seed, self.groups)
        return self.take(remaining), self.take(held_out)


def stratified(
    labels: np.ndarray, share: float, seed: int = 0, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted indices of the remaining rows and of the held-out ones.

    Args:
      labels: Class ids, `[rows]`. A class with two rows or more has some on each side.
      share: The share of each class to hold out.
      seed: Decides which rows are held out.
      groups: Group ids, `[rows]`. The rows of a group stay together, and count as one.
    """
    rank, size = _ranks_in_class(labels, seed, groups)
    is_held_out = rank < np.minimum(size - 1, np.maximum(bool(share), np.round(share * size)))
    return np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)


def folds(labels: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """Returns each row's fold, below `count`, in a stratified k-fold split that keeps `groups` together."""
    return _ranks_in_class(labels, 0, groups)[0] % count


def _ranks_in_class(labels: np.ndarray, seed: int, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's rank in a shuffle of its class, and that class's size."""
    inverse: np.ndarray | slice = slice(None)
    if groups is not None:
        _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
        labels = labels[first]
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # NumPy promises never to change this stream.
    sizes, ranks = np.bincount(labels), np.empty(len(labels), np.int64)
    ranks[shuffled[labels[shuffled].argsort(kind="stable")]] = np.arange(len(labels))
    return (ranks - (sizes.cumsum() - sizes)[labels])[inverse], sizes[labels][inverse]
