"""Training batches from a `tf.data.Dataset`, and finding the same position in it after resuming."""

import functools
import hashlib
import itertools
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..errors import InputError
from ..typing import NamedArrays
from .chunks import BatchSource, Chunk, prefetch, steps_per_chunk
from .dataset_reader import DatasetReader, Segment
from .rows import Rows
from .steps import count_steps

# Names in a checkpoint.
_POSITION, _LAST_BATCH = "stream/place", "stream/last_batch"


class DatasetSource(BatchSource):
    """Takes each of the dataset's batches as a step. To resume, it reads again from the start of the epoch."""

    def __init__(self, reader: DatasetReader, sub_batches: int, devices: Devices, step: int) -> None:
        if not reader.is_batched and reader.batch_size is None:
            raise InputError("The dataset's elements are single rows; give batch_size, or batch the dataset.")
        self.reader, self.sample, self.batch_size = reader, reader.first_batch, len(reader.first_batch)
        self._sub_batches, self._devices = sub_batches, devices
        self.chunk_steps = steps_per_chunk(self.batch_size * sub_batches, self.sample.nbytes)
        # The epoch of the latest chunk, and the step at which that epoch began.
        self._epoch, self._epoch_start = 0, step
        # After restoring: the last step that was trained on, and its batch's digest.
        self._expected: tuple[int, bytes] | None = None
        self._chunks: Iterator[tuple[int, Chunk]] | None = None
        self._chunk: Chunk | None = None

    def chunk(self, step: int) -> Chunk:
        while not self._chunk or self._chunk.stop <= step:
            chunks, self._chunks = self._chunks, None  # So that an interruption here starts the chunks anew.
            if chunks is None:
                start = self._expected[0] if self._expected else step
                chunks = itertools.chain.from_iterable(prefetch(self._read(self._epoch, self._epoch_start, start)))
            epoch, chunk = next(chunks)
            self._epoch, self._epoch_start = epoch, chunk.first - chunk.batches_before
            self._chunk, self._chunks = chunk, chunks
            self._compare_with_earlier_run()
        return self._chunk

    def blank_chunk(self) -> Chunk:
        return self._chunk_of(Segment(0, 0, self.sample, self.sample.tensors), 0, 0)

    def count_steps(self, steps: int | None, epochs: float | None) -> int:
        return count_steps(self.reader.batches_per_epoch if steps is None and epochs else 1, 1, steps, epochs)

    def digests(self) -> dict[str, str]:
        """A dataset's values are not known in advance, and its shapes may vary, so this has only its types."""
        specs = tuple(self.sample.arrays.specs(None))
        return {"dataset": repr(tf.nest.map_structure(lambda spec: spec.dtype.name, specs))}

    def state(self, step: int) -> NamedArrays:
        """Returns the position after `step` steps, for a checkpoint."""
        last = self._expected[1] if self._expected else self._batch_digest(step - 1)
        return {_POSITION: np.array([self._epoch, self._epoch_start]), _LAST_BATCH: np.frombuffer(last, np.uint8)}

    def restore(self, state: Mapping[str, np.ndarray], step: int) -> None:
        """Goes to the position in `state`, if it has one."""
        if _POSITION in state:
            (self._epoch, self._epoch_start), last = state[_POSITION].tolist(), state[_LAST_BATCH].tobytes()
            self._expected = (step - 1, last) if last else None

    def _read(self, first_epoch: int, epoch_start: int, step: int) -> Iterator[list[tuple[int, Chunk]]]:
        """Yields the chunks from `step` on, each with its epoch, in the groups in which they are read."""
        for epoch in itertools.count(first_epoch):
            for segments in self.reader.blocks(epoch, step - epoch_start, self.chunk_steps):
                yield [(epoch, self._chunk_of(segment, step, epoch_start)) for segment in segments]
                step += sum(segment.batches for segment in segments)
            if step == epoch_start or not callable(self.reader.source):
                raise InputError(f"The dataset has no more batches at step {step:,}; it must give them anew each time.")
            epoch_start = step

    def _chunk_of(self, segment: Segment, block_start: int, epoch_start: int) -> Chunk:
        size, tensors = len(segment.rows) // max(1, segment.batches), segment.block
        if tensors.size < self.chunk_steps * size:
            with tf.device("CPU"):
                tensors = tensors.take(np.arange(self.chunk_steps * size) % tensors.size)
        order = _sequential_order(self.chunk_steps, size, self._sub_batches, block_start % self.chunk_steps)
        first = block_start + segment.offset
        on_device = self._devices.to_loop_device((tensors, tf.constant(order)))
        return Chunk(*on_device, first, first + segment.batches, False, segment.rows, first - epoch_start)

    def _batch_digest(self, step: int) -> bytes:
        """Returns the digest of that step's batch, or nothing if it is not in the latest chunk."""
        chunk = self._chunk
        if not chunk or not chunk.unchecked or not chunk.first <= step < chunk.stop:
            return b""
        size = len(chunk.unchecked) // (chunk.stop - chunk.first)
        start = (step - chunk.first) * size
        batch = tf.nest.map_structure(lambda array: array[start : start + size], chunk.unchecked.arrays)
        return hashlib.sha256(repr(Rows.view(batch).digests).encode()).digest()

    def _compare_with_earlier_run(self) -> None:
        if self._expected:
            (step, expected), self._expected = self._expected, None
            if self._batch_digest(step) != expected:
                warnings.warn(
                    f"The dataset's batch for step {step + 1:,} is not the one that was trained on, so the run goes on "
                    "but not exactly. If the data is the same, pass a function of the epoch that seeds its shuffle.",
                    RuntimeWarning,
                    stacklevel=2,
                )


def dataset_position(state: Mapping[str, np.ndarray]) -> NamedArrays:
    """Returns the part of a checkpoint that `DatasetSource.state` wrote."""
    return {name: state[name] for name in (_POSITION, _LAST_BATCH) if name in state}


@functools.lru_cache(4)
def _sequential_order(steps: int, size: int, sub_batches: int, shift: int) -> np.ndarray:
    """Returns a `Chunk.order` for batches that are stored one after another. Every sub-batch gets the same rows."""
    return np.roll(np.tile(np.arange(steps * size, dtype=np.int64).reshape(steps, size), sub_batches), shift, axis=0)
