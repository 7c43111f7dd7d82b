"""Reading a `tf.data.Dataset` many batches at a time, each checked as arrays would be."""

import contextlib
import functools
import itertools
import math
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..errors import InputError, first_line, require_callable, require_whole
from .rows import BYTES_PER_BLOCK, Batch, Rows, stored_type

_MAX_BATCHES_PER_PIECE, _ROWS_IF_UNBATCHED, _GUESSED_SIZE = 1024, 512, 128


class Stretch(NamedTuple):
    """Some `batches` of one shape in a row, after `offset` others of their block. `block` has the whole block cut to
    that shape, as `[batches * batch size, ...]`."""

    offset: int
    batches: int
    rows: Rows
    block: Batch


class Stream:
    """`source` is a dataset, or a function from the number of an epoch to one.

    Its elements are batches or single rows. With `batch_size` they are cut or joined to that size.
    """

    def __init__(self, source: Any, batch_size: int | None, *, labelled: bool = True) -> None:
        if batch_size is not None:
            require_whole("batch_size", batch_size)
        if callable(source):
            require_callable("Data that is a function", source, "epoch")
        self.source, self.batch_size, self._is_labelled = source, batch_size, labelled
        self._first_epoch = self._parts(0)
        self.is_batched = _is_batched(self._first_epoch)
        self._is_recut = False

    @functools.cached_property
    def sample(self) -> Rows:
        """The first batch."""
        first = self._first_batch()
        self._is_recut = bool(self.batch_size and self.is_batched and len(first) != self.batch_size)
        return self._first_batch() if self._is_recut else first

    @staticmethod
    def takes(data: Any) -> bool:
        return isinstance(data, tf.data.Dataset) or callable(data)

    @functools.cached_property
    def batches_per_epoch(self) -> int:
        """If the dataset cannot say, it is read through once."""
        dataset = self._cut(self._first_epoch)
        count = int(dataset.cardinality())
        if count == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset never ends, so it has no epochs; give steps, or drop its repeat().")
        with reading():  # In many short calls, between which Ctrl-C works.
            return count if count >= 0 else sum(map(len, dataset.map(lambda *_: 0, synchronous=True).batch(64)))

    def blocks(self, epoch: int, skipped: int, length: int) -> Iterator[list[Stretch]]:
        """Of `length` batches, but for the last. A plain dataset is one endless epoch, in which it repeats."""
        dataset = self._cut(self._parts(epoch) if epoch else self._first_epoch)
        dataset = dataset if callable(self.source) else dataset.repeat()
        return self._blocks(dataset.skip(skipped), skipped, length)

    def pieces(self) -> Iterator[Rows]:
        """The rows of the first epoch, once."""
        if self._first_epoch.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise InputError("The dataset never ends, so it cannot be evaluated; drop its repeat(), or add take().")
        # Guessed, because a look at the first batch would lose it from a generator that runs only once.
        shapes = [part.shape for part in tf.nest.flatten(self._cut(self._first_epoch).element_spec)]
        values = sum(math.prod(size or _GUESSED_SIZE for size in shape) for shape in shapes)
        return self._pieces(min(max(1, BYTES_PER_BLOCK // (4 * values)), _MAX_BATCHES_PER_PIECE))

    def _first_batch(self) -> Rows:
        return next(self._pieces(1))

    def _pieces(self, length: int) -> Iterator[Rows]:
        block = None
        for block in self._blocks(self._cut(self._first_epoch), 0, length):
            yield from (stretch.rows for stretch in block)
        if block is None:
            raise InputError("The dataset is empty; check its files and filters.")

    def _cut(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        if not self.is_batched:
            return dataset.batch(self.batch_size or _ROWS_IF_UNBATCHED)
        return dataset.rebatch(self.batch_size) if self._is_recut else dataset

    def _parts(self, epoch: int) -> tf.data.Dataset:
        dataset = self.source(epoch) if callable(self.source) else self.source
        if not isinstance(dataset, tf.data.Dataset):
            raise InputError(f"The data's function returned a {type(dataset).__name__}; return a tf.data.Dataset.")
        spec = dataset.element_spec
        if self._is_labelled and not (type(spec) is tuple and len(spec) in (2, 3)):
            raise InputError("The dataset's elements must be (inputs, labels) or (inputs, labels, weights); map them.")
        for part in tf.nest.flatten(spec):
            if not isinstance(part, tf.TensorSpec) or part.shape.rank is None:
                raise InputError(f"The dataset holds {part}; make it a dense tensor, and tf.ensure_shape its rank.")
        return dataset

    def _blocks(self, dataset: tf.data.Dataset, done: int, length: int) -> Iterator[list[Stretch]]:
        def as_batch(*element: Any) -> Batch:
            parts = element[: 3 if self._is_labelled else 1]
            return Batch(*parts, *[()] * (3 - len(parts)))

        def with_shapes(*element: Any) -> tuple[Any, tf.Tensor]:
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
                    block = list(_stretches(layout, flat, shapes.numpy(), done))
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

    is_ids = tf.is_tensor(batch.labels) and batch.labels.shape.rank == 1
    inputs, labels = tf.nest.map_structure(cast, batch.inputs), tf.nest.map_structure(cast, batch.labels)
    weights = tf.nest.map_structure(
        lambda part: part if part.dtype == tf.bool else tf.cast(part, tf.float32), batch.weights
    )
    return Batch(inputs, cast(labels, True) if is_ids else labels, weights)


def _stretches(layout: Batch, flat: tuple[tf.Tensor, ...], shapes: np.ndarray, done: int) -> Iterator[Stretch]:
    """`flat` is padded to the block's largest batch, and `shapes` has each batch's own, all in one row."""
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
        with located(done + start):
            rows = Rows.piece(tf.nest.pack_sequence_as(layout, arrays))
            if rows.weights is not None and (rows.weights.ndim > 1 or (rows.weights < 0).any()):
                raise InputError("The weights must be one number per row, and none negative.")
        yield Stretch(start, stop - start, rows, cut[key])


@contextlib.contextmanager
def _iterating(dataset: tf.data.Dataset) -> Iterator[Callable[[], Any]]:
    """Freeing an iterator can take a minute, when its tuning thread misses the call to stop. So another thread does."""
    held = [iter(dataset)]
    try:
        yield lambda: next(held[0], None)
    finally:
        if not sys.is_finalizing():
            threading.Thread(target=held.clear).start()


@contextlib.contextmanager
def located(batch: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In the dataset, counting rows from batch {batch:,}: {error}") from error


@contextlib.contextmanager
def reading(name: str = "the dataset") -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError:
        raise
    except tf.errors.OpError as error:
        raise InputError(f"Cannot read {name}: {first_line(error)}.") from error
