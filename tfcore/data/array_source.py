"""Training batches from arrays."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from .chunks import BatchSource, Chunk, prefetch, steps_per_chunk
from .rows import Rows
from .steps import count_steps

# From `(first step, steps)` to the row indices of those steps, int64 `[steps, rows in a step]`.
type BatchSampler = Callable[[int, int], np.ndarray]


class ArraySource(BatchSource):
    """Keeps the rows on the device, so that a chunk adds only their order. Large rows are sent a chunk at a time."""

    def __init__(self, rows: Rows, batch_size: int, sub_batches: int, sampler: BatchSampler, devices: Devices) -> None:
        self.sample, self.batch_size, self._sampler, self._devices = rows, batch_size, sampler, devices
        self._step_rows = batch_size * sub_batches
        step_bytes = self._step_rows * rows.nbytes // len(rows) if rows.is_large else 0
        self.chunk_steps = steps_per_chunk(self._step_rows, step_bytes)
        self._chunks: Iterator[Chunk] = iter(())
        self._chunk: Chunk | None = None

    def chunk(self, step: int) -> Chunk:
        if not self._chunk or not self._chunk.first <= step < self._chunk.stop:
            if not self._chunk or step != self._chunk.stop:
                firsts = itertools.count(step - step % self.chunk_steps, self.chunk_steps)
                self._chunks = prefetch(self._chunk_of(self._sampler(at, self.chunk_steps), at) for at in firsts)
            self._chunk = None  # So that an interruption here starts the chunks anew.
            self._chunk = next(self._chunks)
        return self._chunk

    def blank_chunk(self) -> Chunk:
        return self._chunk_of(np.zeros([self.chunk_steps, self._step_rows], np.int64), -self.chunk_steps)

    def count_steps(self, steps: int | None, epochs: float | None) -> int:
        return count_steps(len(self.sample), self.batch_size, steps, epochs)

    def digests(self) -> dict[str, str]:
        return self.sample.digests

    def _chunk_of(self, order: np.ndarray, first: int) -> Chunk:
        rows, to_device = self.sample, self._devices.to_loop_device
        if rows.is_large:
            tensors, order = to_device(rows.take(order.ravel())), np.arange(order.size).reshape(order.shape)
        else:
            tensors = rows.on(self._devices)
        return Chunk(tensors, to_device(tf.constant(order)), first, first + self.chunk_steps, not rows.is_large)
