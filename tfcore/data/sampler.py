"""Which rows each step trains on: a function of the seed and the step, so that resuming needs no iterator."""

import numpy as np

# Seeding a generator costs more than shuffling a small table, so short epochs are shuffled in groups.
_ROWS_PER_SHUFFLE = 2**16


class Sampler:
    """An endless sequence of shuffled epochs, cut into batches. A batch may span two epochs, so none is short."""

    def __init__(self, rows: int, batch_size: int, seed: int) -> None:
        self._rows, self._batch_size, self._seed = rows, batch_size, seed
        self._epochs_per_group = max(1, _ROWS_PER_SHUFFLE // rows)
        self._latest = (-1, np.empty(0, np.int64))

    def batches(self, first_step: int, steps: int) -> np.ndarray:
        """Returns row indices, `[steps, batch_size]`."""
        length = self._epochs_per_group * self._rows
        start, stop = first_step * self._batch_size, (first_step + steps) * self._batch_size
        parts = [
            self._group(index)[max(0, start - index * length) : stop - index * length]
            for index in range(start // length, (stop - 1) // length + 1)
        ]
        return np.concatenate(parts).reshape(steps, self._batch_size)

    def _group(self, index: int) -> np.ndarray:
        if self._latest[0] != index:
            epochs = np.tile(np.arange(self._rows, dtype=np.int64), (self._epochs_per_group, 1))
            np.random.default_rng([self._seed, index]).permuted(epochs, axis=1, out=epochs)
            self._latest = (index, epochs.ravel())
        return self._latest[1]
