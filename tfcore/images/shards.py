"""Images in TFRecord files, which are read again in each epoch and never held whole."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..data.dataset_reader import reading
from ..errors import InputError
from .tf_examples import Layout

_SHUFFLED_BYTES, _MIN_SHUFFLED, _MAX_OPEN_FILES = 2**25, 1024, 64
_SAMPLED_RECORDS, _BYTES_PER_SCAN, _TEST_BUCKETS = 256, 2**22, 5


class Scan(NamedTuple):
    """`classes` are the distinct labels, `counts` their rows, and `early_counts` those in the first shuffle."""

    classes: np.ndarray
    counts: np.ndarray
    early_counts: np.ndarray
    digest: str


@dataclasses.dataclass(frozen=True)
class Shards:
    """A function from an epoch's number to its dataset of `(pixels, labels)`, as a Trainer takes it.

    Training rows are shuffled by `seed` and the epoch. `held_out` is None for all the records, or says on which side
    of a split by their content they are.
    """

    paths: tuple[Path, ...]
    source: str
    is_training: bool = False
    held_out: bool | None = None
    batch_size: int = 128
    seed: int = 0

    def __call__(self, epoch: int) -> tf.data.Dataset:
        records, is_cut = self._records(self.paths), False
        if self.is_training:
            random = np.random.default_rng([self.seed, epoch])
            records = self._records(tuple(self.paths[at] for at in random.permutation(len(self.paths))))
            # The last argument keeps a second pass over this dataset the same as the first.
            records = records.shuffle(self._shuffled, random.integers(1, 2**31), reshuffle_each_iteration=False)
            # A last batch of a few rows would be a noisy step. Each epoch leaves out other rows.
            is_cut = len(self) >= self.batch_size
        layout, batches = self.layout, records.batch(self.batch_size, drop_remainder=is_cut)
        return batches.map(lambda own: (layout.images(own), layout.labels(own)), os.cpu_count(), deterministic=True)

    def __len__(self) -> int:
        return int(self.scan.counts.sum())

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        """The pixels of a few rows."""
        wanted = set(rows.tolist())
        found = {at: record for at, record in enumerate(self._each_record()) if at in wanted}
        return np.asarray(self.layout.images(tf.constant([found[row] for row in rows], tf.string)))

    @property
    def ndim(self) -> int:
        return 1 + len(self.layout.shape)

    @property
    def digests(self) -> dict[str, str]:
        return {"records": f"[{len(self)}] {self.scan.digest}"}

    @functools.cached_property
    def layout(self) -> Layout:
        with reading(self.source):
            return Layout.of(self._first_records, self.source)

    @functools.cached_property
    def scan(self) -> Scan:
        """One pass, which decodes no image."""
        layout, digest, done = self.layout, hashlib.sha256(), 0
        if layout.label_key is None:
            raise InputError(f'{self.source}: the records have no label; store the class id as the integer "label".')
        counts, early = dict[int, int](), dict[int, int]()
        with reading(self.source):
            for labels, prints in self._batches().map(lambda own: (layout.labels(own), tf.fingerprint(own))):
                digest.update(prints.numpy().tobytes())
                for label, count in zip(*np.unique(labels, return_counts=True), strict=True):
                    counts[label] = counts.get(label, 0) + count
                early, done = dict(counts) if done < self._shuffled else early, done + len(labels)
        classes = sorted(counts)
        each = (np.array([own.get(label, 0) for label in classes]) for own in (counts, early))
        return Scan(np.array(classes), next(each), next(each), digest.hexdigest()[:16])

    def with_order(self, batch_size: int, seed: int) -> "Shards":
        other = dataclasses.replace(self, batch_size=batch_size, seed=seed)
        vars(other).update(scan=self.scan, layout=self.layout)
        return other

    def first_images(self) -> np.ndarray:
        with reading(self.source):
            return np.asarray(self.layout.images(tf.constant(self._first_records)))

    def images(self) -> Iterator[np.ndarray]:
        """A batch at a time, in the files' order. They need no labels."""
        layout = self.layout
        with reading(self.source):
            yield from self._batches().map(lambda own: layout.images(own)).prefetch(1).as_numpy_iterator()

    def labels(self) -> np.ndarray:
        layout = self.layout
        return np.concatenate(list(self._batches().map(lambda own: layout.labels(own)).as_numpy_iterator()))

    @functools.cached_property
    def _first_records(self) -> list[bytes]:
        with reading(self.source):
            if records := list(self._records(self.paths).take(_SAMPLED_RECORDS).as_numpy_iterator()):
                return records
        raise InputError(f"{self.source}: {self.paths[0].name} has too few records; write it again, with more.")

    @property
    def _record_bytes(self) -> int:
        return max(1, sum(map(len, self._first_records)) // len(self._first_records))

    @property
    def _shuffled(self) -> int:
        """How many records are in memory, to draw from."""
        return max(_MIN_SHUFFLED, _SHUFFLED_BYTES // self._record_bytes)

    def _each_record(self) -> Iterator[bytes]:
        return itertools.chain.from_iterable(self._batches().as_numpy_iterator())

    def _batches(self) -> tf.data.Dataset:
        decoded = int(np.prod(self.layout.shape))
        return self._records(self.paths).batch(max(1, _BYTES_PER_SCAN // max(self._record_bytes, decoded)))

    def _records(self, paths: tuple[Path, ...]) -> tf.data.Dataset:
        """Training takes from many files in turn, as each may hold few classes."""
        files = tf.data.Dataset.from_tensor_slices(([str(path) for path in paths], list(map(_compression, paths))))
        options = tf.data.Options()
        options.autotune.enabled = False  # It lets buffers grow, and its thread can hold up the program's end.
        records = files.with_options(options).interleave(
            tf.data.TFRecordDataset, _MAX_OPEN_FILES if self.is_training else 1
        )
        if self.held_out is None:
            return records
        held_out = self.held_out
        return records.filter(lambda record: (tf.strings.to_hash_bucket_fast(record, _TEST_BUCKETS) == 0) == held_out)


def _compression(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    # A plain file starts with a record's length, in eight bytes.
    return "ZLIB" if any(start[4:]) and start[0] == 0x78 else ""
