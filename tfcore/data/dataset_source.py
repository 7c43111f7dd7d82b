"""Feeding the loop from a dataset, and finding the same place in it after resuming."""

import functools
import hashlib
import itertools
import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import tensorflow as tf

from ..distribute.devices import Devices
from ..errors import InputError
from .array_source import Block, ahead, window_for
from .dataset_reader import Stream, Stretch
from .rows import Rows
from .steps import count_steps

_PLACE, _LAST_BATCH = "stream/place", "stream/last_batch"


class StreamFeed:
    """A step takes the stream's next batch, in every lane. To resume, it reads again from the start of the epoch."""

    def __init__(self, stream: Stream, lanes: int, devices: Devices, step: int) -> None:
        if not stream.is_batched and stream.batch_size is None:
            raise InputError("The dataset's elements are single rows; give batch_size, or batch the dataset.")
        self.stream, self.sample, self.batch_size = stream, stream.sample, len(stream.sample)
        self._lanes, self._devices = lanes, devices
        self.window = window_for(self.batch_size * lanes, self.sample.nbytes)
        # The epoch of the last batch that was handed out, and the step at which that epoch began.
        self._place = (0, step)
        self._awaited: tuple[int, bytes] | None = None
        self._blocks: Iterator[tuple[tuple[int, int], Block]] | None = None
        self._block: Block | None = None

    def count_steps(self, steps: int | None, epochs: float | None) -> int:
        return count_steps(self.stream.batches_per_epoch if steps is None and epochs else 1, 1, steps, epochs)

    def digests(self) -> dict[str, str]:
        """A dataset's values are not known in advance, and its shapes may vary, so only its types must stay."""
        return {
            "dataset": repr(tf.nest.map_structure(lambda spec: spec.dtype.name, tuple(self.sample.host.specs(None))))
        }

    def blank(self) -> Block:
        return self._as_block(Stretch(0, 0, self.sample, self.sample.tensors), 0)

    def block(self, step: int) -> Block:
        while not self._block or self._block.stop <= step:
            blocks, self._blocks = self._blocks, None  # So that an interruption here starts the blocks anew.
            if blocks is None:
                start = self._awaited[0] if self._awaited else step
                blocks = itertools.chain.from_iterable(ahead(self._read(*self._place, start)))
            self._place, self._block = next(blocks)
            self._blocks = blocks
            self._compare_with_earlier_run()
        return self._block

    def batches_before(self, block: Block) -> int:
        """In its epoch."""
        return block.first - self._place[1]

    def state(self, step: int) -> dict[str, np.ndarray]:
        last = self._awaited[1] if self._awaited else self._digest(step - 1)
        return {_PLACE: np.array(self._place), _LAST_BATCH: np.frombuffer(last, np.uint8)}

    def restore(self, state: Mapping[str, np.ndarray], step: int) -> None:
        if _PLACE in state:
            self._place, last = tuple(state[_PLACE].tolist()), state[_LAST_BATCH].tobytes()
            self._awaited = (step - 1, last) if last else None

    def _read(self, first_epoch: int, began: int, step: int) -> Iterator[list[tuple[tuple[int, int], Block]]]:
        for epoch in itertools.count(first_epoch):
            for stretches in self.stream.blocks(epoch, step - began, self.window):
                yield [((epoch, began), self._as_block(stretch, step)) for stretch in stretches]
                step += sum(stretch.batches for stretch in stretches)
            if step == began or not callable(self.stream.source):
                raise InputError(f"The dataset has no more batches at step {step:,}; it must give them anew each time.")
            began = step

    def _as_block(self, stretch: Stretch, step: int) -> Block:
        """`step` is that of the first batch in the stretch's block."""
        size, tensors = len(stretch.rows) // max(1, stretch.batches), stretch.block
        if tensors.size < self.window * size:
            with tf.device("CPU"):
                tensors = tensors.take(np.arange(self.window * size) % tensors.size)
        order = tf.constant(_plain_order(self.window, size, self._lanes, step % self.window))
        first = step + stretch.offset
        tensors, order = self._devices.placed((tensors, order))
        return Block(tensors, order, first, first + stretch.batches, stretch.rows)

    def _digest(self, step: int) -> bytes:
        """Of that step's batch, if it is at hand."""
        block = self._block
        if not block or not block.unchecked or not block.first <= step < block.stop:
            return b""
        size = len(block.unchecked) // (block.stop - block.first)
        own = slice((step - block.first) * size, (step - block.first + 1) * size)
        rows = Rows.piece(tf.nest.map_structure(lambda array: array[own], block.unchecked.host))
        return hashlib.sha256(repr(rows.digests).encode()).digest()

    def _compare_with_earlier_run(self) -> None:
        if self._awaited:
            (step, expected), self._awaited = self._awaited, None
            if self._digest(step) != expected:
                warnings.warn(
                    f"The dataset's batch for step {step + 1:,} is not the one that was trained on, so the run goes on "
                    "but not exactly. If the data is the same, pass a function of the epoch that seeds its shuffle.",
                    RuntimeWarning,
                    stacklevel=2,
                )


def stream_state(state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: state[name] for name in (_PLACE, _LAST_BATCH) if name in state}


@functools.lru_cache(4)
def _plain_order(window: int, size: int, lanes: int, shift: int) -> np.ndarray:
    return np.roll(np.tile(np.arange(window * size, dtype=np.int64).reshape(window, size), lanes), shift, axis=0)
