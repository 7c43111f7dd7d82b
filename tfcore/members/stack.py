"""All the members as one model."""

import itertools
from collections.abc import Iterator, Sequence

import tensorflow as tf

from ..typing import Tensors
from .blocks import Block, block_spans, make_block
from .mapping import split_by_member


class Stack(tf.Module):
    """All the members as one module. Consecutive members that are alike share a `Block`, which makes them fast.

    Its batch is the first member's rows, then the second's, and so on, so losses and encodings see ordinary rows.
    """

    def __init__(self, modules: Sequence[tf.Module], seeds: Sequence[int]) -> None:
        super().__init__()
        self.size = len(modules)
        self.blocks = [make_block(modules[span], seeds[span]) for span in block_spans(modules)]

    def spans(self) -> Iterator[tuple[Block, slice]]:
        """Yields each block, with the slice of the members that it holds."""
        stops = itertools.accumulate(block.size for block in self.blocks)
        return ((block, slice(stop - block.size, stop)) for block, stop in zip(self.blocks, stops, strict=True))

    def __call__(self, inputs: Tensors, training: bool, seed: tf.Tensor) -> Tensors:
        inputs = split_by_member(inputs, self.size)
        parts = [
            block(tf.nest.map_structure(lambda part, span=span: part[span], inputs), training, seed[1])
            for block, span in self.spans()
        ]
        return tf.nest.map_structure(lambda *each: tf.reshape(tf.concat(each, 0), [-1, *each[0].shape[2:]]), *parts)
