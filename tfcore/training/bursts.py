"""Small steps taken a few at a time, with one fetch of their rows before and one count of their answers after.

XLA hands any gather from a large table, and any long chain of arithmetic, to another thread. Waking that thread can
take longer than a small model's whole step.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..data.rows import Batch
from .step import Outcome, Step

# Reports come at round steps, where a burst of another length would be cut short. Steps so large that fewer than ten
# fit lose more by copying their rows again than they gain.
_LENGTHS, _BYTES_PER_BURST = (50, 25, 20, 10), 2**20
# A plain graph fills and adds a whole histogram for each count, so larger steps gain from bursts too.
_BYTES_WITHOUT_XLA = 2**23
# From a batch, the sums and the steps done, to the outcome and the outputs that are yet to be counted.
Advance = Callable[[Batch, Any, tf.Tensor], tuple[Outcome, list[tf.Tensor]]]


class Bursts:
    """`outputs` has a tensor like that which each step leaves for `Step.count`, or is empty."""

    def __init__(self, step: Step, batch: Batch, outputs: list[tf.Tensor], is_xla: bool) -> None:
        self._step, self._outputs = step, outputs
        size = sum(math.prod(spec.shape) * spec.dtype.size for spec in tf.nest.flatten((batch, outputs)))
        most = _BYTES_PER_BURST if is_xla else _BYTES_WITHOUT_XLA
        self._length = next((length for length in _LENGTHS if length * size <= most), 1)

    def take(
        self, advance: Advance, data: Batch, order: tf.Tensor, stop: tf.Tensor, done: tf.Tensor, last: Outcome
    ) -> tuple[tf.Tensor, Outcome]:
        """The steps done and the outcome, at `stop` or the burst's end.

        A step has one place in one burst wherever the calls begin, so that even rounding does not depend on them.
        """
        places, begin = np.arange(self._length), done % self._length
        first = done - begin
        fetched = data.take(tf.gather(order, (first + places) % order.shape[0]))

        def take_step(at: tf.Tensor, last: Outcome, kept: list[tf.Tensor]) -> tuple[Any, ...]:
            outcome, outputs = advance(tf.nest.map_structure(lambda part: part[at], fetched), last.sums, first + at)
            pairs = zip(kept, outputs, strict=True)
            return at + 1, outcome, [tf.tensor_scatter_nd_update(earlier, [[at]], [own]) for earlier, own in pairs]

        kept = [tf.zeros([self._length, *spec.shape], spec.dtype) for spec in self._outputs]
        if self._length == 1:
            end, last, kept = take_step(tf.constant(0, tf.int64), last, kept)
        else:
            end, last, kept = repeat(take_step, tf.minimum(stop - first, self._length), (begin, last, kept))
        for outputs in kept:
            last = last._replace(sums=self._step.count(fetched, outputs, (begin <= places) & (places < end), last.sums))
        return first + end, last


def repeat(body: Callable[..., Any], end: tf.Tensor, start: tuple[Any, ...]) -> tuple[Any, ...]:
    """Until the first of the values reaches `end`, or the second, an outcome, has a loss that is not finite."""

    def goes_on(done: tf.Tensor, last: Outcome, *_: Any) -> tf.Tensor:
        return (done < end) & tf.math.is_finite(last.total_loss)

    return tuple(tf.while_loop(goes_on, body, start, parallel_iterations=1))
