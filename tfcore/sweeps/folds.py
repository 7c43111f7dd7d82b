"""A sweep's cross-validation folds, each encoded by the statistics of its own training rows."""

import numpy as np
import tensorflow as tf

from ..data.rows import Rows
from ..errors import InputError
from ..tables.columns.encoding import Encoding
from ..tables.split import folds
from ..tables.table import Part


class Folds:
    """The rows of all the folds, concatenated so that one `MemberTrainer` can train on them.

    Args:
      part: The table's training rows.
      kinds, scaling: As `Encoding.fit` takes them.
      count: The number of folds, or None for one split.
      share: The share of the rows that a single split holds out.

    Attributes:
      train, validation: With several folds, their example weights `[rows, folds]` mark each row's fold.
      labels: The validation labels of each fold.
      width: The number of features in the widest encoding.
      rows_per_member: The training rows of the largest fold.
    """

    def __init__(self, part: Part, kinds: dict[str, str], scaling: str, count: int | None, share: float) -> None:
        if count is None:
            pairs = [part.split(share)]
        else:
            masks = folds(part.labels, count, part.groups) == np.arange(count)[:, None]
            pairs = [(part.take(np.flatnonzero(~mask)), part.take(np.flatnonzero(mask))) for mask in masks]
        if any(len(np.unique(held_out.labels)) < 2 for _, held_out in pairs):
            rows = np.sort(np.bincount(part.labels))[-2]
            fix = "use fewer --folds, or more rows"
            raise InputError(f"A class with {rows} training rows cannot be in every fold; {fix}.")
        self._encodings = [Encoding.fit(train.cells, kinds, scaling) for train, _ in pairs]
        self.width = max(encoding.width for encoding in self._encodings)
        self.count, self.rows_per_member = len(pairs), max(len(train.labels) for train, _ in pairs)
        self.labels = [held_out.labels for _, held_out in pairs]
        self.train, self.validation = (self._concatenate(parts) for parts in zip(*pairs, strict=True))

    def encode(self, batch_size: int, rows: tf.Tensor) -> tf.Tensor:
        """Encodes each member's batch with its fold's encoding, and pads it with zeros to `width`.

        Args:
          batch_size: The rows of each member.
          rows: `[members * batch_size, columns]`. Member `i` has fold `i % count`.

        Returns:
          `[members * batch_size, width]`.
        """
        if self.count == 1:
            return self._encodings[0].expand(rows)
        by_fold = tf.unstack(tf.reshape(rows, [-1, self.count, batch_size, rows.shape[1]]), axis=1)
        parts = [
            tf.pad(encoding.expand(tf.reshape(fold, [-1, rows.shape[1]])), [[0, 0], [0, self.width - encoding.width]])
            for encoding, fold in zip(self._encodings, by_fold, strict=True)
        ]
        by_member = tf.stack([tf.reshape(part, [-1, batch_size, self.width]) for part in parts], 1)
        return tf.reshape(by_member, [-1, self.width])

    def digests(self, test: Part) -> dict[str, str]:
        """Returns hashes of the rows, so that a sweep is not resumed on others."""
        splits = {"train": self.train, "validation": self.validation}
        splits["test"] = Rows(self._encodings[0].rows_of(test.cells), test.labels)
        return {f"{split}/{name}": digest for split, rows in splits.items() for name, digest in rows.digests.items()}

    def _concatenate(self, parts: tuple[Part, ...]) -> Rows:
        inputs = [encoding.rows_of(part.cells) for encoding, part in zip(self._encodings, parts, strict=True)]
        weights = np.repeat(np.eye(self.count, dtype=np.float32), list(map(len, inputs)), axis=0)
        labels = np.concatenate([part.labels for part in parts])
        return Rows(np.concatenate(inputs), labels, weights if self.count > 1 else None)
