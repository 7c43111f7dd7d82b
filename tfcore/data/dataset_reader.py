"""Reading a `tf.data.Dataset` many batches at a time, each checked as arrays would be."""

import contextlib
import functools
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line, require_callable, require_whole
from ..typing import Tensors
from .chunks import BYTES_PER_CHUNK
from .rows import Batch, Rows, stored_type

_MAX_BATCHES_PER_PART, _ROWS_IF_UNBATCHED, _GUESSED_SIZE = 1024, 512, 128


# A dataset, or a function from the number of an epoch to one.
type DatasetLike = tf.data.Dataset | Callable[[int], tf.data.Dataset]


def is_dataset(data: object) -> bool:
    return isinstance(data, tf.data.Dataset) or callable(data)


class Segment(NamedTuple):
    """Consecutive batches of one shape. They are part of a block, which is the batches that one read gave."""

    offset: int  # The batches of the block that come before it.
    batches: int
    rows: Rows
    block: Batch  # The whole block, cut to this shape: `[batches of the block * batch size, ...]`.


class DatasetReader:
    """Reads a dataset whose elements are batches or single rows.

    Args:
      batch_size: if given, the elements are cut or joined to this size.
    """

    def __init__(self, source: DatasetLike, batch_size: int | None, *, has_labels: bool = True) -> None:
        if batch_size is not None:
            require_whole("batch_size", batch_size)
        if callable(source):
            require_callable("Data that is a function", source, "epoch")
        self.source, self.batch_size, self._has_labels = source, batch_size, has_labels
        self._first_epoch = self._dataset_of(0)
        self.is_batched = _is_batched(self._first_epoch)
        self._is_rebatched = False

    @functools.cached_property
    def first_batch(self) -> Rows:
        first = self._read_first_batch()
        self._is_rebatched = bool(self.batch_size and self.is_batched and len(first) != self.batch_size)
        return self._read_first_batch() if self._is_rebatched else first

    @functools.cached_property
    def batches_per_epoch(self) -> int:
        """The dataset's length. If it cannot say, it is read through once."""
        dataset = self._batched(self._first_epoch)
        count = int(dataset.cardinality())
        if count == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset never ends, so it has no epochs; give steps, or drop its repeat().")
        with reading():  # In many short calls, between which Ctrl-C works.
            return count if count >= 0 else sum(map(len, dataset.map(lambda *_: 0, synchronous=True).batch(64)))

    def blocks(self, epoch: int, skipped: int, length: int) -> Iterator[list[Segment]]:
        """Yields an epoch's batches after the `skipped` ones, `length` at a time. A plain dataset repeats for ever."""
        dataset = self._batched(self._dataset_of(epoch) if epoch else self._first_epoch)
        dataset = dataset if callable(self.source) else dataset.repeat()
        return self._blocks(dataset.skip(skipped), skipped, length)

    def parts(self) -> Iterator[Rows]:
        """Yields the rows of the first epoch, many batches at a time."""
        if self._first_epoch.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset never ends, so it cannot be evaluated; drop its repeat(), or add take().")
        # Guessed, because a look at the first batch would lose it from a generator that runs only once.
        shapes = [part.shape for part in tf.nest.flatten(self._batched(self._first_epoch).element_spec)]
        values = sum(math.prod(size or _GUESSED_SIZE for size in shape) for shape in shapes)
        return self._read_parts(min(max(1, BYTES_PER_CHUNK // (4 * values)), _MAX_BATCHES_PER_PART))

    def _read_first_batch(self) -> Rows:
        return next(self._read_parts(1))

    def _read_parts(self, length: int) -> Iterator[Rows]:
        block = None
        for block in self._blocks(self._batched(self._first_epoch), 0, length):
            yield from (segment.rows for segment in block)
        if block is None:
            raise InputError("The dataset is empty; check its files and filters.")

    def _batched(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        if not self.is_batched:
            return dataset.batch(self.batch_size or _ROWS_IF_UNBATCHED)
        return dataset.rebatch(self.batch_size) if self._is_rebatched else dataset

    def _dataset_of(self, epoch: int) -> tf.data.Dataset:
        dataset = self.source(epoch) if callable(self.source) else self.source
        if not isinstance(dataset, tf.data.Dataset):
            raise InputError(f"The data's function returned a {type(dataset).__name__}; return a tf.data.Dataset.")
        spec = dataset.element_spec
        if self._has_labels and not (type(spec) is tuple and len(spec) in (2, 3)):
            raise InputError("The dataset's elements must be (inputs, labels) or (inputs, labels, weights); map them.")
        for part in tf.nest.flatten(spec):
            if not isinstance(part, tf.TensorSpec) or part.shape.rank is None:
                raise InputError(f"The dataset holds {part}; make it a dense tensor, and tf.ensure_shape its rank.")
        return dataset

    def _blocks(self, dataset: tf.data.Dataset, done: int, length: int) -> Iterator[list[Segment]]:
        def as_batch(*element: Tensors) -> Batch:
            parts = element[: 3 if self._has_labels else 1]
            return Batch(*parts, *[()] * (3 - len(parts)))

        def with_shapes(*element: Tensors) -> tuple[Tensors, tf.Tensor]:
            flat = tf.nest.flatten(_as_stored(as_batch(*element)))
            return tuple(flat), tf.concat([tf.shape(part) for part in flat], 0)

        spec = dataset.element_spec
        layout = as_batch(*spec) if type(spec) is tuple else as_batch(spec)
        # Handing so light a function to other threads would cost more than it does. Without a prefetch of a fixed
        # size, TensorFlow would add one that grows.
        blocks = dataset.map(with_shapes, synchronous=True).padded_batch(length).prefetch(1)
        with reading(), _iterating(blocks) as fetch:
            for flat, shapes in iter(fetch, None):
                with tf.device("CPU"):
                    block = list(_segments(layout, flat, shapes.numpy(), done))
                yield block
                done += len(shapes)


def _is_batched(dataset: tf.data.Dataset) -> bool:
    shapes = [part.shape for part in tf.nest.flatten(dataset.element_spec)]
    return all(shape.rank for shape in shapes) and len({shape[0] for shape in shapes} - {None}) <= 1


def _as_stored(batch: Batch) -> Batch:
    def cast(part: tf.Tensor, is_ids: bool = False) -> tf.Tensor:
        return (
            part if part.dtype == tf.string else tf.cast(part, stored_type(np.dtype(part.dtype.as_numpy_dtype), is_ids))
        )

    is_ids = isinstance(batch.labels, tf.Tensor) and batch.labels.shape.rank == 1
    inputs, labels = tf.nest.map_structure(cast, batch.inputs), tf.nest.map_structure(cast, batch.labels)
    weights = tf.nest.map_structure(lambda w: w if w.dtype == tf.bool else tf.cast(w, tf.float32), batch.weights)
    return Batch(inputs, cast(labels, True) if is_ids else labels, weights)


def _segments(layout: Batch, flat: tuple[tf.Tensor, ...], shapes: np.ndarray, done: int) -> Iterator[Segment]:
    """Splits a block where its shape changes. `flat` is padded to the largest batch, and `shapes` has each one's."""
    ends = np.cumsum([part.shape.rank - 1 for part in flat])[:-1]
    changes = np.flatnonzero((shapes[1:] != shapes[:-1]).any(axis=1)) + 1
    cut: dict[bytes, Batch] = {}
    for start, stop in itertools.pairwise([0, *changes.tolist(), len(shapes)]):
        own = [shape.tolist() for shape in np.split(shapes[start], ends)]
        if (key := shapes[start].tobytes()) not in cut:
            pairs = zip(flat, own, strict=True)
            parts = [
                tf.reshape(tf.slice(p, [0] * p.shape.rank, [-1, *s]), [len(shapes) * s[0], *s[1:]]) for p, s in pairs
            ]
            cut[key] = tf.nest.pack_sequence_as(layout, parts)
        pairs = zip(tf.nest.flatten(cut[key]), own, strict=True)
        arrays = [np.asarray(part)[start * shape[0] : stop * shape[0]] for part, shape in pairs]
        if not all(array.size for array in arrays):
            raise InputError(f"Batch {done + start:,} of the dataset is empty; filter its rows before batching them.")
        with reporting_batch(done + start):
            rows = Rows.view(tf.nest.pack_sequence_as(layout, arrays))
            if rows.weights is not None and (rows.weights.ndim > 1 or (rows.weights < 0).any()):
                raise InputError("The weights must be one number per row, and none negative.")
        yield Segment(start, stop - start, rows, cut[key])


@contextlib.contextmanager
def _iterating(dataset: tf.data.Dataset) -> Iterator[Callable[[], tf.Tensor]]:
    """Yields a function that returns the next element, or None at the end.

    Another thread frees the iterator, as that can take a minute when its tuning thread misses the call to stop.
    """
    held = [iter(dataset)]
    try:
        yield lambda: next(held[0], None)
    finally:
        if not sys.is_finalizing():
            threading.Thread(target=held.clear).start()


@contextlib.contextmanager
def reporting_batch(batch: int) -> Iterator[None]:
    """Adds the batch's number to an `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"In the dataset, counting rows from batch {batch:,}: {error}") from error


@contextlib.contextmanager
def reading(name: str = "the dataset") -> Iterator[None]:
    """Turns TensorFlow's failure to read data into an `InputError`."""
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read {name}: {first_line(error)}.") from error
