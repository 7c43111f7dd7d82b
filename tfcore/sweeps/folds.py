"""A sweep's rows: each fold encoded by its own training rows, and all of them in one table for the loop."""

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import InputError
from ..tables.columns.encoding import Encoding
from ..tables.split import folds
from ..tables.table import Part


class Folds:
    """`train` and `validation` have a column of weights for each fold. `labels` are each fold's held-out ones."""

    def __init__(self, part: Part, kinds: dict[str, str], scaling: str, count: int | None, share: float) -> None:
        if count is None:
            pairs = [part.split(share)]
        else:
            own = folds(part.labels, count, part.groups)
            pairs = [
                (part.take(np.flatnonzero(own != at)), part.take(np.flatnonzero(own == at))) for at in range(count)
            ]
        if any(len(np.unique(held_out.labels)) < 2 for _, held_out in pairs):
            rows = np.sort(np.bincount(part.labels))[-2]
            raise InputError(
                f"A class with {rows} training rows cannot be in every fold; use fewer --folds, or more rows."
            )
        self._encodings = [Encoding.fit(train.cells, kinds, scaling) for train, _ in pairs]
        self.width = max(encoding.width for encoding in self._encodings)
        self.count, self.rows_each = len(pairs), max(len(train.labels) for train, _ in pairs)
        self.labels = [held_out.labels for _, held_out in pairs]
        self.train, self.validation = (self._joined(parts) for parts in zip(*pairs, strict=True))

    def encode(self, batch_size: int, rows: tf.Tensor) -> tf.Tensor:
        """For members whose folds take turns: 0, 1, ..., 0, 1, ... Narrower encodings are padded with zeros."""
        if self.count == 1:
            return self._encodings[0].expand(rows)
        by_fold = tf.unstack(tf.reshape(rows, [-1, self.count, batch_size, rows.shape[1]]), axis=1)
        parts = [
            tf.pad(encoding.expand(tf.reshape(own, [-1, rows.shape[1]])), [[0, 0], [0, self.width - encoding.width]])
            for encoding, own in zip(self._encodings, by_fold, strict=True)
        ]
        return tf.reshape(
            tf.stack([tf.reshape(part, [-1, batch_size, self.width]) for part in parts], 1), [-1, self.width]
        )

    def digests(self, test: Part) -> dict[str, str]:
        groups = {"train": self.train, "validation": self.validation}
        groups["test"] = Rows(self._encodings[0].rows_of(test.cells), test.labels)
        return {f"{group}/{name}": text for group, rows in groups.items() for name, text in rows.digests.items()}

    def _joined(self, parts: tuple[Part, ...]) -> Rows:
        inputs = [encoding.rows_of(part.cells) for encoding, part in zip(self._encodings, parts, strict=True)]
        weights = np.repeat(np.eye(self.count, dtype=np.float32), list(map(len, inputs)), axis=0)
        return Rows(
            np.concatenate(inputs), np.concatenate([part.labels for part in parts]), weights if self.count > 1 else None
        )
