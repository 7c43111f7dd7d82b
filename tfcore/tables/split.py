"""Setting rows aside. Stored runs rely on the same rows being chosen by every release."""

import numpy as np


def stratified(labels: np.ndarray, share: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept and those set aside, in order. A class with two rows or more has some on each side."""
    shuffled = np.random.RandomState(seed).permutation(len(labels))  # NumPy promises never to change this stream.
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    is_aside, start = np.zeros(len(labels), bool), 0
    for count in np.bincount(labels).tolist():
        if share and count > 1:
            is_aside[by_class[start : start + min(count - 1, max(1, round(share * count)))]] = True
        start += count
    return np.flatnonzero(~is_aside), np.flatnonzero(is_aside)
