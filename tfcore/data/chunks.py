"""Chunks, which hold the batches of many steps on the device, and the interface of the sources that supply them."""

import concurrent.futures
import threading
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import tensorflow as tf

from .rows import Batch, Rows

BYTES_PER_CHUNK = 2**24
_MAX_ROWS_PER_CHUNK, _MAX_STEPS_PER_CHUNK, _ROUND_STEPS = 2**18, 5000, 100


class Chunk(NamedTuple):
    """The data of the steps from `first` up to `stop`. Chunks of one shape share a compiled loop."""

    rows: Batch
    # int64 `[chunk_steps, batch]`. Step `i` trains on the rows `order[i % chunk_steps]`.
    order: tf.Tensor
    first: int
    stop: int
    # Whether `rows` is all of the user's arrays, so that `order` has their row numbers.
    has_all_rows: bool = False
    # From a dataset: the same rows on the host, yet to be checked, and how far into the epoch they are.
    unchecked: Rows | None = None
    batches_before: int = 0

    @property
    def shapes(self) -> str:
        """The shapes and types of its tensors, as a key."""
        return repr(tf.nest.map_structure(lambda tensor: (tensor.shape, tensor.dtype), (self.order, self.rows)))


class BatchSource(Protocol):
    """Supplies the training loop with chunks: `ArraySource` from arrays, and `DatasetSource` from `tf.data`."""

    # Rows to check the model with: all of them, or a dataset's first batch.
    sample: Rows
    batch_size: int
    chunk_steps: int

    def chunk(self, step: int) -> Chunk:
        """Returns the chunk that has this step's batch."""

    def blank_chunk(self) -> Chunk:
        """Returns a chunk of the usual shape that serves no step, to compile for."""

    def count_steps(self, steps: int | None, epochs: float | None) -> int:
        """Returns the length of a run that is given in steps or in epochs."""

    def digests(self) -> dict[str, str]:
        """Returns what identifies the data, so that a run is not resumed on other data."""


def steps_per_chunk(step_rows: int, step_bytes: int) -> int:
    """Returns how many steps a chunk serves, if each takes that many rows, and that many bytes must be copied."""
    steps = min(_MAX_ROWS_PER_CHUNK // step_rows, _MAX_STEPS_PER_CHUNK, BYTES_PER_CHUNK // max(1, step_bytes))
    # Reports come at round steps, and a call must end at those anyway.
    return steps - steps % _ROUND_STEPS or max(1, steps)


def prefetch[Item](items: Iterator[Item]) -> Iterator[Item]:
    """Makes each item in another thread while the one before it is in use. `items` must be endless."""

    def start() -> concurrent.futures.Future[Item]:
        # Not an executor, which refuses all work once the main thread has ended.
        future = concurrent.futures.Future[Item]()

        def make() -> None:
            try:
                future.set_result(next(items))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=make).start()
        return future

    coming = start()
    while True:
        item, coming = coming.result(), start()
        yield item
