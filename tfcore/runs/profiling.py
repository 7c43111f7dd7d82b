"""A trace of a few training steps, for TensorBoard's profiler."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from ..errors import as_input_error

_WARM_UP_STEPS, _TRACED_STEPS = 3, 20


class Profile:
    """Traces 20 steps. A compiled loop has no place for step markers, so until then each step is a call of its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._steps, self._is_tracing = folder, 0, False

    @contextlib.contextmanager
    def around_call(self, step: int) -> Iterator[bool]:
        """Encloses a call of the loop, and yields whether that must take a single step."""
        if self._steps == _WARM_UP_STEPS + _TRACED_STEPS:
            yield False
            return
        if self._steps == _WARM_UP_STEPS:
            with as_input_error("The profiler cannot start", "stop any other one", tf.errors.OpError):
                tf.profiler.experimental.start(str(self._folder))
            self._is_tracing = True
        with tf.profiler.experimental.Trace("train", step_num=step, _r=1):
            yield True
        self._steps += 1
        if self._steps == _WARM_UP_STEPS + _TRACED_STEPS:
            self.close()

    def close(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            tf.profiler.experimental.stop()
