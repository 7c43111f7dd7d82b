"""What each step trains on: rows that stay on the device, or blocks of them that arrive while the last one runs."""

import concurrent.futures
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from .rows import BYTES_PER_BLOCK, Batch, Rows
from .steps import count_steps

# Row numbers go to the device a window of steps at a time. Its shape is fixed, so nothing is compiled twice.
_ROWS_PER_WINDOW, _MAX_STEPS_PER_WINDOW, _ROUND_WINDOW = 2**18, 5000, 100


class Block(NamedTuple):
    """Serves the steps from `first` up to `stop`: step `i` trains on the rows `order[i % window]` of `tensors`.

    `unchecked` has those of the rows that the model and the loss have yet to be checked against.
    """

    tensors: Batch
    order: tf.Tensor
    first: int
    stop: int
    unchecked: Rows | None = None
    # Whether `order` has the numbers of the rows in the user's own arrays.
    has_all_rows: bool = False

    @property
    def shapes(self) -> str:
        return repr(tf.nest.map_structure(lambda tensor: (tensor.shape, tensor.dtype), (self.order, self.tensors)))


class RowsFeed:
    """`order` gives each step `lanes` batches of row numbers."""

    def __init__(self, rows: Rows, batch_size: int, lanes: int, order: Any, devices: Devices) -> None:
        self.sample, self.batch_size, self._order, self._devices = rows, batch_size, order, devices
        self._step_rows = batch_size * lanes
        self.window = window_for(self._step_rows, self._step_rows * rows.nbytes // len(rows) if rows.is_large else 0)
        self._blocks: Iterator[Block] = iter(())
        self._block: Block | None = None

    def count_steps(self, steps: int | None, epochs: float | None) -> int:
        return count_steps(len(self.sample), self.batch_size, steps, epochs)

    def digests(self) -> dict[str, str]:
        return self.sample.digests

    def blank(self) -> Block:
        """Of the shapes that the loop will get."""
        rows, order = self.sample, np.zeros([self.window, self._step_rows], np.int64)
        tensors = self._devices.placed(rows.take(order.ravel())) if rows.is_large else rows.on(self._devices)
        return Block(tensors, self._devices.placed(tf.constant(order)), 0, 0)

    def block(self, step: int) -> Block:
        if not self._block or not self._block.first <= step < self._block.stop:
            if not self._block or step != self._block.stop:
                firsts = itertools.count(step - step % self.window, self.window)
                self._blocks = ahead(map(self._window_from, firsts))
            self._block = None  # So that an interruption here starts the blocks anew.
            self._block = next(self._blocks)
        return self._block

    def _window_from(self, first: int) -> Block:
        order, placed = self._order.batches(first, self.window), self._devices.placed
        if self.sample.is_large:
            tensors, order = placed(self.sample.take(order.ravel())), np.arange(order.size).reshape(order.shape)
        else:
            tensors = self.sample.on(self._devices)
        return Block(
            tensors, placed(tf.constant(order)), first, first + self.window, has_all_rows=not self.sample.is_large
        )


def window_for(step_rows: int, step_bytes: int) -> int:
    """How many steps a block serves."""
    steps = min(_ROWS_PER_WINDOW // step_rows, _MAX_STEPS_PER_WINDOW, BYTES_PER_BLOCK // max(1, step_bytes))
    # Reports come at round steps, and a call must end at those anyway.
    return steps - steps % _ROUND_WINDOW or max(1, steps)


def ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Makes each item in another thread while the one before it is in use. `items` must be endless."""

    def start() -> concurrent.futures.Future[Any]:
        # Not an executor, which refuses all work once the main thread has ended.
        future = concurrent.futures.Future[Any]()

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
