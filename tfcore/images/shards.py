"""Streams images from TFRecord files, which are read again in each epoch and never held in memory whole."""

import collections
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from ..data.dataset_reader import reading
from ..errors import InputError
from .tf_examples import ExampleSchema

SHUFFLE_BUFFER_BYTES, MIN_SHUFFLE_BUFFER, MAX_OPEN_FILES = 2**25, 1024, 64
SAMPLED_RECORDS, SCAN_BATCH_BYTES, TEST_BUCKETS = 256, 2**22, 5


class Scan(NamedTuple):
    """What one pass over the records' labels found.

    Attributes:
      classes: The distinct labels, in order.
      counts: The records of each.
      first_counts: The records of each in the first shuffle buffer.
      digest: A hash of all the records.
    """

    classes: np.ndarray
    counts: np.ndarray
    first_counts: np.ndarray
    digest: str


@dataclasses.dataclass(frozen=True)
class Shards:
    """A function from an epoch's number to its dataset of `(pixels, labels)` batches, as a `Trainer` takes it.

    Attributes:
      paths: The TFRecord files.
      source: Their name in error messages.
      is_training: Whether to shuffle the records, by `seed` and the epoch.
      held_out: True for the fifth of the records that a hash of their content sets aside, False for the others, and
        None for all.
    """

    paths: tuple[Path, ...]
    source: str
    is_training: bool = False
    held_out: bool | None = None
    batch_size: int = 128
    seed: int = 0

    def __call__(self, epoch: int) -> tf.data.Dataset:
        records, drop_remainder = self._records(self.paths), False
        if self.is_training:
            random = np.random.default_rng([self.seed, epoch])
            records = self._records(tuple(self.paths[index] for index in random.permutation(len(self.paths))))
            # Without reshuffling, a second pass over this dataset is the same as the first.
            records = records.shuffle(self._shuffle_buffer, random.integers(1, 2**31), reshuffle_each_iteration=False)
            # A last batch of a few rows would be a noisy step. Each epoch leaves out other rows.
            drop_remainder = len(self) >= self.batch_size
        schema, batches = self.schema, records.batch(self.batch_size, drop_remainder=drop_remainder)
        return batches.map(lambda raw: (schema.images(raw), schema.labels(raw)), os.cpu_count(), deterministic=True)

    def __len__(self) -> int:
        return int(self.scan.counts.sum())

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """Returns the pixels of a few rows, by reading all the records."""
        wanted = set(rows.tolist())
        records = itertools.chain.from_iterable(self._batches().as_numpy_iterator())
        found = {row: record for row, record in enumerate(records) if row in wanted}
        return np.asarray(self.schema.images(tf.constant([found[row] for row in rows], tf.string)))

    @property
    def ndim(self) -> int:
        """The rank of the pixels if they were one array."""
        return 1 + len(self.schema.shape)

    @property
    def digests(self) -> dict[str, str]:
        """Identifies the records, so that a run is not resumed on others."""
        return {"records": f"[{len(self)}] {self.scan.digest}"}

    @functools.cached_property
    def schema(self) -> ExampleSchema:
        with reading(self.source):
            return ExampleSchema.infer(self._first_records, self.source)

    @functools.cached_property
    def scan(self) -> Scan:
        """The labels' counts and the records' hash, from one pass that decodes no image."""
        schema, digest = self.schema, hashlib.sha256()
        if schema.label_key is None:
            raise InputError(f'{self.source}: the records have no label; store the class id as the integer "label".')
        counts, first_counts = collections.Counter[int](), collections.Counter[int]()
        with reading(self.source):
            for labels, hashes in self._batches().map(lambda raw: (schema.labels(raw), tf.fingerprint(raw))):
                digest.update(hashes.numpy().tobytes())
                counts.update(batch_labels := labels.numpy().tolist())
                if first_counts.total() < self._shuffle_buffer:
                    first_counts.update(batch_labels)
        classes = sorted(counts)
        total, first = (np.array([counter[label] for label in classes]) for counter in (counts, first_counts))
        return Scan(np.array(classes), total, first, digest.hexdigest()[:16])

    def with_order(self, batch_size: int, seed: int) -> Self:
        """Returns the same records with another batch size and shuffle seed."""
        other = dataclasses.replace(self, batch_size=batch_size, seed=seed)
        vars(other).update(scan=self.scan, schema=self.schema)  # So that the copy need not read the files again.
        return other

    def first_images(self) -> np.ndarray:
        """Returns the pixels of the first few records, `[rows, *shape]`."""
        with reading(self.source):
            return np.asarray(self.schema.images(tf.constant(self._first_records)))

    def images(self) -> Iterator[np.ndarray]:
        """Yields batches of pixels in the files' order. The records need no labels."""
        schema = self.schema
        with reading(self.source):
            yield from self._batches().map(lambda raw: schema.images(raw)).prefetch(1).as_numpy_iterator()

    def labels(self) -> np.ndarray:
        schema = self.schema
        return np.concatenate(list(self._batches().map(lambda raw: schema.labels(raw)).as_numpy_iterator()))

    @functools.cached_property
    def _first_records(self) -> list[bytes]:
        with reading(self.source):
            if records := list(self._records(self.paths).take(SAMPLED_RECORDS).as_numpy_iterator()):
                return records
        raise InputError(f"{self.source}: {self.paths[0].name} has too few records; write it again, with more.")

    @property
    def _record_bytes(self) -> int:
        return max(1, sum(map(len, self._first_records)) // len(self._first_records))

    @property
    def _shuffle_buffer(self) -> int:
        """The number of records in the shuffle buffer."""
        return max(MIN_SHUFFLE_BUFFER, SHUFFLE_BUFFER_BYTES // self._record_bytes)

    def _batches(self) -> tf.data.Dataset:
        decoded = int(np.prod(self.schema.shape))
        return self._records(self.paths).batch(max(1, SCAN_BATCH_BYTES // max(self._record_bytes, decoded)))

    def _records(self, paths: tuple[Path, ...]) -> tf.data.Dataset:
        """Returns the serialized records. Training interleaves the files, as each may hold few classes."""
        files = tf.data.Dataset.from_tensor_slices(([str(path) for path in paths], list(map(_compression, paths))))
        options = tf.data.Options()
        options.autotune.enabled = False  # It lets buffers grow, and its thread can hold up the program's end.
        records = files.with_options(options).interleave(
            tf.data.TFRecordDataset, MAX_OPEN_FILES if self.is_training else 1
        )
        if self.held_out is None:
            return records
        held_out = self.held_out
        return records.filter(lambda record: (tf.strings.to_hash_bucket_fast(record, TEST_BUCKETS) == 0) == held_out)


def _compression(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    # A plain file starts with a record's length, in eight bytes.
    return "ZLIB" if any(start[4:]) and start[0] == 0x78 else ""
