"""Setting rows aside. Stored runs rely on the same rows being chosen by every release."""

import numpy as np


def stratified(
    labels: np.ndarray, share: float, seed: int = 0, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept and those set aside, in order. A class with two rows or more has some on each side.

    Rows with the same number in `groups` stay together, and count as one.
    """
    rank, size = _places_in_class(labels, seed, groups)
    is_aside = rank < np.minimum(size - 1, np.maximum(bool(share), np.round(share * size)))
    return np.flatnonzero(~is_aside), np.flatnonzero(is_aside)


def folds(labels: np.ndarray, count: int, groups: np.ndarray) -> np.ndarray:
    """Each row's fold. Every fold has its share of each class."""
    return _places_in_class(labels, 0, groups)[0] % count


def _places_in_class(labels: np.ndarray, seed: int, groups: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a shuffle of its class, and that class's size."""
    at: np.ndarray | slice = slice(None)
    if groups is not None:
        _, first, at = np.unique(groups, return_index=True, return_inverse=True)
        labels = labels[first]
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # NumPy promises never to change this stream.
    sizes, places = np.bincount(labels), np.empty(len(labels), np.int64)
    places[shuffled[labels[shuffled].argsort(kind="stable")]] = np.arange(len(labels))
    return (places - (sizes.cumsum() - sizes)[labels])[at], sizes[labels][at]
