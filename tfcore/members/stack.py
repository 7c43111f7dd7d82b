"""All the members as one model."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from .blocks import Block, make_block, runs_of_alike
from .mapping import by_member


class Stack(tf.Module):
    """A batch is the first member's rows, then the second's, and so on; so losses and encodings see ordinary rows.

    Neighbours that are alike share a block, which is what makes them fast.
    """

    def __init__(self, modules: Sequence[tf.Module], seeds: Sequence[int]) -> None:
        super().__init__()
        self.size = len(modules)
        self.blocks = [make_block(modules[span], seeds[span]) for span in runs_of_alike(modules)]

    def spans(self) -> Iterator[tuple[Block, slice]]:
        stops = itertools.accumulate(block.size for block in self.blocks)
        return ((block, slice(stop - block.size, stop)) for block, stop in zip(self.blocks, stops, strict=True))

    def __call__(self, inputs: Any, training: bool, seed: tf.Tensor) -> Any:
        inputs = by_member(inputs, self.size)
        parts = [
            block(tf.nest.map_structure(lambda part, span=span: part[span], inputs), training, seed[1])
            for block, span in self.spans()
        ]
        return tf.nest.map_structure(lambda *own: tf.reshape(tf.concat(own, 0), [-1, *own[0].shape[2:]]), *parts)
